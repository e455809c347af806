"""Grey-level morphology with boxes, in place, in a time that barely grows with their size.

The terms batch, strip and lane are defined in `separable`.
"""

from typing import Literal

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps, filter_along_axis, window_sizes


def box_maximum(values: Array, steps: Steps, width: float) -> Array:
    """Replace each pixel by the maximum of a box around the pixel."""
    for axis, size in window_sizes(values.shape, steps, width):
        # An erosion over 1 pixel changes nothing, which leaves only the dilation.
        filter_along_axis(values, axis, _erode_and_dilate, 1, size, reach=size // 2)
    return values


def opening(values: Array, axis: int, size: int, *, ends_continue: bool) -> Array:
    """Remove every peak that is narrower than `size` pixels along `axis`.

    With `ends_continue`, a rise towards the end of a line counts as a slope and is kept.
    """
    ends: Literal["edge", "symmetric"] = "edge" if ends_continue else "symmetric"
    filter_along_axis(values, axis, _erode_and_dilate, size, size, reach=size - 1, ends=ends)
    return values


def fill_unknown(values: Array, known: Array) -> Array:
    """Give each pixel that is not `known` the value of a known pixel nearby."""
    if not known.all():
        np.copyto(values, np.nan, where=~known)
        for axis in (2, 1, 0):
            filter_along_axis(values, axis, _fill_gaps)
    return values


def _erode_and_dilate(batch: Array, spare: Array, erosion: int, dilation: int) -> Array:
    """Take the minimum over `erosion` pixels, and then the maximum over `dilation` pixels."""
    for extreme, size in (np.minimum, erosion), (np.maximum, dilation):
        covered = 1
        # Each pass doubles the width of the window that is covered.
        while covered < size:
            gain = min(covered, size - covered)
            flat = batch.ravel()
            shift = gain * batch.shape[2]
            extreme(flat[:-shift], flat[shift:], out=spare.ravel()[:-shift])
            batch, spare = spare, batch
            covered += gain
    return batch


def _fill_gaps(batch: Array, _: Array) -> Array:
    _repeat_nearest(batch)
    return batch


@kernel
def _repeat_nearest(batch: Array) -> None:
    """Replace each NaN by the nearest number on its line, if there is one."""
    n_strips, length, lanes = batch.shape
    for n in range(n_strips):
        for lane in range(lanes):
            last = -1
            for known in range(length):
                if not np.isnan(batch[n, known, lane]):
                    for i in range(last + 1, known):
                        nearest = last if last >= 0 and i - last <= known - i else known
                        batch[n, i, lane] = batch[n, nearest, lane]
                    last = known
            if last >= 0:
                for i in range(last + 1, length):
                    batch[n, i, lane] = batch[n, last, lane]
