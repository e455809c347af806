"""Touching objects, parted at the necks between them."""

from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.ndimage.connectivity import root_of

u32 = np.uint32


def watershed(heights: Array, *, lowest: float, rise: float, share: float) -> Array:
    """(Z, Y, X) labels, in no order, of the hills among the float32 heights over 0; 0 elsewhere.

    A watershed from the top down. Where two hills meet, the lower is one of its own only if it
    reaches `lowest`, and stands above that saddle by `rise` plus a `share` of its height. Corners
    count as touching.
    """
    shape = heights.shape
    reach = np.minimum(np.subtract(shape, 1), 1)
    steps = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    steps = np.ascontiguousarray(np.c_[steps, steps @ (shape[1] * shape[2], shape[2], 1)])

    # A forest in which the pixel at flat index i is node i + 1, and node 0 is the ground.
    parents = np.zeros(heights.size + 1, u32)
    labels = parents[1:]

    def point_at_tops() -> None:
        run_chunks(lambda a, b: _flatten(parents, a, b), len(parents), most_threads=1)

    run_rows(lambda a, b: _climb(heights, steps, a, b, labels), shape)
    point_at_tops()
    onward = steps[len(steps) // 2 + 1 :]
    saddles = np.vstack(run_rows(lambda a, b: _saddles(heights, onward, a, b, labels), shape))
    saddles, flat = saddles[np.argsort(-saddles[:, 2], kind="stable")], heights.reshape(-1)
    run_chunks(
        lambda a, b: _merge(saddles[a:b], flat, lowest, rise, share, parents),
        len(saddles),
        CHUNK_PIXELS,
        most_threads=1,
    )
    point_at_tops()
    return labels.reshape(shape)


@inline
def _stays_inside(shape: tuple[int, ...], row: int, x: int, steps: Array, k: int) -> bool:
    z, y = row // shape[1] + steps[k, 0], row % shape[1] + steps[k, 1]
    return bool(0 <= z < shape[0] and 0 <= y < shape[1] and 0 <= x + steps[k, 2] < shape[2])


@kernel
def _climb(heights: Array, steps: Array, start: int, stop: int, labels: Array) -> None:
    """Each pixel's parent is the highest around it, itself included; among equals, the first."""
    flat, width = heights.reshape(-1), heights.shape[2]
    best = np.empty(width, np.float32)
    for row in range(start, stop):
        own, parents = flat[row * width :], labels[row * width :]
        for x in range(width):
            best[x] = 0
        for k in range(len(steps)):
            first, count = max(-steps[k, 2], 0), width - abs(steps[k, 2])
            if _stays_inside(heights.shape, row, first, steps, k):
                there = row * width + first + steps[k, 3]
                others, highest, chosen = flat[there:], best[first:], parents[first:]
                for x in range(count):
                    higher = others[x] > highest[x]
                    highest[x] = others[x] if higher else highest[x]
                    chosen[x] = u32(there + 1 + x) if higher else chosen[x]
        for x in range(width):
            parents[x] = parents[x] if own[x] > 0 else u32(0)


@kernel
def _flatten(parents: Array, start: int, stop: int) -> None:
    part = parents[start:stop]
    for i in range(len(part)):
        if part[i]:
            part[i] = root_of(parents, part[i])


@kernel
def _saddles(heights: Array, steps: Array, start: int, stop: int, labels: Array) -> Array:
    """Rows of two hills that touch, and the highest level at which they do."""
    flat, width = heights.reshape(-1), heights.shape[2]
    levels = {0: np.float32(0)}
    for row in range(start, stop):
        for k in range(len(steps)):
            first, count = max(-steps[k, 2], 0), width - abs(steps[k, 2])
            if _stays_inside(heights.shape, row, first, steps, k):
                here = row * width + first
                own, others = labels[here:], labels[here + steps[k, 3] :]
                for x in range(count):
                    if (own[x] != others[x]) & (own[x] != 0) & (others[x] != 0):
                        pair: Any = np.int64(own[x]) << 32 | np.int64(others[x])
                        level = min(flat[here + x], flat[here + x + steps[k, 3]])
                        if pair not in levels or levels[pair] < level:
                            levels[pair] = level
    saddles = np.empty((len(levels), 3))
    for i, (pair, level) in enumerate(levels.items()):
        saddles[i, 0], saddles[i, 1], saddles[i, 2] = pair >> 32 & 0xFFFFFFFF, u32(pair), level
    return saddles[1:]


@kernel
def _merge(
    saddles: Array, heights: Array, lowest: float, rise: float, share: float, parents: Array
) -> None:
    """The root of a hill is its top."""
    for i in range(len(saddles)):
        low, high = root_of(parents, u32(saddles[i, 0])), root_of(parents, u32(saddles[i, 1]))
        if heights[low - 1] > heights[high - 1]:
            low, high = high, low
        top = heights[low - 1]
        if top < lowest or top - saddles[i, 2] < rise + share * top:
            parents[low] = high
