"""Finds the head in a scan, judges whether it is one, and outlines its brain."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.grid import Box, channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.connectivity import connected_pieces
from napari_segscope.segment.brain.alignment import Alignment, Voxels, align
from napari_segscope.segment.brain.anatomy import INSIDE, Matter
from napari_segscope.segment.brain.appearance import posteriors
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.overview import Overview
from napari_segscope.segment.brain.verdict import Verdict, could_hold_a_head

_SKULL_BLUR_MM, _BRAIN_BLUR_MM, _LEVEL = 2.6, 4.0, 0.7
_POINTS_AT_ONCE = 2**16
_LAZY_TILE = (128, 128, 128)


@dataclass(frozen=True, eq=False)
class Head:
    """The atlas as it was fitted to a scan."""

    overview: Overview
    alignment: Alignment
    verdict: Verdict

    def chances(self, points: Array, values: Array) -> Array:
        """(N, matters): what the voxels at these points are, given their overview's values."""
        places = self.alignment.warp(points)
        levels = self.alignment.levels(values, places)
        priors = head_atlas().matters.at(places)
        return posteriors(priors, levels, self.alignment.appearance.densities)

    @cached_property
    def inside(self) -> Array:
        """On the overview's grid, a smooth float32 map that is positive inside the skull."""
        overview, shape = self.overview, self.overview.values.shape
        voxels = Voxels.of(overview, np.arange(overview.values.size))
        near = np.flatnonzero(head_atlas().is_near(self.alignment.warp(voxels.points), 8))
        skull, brain = np.zeros((2, overview.values.size), np.float32)
        for start in range(0, len(near), _POINTS_AT_ONCE):
            progress.report("Outlining the brain", start / len(near))
            part = near[start : start + _POINTS_AT_ONCE]
            found = self.chances(voxels.points[part], voxels.values[part])
            skull[part] = np.einsum("nk->n", found[:, INSIDE])
            brain[part] = np.einsum("nk->n", found[:, Matter.VENTRICLE :])
        # CSF and bone are both dark in most scans, so nearness to the brain has a say too.
        steps = tuple(overview.steps)
        inside = gaussian_blur(skull.reshape(shape), steps, _SKULL_BLUR_MM)
        inside += gaussian_blur(brain.reshape(shape), steps, _BRAIN_BLUR_MM) - np.float32(_LEVEL)
        solid = _solid(inside > 0)
        return np.where(solid == (inside > 0), inside, solid - np.float32(0.5))

    def brain(self, *, as_lazy: bool = False) -> Array:
        """Which voxels of the scan lie inside the skull."""
        shape = self.overview.scan_shape
        compute = partial(_positive, self.overview, self.inside)
        if as_lazy:
            return lazy.lazy_array(compute, shape, bool, _LAZY_TILE)
        return compute(tuple(slice(0, length) for length in shape))


def _positive(overview: Overview, values: Array, box: Box) -> Array:
    return np.asarray(overview.enlarged(values, box) > 0)


def _solid(mask: Array) -> Array:
    """The largest piece, with its holes filled."""
    pieces, _ = connected_pieces(mask.view(np.uint8), mask)
    sizes = np.bincount(pieces[mask], minlength=2)
    largest = mask & (pieces == sizes.argmax())
    around = np.pad(~largest, 1, constant_values=True)
    pieces, _ = connected_pieces(around.view(np.uint8), around)
    return np.asarray(pieces[1:-1, 1:-1, 1:-1] != pieces[0, 0, 0])


def first_volume(image: ArrayLike, channel_axis: int | str | None) -> Array | None:
    """The first channel, lazy if the image is, or None unless it is a single volume of numbers."""
    if isinstance(image, np.ma.MaskedArray):
        image = np.ma.filled(image.astype(np.result_type(image, np.float32)), np.nan)
    volume: Array = channels_first(lazy.as_array(image), channel_axis)[0][0]
    is_volume = volume.ndim == 3 and min(volume.shape) > 1 and volume.dtype.kind in "buif"
    return volume if is_volume else None


_latest: dict[bytes, tuple[Alignment, Verdict] | None] = {}
"""The last fit, which serves a preview, and the mask, tissues and structures of one scan."""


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
    overview = Overview.of(volume, matrix, mask)
    if not overview.values.any():
        return None
    digest = hashlib.sha256(overview.values.data)
    digest.update(repr((overview.values.shape, overview.affine.tolist())).encode())
    if (key := digest.digest()) not in (latest := dict(_latest)):
        alignment = align(overview, head_atlas())
        verdict = alignment and Verdict.of(overview, alignment, head_atlas())
        latest = {key: (alignment, verdict) if alignment and verdict else None}
        forget_fit()
        _latest.update(latest)
    fitted = latest[key]
    return fitted and Head(overview, *fitted)
