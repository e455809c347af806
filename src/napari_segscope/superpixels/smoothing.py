"""Smoothing that keeps edges, so that noise does not shatter the superpixels."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, even_size, run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.colour import lab

f32 = np.float32

_EDGE = f32(50)
"""Neighbours whose colours lie this far apart do not mix at all."""

_STRETCH = 1024


def smoothed_lab(block: Block, rounds: int) -> Array:
    """The block's `lab`, with each pixel mixed with its two neighbours along each axis in turn.

    A neighbour counts for less the more it differs, and along an axis with longer steps.
    """
    if rounds == 0:
        return lab(block, snap=True)
    colours = np.empty_like(block.values)
    axis = int(len(block.inside) == 1)
    length, before = block.inside.shape[axis], (slice(None),) * axis

    def smooth(start: int, stop: int) -> None:
        low = max(start - rounds, 0)
        slab = (*before, slice(low, stop + rounds))
        part = replace(block, values=block.values[:, *slab], inside=block.inside[slab])
        colours[:, *before, start:stop] = _mixed(part, rounds)[:, *before, start - low : stop - low]

    # Slabs stay in the cache, yet are thick beside the margin that each works out again.
    thickness = max(CHUNK_PIXELS // 3 * length // block.inside.size, 16 * rounds)
    run_chunks(smooth, length, even_size(length, thickness))
    return colours


def _mixed(block: Block, rounds: int) -> Array:
    shape, inside = block.inside.shape, block.inside.reshape(-1)
    source = lab(block, snap=True).reshape(-1, inside.size)
    target = np.empty_like(source)
    for axis in [axis for axis in range(3) if shape[axis] > 1] * rounds:
        share = f32((min(block.spacing) / block.spacing[axis]) ** 2 / 3)
        step = math.prod(shape[axis + 1 :])
        mix = partial(_mix, source, target, inside, step, step * shape[axis], share)
        run_chunks(mix, inside.size, 16 * CHUNK_PIXELS)
        source, target = target, source
    return source.reshape(-1, *shape)


@kernel
def _mix(
    source: Array,
    target: Array,
    inside: Array,
    step: int,
    period: int,
    share: np.float32,
    start: int,
    stop: int,
) -> None:
    back, forth = np.empty(_STRETCH, f32), np.empty(_STRETCH, f32)
    first, size = start, len(inside)
    while first < stop:
        # At either end of the array a pixel stands in for its missing neighbour.
        below, above = first - step * (first >= step), first + step * (first + step < size)
        last = min(first + _STRETCH, stop, size if first >= step else step)
        n = min(last, size - step if above > first else size) - first
        for i in range(n):
            back[i] = forth[i] = 0
        for c in range(len(source)):
            here, before, after = source[c, first:], source[c, below:], source[c, above:]
            for i in range(n):
                back[i] += (before[i] - here[i]) * (before[i] - here[i])
                forth[i] += (after[i] - here[i]) * (after[i] - here[i])
        keep_before, keep_after = inside[below:], inside[above:]
        for i in range(n):
            back[i] = share * _weight(back[i]) * f32(keep_before[i])
            forth[i] = share * _weight(forth[i]) * f32(keep_after[i])
        # The first and last `step` pixels of each period lie on the image's rim.
        for rim in range(-(first % period), n + step, period):
            for i in range(max(rim, 0), min(rim + step, n)):
                back[i] = 0
            for i in range(max(rim - step, 0), min(rim, n)):
                forth[i] = 0
        for c in range(len(source)):
            here, before, after = source[c, first:], source[c, below:], source[c, above:]
            out = target[c, first:]
            for i in range(n):
                value = here[i]
                out[i] = value + back[i] * (before[i] - value) + forth[i] * (after[i] - value)
        first += n


@inline
def _weight(squared_difference: Any) -> Any:
    nearness = max(f32(1) - squared_difference / (_EDGE * _EDGE), f32(0))
    return nearness * nearness
