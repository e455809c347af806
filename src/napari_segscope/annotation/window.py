"""A box of an image, pooled into cells so that the time does not grow with a structure's size.

`steps` is the size of a pixel along each axis, in units of the smallest spacing. That unit is
called a finest pixel.
"""

import copy
import math
from typing import Any

import numpy as np

from napari_segscope.core.grid import Box, box_shape, cut, overlap, relative
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps

# Sides of a cell that differ by less than this factor count as equal, and grow together.
_SAME_WIDTH = 1.01


class Window:
    """The `box` of a (channels, Z, Y, X) image, divided into at most `max_cells` cells.

    A cell is a block of whole pixels. The attribute `cell` is its shape, and `shape` is the number
    of cells along each axis.
    """

    def __init__(self, image: Any, box: Box, steps: Steps, max_cells: int) -> None:
        self.pixels = cut(image, *box)
        self.corner = np.array([side.start for side in box])
        sides = np.array(box_shape(box))
        self.cell = np.ones(3, int)
        # The cells grow along their physically shortest sides, so that they stay near to cubes.
        while math.prod(-(-sides // self.cell)) > max_cells:
            widths = np.where(self.cell < sides, (self.cell + 0.5) * steps, np.inf)
            self.cell += widths < _SAME_WIDTH * widths.min()
        self.shape = tuple((-(-sides // self.cell)).tolist())
        self.steps = tuple((self.cell * steps).tolist())
        """The size of a cell along each axis, in finest pixels."""

    def pooled(self) -> Array:
        """Return the float32 mean of each channel in each cell."""
        values = self.pixels
        for axis, size in zip((-3, -2, -1), self.cell, strict=True):
            if size == 1:
                continue
            lines = np.moveaxis(values, axis, 0)
            sums = lines[::size].astype(np.float32, order="K")
            for offset in range(1, size):
                part = lines[offset::size]
                sums[: len(part)] += part
                # The last cell may be incomplete, and is filled up with the last line of pixels.
                sums[len(part) :] += lines[-1]
            values = np.moveaxis(sums / np.float32(size), 0, axis)
        return np.ascontiguousarray(values, np.float32)

    def part(self, cells: Box) -> "Window":
        """Return the window that covers a box of this window's cells."""
        part = copy.copy(self)
        sides = zip(cells, self.cell.tolist(), strict=True)
        pixels = tuple(slice(side.start * size, side.stop * size) for side, size in sides)
        part.pixels = cut(self.pixels, *pixels)
        part.shape = box_shape(cells)
        part.corner = self.corner + [side.start for side in pixels]
        return part

    def within(self, points: Array) -> Array:
        """Return the (N, 3) pixel indices that lie in the box, relative to the box's corner."""
        local = points - self.corner
        return np.asarray(local[((local >= 0) & (local < self.pixels.shape[1:])).all(axis=1)])

    def marked(self, points: Array) -> Array:
        """Return the cells that hold any of (N, 3) pixel indices."""
        cells = np.zeros(self.shape, bool)
        cells[*(self.within(points) // self.cell).T] = True
        return cells

    def covered(self, points: Array) -> Array:
        """Return the cells with at least half as many of the (N, 3) pixels as the fullest cell."""
        cells = np.ravel_multi_index(tuple((self.within(points) // self.cell).T), self.shape)
        counts = np.bincount(cells, minlength=math.prod(self.shape)).reshape(self.shape)
        return np.asarray(2 * counts >= counts.max())

    def pixels_of(self, cells: Array) -> Array:
        """Return the (N, 3) indices in the image of the pixels in a mask of cells."""
        offsets = np.indices(self.cell.tolist()).reshape(3, -1).T
        local = (np.argwhere(cells)[:, None] * self.cell + offsets).reshape(-1, 3)
        return np.asarray(local[(local < self.pixels.shape[1:]).all(axis=1)] + self.corner)

    def pixels_in(self, cells: Box) -> Box:
        """Return the box of the image that a box of cells covers."""
        starts = np.array([side.start for side in cells]) * self.cell
        stops = np.minimum([side.stop for side in cells] * self.cell, self.pixels.shape[1:])
        return tuple(map(slice, (starts + self.corner).tolist(), (stops + self.corner).tolist()))

    def sampled(self, other: "Window", values: Array) -> tuple[Box, Array]:
        """Return the cells that another window overlaps, and its `values` at their centres."""
        cells = self.cells_in(other.pixels_in(tuple(slice(0, n) for n in other.shape)))
        for axis, side in enumerate(cells):
            centres = (np.arange(side.start, side.stop) + 0.5) * self.cell[axis] + self.corner[axis]
            nearest = (centres - other.corner[axis]) // other.cell[axis]
            values = values.take(nearest.astype(int), axis, mode="clip")
        return cells, values

    def cells_in(self, box: Box) -> Box:
        """Return the cells that a box of the image overlaps."""
        own = tuple(map(slice, self.corner, self.corner + self.pixels.shape[1:]))
        sides = zip(relative(overlap(box, own), own), self.cell, strict=True)
        return tuple(slice(side.start // size, -(-side.stop // size)) for side, size in sides)

    def enlarged(self, values: Array) -> Array:
        """Interpolate values of the cells linearly at each pixel of the box."""
        for axis in (2, 1, 0):
            size = self.cell[axis]
            if size > 1:
                places = (np.arange(self.pixels.shape[1 + axis]) + 0.5) / size - 0.5
                low = np.clip(np.floor(places), 0, None).astype(int)
                share = np.clip(places - low, 0, 1).astype(np.float32)
                near = values.take(low, axis)
                values = values.take(low + 1, axis, mode="clip")
                values -= near
                values *= share.reshape(-1, *[1] * (2 - axis))
                values += near
        return values
