"""Resize an image without aliasing."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks


def resize(values: Array, shape: Sequence[int]) -> Array:
    """Resize the last axes of an array to `shape`. The float32 result may be the input itself.

    Enlarging interpolates linearly. Shrinking averages with a triangle filter that is two new
    pixels wide.
    """
    values = np.ascontiguousarray(values, np.float32)
    lengths = dict(zip(range(values.ndim - len(shape), values.ndim), shape, strict=True))
    # The axis that shrinks most comes first, so that the others have the least to do.
    for axis in sorted(lengths, key=lambda each: lengths[each] / values.shape[each]):
        if lengths[axis] != values.shape[axis]:
            values = _resize_axis(values, axis, lengths[axis])
    return values


def _resize_axis(values: Array, axis: int, length: int) -> Array:
    n_lanes = math.prod(values.shape[axis + 1 :])
    lines = values.reshape(-1, values.shape[axis], n_lanes)
    result = np.zeros((len(lines), length, n_lanes), np.float32)
    firsts, weights = _triangle_weights(values.shape[axis], length)
    work = partial(_weighted_sums, lines, firsts, weights, result)
    run_chunks(work, len(lines) * length, CHUNK_PIXELS // n_lanes)
    return result.reshape(*values.shape[:axis], length, *values.shape[axis + 1 :])


@lru_cache(64)
def _triangle_weights(old_length: int, new_length: int) -> tuple[Array, Array]:
    """Return, for each new pixel, the first old pixel that contributes and the weights."""
    step = old_length / new_length
    reach = max(step, 1.0)
    n_taps = min(math.ceil(2 * reach), old_length)
    centres = (np.arange(new_length) + 0.5) * step - 0.5
    firsts = (np.floor(centres - reach).astype(np.int64) + 1).clip(0, old_length - n_taps)
    distances = np.abs(firsts[:, None] + np.arange(n_taps) - centres[:, None])
    weights = (1 - distances / reach).clip(0)
    return firsts, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _weighted_sums(
    lines: Array, firsts: Array, weights: Array, result: Array, start: int, stop: int
) -> None:
    """Compute the rows `start:stop` of `result`, counted over its first two axes."""
    length = result.shape[1]
    n_lanes = result.shape[2]
    line, new = divmod(start, length)
    for _ in range(start, stop):
        for tap in range(weights.shape[1]):
            weight = weights[new, tap]
            old = firsts[new] + tap
            if n_lanes == 1:
                result[line, new, 0] += weight * lines[line, old, 0]
            else:
                for lane in range(n_lanes):
                    result[line, new, lane] += weight * lines[line, old, lane]
        new += 1
        if new == length:
            line += 1
            new = 0
