"""How much of a voxel each tissue fills, from where its value lies between two pure tissues."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

_UNSEEN = 1.0
"""In spreads: a value this far from its own class may hold one that no neighbour has."""

f32 = np.float32


@kernel
def unmix(
    values: Array,
    inside: Array,
    classes: Array,
    kinds: Array,
    means: Array,
    gains: Array,
    offsets: Array,
    fractions: Array,
) -> None:
    """Share each voxel of a flat, padded array between its class and the one that fits best.

    At voxel i, pure class k has the value `means[kinds[k, i]]`. `gains` are one over the spreads.
    A voxel amid its own class is pure, since noise would otherwise only ever take from it.
    """
    for i in range(len(inside)):
        if not inside[i]:
            continue
        own = int(classes[i])
        pure = kinds[own, i]
        partner = own
        share = f32(0)
        explained = f32(0)
        for k in range(len(fractions)):
            along = f32(0)
            length = f32(1e-12)
            for channel in range(len(values)):
                step = (means[kinds[k, i], channel] - means[pure, channel]) * gains[channel]
                along += step * (values[channel, i] - means[pure, channel]) * gains[channel]
                length += step * step
            if along <= 0:
                continue
            is_near = False
            for n in range(len(offsets)):
                there = np.uint64(i + offsets[n])
                is_near |= inside[there] & (classes[there] == k)
            part = along / length if along < length else f32(1)
            gain = part * (2 * along - part * length) * (f32(1) if is_near else f32(0.5))
            if gain > explained and (is_near or along * along > _UNSEEN**2 * length):
                partner = k
                share = part
                explained = gain
        fractions[partner, i] = share
        fractions[own, i] = 1 - share
