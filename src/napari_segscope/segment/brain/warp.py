"""The map from a scan into the atlas."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.atlas import CENTRE, SHAPE, STEP_MM, cell_of

_COARSEST = 12.0
"""The atlas's steps between control points, before any are added."""
RIM = 2
"""Control points around the atlas that stay at rest, so that each other has all its neighbours."""

f32 = np.float32
u64 = np.uint64


def _lattice(pitch: float) -> tuple[int, ...]:
    cells = np.ceil(np.array(SHAPE) / _COARSEST) * _COARSEST / pitch
    return (*(cells.astype(int) + 1 + 2 * RIM).tolist(), 3)


_AT_REST = np.zeros(_lattice(_COARSEST), f32)
"""The shifts of a map that is only affine, which then skips them."""


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine map, and then a shift that is interpolated between control points."""

    matrix: Array
    """(3, 4): from millimetres in the scan's world to a place in the atlas."""
    pitch: float = _COARSEST
    shifts: Array = field(default_factory=lambda: _AT_REST)
    """(X, Y, Z, 3) float32, in the atlas's steps."""

    @classmethod
    def rigid(cls, centre: Array, rotation: Array) -> Self:
        """The one that takes `centre` to the middle of the brain."""
        linear = rotation / STEP_MM
        return cls(np.column_stack([linear, CENTRE - linear @ centre]))

    @property
    def stretches(self) -> Array:
        """The head's size over the atlas's, along the three principal axes."""
        return np.asarray(1 / np.linalg.svd(self.matrix[:, :3] * STEP_MM, compute_uv=False))

    def __call__(self, points: Array) -> Array:
        """The (N, 3) float32 places of (N, 3) float32 points."""
        places = transformed(points, self.matrix)
        if self.shifts is not _AT_REST:
            _shift(self.on_lattice(points), self.shifts, places)
        return places

    def on_lattice(self, points: Array) -> Array:
        """Where the points lie among the control points, as (N, 3) float32 indices."""
        return transformed(points, self.matrix / self.pitch + [0, 0, 0, RIM])

    def finer(self) -> Self:
        """The same map, on control points half as far apart."""
        shifts = self.shifts
        pitch = self.pitch / 2
        for axis, length in enumerate(_lattice(pitch)[:3]):
            at = (np.arange(length) + RIM) / 2
            below, above = (shifts.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            shifts = (below + above) / 2
        return replace(self, pitch=pitch, shifts=np.ascontiguousarray(shifts, f32))

    def carried_on(self, earlier: Self, share: float) -> Self:
        """The map with a `share` of its change since an `earlier` one made again: momentum."""
        matrix = self.matrix + share * (self.matrix - earlier.matrix)
        shifts = self.shifts
        if shifts is not earlier.shifts:
            shifts = shifts + f32(share) * (shifts - earlier.shifts)
        return replace(self, matrix=matrix, shifts=shifts)


def transformed(points: Array, matrix: Array) -> Array:
    """(N, 3) float32 points, moved by the first three rows of an affine matrix."""
    out = np.empty_like(points)
    _transform(points, np.array(matrix, f32, order="C"), out)
    return out


@kernel
def _transform(points: Array, matrix: Array, out: Array) -> None:
    for n in range(len(points)):
        x = points[n, 0]
        y = points[n, 1]
        z = points[n, 2]
        for i in range(3):
            out[n, i] = matrix[i, 0] * x + matrix[i, 1] * y + matrix[i, 2] * z + matrix[i, 3]


@kernel
def _shift(indices: Array, shifts: Array, places: Array) -> None:
    for n in range(len(places)):
        x, u = cell_of(indices[n, 0], shifts.shape[0])
        y, v = cell_of(indices[n, 1], shifts.shape[1])
        z, w = cell_of(indices[n, 2], shifts.shape[2])
        a = places[n, 0]
        b = places[n, 1]
        c = places[n, 2]
        for corner in range(8):
            i = corner >> 2
            j = (corner >> 1) & 1
            k = corner & 1
            share = (u if i else f32(1) - u) * (v if j else f32(1) - v) * (w if k else f32(1) - w)
            plane = u64(x + i)
            row = u64(y + j)
            column = u64(z + k)
            a += share * shifts[plane, row, column, 0]
            b += share * shifts[plane, row, column, 1]
            c += share * shifts[plane, row, column, 2]
        places[n, 0] = a
        places[n, 1] = b
        places[n, 2] = c
