"""Finds the head in a scan, judges whether it is one, and outlines its brain.

`fit_head` returns a `Head`, or None if the scan shows none. A voxel's "surprise" is its negative
log-likelihood under the fitted atlas, which is high in lesions and tumours. A "standardised" scan
has had its mean subtracted, so its negative values are real signal.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.grid import bounding_box, channels_first, whole_box
from napari_segscope.core.masks import masked_as_nan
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

# The probabilities of lying in the skull and of being brain are blurred by these Gaussians.
_SKULL_BLUR_MM = 2.6
_BRAIN_BLUR_MM = 4.0
# The brain mask is where the two blurred probabilities add up to more than this.
_MASK_THRESHOLD = 0.7
# Voxels up to this far beyond the inside of the atlas's skull may belong to the mask.
_REACH_MM = 8
# A lazy mask is computed in tiles of this shape.
_LAZY_TILE = (128, 128, 128)
# This many fits are cached, since a scan may be fitted with and without its negative values.
_N_KEPT_FITS = 2
# Standardising a scan puts its air at most this far below zero, as a multiple of the brain's level,
# or else makes part of the brain negative.
_MAX_STANDARDISED_AIR = 0.8
# Negative values are suspect only if they take up more than this share of the scan's range.
_MIN_NEGATIVE_RANGE = 0.15
# The sign of the brain's values is judged from a sample of this many voxels of the scan.
_SIGN_POINTS = 30_000
# A sampled voxel counts as brain where the atlas gives it more than this probability.
_SURELY_BRAIN = 0.9
# If this share of the brain and its ventricles is negative, negative values are real signal.
_MAX_NEGATIVE_BRAIN = 0.005


class _HeadMaps(NamedTuple):
    """What the fit says about each voxel of the downsampled scan."""

    skull: Array
    """The probability that the voxel lies in the skull."""
    brain: Array
    """The probability that the voxel is brain tissue or ventricle."""
    surprise: Array
    """The voxel's negative log-likelihood, and NaN outside brain tissue."""
    looks_grey: Array
    """Whether the voxel is deep white matter that looks like grey matter."""


@dataclass(frozen=True, eq=False)
class Head:
    """The atlas as it was fitted to a scan."""

    downsampled: DownsampledScan
    alignment: Alignment
    quality: AtlasFitQuality

    @cached_property
    def _maps(self) -> _HeadMaps:
        """The probabilities and surprises of the voxels near the skull."""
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
        """Measure what is unlike a healthy brain, apart from lesions at (N, 3) world points."""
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
        """Return the part of a report that describes the fit, with its notes.

        `lesions` are the (N, 3) world points of known lesions. If there are none and the result
        measures white matter (`counts_white`), dark white matter gets a note.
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
            asks_for_lesions = counts_white and lesions is None and quality.contrast == "T1"
            notes += unexplained.notes(asks_for_lesions=asks_for_lesions)
        return report | {"notes": notes} if notes else report

    @cached_property
    def inside(self) -> Array:
        """A smooth float32 map on the downsampled grid that is positive inside the skull."""
        progress.report("Outlining the brain")
        downsampled = self.downsampled
        skull = self._maps.skull
        brain = self._maps.brain
        box = bounding_box(skull > 0)
        inside = np.full_like(skull, -_MASK_THRESHOLD)

        # CSF and bone are both dark in most scans, so the blurred brain is added to the blurred
        # inside of the skull. SciPy's filters are quick enough on this grid, and need no compiling.
        def blur(job: tuple[Array, float]) -> Array:
            values, sigma_mm = job
            sigmas = sigma_mm / downsampled.steps
            return np.asarray(ndimage.gaussian_filter(values[box], sigmas, truncate=3))

        for each in run_each(blur, [(skull, _SKULL_BLUR_MM), (brain, _BRAIN_BLUR_MM)]):
            inside[box] += each
        # This is a view, so mending the mask's holes and stray pieces changes `inside`.
        level = inside[box][bounding_box(inside[box] > 0)]
        if level.size:
            solid = _largest_filled_piece(level > 0)
            mended = solid != (level > 0)
            level[mended] = solid[mended] - 0.5
        return np.asarray(inside)

    def brain(self, *, as_lazy: bool = False) -> Array:
        """Return the mask of the scan's voxels that lie inside the skull."""
        shape = self.downsampled.scan_shape
        compute = partial(self.downsampled.above_zero, self.inside)
        if as_lazy:
            return lazy.lazy_array(compute, shape, bool, _LAZY_TILE)
        return compute(whole_box(shape))


