"""Finds the head in a scan, judges whether it is one, and outlines its brain."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.grid import bounding_box, channels_first, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.geometry.scan import spacing_of
from napari_segscope.segment.brain.alignment import Alignment, align, near_skull
from napari_segscope.segment.brain.anatomy import INSIDE, AtlasClass
from napari_segscope.segment.brain.atlas import CENTRE, head_atlas
from napari_segscope.segment.brain.downsampled_scan import DownsampledScan
from napari_segscope.segment.brain.fit_quality import (
    AtlasFitQuality,
    could_hold_a_head,
    has_fine_detail,
)
from napari_segscope.segment.brain.unexplained import Unexplained, judge_voxels
from napari_segscope.segment.brain.voxels import map_chunks

_SKULL_BLUR_MM = 2.6
_BRAIN_BLUR_MM = 4.0
_LEVEL = 0.7
_REACH_MM = 8
_LAZY_TILE = (128, 128, 128)
_N_KEPT_FITS = 2
"""A scan with negative values may be fitted both with and without them."""
_DEEPEST_AIR = 0.8
"""Standardising a scan puts its air at most this far below zero, as a multiple of the brain's
level, or else makes part of the brain negative."""
_DEEP_NEGATIVE = 0.15
"""Negative values that take up less than this share of the scan's range are never that deep."""
_SIGN_POINTS = 30_000
_SURELY_BRAIN = 0.9
_MOST_NEGATIVE_BRAIN = 0.005
"""If more than this share of the brain and its ventricles is negative, that is signal too."""


class _HeadMaps(NamedTuple):
    """What the fit says of each voxel of the overview."""

    skull: Array
    """The chance that it lies in the skull."""
    brain: Array
    """The chance that it is brain tissue or ventricle."""
    surprise: Array
    looks_grey: Array


@dataclass(frozen=True, eq=False)
class Head:
    """The atlas as it was fitted to a scan."""

    downsampled: DownsampledScan
    alignment: Alignment
    quality: AtlasFitQuality

    @cached_property
    def _maps(self) -> _HeadMaps:
        downsampled = self.downsampled
        alignment = self.alignment
        near = near_skull(downsampled, alignment.warp, head_atlas(), _REACH_MM)
        shape = downsampled.values.shape
        maps = _HeadMaps(
            skull=np.zeros(shape, np.float32),
            brain=np.zeros(shape, np.float32),
            surprise=np.full(shape, np.nan, np.float32),
            looks_grey=np.zeros(shape, bool),
        )

        def weigh(part: slice) -> None:
            voxels = downsampled.voxels(near[part])
            places = alignment.warp(voxels.points)
            levels = alignment.levels(voxels.values, places)
            priors = head_atlas().class_maps.at(places)
            joint = priors * alignment.intensities.densities[levels]
            likelihood = np.einsum("nk->n", joint) + np.float32(1e-30)
            skull = np.einsum("nk->n", joint[:, INSIDE]) / likelihood
            brain = np.einsum("nk->n", joint[:, AtlasClass.VENTRICLE :]) / likelihood
            judged = judge_voxels(priors, joint, levels, alignment.intensities)
            for whole, values in zip(maps, (skull, brain, *judged), strict=True):
                whole.reshape(-1)[near[part]] = values

        map_chunks(weigh, len(near))
        return maps

    def unexplained(self, lesions: Array | None = None) -> Unexplained:
        """What is unlike a healthy brain, apart from any lesions at these (N, 3) millimetres."""
        surprise = self._maps.surprise
        looks_grey = self._maps.looks_grey
        if lesions is not None:
            is_lesion = ndimage.maximum_filter(self.downsampled.marked(lesions), 3)
            surprise = np.where(is_lesion, np.nan, surprise)
            looks_grey = looks_grey & ~is_lesion
        return Unexplained.of(surprise, looks_grey, self.downsampled.steps)

    def findings(
        self, lesions: Array | None = None, *, counts_white: bool = False
    ) -> dict[str, Any]:
        """The part of a report that tells of the fit, with its notes.

        `lesions` are the (N, 3) millimetres of those that are known. Others matter to a result that
        `counts_white` matter.
        """
        quality = self.quality
        unexplained = self.unexplained(lesions)
        report: dict[str, Any] = {
            "contrast": quality.contrast,
            "atlas_fit": quality.information,
            "unexplained_ml": unexplained.region_ml,
        }
        notes = quality.notes
        if quality.contrast:
            asks = counts_white and lesions is None and quality.contrast == "T1"
            notes += unexplained.notes(asks_for_lesions=asks)
        return report | {"notes": notes} if notes else report

    @cached_property
    def inside(self) -> Array:
        """On the overview's grid, a smooth float32 map that is positive inside the skull."""
        progress.report("Outlining the brain")
        downsampled = self.downsampled
        skull = self._maps.skull
        brain = self._maps.brain
        box = bounding_box(skull > 0)
        inside = np.full_like(skull, -_LEVEL)
        # CSF and bone are both dark in most scans, so nearness to the brain has a say too.
        # SciPy's filters are quick enough on this grid, and there is no wait for them to compile.
        blurred = run_each(
            lambda each: ndimage.gaussian_filter(
                each[0][box], each[1] / downsampled.steps, truncate=3
            ),
            [(skull, _SKULL_BLUR_MM), (brain, _BRAIN_BLUR_MM)],
        )
        for each in blurred:
            inside[box] += each
        if (level := inside[box][bounding_box(inside[box] > 0)]).size:
            solid = _solid(level > 0)
            mended = solid != (level > 0)
            level[mended] = solid[mended] - 0.5
        return np.asarray(inside)

    def brain(self, *, as_lazy: bool = False) -> Array:
        """Which voxels of the scan lie inside the skull."""
        shape = self.downsampled.scan_shape
        compute = partial(self.downsampled.above_zero, self.inside)
        if as_lazy:
            return lazy.lazy_array(compute, shape, bool, _LAZY_TILE)
        return compute(whole_box(shape))


