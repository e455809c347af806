"""Smoothing that keeps edges, so that noise does not shatter the superpixels."""

from functools import partial

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

f32 = np.float32

_EDGE = f32(50)
"""Neighbours whose colours lie this far apart do not mix at all."""

_STRETCH = 1024


def smoothed(colours: Array, block: Block, rounds: int) -> Array:
    """Average (C, Z, Y, X) colours with their two neighbours along each axis in turn.

    A neighbour counts for less the more it differs, and along an axis with longer steps. The
    memory of `colours` is used up.
    """
    shape, inside = colours.shape, block.inside.reshape(-1)
    source = colours.reshape(len(colours), -1)
    target = np.empty_like(source)
    for axis in [axis for axis in range(3) if shape[1 + axis] > 1] * rounds:
        share = f32((min(block.spacing) / block.spacing[axis]) ** 2 / 3)
        step = int(np.prod(shape[2 + axis :]))
        mix = partial(
            _mix,
            source,
            target,
            inside,
            step,
            step * shape[1 + axis],
            share,
        )
        run_chunks(mix, inside.size, 2 * CHUNK_PIXELS)
        source, target = target, source
    return source.reshape(shape)


@kernel
def _mix(
    source: Array,
    target: Array,
    inside: Array,
    step: int,
    period: int,
    share: float,
    start: int,
    stop: int,
) -> None:
    weights = np.empty(_STRETCH, f32)
    scale = f32(1) / (_EDGE * _EDGE)
    for first in range(start, stop, _STRETCH):
        last = min(first + _STRETCH, stop)
        for channel in range(len(source)):
            here, out = source[channel, first:last], target[channel, first:last]
            for i in range(len(out)):
                out[i] = here[i]
        for shift in (-step, step):
            low, high = max(first, -shift), min(last, len(inside) - shift)
            for i in range(high - low):
                weights[i] = 1
            for channel in range(len(source)):
                here, there = source[channel, low:], source[channel, low + shift :]
                for i in range(high - low):
                    weights[i] -= scale * (there[i] - here[i]) * (there[i] - here[i])
            keep, keep_there = inside[low:], inside[low + shift :]
            for i in range(high - low):
                weight = max(weights[i], f32(0))
                weights[i] = share * weight * weight * f32(keep[i] & keep_there[i])
            # The first or last `step` pixels of each period have no neighbour on this side.
            for rim in range(low - low % period + (period - step) * (shift > 0), high, period):
                for i in range(max(rim, low), min(rim + step, high)):
                    weights[np.uint64(i - low)] = 0
            for channel in range(len(source)):
                here, there = source[channel, low:], source[channel, low + shift :]
                out = target[channel, low:]
                for i in range(high - low):
                    out[i] += weights[i] * (there[i] - here[i])
