"""The marker-controlled watershed, computed in steps so that it can be cancelled."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

# Values are quantised to this many levels, each of which has its own queue.
_LEVELS = 2**16


def marker_watershed(values: Array, markers: Array, inside: Array) -> Array:
    """Spread positive (Z, Y, X) markers within `inside`, lowest values first. Return int32.

    This is Meyer's flooding between face neighbours. On a plateau, two labels meet halfway.
    """
    low = values.min()
    span = np.ptp(values) or 1
    # A border of -1 stops the flood, so the kernel needs no bounds checks.
    margin = [(1, 1) if length > 1 else (0, 0) for length in values.shape]
    levels = np.pad(((values - low) * ((_LEVELS - 1) / span)).astype(np.uint16), margin).ravel()
    labels = np.pad(np.where(inside, markers.astype(np.int32), -1), margin, constant_values=-1)
    labels = np.ascontiguousarray(labels)
    strides = np.array(labels.strides)[np.array(values.shape) > 1] // labels.itemsize
    flat = labels.reshape(-1)
    neighbour_offsets = np.append(-strides, strides)

    # The queues are linked lists of flat indices. The markers start in the lowest.
    seeds = np.flatnonzero(flat > 0)
    next_in_queue = np.empty(flat.size, np.int32)
    heads, tails = np.full((2, _LEVELS), -1, np.int32)
    if len(seeds):
        next_in_queue[seeds] = np.append(seeds[1:], -1)
        heads[0] = seeds[0]
        tails[0] = seeds[-1]

    def flood(start: int, stop: int) -> None:
        _flood(levels, neighbour_offsets, stop - start, next_in_queue, heads, tails, flat)

    run_chunks(flood, flat.size, most_threads=1)
    without_border = tuple(slice(pad, -pad or None) for pad, _ in margin)
    return labels[without_border].clip(0)


@kernel
def _flood(
    levels: Array,
    neighbour_offsets: Array,
    count: int,
    next_in_queue: Array,
    heads: Array,
    tails: Array,
    labels: Array,
) -> None:
    """Take `count` pixels from the queues, and pass their labels on."""
    level = 0
    for _ in range(count):
        while heads[level] < 0:
            level += 1
            if level == _LEVELS:
                return
        here = heads[level]
        heads[level] = next_in_queue[here]
        for k in range(len(neighbour_offsets)):
            there = here + neighbour_offsets[k]
            if labels[there] == 0:
                labels[there] = labels[here]
                next_in_queue[there] = -1
                queue = levels[there] if levels[there] > level else level
                if heads[queue] < 0:
                    heads[queue] = there
                else:
                    next_in_queue[tails[queue]] = there
                tails[queue] = there
