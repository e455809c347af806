"""Evenly spaced pixels of a whole image, which are the same however it is cut into tiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from napari_segscope.core.grid import Box, strided_box, whole_box
from napari_segscope.core.parameters import Array

_MOST_FRAMES = 3
_LONGEST_SIDE = 160
_SHORTEST_SIDE = 32


def overview_steps(shape: tuple[int, ...]) -> list[int]:
    """Along (frame, z, y, x). They are alike where the sides allow, so that angles are kept."""
    step = math.ceil(max(shape[1:]) / _LONGEST_SIDE)
    in_space = (max(min(step, length // _SHORTEST_SIDE), 1) for length in shape[1:])
    return [math.ceil(shape[0] / _MOST_FRAMES), *in_space]


@dataclass(frozen=True, eq=False)
class OverviewPart:
    """One block's part of the overview."""

    box: Box
    values: Array

    @classmethod
    def of(cls, block: Any, shape: tuple[int, ...]) -> Self:
        """Of a block of an image with this (frame, z, y, x) shape."""
        own = (slice(block.frame, block.frame + 1), *block.box)
        lattice = strided_box(own, whole_box(shape), overview_steps(shape))
        in_block = (
            slice(side.start - outer.start, None, side.step)
            for side, outer in zip(lattice, own, strict=True)
        )
        values = block.values[:, None][:, *in_block].copy()
        starts = (side.start // side.step for side in lattice)
        box = (slice(at, at + n) for at, n in zip(starts, values.shape[1:], strict=True))
        return cls(tuple(box), values)

    @staticmethod
    def joined(glimpses: Sequence[Any], shape: tuple[int, ...]) -> Array:
        """The (channels, frames, Z, Y, X) overview, from those of all the blocks."""
        sides = np.ceil(np.divide(shape, overview_steps(shape))).astype(int)
        overview = np.empty((len(glimpses[0].values), *sides), np.float32)
        for glimpse in glimpses:
            overview[:, *glimpse.box] = glimpse.values
        return overview