def _largest_filled_piece(mask: Array) -> Array:
    """Return the largest connected piece of a mask, with its holes filled."""
    pieces, count = ndimage.label(mask)
    if count > 1:
        mask = pieces == np.bincount(pieces[mask]).argmax()
    return with_holes_filled(mask)


def with_holes_filled(mask: Array) -> Array:
    """Fill the holes of a volume as SciPy's `binary_fill_holes` does, but much faster."""
    box = bounding_box(mask)
    pieces, _ = ndimage.label(np.pad(~mask[box], 1, constant_values=True))
    filled = np.zeros_like(mask)
    filled[box] = pieces[1:-1, 1:-1, 1:-1] != pieces[0, 0, 0]
    return filled


def first_volume(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """Return the first channel, or None unless that is a single volume of numbers.

    The channel is lazy if the image is.
    """
    image = masked_as_nan(image)
    volume: Array = channels_first(lazy.as_array(image), channel_axis)[0][0]
    is_volume = volume.ndim == 3 and min(volume.shape) > 1 and volume.dtype.kind in "buif"
    return volume if is_volume else None


# The latest fits are kept by the digest of their scan. One fit then serves a preview, and the mask,
# the tissues and the structures.
_cached_fits: dict[str, tuple[Alignment, AtlasFitQuality] | None] = {}


def forget_fit() -> None:
    """Empty the cache of fits, so that a benchmark times the whole run."""
    _cached_fits.clear()


def fit_head(volume: Array, affine: ArrayLike, mask: ArrayLike | None) -> Head | None:
    """Fit the atlas to a volume, or to its masked part. Return None if no head can be fitted."""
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
    if downsampled.zero < -_MIN_NEGATIVE_RANGE * downsampled.unit:
        clipped = DownsampledScan.of(volume, matrix, mask, clips_negative=True)
        head = _cached_head(volume, matrix, clipped)
        if head and not head.quality.objection and _is_negative_junk(head, downsampled):
            return head
    return _cached_head(volume, matrix, downsampled)


def _is_negative_junk(head: Head, unclipped: DownsampledScan) -> bool:
    """Tell whether the negative values are an artefact, unlike those of a standardised scan."""
    voxels = unclipped.sample(_SIGN_POINTS)
    priors = head_atlas().class_maps.at(head.alignment.warp(voxels.points))
    is_brain = priors[:, AtlasClass.VENTRICLE :].sum(axis=1) > _SURELY_BRAIN
    values = voxels.values[is_brain] * unclipped.unit + unclipped.zero
    if np.count_nonzero(values < 0) >= _MAX_NEGATIVE_BRAIN * len(values):
        return False
    return bool(unclipped.zero < -_MAX_STANDARDISED_AIR * np.median(values))


def _cached_head(volume: Array, affine: Array, downsampled: DownsampledScan) -> Head | None:
    """Fit the atlas to a downsampled scan, or take the fit from the cache."""
    if not downsampled.values.any():
        return None
    key = downsampled.digest
    # The cache is copied, since another thread may empty it meanwhile.
    fits = dict(_cached_fits)
    if key not in fits:
        fits[key] = _fit(volume, affine, downsampled)
        forget_fit()
        _cached_fits.update(list(fits.items())[-_N_KEPT_FITS:])
    fitted = fits[key]
    if fitted is None:
        return None
    return Head(downsampled, *fitted)


def _fit(
    volume: Array, affine: Array, downsampled: DownsampledScan
) -> tuple[Alignment, AtlasFitQuality] | None:
    """Register the atlas and judge the fit. Return None if the scan shows no head."""
    alignment = align(downsampled, head_atlas())
    if alignment is None:
        return None
    index_to_atlas = alignment.warp.matrix @ affine
    centre = np.linalg.solve(index_to_atlas[:, :3], CENTRE - index_to_atlas[:, 3])
    is_fine = has_fine_detail(volume, np.array(spacing_of(affine)), centre)
    quality = AtlasFitQuality.of(downsampled, alignment, head_atlas(), has_fine_detail=is_fine)
    return None if quality is None else (alignment, quality)
