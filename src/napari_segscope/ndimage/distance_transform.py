"""The exact Euclidean distance transform, in linear time."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.pointwise import pointwise
from napari_segscope.ndimage.separable import Steps, along, load_strip, store_strip
from napari_segscope.ndimage.windows import RUN

_LONGEST_SEARCH = 48
"""Up to so many pixels, a vectorised search along a line beats the lower envelope."""


def distance_transform(marked: Array, steps: Steps) -> Array:
    """Given float32 1 where marked and 0 elsewhere, each pixel's distance to the nearest 0.

    It overwrites `marked`. Without any 0, every distance is the image's diagonal.
    """
    farthest = sum((length * step) ** 2 for length, step in zip(marked.shape, steps, strict=True))
    squares = pointwise(np.multiply, marked, np.float32(farthest), out=marked)
    for axis in reversed(range(marked.ndim)):
        along(squares, axis, _spread_squares, float(steps[axis]))
    return pointwise(np.sqrt, squares, out=squares)


@kernel
def _spread_squares(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, step: float
) -> None:
    """The least sum of a value on the line and the squared distance to it."""
    length, is_near = len(sources), True
    apexes, heights, starts = np.empty(length), np.empty(length), np.empty(length)
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        line, out = scratch[0, : length * lanes], scratch[1]
        # Where one strip's distances are long, so are those of the next.
        is_near = (is_near or strip % 16 == 0) and _search_nearby(line, lanes, step, out)
        for lane in range(0 if is_near else lanes):
            _lower_envelope(line[lane:], lanes, step, apexes, heights, starts, out[lane:])
        store_strip(lines, strip, sources, out)


@kernel
def _search_nearby(line: Array, lanes: int, step: float, out: Array) -> bool:
    """Try ever longer shifts. Returns whether the short ones have settled every pixel."""
    for low in range(0, len(line), RUN):
        own = line[low : low + RUN]
        best = out[low : low + len(own)]
        for i in range(len(own)):
            best[i] = own[i]
        for k in range(1, len(line) // lanes):
            square, shift, unsettled = np.float32((k * step) ** 2), k * lanes, False
            for i in range(len(best)):
                unsettled |= best[i] > square
            if not unsettled:
                break
            if k > _LONGEST_SEARCH:
                return False
            _undercut(best, line[low + shift :], square)
            _undercut(best[max(shift - low, 0) :], line[max(low - shift, 0) :], square)
    return True


@kernel
def _undercut(best: Array, others: Array, extra: np.float32) -> None:
    for i in range(min(len(best), len(others))):
        other = others[i] + extra
        best[i] = other if other < best[i] else best[i]


@kernel
def _lower_envelope(
    line: Array, stride: int, step: float, apexes: Array, heights: Array, starts: Array, out: Array
) -> None:
    """Felzenszwalb and Huttenlocher's pass: keep each pixel's parabola only where it is lowest."""
    top = -1
    for i in range(len(apexes)):
        apex = i * step
        height, start = line[i * stride] + apex * apex, -np.inf
        while top >= 0:
            start = (height - heights[top]) / (2 * (apex - apexes[top]))
            if start > starts[top]:
                break
            top -= 1
        top += 1
        apexes[top], heights[top], starts[top] = apex, height, start
    for i in range(len(apexes) - 1, -1, -1):
        at = i * step
        while starts[top] > at:
            top -= 1
        out[i * stride] = line[round(apexes[top] / step) * stride] + (at - apexes[top]) ** 2
