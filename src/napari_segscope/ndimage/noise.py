"""How noisy a picture is, from the finest detail at a sample of its pixels."""

from itertools import product

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.prepared_image import PreparedImage, brightness

SAMPLE_SIZE = 2**13

# Of a normal variable: the share kept, and the root mean square of that smallest share.
_KEPT, _KEPT_RMS = 0.7, 0.556_4

_FLATTEST = 0.03
"""The share of patches that are taken to hold nothing but noise."""
_SHARED_GAIN = 1.5
"""Voxels that share their noise scatter less within a patch than the noise does."""
_FEWEST_PATCHES, _SMALLEST_PATCH = 200, 25


def estimate_noise(picture: PreparedImage, *, grey: bool = False) -> Array:
    """(channels,): the standard deviation of white noise, on the picture's [0, 1] scale.

    With `grey` there is one value, that of the brightness. Multiply by `picture.span` for the
    image's own units. Edges, ramps and the mask's border do not count; nor do rare impulses.
    """
    patches = Patches.of(picture, SAMPLE_SIZE, before=0, after=1)
    values = brightness(patches.values, picture.colour)[None] if grey else patches.values
    return noise_in_cells(values, patches.inside)


def noise_in_cells(values: Array, inside: Array) -> Array:
    """The noise of each channel of (channels, z, y, x, N) cells, at most 2 wide along each axis.

    A difference along every axis in turn (the finest Haar wavelet) cancels nearly all of an image
    and keeps its noise. Edges are among the largest of those differences, which are left out.
    """
    differenced = False
    for axis in range(3):
        if inside.shape[axis] == 1:
            continue
        both = inside.take([0], axis) & inside.take([1], axis)
        if 10 * both.sum() > inside.take([0], axis).sum():
            values, inside = np.diff(values, axis=axis + 1) / np.float32(np.sqrt(2)), both
            differenced = True
        else:  # the mask is one pixel thick this way
            values, inside = values.take([0], axis + 1), inside.take([0], axis)
    if not differenced:
        return np.zeros(len(values))
    details = np.sort(np.abs(values[:, inside]))
    kept = details[:, : round(_KEPT * details.shape[1])].astype(np.float64)
    return np.asarray(np.sqrt((kept**2).sum(axis=1) / max(kept.shape[1], 1)) / _KEPT_RMS)


def noise_in_patches(values: Array, inside: Array) -> tuple[Array, Array]:
    """Of (channels, z, y, x, N) patches: each channel's noise, and the part that neighbours share.

    Interpolation hides noise from the finest wavelet. It still shows as the scatter of the flattest
    patches, which for white noise is a little under that wavelet's estimate.
    """
    middle = [length // 2 for length in inside.shape[:3]]
    # All the cells that meet in the middle, so that no direction is favoured.
    sides = [[slice(at - 1, at + 1), slice(at, at + 2)] if at else [slice(1)] for at in middle]
    cells = list(product(*sides))
    finest = noise_in_cells(
        np.concatenate([values[:, *cell] for cell in cells], axis=-1),
        np.concatenate([inside[cell] for cell in cells], axis=-1),
    )
    whole = inside.all(axis=(0, 1, 2))
    if whole.sum() < _FEWEST_PATCHES or inside[..., 0].size < _SMALLEST_PATCH:
        return finest, np.zeros_like(finest)
    rows = values.reshape(len(values), -1, inside.shape[-1])
    scatter = np.quantile(rows.std(axis=1)[:, whole], _FLATTEST, axis=1)
    shared = _SHARED_GAIN * np.maximum(scatter - finest, 0)
    return finest + shared, shared
