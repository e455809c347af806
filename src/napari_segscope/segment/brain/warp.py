"""The map from a scan into the atlas, and the steps of Fisher scoring that improve it.

A step takes the slope of each point's log-likelihood with respect to its place. The outer products
of those slopes stand in for the curvature, so there is no step length to search for.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.segment.brain.atlas import CENTRE, POINT_CHUNK, SHAPE, STEP_MM, cell_of

_COARSEST = 12.0
"""The atlas's steps between control points, before any are added."""
_RIM = 2
"""Control points around the atlas that stay at rest, so that each other has all its neighbours."""
_SWEEPS = 8
_RIGIDITY = 0.15
"""The price of stretching the whole head, in log-likelihood a point for a strain of 1."""

f32 = np.float32


def _lattice(pitch: float) -> tuple[int, ...]:
    cells = np.ceil(np.array(SHAPE) / _COARSEST) * _COARSEST / pitch
    return (*(cells.astype(int) + 1 + 2 * _RIM).tolist(), 3)


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine map, and then a shift that is interpolated between control points."""

    matrix: Array
    """(3, 4): from millimetres in the scan's world to a place in the atlas."""
    pitch: float = _COARSEST
    shifts: Array = field(default_factory=lambda: np.zeros(_lattice(_COARSEST), f32))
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
        places, matrix, pitch = np.empty_like(points), self.matrix.astype(f32), f32(self.pitch)
        run_chunks(
            lambda a, b: _move(points[a:b], matrix, self.shifts, pitch, places[a:b]),
            len(points),
            POINT_CHUNK,
        )
        return places

    def finer(self) -> Self:
        """The same map, on control points half as far apart."""
        shifts, pitch = self.shifts, self.pitch / 2
        for axis, length in enumerate(_lattice(pitch)[:3]):
            at = (np.arange(length) + _RIM) / 2
            below, above = (shifts.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            shifts = (below + above) / 2
        return replace(self, pitch=pitch, shifts=np.ascontiguousarray(shifts, f32))

    def carried_on(self, earlier: Self, share: float) -> Self:
        """The map with a `share` of its change since an `earlier` one made again: momentum."""
        matrix = self.matrix + share * (self.matrix - earlier.matrix)
        shifts = self.shifts + f32(share) * (self.shifts - earlier.shifts)
        return replace(self, matrix=matrix, shifts=shifts)

    def affine_step(self, places: Array, slopes: Array, stride: float) -> Self:
        """A better affine map, from the slopes at the points' places, `stride` steps on."""
        arms = np.column_stack([places - CENTRE, np.ones(len(places))])
        scores = (slopes[:, :, None] * arms[:, None]).reshape(-1, 12)
        pull, curvature = scores.mean(axis=0), np.einsum("ni,nj->ij", scores, scores) / len(scores)

        # A slab does not show how tall its head is, so a change of shape has a price.
        linear = self.matrix[:, :3] * STEP_MM
        strain = (linear @ linear.T - np.eye(3)) / 2
        units = np.eye(12).reshape(12, 3, 4)[..., :3]
        strains = ((units + units.transpose(0, 2, 1)) / 2).reshape(12, 9)
        pull -= 2 * _RIGIDITY * strains @ strain.ravel()
        curvature = curvature / stride + 2 * _RIGIDITY * strains @ strains.T + 1e-4 * np.eye(12)

        change = np.linalg.solve(curvature, pull).reshape(3, 4)
        centred = self.matrix - np.column_stack([np.zeros((3, 3)), CENTRE])
        return replace(self, matrix=self.matrix + change @ np.vstack([centred, [0, 0, 0, 1]]))

    def elastic_step(
        self,
        points: Array,
        slopes: Array,
        weight: float,
        stiffness: tuple[float, float],
        stride: float,
    ) -> Self:
        """Better shifts. Each point stands for `weight` voxels of the atlas.

        `stiffness` is the price of stretching and that of bending.
        """
        sums = np.zeros((*self.shifts.shape[:3], 9), f32)
        _gather(points, self.matrix.astype(f32), f32(self.pitch), slopes, sums)
        sums *= np.repeat([weight, weight / stride], [3, 6]).astype(f32)

        laplacian = -np.pad(ndimage.generate_binary_structure(3, 1), 1).astype(float)
        laplacian[2, 2, 2] = 6
        squared = ndimage.convolve(laplacian, laplacian, mode="constant")
        stencil = stiffness[0] * self.pitch * laplacian + stiffness[1] / self.pitch * squared
        own, stencil[2, 2, 2] = f32(stencil[2, 2, 2]), 0
        _, height, depth, _ = self.shifts.shape
        offsets = (np.argwhere(stencil) - 2) @ [height * depth, depth, 1]
        shifts = self.shifts.copy()
        _relax(sums, offsets, stencil[stencil != 0].astype(f32), own, self.shifts, shifts)
        return replace(self, shifts=shifts)


@kernel
def _affine_place(points: Array, n: int, matrix: Array, axis: int) -> np.float32:
    x, y, z = points[n, 0], points[n, 1], points[n, 2]
    return f32(matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3])