def _solid(mask: Array) -> Array:
    """The largest piece, with its holes filled."""
    pieces, count = ndimage.label(mask)
    if count > 1:
        mask = pieces == np.bincount(pieces[mask]).argmax()
    return with_holes_filled(mask)


def with_holes_filled(mask: Array) -> Array:
    """SciPy's `binary_fill_holes` of a volume, in a fraction of its time."""
    box = bounding_box(mask)
    pieces, _ = ndimage.label(np.pad(~mask[box], 1, constant_values=True))
    filled = np.zeros_like(mask)
    filled[box] = pieces[1:-1, 1:-1, 1:-1] != pieces[0, 0, 0]
    return filled


def first_volume(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """The first channel, lazy if the image is, or None unless it is a single volume of numbers."""
    if isinstance(image, np.ma.MaskedArray):
        image = np.ma.filled(image.astype(np.result_type(image, np.float32)), np.nan)
    volume: Array = channels_first(lazy.as_array(image), channel_axis)[0][0]
    is_volume = volume.ndim == 3 and min(volume.shape) > 1 and volume.dtype.kind in "buif"
    return volume if is_volume else None


_latest: dict[str, tuple[Alignment, AtlasFitQuality] | None] = {}
"""The last fits, which serve a preview, and the mask, tissues and structures of one scan."""


def forget_fit() -> None:
    """Have the next run fit the atlas anew, as a timing must."""
    _latest.clear()


def fit_head(volume: Array, affine: ArrayLike, mask: ArrayLike | None) -> Head | None:
    """The atlas on a volume, or on what a mask leaves of it. None if no head can be fitted."""
    matrix = np.asarray(affine, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all() or not np.linalg.det(matrix):
        raise SegscopeError("affine must be 4 x 4, with a step of some length along each axis.")
    if mask is not None:
        mask = lazy.as_array(mask)
        require_shape("mask", mask.shape, volume.shape)
        mask = mask if mask.dtype == bool else np.abs(mask) > 0
    if not could_hold_a_head(volume.shape, matrix):
        return None
    downsampled = DownsampledScan.of(volume, matrix, mask)
    # Padding, or a division by nearly nothing, can leave junk far below zero in the air. It would
    # pass for "no signal", and shrink every contrast in the head.
    if downsampled.zero < -_DEEP_NEGATIVE * downsampled.unit:
        clipped = DownsampledScan.of(volume, matrix, mask, clips_negative=True)
        head = _head_on(volume, matrix, clipped)
        if head and not head.quality.objection and _is_negative_junk(head, downsampled):
            return head
    return _head_on(volume, matrix, downsampled)


def _is_negative_junk(head: Head, unclipped: DownsampledScan) -> bool:
    """False if the scale may truly run below zero, as that of a standardised scan does."""
    voxels = unclipped.drawn(_SIGN_POINTS)
    priors = head_atlas().class_maps.at(head.alignment.warp(voxels.points))
    is_brain = priors[:, AtlasClass.VENTRICLE :].sum(axis=1) > _SURELY_BRAIN
    values = voxels.values[is_brain] * unclipped.unit + unclipped.zero
    if np.count_nonzero(values < 0) >= _MOST_NEGATIVE_BRAIN * len(values):
        return False
    return bool(unclipped.zero < -_DEEPEST_AIR * np.median(values))


def _head_on(volume: Array, affine: Array, downsampled: DownsampledScan) -> Head | None:
    if not downsampled.values.any():
        return None
    key = downsampled.digest
    # A copy, since another thread may forget the fits meanwhile.
    latest = dict(_latest)
    if key not in latest:
        latest[key] = _fit(volume, affine, downsampled)
        forget_fit()
        _latest.update(list(latest.items())[-_N_KEPT_FITS:])
    fitted = latest[key]
    return fitted and Head(downsampled, *fitted)


def _fit(
    volume: Array, affine: Array, downsampled: DownsampledScan
) -> tuple[Alignment, AtlasFitQuality] | None:
    alignment = align(downsampled, head_atlas())
    if alignment is None:
        return None
    index_to_atlas = alignment.warp.matrix @ affine
    centre = np.linalg.solve(index_to_atlas[:, :3], CENTRE - index_to_atlas[:, 3])
    is_fine = has_fine_detail(volume, np.array(spacing_of(affine)), centre)
    quality = AtlasFitQuality.of(downsampled, alignment, head_atlas(), has_fine_detail=is_fine)
    return None if quality is None else (alignment, quality)
