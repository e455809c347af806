"""A strided subsample of a whole image, which does not depend on how the image is tiled.

The overview is used to find unscanned areas. A block is one tile of one frame of the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from napari_segscope.core.grid import Box, strided_box, whole_box
from napari_segscope.core.parameters import Array

# The overview holds at most this many frames. All three limits were chosen by hand.
_MAX_FRAMES = 3
# The stride brings the longest side down to this many pixels.
_MAX_SIDE = 160
# A short axis takes a smaller stride, so that it keeps this many pixels.
_MIN_SIDE = 32


def overview_steps(shape: tuple[int, ...]) -> list[int]:
    """Return the strides along (frame, z, y, x). They are equal where possible, to keep angles."""
    step = math.ceil(max(shape[1:]) / _MAX_SIDE)
    in_space = (max(min(step, length // _MIN_SIDE), 1) for length in shape[1:])
    return [math.ceil(shape[0] / _MAX_FRAMES), *in_space]


@dataclass(frozen=True, eq=False)
class OverviewPart:
    """One block's part of the overview."""

    box: Box
    values: Array

    @classmethod
    def of(cls, block: Any, shape: tuple[int, ...]) -> Self:
        """Subsample one block of an image with this (frame, z, y, x) shape."""
        block_box = (slice(block.frame, block.frame + 1), *block.box)
        lattice = strided_box(block_box, whole_box(shape), overview_steps(shape))
        in_block = (
            slice(side.start - outer.start, None, side.step)
            for side, outer in zip(lattice, block_box, strict=True)
        )
        values = block.values[:, None][:, *in_block].copy()
        starts = (side.start // side.step for side in lattice)
        box = (slice(at, at + n) for at, n in zip(starts, values.shape[1:], strict=True))
        return cls(tuple(box), values)

    @staticmethod
    def joined(parts: Sequence[Any], shape: tuple[int, ...]) -> Array:
        """Assemble the (channels, frames, Z, Y, X) overview from the parts of all the blocks."""
        sides = np.ceil(np.divide(shape, overview_steps(shape))).astype(int)
        overview = np.empty((len(parts[0].values), *sides), np.float32)
        for part in parts:
            overview[:, *part.box] = part.values
        return overview
