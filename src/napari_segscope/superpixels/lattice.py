"""The subsample on which centres are fitted: a few dozen pixels in each superpixel's cell."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block

# The lattice keeps at least this many points in a cell, which is the square or cube that a
# superpixel of average size would fill. Chosen by hand.
_MIN_POINTS_PER_CELL = 25


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every n-th pixel of a block along each axis."""

    inside: Array
    colours: Array
    corner: Array
    """The z, y and x of the first point, in pixels of the block."""
    strides: Array
    """The distance between points along each axis, in pixels of the block."""
    cell: Array
    """The sides of a superpixel's cell, in pixels of the block."""
    unit: Array
    """The length of a pixel along each axis, with the cell's side S as 1."""

    @classmethod
    def of(cls, colours: Array, block: Block, pixels: float, sparse: bool) -> Self:
        """Return the lattice for cells of so many `pixels`. Unless `sparse`, it has all pixels."""
        side, cell = _cell_sides(block.inside.shape, block.spacing, pixels)
        strides = _strides(cell.tolist()) if sparse else [1, 1, 1]
        corner = [(n - 1) % step // 2 for n, step in zip(block.inside.shape, strides, strict=True)]
        chosen = tuple(slice(at, None, step) for at, step in zip(corner, strides, strict=True))
        inside, sampled_colours = map(
            np.ascontiguousarray, (block.inside[chosen], colours[:, *chosen])
        )
        unit = np.array(block.spacing) / side
        return cls(inside, sampled_colours, np.array(corner), np.array(strides), cell, unit)

    def places(self, start: int, stop: int) -> list[Array]:
        """Return the z, y and x in pixels of some rows' points. They broadcast to (rows, X)."""
        _, height, width = self.inside.shape
        indices = (*np.divmod(np.arange(start, stop)[:, None], height), np.arange(width))
        return [self.corner[axis] + self.strides[axis] * indices[axis] for axis in range(3)]

    def nearest(self, places: Array) -> Array:
        """Return the flat index of the point nearest to each of (N, 3) places in pixels."""
        flat = np.zeros(len(places), np.intp)
        for axis, length in enumerate(self.inside.shape):
            steps = (places[:, axis] - self.corner[axis]) / self.strides[axis]
            flat *= length
            flat += np.rint(steps, out=steps).astype(np.int32).clip(0, length - 1)
        return flat

    def frame(self, closeness: float) -> Array:
        """Return the kernels' (4, 3) geometry: corner, strides, cell and weighted pixel size."""
        return np.array([self.corner, self.strides, self.cell, closeness * self.unit], np.float32)


def _cell_sides(
    shape: tuple[int, ...], spacing: tuple[float, ...], pixels: float
) -> tuple[float, Array]:
    """Return the side of a cube of so many `pixels`, and its extent in pixels along z, y and x.

    The extent is at least one pixel and at most the image's length.
    """
    axes = [(math.log(step), math.log(length)) for step, length in zip(spacing, shape, strict=True)]

    def spans(side: float) -> list[float]:
        return [min(max(side - step, 0), length) for step, length in axes]

    # In logarithms, the number of pixels is a piecewise linear function of the side.
    knots = sorted(knot for step, length in axes for knot in (step, step + length))
    side = float(np.interp(math.log(pixels), [sum(spans(knot)) for knot in knots], knots))
    return math.exp(side), np.exp(spans(side))


def _strides(cell: list[float]) -> list[int]:
    """Return strides that keep just enough points in a cell, thinning the densest axis first."""
    strides = [max(int(side / _MIN_POINTS_PER_CELL), 1) for side in cell]
    while True:
        points = [side / stride for side, stride in zip(cell, strides, strict=True)]
        axis = points.index(max(points))
        if math.prod(points) * strides[axis] / (strides[axis] + 1) < _MIN_POINTS_PER_CELL:
            return strides
        strides[axis] += 1
