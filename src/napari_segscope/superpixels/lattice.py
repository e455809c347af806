"""The pixels that centres are fitted on: some dozens of each superpixel's cell."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block

_FEWEST_POINTS_A_CELL = 25


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every so-manyth pixel of a block along each axis."""

    inside: Array
    colours: Array
    corner: Array
    strides: Array
    cell: Array
    """The sides of a superpixel's cell, in pixels of the block."""
    unit: Array
    """The length of a pixel along each axis, with the cell's side S as 1."""

    @classmethod
    def of(cls, colours: Array, block: Block, pixels: float, sparse: bool) -> Self:
        """The lattice for cells of so many pixels. Unless `sparse`, it keeps every pixel."""
        side, cell = _cell_sides(block.inside.shape, block.spacing, pixels)
        strides = np.array(_strides(cell.tolist()) if sparse else [1, 1, 1])
        corner = (np.array(block.inside.shape) - 1) % strides // 2
        chosen = tuple(slice(at, None, step) for at, step in zip(corner, strides, strict=True))
        inside, kept = map(np.ascontiguousarray, (block.inside[chosen], colours[:, *chosen]))
        return cls(inside, kept, corner, strides, cell, np.array(block.spacing) / side)

    def places(self, start: int, stop: int) -> list[Array]:
        """z, y and x in pixels of the points in some rows. They broadcast to (rows, X)."""
        _, height, width = self.inside.shape
        indices = (*np.divmod(np.arange(start, stop)[:, None], height), np.arange(width))
        return [a + s * i for a, s, i in zip(self.corner, self.strides, indices, strict=True)]

    def frame(self, closeness: float) -> Array:
        """For the kernels: rows of corner, strides, reach, and the weighted length of a pixel."""
        return np.array([self.corner, self.strides, self.cell, closeness * self.unit], np.float32)


def _cell_sides(
    shape: tuple[int, ...], spacing: tuple[float, ...], pixels: float
) -> tuple[float, Array]:
    """The side of a cube that holds this many pixels, and how many it spans along z, y and x.

    Along no axis does it span less than a pixel or more than the image.
    """
    steps, lengths = np.log(spacing), np.log(shape)
    bends = np.sort(np.concatenate([steps, steps + lengths]))
    held = np.minimum(np.maximum(bends[:, None] - steps, 0), lengths).sum(axis=1)
    side = np.interp(math.log(pixels), held, bends)
    return math.exp(side), np.exp(np.minimum(np.maximum(side - steps, 0), lengths))


def _strides(cell: list[float]) -> list[int]:
    """Thin out the axis with the most points, for as long as a cell keeps enough of them."""
    strides = [max(int(side / _FEWEST_POINTS_A_CELL), 1) for side in cell]
    while True:
        points = [side / stride for side, stride in zip(cell, strides, strict=True)]
        axis = points.index(max(points))
        if math.prod(points) * strides[axis] / (strides[axis] + 1) < _FEWEST_POINTS_A_CELL:
            return strides
        strides[axis] += 1
