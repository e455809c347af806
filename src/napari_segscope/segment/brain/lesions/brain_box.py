"""The part of a scan that holds the brain, on the same axes however its file orders them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.grid import Box, bounding_box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import Reorientation
from napari_segscope.geometry.scan import spacing_of
from napari_segscope.segment.brain.overview import in_world


@dataclass(frozen=True, eq=False)
class BrainBox:
    """A box of the scan's own voxels, whose axes run nearest to right, anterior and superior."""

    turn: Reorientation
    """From the scan's axes to these."""
    box: Box
    """Where it lies in the turned scan."""
    scan_shape: tuple[int, ...]
    affine: Array
    """From an index in the box to the patient's millimetres."""

    @classmethod
    def around(cls, brain: Array, affine: Array) -> Self:
        """The smallest one around a mask of the brain."""
        turn = Reorientation.between(affine, np.eye(4))
        box = bounding_box(turn.array(brain, 0))
        turned = turn.affine(affine, brain.shape)
        turned[:, 3] = turned @ [*(side.start for side in box), 1]
        return cls(turn, box, brain.shape, turned.round(6))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along each axis."""
        return box_shape(self.box)

    @property
    def steps(self) -> tuple[float, ...]:
        """The millimetres between voxels along each axis, without a header's rounding errors."""
        return tuple(round(step, 3) for step in spacing_of(self.affine))

    @property
    def voxel_mm3(self) -> float:
        """The volume of a voxel."""
        return float(np.prod(spacing_of(self.affine)))

    def crop(self, volume: Array) -> Array:
        """A view of the box in an array on the scan's grid."""
        return self.turn.array(volume, 0)[self.box]

    def restore(self, values: Array) -> Array:
        """An array on the scan's grid that holds these values in the box, and 0 around it."""
        volume = np.zeros(self.scan_shape, values.dtype)
        self.crop(volume)[...] = values
        return volume

    def in_world(self, flat: Array) -> Array:
        """(N, 3) float32: the millimetres of the voxels with these flat indices."""
        return in_world(self.affine, np.unravel_index(flat, self.shape))

    def to_scan(self, indices: Array) -> Array:
        """The (3, N) indices in the scan of (3, N) indices in the box."""
        axes, signs = self.turn.moves.astype(int).T
        turned = (indices + self._corner)[axes]
        return np.asarray(np.where(signs[:, None] > 0, turned, self._last - turned))

    def from_scan(self, indices: Array) -> Array:
        """The reverse of `to_scan`. What comes out may lie beyond the box."""
        flipped = np.where(self.turn.moves[:, 1:] > 0, indices, self._last - indices)
        return np.asarray(flipped[self.turn.origins] - self._corner)

    @property
    def _corner(self) -> Array:
        return np.array([[side.start] for side in self.box])

    @property
    def _last(self) -> Array:
        return np.array([[length - 1] for length in self.scan_shape])
