"""Touching objects, parted at the necks between them."""

import numpy as np

from napari_segscope.core.connectivity import root_of
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS
from napari_segscope.core.progress import checkpoint

_LEVELS = 2**16 - 1


def hills(heights: Array, marked: Array, *, lowest: float, rise: float, share: float) -> Array:
    """(Z, Y, X) labels, in no order, of the hills among the marked pixels; 0 elsewhere.

    A watershed from the top down. Where two hills meet, the lower is one of its own only if it
    reaches `lowest`, and stands above that saddle by `rise` plus a `share` of its height. Corners
    count as touching.
    """
    margin = [(int(length > 1),) * 2 for length in marked.shape]
    padded = np.pad(marked, margin)
    steps = np.indices([1 + 2 * each for each, _ in margin]).reshape(3, -1).T
    offsets = (steps - [each for each, _ in margin]) @ padded.strides

    values = heights[marked].astype(np.float32)
    # Sixteen-bit keys sort in linear time.
    keys = (_LEVELS * (1 - values / values.max(initial=1e-6))).clip(0, _LEVELS).astype(np.uint16)
    order = np.argsort(keys, kind="stable")
    places, values = np.flatnonzero(padded)[order], np.r_[np.float32(0), values[order]]
    ranks, parents = np.zeros(padded.size, np.int32), np.arange(len(values), dtype=np.int32)
    for start in range(0, len(places), CHUNK_PIXELS):
        checkpoint()
        part = places[start : start + CHUNK_PIXELS]
        _descend(part, start + 1, offsets, values, lowest, rise, share, ranks, parents)
    while not np.array_equal(above := parents[parents], parents):
        parents = above
    labels = np.zeros(marked.shape, np.int32)
    labels[marked] = parents[ranks[padded.reshape(-1)]]
    return labels


@kernel
def _descend(
    places: Array,
    first_rank: int,
    offsets: Array,
    values: Array,
    lowest: float,
    rise: float,
    share: float,
    ranks: Array,
    parents: Array,
) -> None:
    """Pixels are ranked from the highest, so the root of a hill is its top."""
    for i in range(len(places)):
        place, rank = places[i], first_rank + i
        highest = rank
        for offset in offsets:
            if 0 < ranks[place + offset] < highest:
                highest = ranks[place + offset]
        ranks[place] = rank
        own = parents[rank] = root_of(parents, highest)
        for offset in offsets:
            if ranks[place + offset]:
                other = root_of(parents, np.int64(ranks[place + offset]))
                top = values[max(own, other)]
                if other != own and (top < lowest or top - values[rank] < rise + share * top):
                    parents[max(own, other)] = min(own, other)
                    own = min(own, other)
