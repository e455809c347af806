"""A box of an image, pooled into cells so that a large structure costs no more than a small."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from napari_segscope.core.grid import Box, box_shape, cut, overlap, relative
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps


class Window:
    """The `box` of a (channels, Z, Y, X) image, in at most `most_cells` cells of whole pixels."""

    def __init__(self, image: Any, box: Box, steps: Steps, most_cells: int) -> None:
        self._image, self.box = image, box
        self.corner = np.array([side.start for side in box])
        sides, self.cell = np.array(box_shape(box)), np.ones(3, int)
        while math.prod(-(-sides // self.cell)) > most_cells:
            widths = np.where(self.cell < sides, (self.cell + 0.5) * steps, np.inf)
            self.cell += widths < 1.01 * widths.min()
        self.shape = tuple((-(-sides // self.cell)).tolist())
        self.steps = tuple((self.cell * steps).tolist())
        """The size of a cell."""

    @cached_property
    def pixels(self) -> Array:
        """The box at full size, as float32."""
        return np.asarray(cut(self._image, *self.box), np.float32)

    def pooled(self, values: Array) -> Array:
        """The float32 mean in each cell, of (..., Z, Y, X) values that fill the box."""
        for axis, size in zip((-3, -2, -1), self.cell, strict=True):
            lines = np.moveaxis(values, axis, 0)
            sums = lines[::size].astype(np.float32, order="K")
            for offset in range(1, size):
                part = lines[offset::size]
                sums[: len(part)] += part
                sums[len(part) :] += lines[-1]
            values = np.moveaxis(sums / np.float32(size), 0, axis)
        return np.ascontiguousarray(values)

    def within(self, points: Array) -> Array:
        """Those of (N, 3) pixel indices that lie in the box, counted from its corner."""
        local = points - self.corner
        return np.asarray(local[((local >= 0) & (local < box_shape(self.box))).all(axis=1)])

    def marked(self, points: Array) -> Array:
        """The cells that hold any of (N, 3) pixel indices."""
        cells = np.zeros(self.shape, bool)
        cells[*(self.within(points) // self.cell).T] = True
        return cells

    def cells_in(self, box: Box) -> Box:
        """The cells that a box of the image overlaps."""
        sides = zip(relative(overlap(box, self.box), self.box), self.cell, strict=True)
        return tuple(slice(side.start // size, -(-side.stop // size)) for side, size in sides)

    def enlarged(self, values: Array) -> Array:
        """Values of the cells, interpolated linearly at each pixel of the box."""
        for axis in (2, 1, 0):
            if (size := self.cell[axis]) > 1:
                places = (np.arange(box_shape(self.box)[axis]) + 0.5) / size - 0.5
                low = np.clip(np.floor(places), 0, None).astype(int)
                share = np.clip(places - low, 0, 1).astype(np.float32)
                near = values.take(low, axis)
                values = values.take(low + 1, axis, mode="clip")
                values -= near
                values *= share.reshape(-1, *[1] * (2 - axis))
                values += near
        return values