@kernel
def _move(points: Array, matrix: Array, shifts: Array, pitch: np.float32, places: Array) -> None:
    for n in range(len(points)):
        a = _affine_place(points, n, matrix, 0)
        b = _affine_place(points, n, matrix, 1)
        c = _affine_place(points, n, matrix, 2)
        x, u = cell_of(a / pitch + f32(_RIM), shifts.shape[0])
        y, v = cell_of(b / pitch + f32(_RIM), shifts.shape[1])
        z, w = cell_of(c / pitch + f32(_RIM), shifts.shape[2])
        for corner in range(8):
            i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
            share = (u if i else f32(1) - u) * (v if j else f32(1) - v) * (w if k else f32(1) - w)
            a += share * shifts[x + i, y + j, z + k, 0]
            b += share * shifts[x + i, y + j, z + k, 1]
            c += share * shifts[x + i, y + j, z + k, 2]
        places[n, 0], places[n, 1], places[n, 2] = a, b, c


@kernel
def _gather(points: Array, matrix: Array, pitch: np.float32, slopes: Array, sums: Array) -> None:
    """At each control point, the sum of the slopes nearby and of their outer products."""
    for n in range(len(points)):
        x, u = cell_of(_affine_place(points, n, matrix, 0) / pitch + f32(_RIM), sums.shape[0])
        y, v = cell_of(_affine_place(points, n, matrix, 1) / pitch + f32(_RIM), sums.shape[1])
        z, w = cell_of(_affine_place(points, n, matrix, 2) / pitch + f32(_RIM), sums.shape[2])
        a, b, c = slopes[n, 0], slopes[n, 1], slopes[n, 2]
        terms = (a, b, c, a * a, b * b, c * c, a * b, a * c, b * c)
        for corner in range(8):
            i, j, k = corner >> 2, (corner >> 1) & 1, corner & 1
            share = (u if i else f32(1) - u) * (v if j else f32(1) - v) * (w if k else f32(1) - w)
            for term in range(9):
                sums[x + i, y + j, z + k, term] += share * terms[term]


@kernel
def _relax(
    sums: Array, offsets: Array, weights: Array, own: np.float32, before: Array, shifts: Array
) -> None:
    """Gauss-Seidel sweeps, to and fro, that balance the data's pull against the stiffness."""
    width, height, depth, _ = shifts.shape
    flat = shifts.reshape(-1)
    for sweep in range(_SWEEPS):
        for plane in range(_RIM, width - _RIM):
            x = width - 1 - plane if sweep % 2 else plane
            for y in range(_RIM, height - _RIM):
                for z in range(_RIM, depth - _RIM):
                    node, s = (x * height + y) * depth + z, sums[x, y, z]
                    u, v, w = before[x, y, z, 0], before[x, y, z, 1], before[x, y, z, 2]
                    a, b, c = s[0] - own * u, s[1] - own * v, s[2] - own * w
                    for n in range(len(offsets)):
                        other = np.uint64(3 * (node + offsets[n]))
                        a -= weights[n] * flat[other]
                        b -= weights[n] * flat[other + np.uint64(1)]
                        c -= weights[n] * flat[other + np.uint64(2)]
                    # The symmetric 3 x 3 system, by its cofactors.
                    xx, yy, zz, xy, xz, yz = s[3] + own, s[4] + own, s[5] + own, s[6], s[7], s[8]
                    p, q, r = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
                    t, inverse = xy * xz - xx * yz, f32(1) / (xx * p + xy * q + xz * r)
                    shifts[x, y, z, 0] = u + inverse * (p * a + q * b + r * c)
                    shifts[x, y, z, 1] = v + inverse * (q * a + (xx * zz - xz * xz) * b + t * c)
                    shifts[x, y, z, 2] = w + inverse * (r * a + t * b + (xx * yy - xy * xy) * c)
