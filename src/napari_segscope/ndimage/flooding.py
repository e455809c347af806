"""The watershed from markers, in steps between which it can be cancelled."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

_LEVELS = 2**16


def marker_watershed(values: Array, markers: Array, inside: Array) -> Array:
    """(Z, Y, X) int32: positive markers spread across faces, lowest values first, within `inside`.

    Meyer's flooding, with a queue for each of 65,536 levels. On a plateau, floods meet halfway.
    """
    low = values.min()
    span = np.ptp(values) or 1
    margin = [(int(length > 1),) * 2 for length in values.shape]
    levels = np.pad(((values - low) * ((_LEVELS - 1) / span)).astype(np.uint16), margin).ravel()
    labels = np.pad(np.where(inside, markers.astype(np.int32), -1), margin, constant_values=-1)
    labels = np.ascontiguousarray(labels)
    strides = np.array(labels.strides)[np.array(values.shape) > 1] // labels.itemsize
    flat = labels.reshape(-1)
    moves = np.append(-strides, strides)

    # The queues are linked lists of flat indices. The markers start in the lowest.
    seeds = np.flatnonzero(flat > 0)
    following = np.empty(flat.size, np.int32)
    heads, tails = np.full((2, _LEVELS), -1, np.int32)
    if len(seeds):
        following[seeds] = np.append(seeds[1:], -1)
        heads[0] = seeds[0]
        tails[0] = seeds[-1]
    run_chunks(
        lambda a, b: _flood(levels, moves, b - a, following, heads, tails, flat),
        flat.size,
        most_threads=1,
    )
    return labels[*(slice(pad, -pad or None) for pad, _ in margin)].clip(0)


@kernel
def _flood(
    levels: Array,
    moves: Array,
    count: int,
    following: Array,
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
        heads[level] = following[here]
        for k in range(len(moves)):
            there = here + moves[k]
            if labels[there] == 0:
                labels[there] = labels[here]
                following[there] = -1
                queue = levels[there] if levels[there] > level else level
                if heads[queue] < 0:
                    heads[queue] = there
                else:
                    following[tails[queue]] = there
                tails[queue] = there
