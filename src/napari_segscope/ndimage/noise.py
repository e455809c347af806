"""How noisy a picture is, from the finest detail at a sample of its pixels."""

from functools import partial
from operator import call

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import run_each
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.ndimage.histogram import quantiles

SAMPLE_SIZE = 2**13

# Of a normal variable: the share kept, and the root mean square of that smallest share.
_KEPT = 0.7
_KEPT_RMS = 0.556_4

_FLATTEST = 0.03
"""The share of patches that are taken to hold nothing but noise."""
_SHARED_GAIN = 1.5
"""Voxels that share their noise scatter less within a patch than the noise does."""
_FEWEST_PATCHES = 200
_SMALLEST_PATCH = 25
_PATCHES_AT_ONCE = 2**11


def estimate_noise(prepared: PreparedImage, *, grey: bool = False) -> Array:
    """(channels,): the standard deviation of white noise, on the picture's [0, 1] scale.

    With `grey` there is one value, that of the brightness. Multiply by `prepared.span` for the
    image's own units. Edges, ramps and the mask's border do not count; nor do rare impulses.
    """
    patches = Patches.of(prepared, SAMPLE_SIZE, before=0, after=1)
    values = brightness(patches.values, prepared.colour)[None] if grey else patches.values
    return noise_in_cells(values, patches.inside)


def noise_in_cells(values: Array, inside: Array) -> Array:
    """The noise of each channel of (channels, z, y, x, N) cells, a few pixels wide.

    A difference along every axis in turn (the finest Haar wavelet) cancels nearly all of an image
    and keeps its noise. Edges are among the largest of those differences, which are left out.
    """
    n_differences = 0
    for axis in range(3):
        if inside.shape[axis] == 1:
            continue
        behind, ahead = ((slice(None),) * axis + (side,) for side in (slice(-1), slice(1, None)))
        both = inside[behind] & inside[ahead]
        if 10 * np.count_nonzero(both) > np.count_nonzero(inside[behind]):
            values = values[:, *ahead] - values[:, *behind]
            inside = both
            n_differences += 1
        else:  # the mask is one pixel thick this way
            values = values[:, *behind]
            inside = inside[behind]
    n_kept = round(_KEPT * np.count_nonzero(inside))
    if not n_differences or not n_kept:
        return np.zeros(len(values))
    squares = np.array([np.square(channel[inside]) for channel in values])
    squares.partition(n_kept - 1)
    variances = squares[:, :n_kept].mean(axis=1, dtype=float) / 2**n_differences
    return np.asarray(np.sqrt(variances) / _KEPT_RMS)


def noise_in_patches(values: Array, inside: Array) -> tuple[Array, Array]:
    """Of (channels, z, y, x, N) patches: each channel's noise, and the part that neighbours share.

    Interpolation hides noise from the finest wavelet. It still shows as the scatter of the flattest
    patches, which for white noise is a little under that wavelet's estimate.
    """
    # All the cells that meet in the middle, so that no direction is favoured.
    core = [slice(max(length // 2 - 1, 0), length // 2 + 2) for length in inside.shape[:3]]
    rows = values.reshape(len(values), -1, inside.shape[-1])
    whole = np.asarray(inside.all(axis=(0, 1, 2)))
    if np.count_nonzero(whole) < _FEWEST_PATCHES or rows.shape[1] < _SMALLEST_PATCH:
        return noise_in_cells(values[:, *core], inside[*core]), np.zeros(len(values))
    tasks = [partial(noise_in_cells, values[:, *core], inside[*core])]
    tasks += [
        partial(np.std, rows[..., start : start + _PATCHES_AT_ONCE], axis=1)
        for start in range(0, len(whole), _PATCHES_AT_ONCE)
    ]
    finest, *spreads = run_each(call, tasks)
    scatter = quantiles(np.hstack(spreads).compress(whole, axis=1), _FLATTEST)[0]
    shared = _SHARED_GAIN * np.maximum(scatter - finest, 0)
    return finest + shared, shared
