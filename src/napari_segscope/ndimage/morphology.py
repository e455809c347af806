"""Grey-level morphology with boxes, in place, in a time that barely grows with their size."""

from typing import Literal

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps, along, load_strip, store_strip, widths


def box_maximum(values: Array, steps: Steps, width: float) -> Array:
    """The maximum of a box around each pixel."""
    for axis, size in widths(values.shape, steps, width):
        along(values, axis, _erode_and_dilate, 1, size, reach=size // 2)
    return values


def opening(values: Array, axis: int, size: int, *, ends_continue: bool) -> Array:
    """The values with every hill cut off that is narrower than `size` pixels along `axis`.

    If the `ends_continue`, a rise towards the end of a line is a slope and stays.
    """
    ends: Literal["edge", "symmetric"] = "edge" if ends_continue else "symmetric"
    along(values, axis, _erode_and_dilate, size, size, reach=size - 1, ends=ends)
    return values


def filled(values: Array, known: Array) -> Array:
    """Values in which each unknown pixel repeats a known one near it."""
    if not known.all():
        np.copyto(values, np.nan, where=~known)
        for axis in (2, 1, 0):
            along(values, axis, _fill_gaps)
    return values


@kernel
def _erode_and_dilate(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, erosion: int, dilation: int
) -> None:
    """The minimum of each `erosion` pixels, then the maximum of each `dilation` of those."""
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        line, out, length = scratch[0], scratch[1], len(sources)
        for stage in range(2):
            size, covered = dilation if stage else erosion, 1
            while covered < size:  # each pass covers four times as much
                gain = min(3 * covered, size - covered)
                length, covered = length - gain, covered + gain
                _extreme_of_four(line, gain, lanes, stage == 1, out[: length * lanes])
                line, out = out, line
        store_strip(lines, strip, sources, line)


@kernel
def _fill_gaps(lines: Array, start: int, stop: int, sources: Array, scratch: Array) -> None:
    """Each NaN replaced by the nearest number on its line, if there is one."""
    length = len(sources)
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        for lane in range(lanes):
            line, last = scratch[0, lane::lanes], -1
            for known in range(length):
                if not np.isnan(line[known]):
                    for i in range(last + 1, known):
                        line[i] = line[last if last >= 0 and i - last <= known - i else known]
                    last = known
            for i in range(last + 1, length if last >= 0 else 0):
                line[i] = line[last]
        store_strip(lines, strip, sources, scratch[0])


@inline
def _higher(a: float, b: float) -> float:
    return a if a > b else b


@inline
def _lower(a: float, b: float) -> float:
    return a if a < b else b


@kernel
def _extreme_of_four(line: Array, gain: int, lanes: int, highest: bool, out: Array) -> None:
    """Of each pixel, the one `gain` further along its line, and two in between."""
    b, c, d = line[gain // 3 * lanes :], line[2 * gain // 3 * lanes :], line[gain * lanes :]
    if highest:
        for i in range(len(out)):
            out[i] = _higher(_higher(line[i], b[i]), _higher(c[i], d[i]))
    else:
        for i in range(len(out)):
            out[i] = _lower(_lower(line[i], b[i]), _lower(c[i], d[i]))
