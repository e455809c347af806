"""Reordering and flipping the axes of a scan, which moves no voxel in the world."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from nibabel import orientations

from napari_segscope.core.parameters import Array

UPRIGHT = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]], float)
"""The affine of axes that run towards inferior, posterior and left: a radiologist's view."""

GRID_TOLERANCE = 0.02
"""Two grids are one if no voxel lies further than this share of a step from its twin."""


@dataclass(frozen=True, eq=False)
class Reorientation:
    """A reordering and flipping of three spatial axes."""

    moves: Array
    """For each axis, where it goes and -1 if it is flipped: nibabel's orientation array."""

    @classmethod
    def between(cls, affine: Array, target: Array) -> Self:
        """The turn that brings a grid's axes closest to those of the `target` affine."""
        return cls(orientations.io_orientation(np.linalg.solve(target, affine)))

    @property
    def back(self) -> Self:
        """The turn that undoes this one."""
        origin = np.argsort(self.moves[:, 0])
        return type(self)(np.column_stack([origin, self.moves[origin, 1]]))

    def array(self, array: Array, first: int) -> Array:
        """A turned view of an array whose spatial axes start at axis `first`."""
        axes = first + np.arange(3)
        flipped = np.flip(array, tuple(axes[self.moves[:, 1] < 0]))
        return np.moveaxis(flipped, tuple(axes), tuple(first + self.moves[:, 0].astype(int)))

    def affine(self, affine: Array, shape: tuple[int, ...]) -> Array:
        """The affine of a grid of this `shape` once it is turned."""
        return np.asarray(affine @ orientations.inv_ornt_aff(self.moves, shape))


def same_place(affine: Array, other: Array, shape: tuple[int, ...]) -> bool:
    """Whether two 4 x 4 affines put every voxel of a 2D or 3D grid in the same place."""
    ends = [(0, length - 1) for length in (*shape, 1)[:3]]
    corners = np.array([(*corner, 1) for corner in product(*ends)]).T
    return bool(np.abs(np.linalg.solve(affine, other) @ corners - corners).max() < GRID_TOLERANCE)
