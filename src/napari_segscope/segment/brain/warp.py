"""The map from a scan into the atlas."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.segment.brain.atlas import (
    CENTRE,
    SHAPE,
    STEP_MM,
    ProbabilityMaps,
    cell_and_fraction,
)
from napari_segscope.segment.brain.bias_field import gram
from napari_segscope.segment.brain.voxels import Voxels, transform_points

_COARSEST = 12.0
"""The atlas's steps between control points, before any are added."""
BORDER = 2
"""Control points around the atlas that stay at rest, so that each other has all its neighbours."""

f32 = np.float32
u64 = np.uint64


_RIGIDITY = 0.15
"""The price of stretching the whole head, in log-likelihood a point for a strain of 1."""
_ROUNDS = 2
_SLAB = 4
"""The least planes of control points in a slab. The stiffness reaches two planes far."""
_UNITS = np.eye(12).reshape(12, 3, 4)[..., :3]
_STRAINS = ((_UNITS + _UNITS.transpose(0, 2, 1)) / 2).reshape(12, 9)
"""The strain that a change in each entry of the affine matrix makes."""


def _lattice(control_spacing: float) -> tuple[int, ...]:
    cells = np.ceil(np.array(SHAPE) / _COARSEST) * _COARSEST / control_spacing
    return (*(cells.astype(int) + 1 + 2 * BORDER).tolist(), 3)


