"""Values on a fixed grid, for methods in which the last bit of one pixel can change many labels."""

from dataclasses import replace

import numpy as np

from napari_segscope.core.picture import Block
from napari_segscope.core.pool import run_chunks

_LEVELS = np.float32(16 * 255)

# A picture of at most 256 levels scales to whole numbers, or to at least 1/255 short of one.
# Halfway between, rounding errors tip no value either way.
_LIFT = np.float32(0.5 / 255)


def snapped(block: Block) -> Block:
    """The block with 12-bit values, which for an 8-bit picture are the same in any dtype."""
    values = np.empty_like(block.values)
    source, target = block.values.reshape(-1), values.reshape(-1)

    def snap(start: int, stop: int) -> None:
        np.divide(np.floor(source[start:stop] * _LEVELS + _LIFT), _LEVELS, out=target[start:stop])

    run_chunks(snap, source.size)
    return replace(block, values=values)
