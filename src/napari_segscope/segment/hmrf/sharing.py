"""The region level of `region_fcm`: a superpixel with a dominant label votes as one."""

from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, if_less, load, ramp, repeat, store_first, total
from napari_segscope.segment.hmrf.kernels import Shares, equals, has_class
from napari_segscope.segment.hmrf.layout import Stretches

f32 = np.float32

NEGLIGIBLE_IN_REGION = 1e-2
"""A superpixel's membership below this share of its largest becomes 0."""


def room_to_share(n_classes: int, n_stretches: int) -> tuple[Array, ...]:
    """What `share_within_superpixels` works in, for superpixels with so many stretches in all."""
    by_class = np.empty(n_classes, np.int64), np.empty(n_classes, f32)
    return *by_class, np.empty(n_stretches + 1, np.int64), np.empty(n_stretches + 1, np.uint32)


@inline
def _choose(bits: Array, n_runs: int, k: Any, every: Any, chosen: Array) -> int:
    """List the runs whose `bits` have class k, or `every` one."""
    count = 0
    for run in range(n_runs):
        chosen[np.uint64(count)] = run
        count += has_class(bits[run], k) | every
    return count


@kernel
def share_within_superpixels(
    stretches: Stretches,
    contributions: Array,
    labels: Array,
    shares: Shares,
    added: Array,
    room: tuple[Array, ...],
    dominance: float,
    start: int,
    stop: int,
) -> None:
    """Give the pixels of each superpixel with a dominant label its region-level memberships.

    The bits that this adds to `shares.present` are set in `added` instead.
    """
    first = stretches.first
    planes, present = shares
    classes, regional, bits, chosen = room
    starts = stretches.starts
    lengths = stretches.lengths
    for owner in range(start, stop):
        base = np.uint32(first[owner])
        n_runs = first[owner + 1] - first[owner]
        anywhere = size = count = 0
        for run in range(n_runs):
            bits[run] = present[starts[base + np.uint32(run)] // np.uint32(WIDTH)]
            anywhere |= bits[run]
            size += lengths[base + np.uint32(run)]
        if len(planes) <= 64 and anywhere & (anywhere - 1) == 0:
            continue
        most = largest = whole = f32(0)
        for k in range(len(planes)):
            if not has_class(anywhere, k):
                continue
            weighted = votes = repeat(0)
            for i in range(_choose(bits, n_runs, k, 0, chosen)):
                at = starts[base + chosen[i]]
                own = if_less(ramp(), lengths[base + chosen[i]], 1, 0)
                weighted += own * load(contributions, 0, at) * load(planes, k, at)
                votes += own * equals(load(labels, 0, at), k)
            classes[count] = k
            regional[count] = total(weighted)
            most = max(most, total(votes))
            largest = max(largest, regional[count])
            count += regional[count] > 0  # else its bits are those of a neighbouring superpixel
        if count == 1 or most <= dominance * size:
            continue
        for i in range(count):
            regional[i] *= regional[i] >= NEGLIGIBLE_IN_REGION * largest
            whole += regional[i]
        for i in range(count):
            k = classes[i]
            share = regional[i] / whole
            for j in range(_choose(bits, n_runs, k, share > 0, chosen)):
                at = starts[base + chosen[j]]
                store_first(planes, k, at, repeat(share), lengths[base + chosen[j]])
                added[at // np.uint32(WIDTH)] |= 1 << (k & 63)