_AT_REST = np.zeros(_lattice(_COARSEST), f32)
"""The shifts of a map that is only affine, which then skips them."""


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine map, and then a shift that is interpolated between control points."""

    matrix: Array
    """(3, 4): from millimetres in the scan's world to a place in the atlas."""
    control_spacing: float = _COARSEST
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
        places = transform_points(points, self.matrix)
        if self.shifts is not _AT_REST:
            _shift(self.on_lattice(points), self.shifts, places)
        return places

    def on_lattice(self, points: Array) -> Array:
        """Where the points lie among the control points, as (N, 3) float32 indices."""
        return transform_points(points, self.matrix / self.control_spacing + [0, 0, 0, BORDER])

    def finer(self) -> Self:
        """The same map, on control points half as far apart."""
        shifts = self.shifts
        control_spacing = self.control_spacing / 2
        for axis, length in enumerate(_lattice(control_spacing)[:3]):
            at = (np.arange(length) + BORDER) / 2
            below, above = (shifts.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            shifts = (below + above) / 2
        return replace(
            self, control_spacing=control_spacing, shifts=np.ascontiguousarray(shifts, f32)
        )

    def with_momentum(self, earlier: Self, share: float) -> Self:
        """The map with a `share` of its change since an `earlier` one made again: momentum."""
        matrix = self.matrix + share * (self.matrix - earlier.matrix)
        shifts = self.shifts
        if shifts is not earlier.shifts:
            shifts = shifts + f32(share) * (shifts - earlier.shifts)
        return replace(self, matrix=matrix, shifts=shifts)


@kernel
def _shift(indices: Array, shifts: Array, places: Array) -> None:
    for n in range(len(places)):
        x, u = cell_and_fraction(indices[n, 0], shifts.shape[0])
        y, v = cell_and_fraction(indices[n, 1], shifts.shape[1])
        z, w = cell_and_fraction(indices[n, 2], shifts.shape[2])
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


@dataclass(frozen=True)
class WarpObjective:
    """Voxels whose values are grey levels, and the maps and densities that are to explain them."""

    voxels: Voxels
    maps: ProbabilityMaps
    densities: Array

    def affine_step(self, warp: Warp, stride: float) -> Warp:
        """A better affine map, `stride` steps on."""

        def moments(part: Voxels) -> Array:
            places = warp(part.points)
            scores = np.empty((13, len(part)), f32)
            _score(places, CENTRE.astype(f32), self._slopes(part, places), scores)
            return gram(scores)

        means = np.sum(self.voxels.map(moments), axis=0) / len(self.voxels)
        pull = means[12, :12]
        curvature = means[:12, :12]

        # A slab does not show how tall its head is, so a change of shape has a price.
        linear = warp.matrix[:, :3] * STEP_MM
        pull = pull - _RIGIDITY * _STRAINS @ (linear @ linear.T - np.eye(3)).ravel()
        curvature = curvature / stride + 2 * _RIGIDITY * _STRAINS @ _STRAINS.T + 1e-4 * np.eye(12)

        change = np.linalg.solve(curvature, pull).reshape(3, 4)
        centred = np.vstack([warp.matrix, [0, 0, 0, 1]])
        centred[:3, 3] -= CENTRE
        return replace(warp, matrix=warp.matrix + change @ centred)

    def elastic_step(
        self, warp: Warp, weight: float, stiffness: tuple[float, float], stride: float
    ) -> Warp:
        """Better shifts. Each point stands for `weight` voxels of the atlas.

        `stiffness` is the price of stretching and that of bending.
        """
        width, height, depth, _ = warp.shifts.shape

        def gather(part: Voxels) -> tuple[int, Array]:
            """The sums on those planes of control points that the part touches, and the first."""
            indices = warp.on_lattice(part.points)
            first, last = (
                min(max(int(end(indices[:, 0])), 0), width - 2) for end in (np.min, np.max)
            )
            indices[:, 0] -= first
            planes = np.zeros((last + 2 - first, height, depth, 9), f32)
            slopes = self._slopes(part, warp(part.points))
            _gather(indices, slopes, f32(weight), f32(weight / stride), planes)
            return first, planes

        sums = np.zeros((width, height, depth, 9), f32)
        for first, planes in self.voxels.map(gather):
            sums[first : first + len(planes)] += planes

        steps, weights = _stencil(
            stiffness[0] * warp.control_spacing, stiffness[1] / warp.control_spacing
        )
        offsets = steps @ [height * depth, depth, 1]
        shifts = warp.shifts.copy()
        system = sums.reshape(-1, 9), offsets, weights, warp.shifts.reshape(-1, 3)
        slabs = _slabs(width, height, depth)
        for _ in range(_ROUNDS):
            for apart in slabs[::2], slabs[1::2]:  # no two of them are within reach of each other
                run_each(lambda nodes: _relax(nodes, *system, shifts.reshape(-1, 3)), apart)
        return replace(warp, shifts=shifts)

    def _slopes(self, part: Voxels, places: Array) -> Array:
        return self.maps.match(places, part.values, self.densities)[1]


@cache
def _stencil(stretching: float, bending: float) -> tuple[Array, Array]:
    """The (n, 3) steps to the control points that pull on one, and their weights, its own last."""
    laplacian = -np.pad(ndimage.generate_binary_structure(3, 1), 1).astype(float)
    laplacian[2, 2, 2] = 6
    squared = ndimage.convolve(laplacian, laplacian, mode="constant")
    stencil = stretching * laplacian + bending * squared
    own = stencil[2, 2, 2]
    stencil[2, 2, 2] = 0
    return np.argwhere(stencil) - 2, np.append(stencil[stencil != 0], own).astype(f32)


@cache
def _slabs(*shape: int) -> list[Array]:
    """An even number of slabs, each as the flat indices of its free control points, to and fro."""
    free = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)[(slice(BORDER, -BORDER),) * 3]
    slabs = np.array_split(free, len(free) // _SLAB // 2 * 2)
    return [np.concatenate([slab, slab[::-1]], axis=None) for slab in slabs]


@kernel
def _score(places: Array, centre: Array, slopes: Array, scores: Array) -> None:
    """Each point's slope by each entry of the affine matrix, and a 1, which sums them."""
    for n in range(len(places)):
        for row in range(3):
            slope = slopes[n, row]
            for axis in range(3):
                scores[4 * row + axis, n] = slope * (places[n, axis] - centre[axis])
            scores[4 * row + 3, n] = slope
        scores[12, n] = 1


@kernel
def _gather(indices: Array, slopes: Array, pull: np.float32, bend: np.float32, sums: Array) -> None:
    """At each control point, the weighted sums of the slopes nearby and of their outer products."""
    for n in range(len(indices)):
        x, u = cell_and_fraction(indices[n, 0], sums.shape[0])
        y, v = cell_and_fraction(indices[n, 1], sums.shape[1])
        z, w = cell_and_fraction(indices[n, 2], sums.shape[2])
        a = slopes[n, 0]
        b = slopes[n, 1]
        c = slopes[n, 2]
        p = bend * a
        q = bend * b
        r = bend * c
        terms = (pull * a, pull * b, pull * c, p * a, q * b, r * c, p * b, p * c, q * c)
        for corner in range(8):
            i = corner >> 2
            j = (corner >> 1) & 1
            k = corner & 1
            share = (u if i else f32(1) - u) * (v if j else f32(1) - v) * (w if k else f32(1) - w)
            for term in range(9):
                sums[u64(x + i), u64(y + j), u64(z + k), term] += share * terms[term]


@kernel
def _relax(
    nodes: Array, sums: Array, offsets: Array, weights: Array, before: Array, shifts: Array
) -> None:
    """Gauss-Seidel: at each node in turn, balance the data's pull against the stiffness."""
    own = weights[len(offsets)]
    for turn in range(len(nodes)):
        node = nodes[turn]
        u = before[node, 0]
        v = before[node, 1]
        w = before[node, 2]
        a = sums[node, 0] - own * u
        b = sums[node, 1] - own * v
        c = sums[node, 2] - own * w
        for n in range(len(offsets)):
            other = u64(node + offsets[n])
            weight = weights[n]
            a -= weight * shifts[other, 0]
            b -= weight * shifts[other, 1]
            c -= weight * shifts[other, 2]
        # The symmetric 3 x 3 system, by its cofactors.
        xx = sums[node, 3] + own
        yy = sums[node, 4] + own
        zz = sums[node, 5] + own
        xy = sums[node, 6]
        xz = sums[node, 7]
        yz = sums[node, 8]
        p = yy * zz - yz * yz
        q = xz * yz - xy * zz
        r = xy * yz - xz * yy
        t = xy * xz - xx * yz
        inverse = f32(1) / (xx * p + xy * q + xz * r)
        shifts[node, 0] = u + inverse * (p * a + q * b + r * c)
        shifts[node, 1] = v + inverse * (q * a + (xx * zz - xz * xz) * b + t * c)
        shifts[node, 2] = w + inverse * (r * a + t * b + (xx * yy - xy * xy) * c)
