"""Smoothing that keeps edges, so that noise does not shatter the superpixels."""

import math
import threading
from dataclasses import replace

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, even_size, run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.ndimage.colour import lab, write_lab

f32 = np.float32
u64 = np.uint64

_EDGE = f32(50)
"""Neighbours whose colours lie this far apart do not mix at all."""

_THINNEST_SLAB = 6


def smoothed_lab(block: Block, rounds: int) -> Array:
    """The block's `lab`, with each pixel mixed with its two neighbours along each axis in turn.

    A neighbour counts for less the more it differs, and along an axis with longer steps.
    """
    if rounds == 0:
        return lab(block, snap=True)
    for done in range(rounds):
        block = replace(block, values=_one_round(block, is_lab=done > 0))
    return block.values


def _one_round(block: Block, is_lab: bool) -> Array:
    """Mix along every axis, a slab at a time so that the passes share the cache."""
    shape = block.inside.shape
    first = int(len(block.inside) == 1)
    length = shape[first]
    layer = math.prod(shape[first + 1 :])
    values = block.values.reshape(-1, length * layer)
    inside = block.inside.reshape(length, layer)
    colours = np.empty_like(values)
    thickness = even_size(length, max(CHUNK_PIXELS // 3 // layer, _THINNEST_SLAB))
    most = (thickness + 2) * layer
    own = threading.local()

    def smooth(start: int, stop: int) -> None:
        if not hasattr(own, "room"):  # fresh memory for every slab would cost more than the work
            own.room = *np.zeros((2, len(values), most), f32), np.empty(most, f32)
        source, spare, weights = own.room
        # The slab has a layer of margin on each side, which beyond the image is outside the mask.
        low = max(start - 1, 0)
        high = min(stop + 1, length)
        keep = inside[low:high]
        skipped = (low - start + 1) * layer
        given = values[:, low * layer : high * layer]
        copy = source[:, skipped : skipped + keep.size]
        if is_lab:
            copy[...] = given
        else:
            write_lab(given, block.colour, copy, snap=True)
        if start == 0 or stop == length:
            keep = np.zeros((stop - start + 2, layer), bool)
            keep[low - start + 1 : high - start + 1] = inside[low:high]
        for axis in range(first, 3):
            share = f32((min(block.spacing) / block.spacing[axis]) ** 2 / 3)
            step = math.prod(shape[axis + 1 :])
            period = step * shape[axis] if axis > first else keep.size
            target, to = (spare, layer) if axis < 2 else (colours, start * layer)
            _mix(source, keep.reshape(-1), layer, step, period, share, weights, target, to)
            source, spare = spare, source

    run_chunks(smooth, length, thickness)
    return colours.reshape(block.values.shape)


@kernel
def _mix(
    source: Array,
    inside: Array,
    margin: int,
    step: int,
    period: int,
    share: np.float32,
    weights: Array,
    target: Array,
    to: int,
) -> None:
    """Mix the pixels within the `margin` with those `step` away in the same `period`."""
    first = u64(margin)
    stop = u64(len(inside) - margin)
    apart = u64(step)
    for c in range(len(source)):
        for i in range(first - apart, stop):
            difference = source[c, i + apart] - source[c, i]
            weights[i] = difference * difference + (weights[i] if c else f32(0))
    for i in range(first - apart, stop):
        nearness = f32(1) - weights[i] / (_EDGE * _EDGE)
        weights[i] = share * (nearness * nearness) if nearness > 0 else f32(0)
    for rim in range(period, len(inside), period):
        for i in range(u64(rim - step), u64(rim)):
            weights[i] = 0
    for c in range(len(source)):
        for i in range(first, stop):
            value = source[c, i]
            behind = i - apart
            ahead = i + apart
            back = weights[behind] * f32(inside[behind]) * (source[c, behind] - value)
            forth = weights[i] * f32(inside[ahead]) * (source[c, ahead] - value)
            target[c, u64(to) + i - first] = value + back + forth
