"""The exact Euclidean distance transform, in linear time."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.separable import Steps, filter_along_axis
from napari_segscope.ndimage.windows import RUN_LENGTH

_LONGEST_SEARCH = 48
"""Up to so many pixels, a vectorised search along a line beats the lower envelope."""


def distance_transform(marked: Array, steps: Steps, limit: float = np.inf) -> Array:
    """Given float32 1 where marked and 0 elsewhere, each pixel's distance to the nearest 0.

    It overwrites `marked`. Without any 0, every distance is the image's diagonal. Distances
    beyond `limit` come out as that, which is quicker.
    """
    farthest = sum((length * step) ** 2 for length, step in zip(marked.shape, steps, strict=True))
    marked *= min(farthest, limit**2)
    for axis in reversed(range(marked.ndim)):
        filter_along_axis(marked, axis, _spread_squares, float(steps[axis]))
    flat = marked.reshape(-1)
    run_chunks(lambda a, b: np.sqrt(flat[a:b], out=flat[a:b]), flat.size, LIGHT_CHUNK_PIXELS)
    return marked


def _spread_squares(batch: Array, out: Array, step: float) -> Array:
    """The least sum of a value on the line and the squared distance to it."""
    count, length, lanes = batch.shape
    # Where one strip's distances are long, so are those of the next.
    done = _search_nearby(batch.ravel(), length, lanes, step, out.ravel())
    if done < count:
        apexes, heights, starts = np.empty((3, length))
        _lower_envelope(batch[done:], step, apexes, heights, starts, out[done:])
    return out


@kernel
def _search_nearby(batch: Array, length: int, lanes: int, step: float, out: Array) -> int:
    """Try ever longer shifts. Returns how many strips the short ones have settled."""
    room = length * lanes
    for first in range(0, len(batch), room):
        for low in range(first, first + room, RUN_LENGTH):
            high = min(low + RUN_LENGTH, first + room)
            for k in range(length):
                square = np.float32((k * step) ** 2)
                is_open = k == 0
                for i in range(np.uint64(low), np.uint64(high)):
                    is_open |= out[i] > square
                if not is_open:
                    break
                if k > _LONGEST_SEARCH:
                    return first // room
                for side in range(2 if k else 1):
                    shift = k * lanes * (1 - 2 * side)
                    begin = max(low, first - shift)
                    end = min(high, first + room - shift)
                    here = np.uint64(begin)
                    there = np.uint64(begin + shift)
                    for i in range(np.uint64(max(end - begin, 0))):
                        other = batch[there + i] + square
                        best = out[here + i]
                        out[here + i] = other if (other < best) | (k == 0) else best
    return len(batch) // room


@kernel
def _lower_envelope(
    batch: Array, step: float, apexes: Array, heights: Array, starts: Array, out: Array
) -> None:
    """Felzenszwalb and Huttenlocher's pass: keep each pixel's parabola only where it is lowest."""
    n_strips, length, lanes = batch.shape
    for line in range(n_strips * lanes):
        n = line // lanes
        lane = line % lanes
        top = -1
        for i in range(length):
            apex = i * step
            height = batch[n, i, lane] + apex * apex
            start = -np.inf
            while top >= 0:
                start = (height - heights[top]) / (2 * (apex - apexes[top]))
                if start > starts[top]:
                    break
                top -= 1
            top += 1
            apexes[top] = apex
            heights[top] = height
            starts[top] = start
        for i in range(length - 1, -1, -1):
            at = i * step
            while starts[top] > at:
                top -= 1
            out[n, i, lane] = (
                batch[n, int(apexes[top] / step + 0.5), lane] + (at - apexes[top]) ** 2
            )
