"""Estimate an image's noise from the finest detail at a sample of its pixels.

A patch is a small box of pixels around a sampled pixel. A cell is a patch that is only a few pixels
wide, which is enough for differences between neighbours.
"""

from functools import partial
from operator import call

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import run_each
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.ndimage.histogram import quantiles

# The noise is estimated from about this many pixels.
SAMPLE_SIZE = 2**13

# Only this fraction of the differences, the smallest, is used. The larger ones include edges.
_KEPT_FRACTION = 0.7
# This is the root mean square of that smallest fraction of a standard normal variable.
_KEPT_RMS = 0.556_4

# This fraction of the patches, the flattest, is assumed to hold only noise. Chosen by hand.
_FLAT_FRACTION = 0.03
# Correlated noise varies less within a patch than overall, so its estimate is multiplied by this
# factor. Chosen by hand.
_CORRELATED_NOISE_GAIN = 1.5
# Correlated noise is estimated only from at least this many patches.
_MIN_PATCHES = 200
# Those patches must have at least this many pixels each.
_MIN_PATCH_PIXELS = 25
# A thread works on this many patches at a time.
_PATCHES_PER_TASK = 2**11


def estimate_noise(prepared: PreparedImage, *, grey: bool = False) -> Array:
    """Return each channel's standard deviation of white noise, on the image's [0, 1] scale.

    With `grey` there is one value, that of the brightness. Multiply by `prepared.span` for the
    image's own units. Edges, ramps and the mask's border do not count; nor do rare impulses.
    """
    patches = Patches.of(prepared, SAMPLE_SIZE, before=0, after=1)
    values = brightness(patches.values, prepared.colour)[None] if grey else patches.values
    return noise_in_cells(values, patches.inside)


def noise_in_cells(values: Array, inside: Array) -> Array:
    """Return the noise of each channel of (channels, z, y, x, N) cells, a few pixels wide.

    A difference along every axis in turn (the finest Haar wavelet) cancels nearly all of an image
    and keeps its noise. Edges are among the largest of those differences, which are left out.
    """
    n_differences = 0
    for axis in range(3):
        if inside.shape[axis] == 1:
            continue
        behind, ahead = ((slice(None),) * axis + (side,) for side in (slice(-1), slice(1, None)))
        both = inside[behind] & inside[ahead]
        # More than a tenth of the pixels must have their neighbour in the mask too.
        if 10 * np.count_nonzero(both) > np.count_nonzero(inside[behind]):
            values = values[:, *ahead] - values[:, *behind]
            inside = both
            n_differences += 1
        else:
            # The mask is mostly one pixel thick along this axis, so no difference is taken.
            values = values[:, *behind]
            inside = inside[behind]
    n_kept = round(_KEPT_FRACTION * np.count_nonzero(inside))
    if not n_differences or not n_kept:
        return np.zeros(len(values))
    squares = np.array([np.square(channel[inside]) for channel in values])
    squares.partition(n_kept - 1)
    variances = squares[:, :n_kept].mean(axis=1, dtype=float) / 2**n_differences
    return np.asarray(np.sqrt(variances) / _KEPT_RMS)


def noise_in_patches(values: Array, inside: Array) -> tuple[Array, Array]:
    """Return each channel's noise and its correlated part, from (channels, z, y, x, N) patches.

    Interpolation hides noise from the finest wavelet. It still shows as the scatter of the flattest
    patches, which for white noise is a little under that wavelet's estimate.
    """
    # Use all the cells that meet at the middle pixel, so that no direction is favoured.
    core = [slice(max(length // 2 - 1, 0), length // 2 + 2) for length in inside.shape[:3]]
    rows = values.reshape(len(values), -1, inside.shape[-1])
    is_complete = np.asarray(inside.all(axis=(0, 1, 2)))
    if np.count_nonzero(is_complete) < _MIN_PATCHES or rows.shape[1] < _MIN_PATCH_PIXELS:
        return noise_in_cells(values[:, *core], inside[*core]), np.zeros(len(values))
    tasks = [partial(noise_in_cells, values[:, *core], inside[*core])]
    tasks += [
        partial(np.std, rows[..., start : start + _PATCHES_PER_TASK], axis=1)
        for start in range(0, len(is_complete), _PATCHES_PER_TASK)
    ]
    finest, *spreads = run_each(call, tasks)
    scatter = quantiles(np.hstack(spreads).compress(is_complete, axis=1), _FLAT_FRACTION)[0]
    correlated = _CORRELATED_NOISE_GAIN * np.maximum(scatter - finest, 0)
    return finest + correlated, correlated
