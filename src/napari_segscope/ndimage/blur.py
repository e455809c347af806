"""The Gaussian blur and the box mean. Edges are mirrored.

The terms batch, strip and lane are defined in `separable`.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps, filter_along_axis, window_sizes
from napari_segscope.ndimage.windows import RUN_LENGTH

# The Gaussian is cut off at this many standard deviations.
_TRUNCATE = 3.0


def gaussian_blur(values: Array, steps: Steps, sigma: float) -> Array:
    """Blur the last `len(steps)` axes in place. `sigma` is in the unit of `steps`."""
    for axis, step in enumerate(steps, values.ndim - len(steps)):
        weights = _gaussian_weights(sigma / step, values.dtype)
        reach = len(weights) // 2
        if reach:
            filter_along_axis(values, axis, _blur_strips, weights, reach=reach)
    return values


@lru_cache(256)
def _gaussian_weights(sigma: float, dtype: Any) -> Array:
    reach = int(_TRUNCATE * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2)
    return np.asarray(weights / weights.sum(), dtype)


def masked_blur(values: Array, inside: Array, steps: Steps, sigma: float) -> Array:
    """Return a float32 blur of (channels, Z, Y, X) values to which only the mask contributes."""
    if inside.all():
        return gaussian_blur(np.array(values, np.float32, order="C"), steps, sigma)
    blurred = gaussian_blur(np.multiply(values, inside, dtype=np.float32, order="C"), steps, sigma)
    blurred /= gaussian_blur(inside.astype(np.float32, order="C"), steps, sigma) + np.float32(1e-9)
    return blurred


def box_mean(values: Array, steps: Steps, width: float) -> Array:
    """Replace each pixel by the mean of a box around the pixel, in place."""
    for axis, size in window_sizes(values.shape, steps, width):
        filter_along_axis(values, axis, _average_strips, size, reach=size // 2)
    return values


def _blur_strips(batch: Array, out: Array, weights: Array) -> Array:
    lanes = batch.shape[2]
    _correlate(batch.ravel(), lanes, weights, out.ravel()[: (1 - len(weights)) * lanes])
    return out


@kernel
def _correlate(line: Array, stride: int, weights: Array, out: Array) -> None:
    """Correlate pixels that lie `stride` apart with an odd number of symmetric weights."""
    reach = len(weights) // 2
    step = np.uint64(stride)
    for low in range(0, len(out), 2 * RUN_LENGTH):
        first = np.uint64(low)
        size = np.uint64(min(2 * RUN_LENGTH, len(out) - low))
        middle = first + np.uint64(reach) * step
        # Each pass adds two pairs of neighbours, which halves the stores. If the number of pairs is
        # odd, the pass for the centre takes the nearest pair.
        centre = weights[reach]
        nearest = weights[reach - 1] * np.float32(reach % 2)
        for i in range(size):
            at = middle + i
            out[first + i] = centre * line[at] + nearest * (line[at - step] + line[at + step])
        for k in range(1 + reach % 2, reach, 2):
            near = np.uint64(k) * step
            far = np.uint64(k + 1) * step
            inner = weights[reach + k]
            outer = weights[reach + k + 1]
            # LLVM's check for overlapping arrays rejects an index that falls as `k` rises, and the
            # loop would then run without vectors, four times as slowly. Views hide that index.
            near_behind = line[middle - near :]
            far_behind = line[middle - far :]
            for i in range(size):
                near_pair = near_behind[i] + line[middle + near + i]
                far_pair = far_behind[i] + line[middle + far + i]
                out[first + i] += inner * near_pair + outer * far_pair


def _average_strips(batch: Array, out: Array, size: int) -> Array:
    _running_means(batch, size, np.empty(batch.shape[2]), out)
    return out


@kernel
def _running_means(batch: Array, size: int, totals: Array, out: Array) -> None:
    """Write the mean of every `size` consecutive pixels along each line of a batch."""
    n_strips, length, lanes = batch.shape
    for n in range(n_strips):
        if lanes == 1:
            total = 0.0
            for row in range(size - 1):
                total += batch[n, row, 0]
            for row in range(length - size + 1):
                ahead = np.float64(batch[n, np.uint64(row + size - 1), 0])
                out[n, row, 0] = (total + ahead) / size
                total += ahead - batch[n, row, 0]
            continue
        for row in range(size - 1):
            for i in range(lanes):
                totals[i] = batch[n, row, i] + (totals[i] if row else 0.0)
        for row in range(length - size + 1):
            for i in range(lanes):
                total = totals[i] + batch[n, row + size - 1, i]
                out[n, row, i] = total / size
                totals[i] = total - batch[n, row, i]
