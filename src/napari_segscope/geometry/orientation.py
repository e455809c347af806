"""Reordering and flipping the axes of a scan, which moves no voxel in the world."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array

UPRIGHT = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]], float)
"""The affine of axes that run towards inferior, posterior and left: a radiologist's view."""


@dataclass(frozen=True, eq=False)
class Reorientation:
    """A reordering and flipping of three spatial axes."""

    moves: Array
    """For each axis, where it goes and -1 if it is flipped: nibabel's orientation array."""

    @classmethod
    def between(cls, affine: Array, target: Array) -> Self:
        """The one that brings a grid's axes closest to those of the `target` affine."""
        from nibabel import orientations  # which loads pydicom, and so would slow every picture

        return cls(orientations.io_orientation(np.linalg.solve(target, affine)))

    @property
    def back(self) -> Self:
        """The one that undoes this one."""
        return type(self)(np.column_stack([self.origins, self.moves[self.origins, 1]]))

    @property
    def origins(self) -> Array:
        """For each axis afterwards, the one that it was."""
        return np.argsort(self.moves[:, 0])

    @property
    def is_identity(self) -> bool:
        """Whether it changes nothing."""
        return bool((self.moves == [[0, 1], [1, 1], [2, 1]]).all())

    def array(self, array: Array, first: int) -> Array:
        """A turned view of an array whose spatial axes start at axis `first`."""
        if self.is_identity:
            return array
        axes = first + np.arange(3)
        flipped = np.flip(array, tuple(axes[self.moves[:, 1] < 0]))
        return np.moveaxis(flipped, tuple(axes), tuple(first + self.moves[:, 0].astype(int)))

    def affine(self, affine: Array, shape: tuple[int, ...]) -> Array:
        """The affine of a grid of this `shape` once it is turned."""
        from nibabel import orientations

        return np.asarray(affine @ orientations.inv_ornt_aff(self.moves, shape))
