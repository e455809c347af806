"""The pixels that centres are fitted on: some dozens of each superpixel's cell."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block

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
        strides = _strides(cell.tolist()) if sparse else [1, 1, 1]
        corner = [(n - 1) % step // 2 for n, step in zip(block.inside.shape, strides, strict=True)]
        chosen = tuple(slice(at, None, step) for at, step in zip(corner, strides, strict=True))
        inside, kept = map(np.ascontiguousarray, (block.inside[chosen], colours[:, *chosen]))
        unit = np.array(block.spacing) / side
        return cls(inside, kept, np.array(corner), np.array(strides), cell, unit)

    def places(self, start: int, stop: int) -> list[Array]:
        """z, y and x in pixels of the points in some rows. They broadcast to (rows, X)."""
        _, height, width = self.inside.shape
        indices = (*np.divmod(np.arange(start, stop)[:, None], height), np.arange(width))
        return [a + s * i for a, s, i in zip(self.corner, self.strides, indices, strict=True)]

    def nearest(self, places: Array) -> Array:
        """The flat index of the point nearest to each of (N, 3) places in pixels."""
        flat = np.zeros(len(places), np.intp)
        for axis, length in enumerate(self.inside.shape):
            steps = (places[:, axis] - self.corner[axis]) / self.strides[axis]
            flat *= length
            flat += np.rint(steps, out=steps).astype(np.int32).clip(0, length - 1)
        return flat

    def frame(self, closeness: float) -> Array:
        """For the kernels: rows of corner, strides, reach, and the weighted length of a pixel."""
        return np.array([self.corner, self.strides, self.cell, closeness * self.unit], np.float32)


def _cell_sides(
    shape: tuple[int, ...], spacing: tuple[float, ...], pixels: float
) -> tuple[float, Array]:
    """The side of a cube that holds this many pixels, and how many it spans along z, y and x.

    Along no axis does it span less than a pixel or more than the image.
    """
    axes = [(math.log(step), math.log(length)) for step, length in zip(spacing, shape, strict=True)]

    def spans(side: float) -> list[float]:
        return [min(max(side - step, 0), length) for step, length in axes]

    # In logarithms, the pixels held are a piecewise linear function of the side.
    bends = sorted(bend for step, length in axes for bend in (step, step + length))
    side = float(np.interp(math.log(pixels), [sum(spans(bend)) for bend in bends], bends))
    return math.exp(side), np.exp(spans(side))


def _strides(cell: list[float]) -> list[int]:
    """Thin out the axis with the most points, for as long as a cell keeps enough of them."""
    strides = [max(int(side / _FEWEST_POINTS_A_CELL), 1) for side in cell]
    while True:
        points = [side / stride for side, stride in zip(cell, strides, strict=True)]
        axis = points.index(max(points))
        if math.prod(points) * strides[axis] / (strides[axis] + 1) < _FEWEST_POINTS_A_CELL:
            return strides
        strides[axis] += 1
