"""Reorders and flips the axes of a scan, without moving any voxel in world coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array

# The axes of this affine run towards inferior, posterior and left, as radiologists view a scan.
UPRIGHT = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]], float)


@dataclass(frozen=True, eq=False)
class Reorientation:
    """A reordering and flipping of three spatial axes."""

    moves: Array
    """This is nibabel's orientation array: each axis's new position, and -1 if it is flipped."""

    @classmethod
    def between(cls, affine: Array, target: Array) -> Self:
        """Return the reorientation that best aligns the axes of `affine` with `target`."""
        # nibabel is slow to import, and only scans in patient coordinates need it.
        from nibabel import orientations

        return cls(orientations.io_orientation(np.linalg.solve(target, affine)))

    @property
    def back(self) -> Self:
        """The inverse reorientation."""
        return type(self)(np.column_stack([self.origins, self.moves[self.origins, 1]]))

    @property
    def origins(self) -> Array:
        """For each axis of the result, the axis of the input that it comes from."""
        return np.argsort(self.moves[:, 0])

    @property
    def is_identity(self) -> bool:
        """Whether the reorientation changes nothing."""
        return bool((self.moves == [[0, 1], [1, 1], [2, 1]]).all())

    def array(self, array: Array, first: int) -> Array:
        """Return a reoriented view of an array whose spatial axes start at axis `first`."""
        if self.is_identity:
            return array
        axes = first + np.arange(3)
        flipped = np.flip(array, tuple(axes[self.moves[:, 1] < 0]))
        return np.moveaxis(flipped, tuple(axes), tuple(first + self.moves[:, 0].astype(int)))

    def affine(self, affine: Array, shape: tuple[int, ...]) -> Array:
        """Return the affine that a grid of this `shape` has after the reorientation."""
        from nibabel import orientations

        return np.asarray(affine @ orientations.inv_ornt_aff(self.moves, shape))
