"""The exact Euclidean distance transform, in linear time.

Squared distances are spread along one axis after another. Short distances use a direct search, and
long ones the lower envelope of parabolas (Felzenszwalb and Huttenlocher).

The terms batch, strip and lane are defined in `separable`.
"""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.separable import Steps, filter_along_axis
from napari_segscope.ndimage.windows import RUN_LENGTH

# Up to this distance, a vectorised search along a line is faster than the lower envelope.
_MAX_SEARCH_PIXELS = 48


def distance_transform(marked: Array, steps: Steps, limit: float = np.inf) -> Array:
    """Replace a float32 mask of 0 and 1 by each pixel's distance to the nearest 0, in place.

    The distances run along the last `len(steps)` axes. Without any 0, every distance is the image's
    diagonal. Distances are capped at `limit`, and a low limit saves time.
    """
    axes = range(-len(steps), 0)
    farthest = sum((marked.shape[axis] * steps[axis]) ** 2 for axis in axes)
    marked *= min(farthest, limit * limit)
    for axis in reversed(axes):
        filter_along_axis(marked, marked.ndim + axis, _spread_squares, float(steps[axis]))
    flat = marked.reshape(-1)
    run_chunks(lambda a, b: np.sqrt(flat[a:b], out=flat[a:b]), flat.size, LIGHT_CHUNK_PIXELS)
    return marked


def _spread_squares(batch: Array, out: Array, step: float) -> Array:
    """Give each pixel the minimum, along its line, of a value plus the squared distance to it."""
    count, length, lanes = batch.shape
    # Once one strip has long distances, the following strips probably have them too.
    done = _search_nearby(batch.ravel(), length, lanes, step, out.ravel())
    if done < count:
        apexes, heights, starts = np.empty((3, length))
        _lower_envelope(batch[done:], step, apexes, heights, starts, out[done:])
    return out


@kernel
def _search_nearby(batch: Array, length: int, lanes: int, step: float, out: Array) -> int:
    """Compare each pixel with ever more distant pixels on its line, until none can improve it.

    Returns the number of strips that were finished before one needed more than
    `_MAX_SEARCH_PIXELS`.
    """
    strip_size = length * lanes
    for first in range(0, len(batch), strip_size):
        for low in range(first, first + strip_size, RUN_LENGTH):
            high = min(low + RUN_LENGTH, first + strip_size)
            for k in range(length):
                square = np.float32((k * step) ** 2)
                can_improve = k == 0
                for i in range(np.uint64(low), np.uint64(high)):
                    can_improve |= out[i] > square
                if not can_improve:
                    break
                if k > _MAX_SEARCH_PIXELS:
                    return first // strip_size
                for side in range(2 if k else 1):
                    shift = k * lanes * (1 - 2 * side)
                    begin = max(low, first - shift)
                    end = min(high, first + strip_size - shift)
                    here = np.uint64(begin)
                    there = np.uint64(begin + shift)
                    for i in range(np.uint64(max(end - begin, 0))):
                        other = batch[there + i] + square
                        best = out[here + i]
                        out[here + i] = other if (other < best) | (k == 0) else best
    return len(batch) // strip_size


@kernel
def _lower_envelope(
    batch: Array, step: float, apexes: Array, heights: Array, starts: Array, out: Array
) -> None:
    """Evaluate the lower envelope of the parabolas that have their apexes at a line's pixels."""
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
