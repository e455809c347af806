"""Edge-preserving smoothing, which keeps noise from breaking the superpixels into fragments."""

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
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64

# Neighbours whose Lab colours are this far apart do not mix at all. Chosen by hand.
_EDGE_CONTRAST = f32(50)

# A slab has at least this many rows or planes, since its two margins are computed twice.
_MIN_SLAB_LAYERS = 6


def smoothed_lab(block: Block, rounds: int) -> Array:
    """Return a block's `lab`, with each pixel mixed with its two neighbours along each axis.

    A neighbour has less weight the more it differs, and along an axis with a larger spacing.
    """
    if rounds == 0:
        return lab(block, snap=True)
    for done in range(rounds):
        block = replace(block, values=_one_round(block, is_lab=done > 0))
    return block.values


def _one_round(block: Block, is_lab: bool) -> Array:
    """Mix along every axis, a slab at a time so that the passes share the cache.

    A layer is a plane of a volume, or a row of a 2D image. A slab is several consecutive layers.
    """
    shape = block.inside.shape
    first_axis = 1 if len(block.inside) == 1 else 0
    length = shape[first_axis]
    layer = math.prod(shape[first_axis + 1 :])
    values = block.values.reshape(-1, length * layer)
    inside = block.inside.reshape(length, layer)
    colours = np.empty_like(values)
    thickness = even_size(length, max(CHUNK_PIXELS // 3 // layer, _MIN_SLAB_LAYERS))
    slab_pixels = (thickness + 2) * layer
    per_thread = threading.local()

    def new_scratch() -> tuple[Array, Array, Array]:
        planes = np.empty((2, len(values), slab_pixels), f32)
        # Some margins are read without being written. Their weight is 0, but they must be finite.
        last_thickness = length % thickness or thickness
        planes[..., :layer] = 0
        planes[..., (last_thickness + 1) * layer :] = 0
        return planes[0], planes[1], np.empty(slab_pixels, f32)

    def smooth(start: int, stop: int) -> None:
        # Each thread reuses its scratch, because fresh memory would cost more than the work.
        if not hasattr(per_thread, "scratch"):
            per_thread.scratch = new_scratch()
        source, spare, weights = per_thread.scratch
        # The slab has one layer of margin on each side. A margin beyond the image is treated as
        # outside the mask.
        low = max(start - 1, 0)
        high = min(stop + 1, length)
        slab_inside = inside[low:high]
        skipped = (low - start + 1) * layer
        given = values[:, low * layer : high * layer]
        copy = source[:, skipped : skipped + slab_inside.size]
        if is_lab:
            copy[...] = given
        else:
            write_lab(given, block.colour, copy, snap=True)
        if start == 0 or stop == length:
            slab_inside = np.zeros((stop - start + 2, layer), bool)
            slab_inside[low - start + 1 : high - start + 1] = inside[low:high]
        for axis in range(first_axis, 3):
            share = f32((min(block.spacing) / block.spacing[axis]) ** 2 / 3)
            step = math.prod(shape[axis + 1 :])
            period = step * shape[axis] if axis > first_axis else slab_inside.size
            target, to = (spare, layer) if axis < 2 else (colours, start * layer)
            _mix(source, slab_inside.reshape(-1), layer, step, period, share, weights, target, to)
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
    """Mix each pixel with those `step` before and after it, and write to `target[:, to:]`.

    The first and last `margin` pixels are only read. No pixel mixes across the end of a `period`.
    """
    first = u64(margin)
    stop = u64(len(inside) - margin)
    offset = u64(step)
    for c in range(len(source)):
        for i in range(first - offset, stop):
            difference = source[c, i + offset] - source[c, i]
            weights[i] = difference * difference + (weights[i] if c else f32(0))
    for i in range(first - offset, stop):
        nearness = f32(1) - weights[i] / (_EDGE_CONTRAST * _EDGE_CONTRAST)
        weights[i] = share * (nearness * nearness) if nearness > 0 else f32(0)
    for seam in range(period, len(inside), period):
        for i in range(u64(seam - step), u64(seam)):
            weights[i] = 0
    for c in range(len(source)):
        for i in range(first, stop):
            value = source[c, i]
            behind = i - offset
            ahead = i + offset
            back = weights[behind] * f32(inside[behind]) * (source[c, behind] - value)
            forth = weights[i] * f32(inside[ahead]) * (source[c, ahead] - value)
            target[c, u64(to) + i - first] = value + back + forth
