"""The map from a scan into the atlas, and the steps of Fisher scoring that improve it.

A step takes the gradient of each point's log-likelihood with respect to its place in the atlas. The
outer products of those gradients stand in for the curvature, so no line search is needed.

"Points" are world coordinates in millimetres, and "places" are atlas coordinates. The "lattice" is
the regular grid of control points, or nodes, whose shifts make up the elastic part of the map.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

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

# The control points of the first lattice lie this many atlas voxels apart.
_COARSEST_SPACING = 12.0
# This many layers of fixed control points surround the lattice, so that every free control point
# has all its neighbours.
BORDER = 2

f32 = np.float32
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64


# Stretching the whole head by a strain of 1 lowers each point's log-likelihood by this much.
_RIGIDITY = 0.15
# An elastic step makes this many rounds of Gauss-Seidel relaxation.
_ROUNDS = 2
# A slab that one thread relaxes has at least this many planes of control points. The stiffness
# reaches two planes far.
_MIN_SLAB_PLANES = 4
# For each of the affine matrix's 12 entries, this is how adding 1 to it changes the linear part.
_UNIT_CHANGES = np.eye(12).reshape(12, 3, 4)[..., :3]
# Each row is the strain that a change in one entry of the affine matrix causes.
_STRAINS = ((_UNIT_CHANGES + _UNIT_CHANGES.transpose(0, 2, 1)) / 2).reshape(12, 9)
# This is added to the diagonal of the affine map's curvature, so that a step is always defined.
_DAMPING = 1e-4


def _lattice(control_spacing: float) -> tuple[int, ...]:
    """Return the shape of the shifts for control points that lie this far apart."""
    cells = np.ceil(np.array(SHAPE) / _COARSEST_SPACING) * _COARSEST_SPACING / control_spacing
    return (*(cells.astype(int) + 1 + 2 * BORDER).tolist(), 3)


# A map that is only affine shares this array as its shifts. `Warp` tests for it with `is`, and then
# skips the interpolation.
_NO_SHIFTS = np.zeros(_lattice(_COARSEST_SPACING), f32)


@dataclass(frozen=True, eq=False)
class Warp:
    """An affine map, and then a shift that is interpolated between control points."""

    matrix: Array
    """The (3, 4) map from world coordinates to atlas coordinates."""
    control_spacing: float = _COARSEST_SPACING
    """The distance between control points, in atlas voxels."""
    shifts: Array = field(default_factory=lambda: _NO_SHIFTS)
    """The (X, Y, Z, 3) float32 shift of each control point, in atlas voxels."""

    @classmethod
    def rigid(cls, centre: Array, rotation: Array) -> Self:
        """Return the map with this rotation that takes `centre` to the middle of the brain."""
        linear = rotation / STEP_MM
        return cls(np.column_stack([linear, CENTRE - linear @ centre]))

    @property
    def stretches(self) -> Array:
        """The head's size over the atlas's, along the three principal axes."""
        return np.asarray(1 / np.linalg.svd(self.matrix[:, :3] * STEP_MM, compute_uv=False))

    def __call__(self, points: Array) -> Array:
        """Return the (N, 3) float32 atlas coordinates of (N, 3) float32 world points."""
        places = transform_points(points, self.matrix)
        if self.shifts is not _NO_SHIFTS:
            _add_shifts(self.on_lattice(points), self.shifts, places)
        return places

    def on_lattice(self, points: Array) -> Array:
        """Return where world points lie among the control points, as (N, 3) float32 indices."""
        return transform_points(points, self.matrix / self.control_spacing + [0, 0, 0, BORDER])

    def refined(self) -> Self:
        """Return the same map, on control points that lie half as far apart."""
        shifts = self.shifts
        control_spacing = self.control_spacing / 2
        for axis, length in enumerate(_lattice(control_spacing)[:3]):
            at = (np.arange(length) + BORDER) / 2
            below = shifts.take(np.floor(at).astype(int), axis)
            above = shifts.take(np.ceil(at).astype(int), axis)
            shifts = (below + above) / 2
        return replace(
            self, control_spacing=control_spacing, shifts=np.ascontiguousarray(shifts, f32)
        )

    def with_momentum(self, earlier: Self, share: float) -> Self:
        """Return this map, moved on by a `share` of its change since an `earlier` map."""
        matrix = self.matrix + share * (self.matrix - earlier.matrix)
        shifts = self.shifts
        if shifts is not earlier.shifts:
            shifts = shifts + f32(share) * (shifts - earlier.shifts)
        return replace(self, matrix=matrix, shifts=shifts)


@kernel
def _add_shifts(indices: Array, shifts: Array, places: Array) -> None:
    """Add to `places` the shifts, interpolated trilinearly at these indices of the lattice."""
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
    """The log-likelihood of voxels under the atlas, as a function of the warp.

    The voxels' values are grey levels, and `densities` gives their probability under each map.
    """

    voxels: Voxels
    maps: ProbabilityMaps
    densities: Array

    def affine_step(self, warp: Warp, step_size: float) -> Warp:
        """Return the warp after one step on its affine part, scaled by `step_size`."""

        def moments(part: Voxels) -> Array:
            places = warp(part.points)
            # The rows are the derivatives by the 12 entries of the matrix, and a row of ones.
            scores = np.empty((13, len(part)), f32)
            _affine_derivatives(places, CENTRE.astype(f32), self._gradients(part, places), scores)
            return gram(scores)

        means = np.sum(self.voxels.map(moments), axis=0) / len(self.voxels)
        gradient = means[12, :12]
        curvature = means[:12, :12]

        # A slab does not show how tall its head is, so a change of shape has a penalty.
        linear = warp.matrix[:, :3] * STEP_MM
        gradient = gradient - _RIGIDITY * _STRAINS @ (linear @ linear.T - np.eye(3)).ravel()
        curvature = (
            curvature / step_size + 2 * _RIGIDITY * _STRAINS @ _STRAINS.T + _DAMPING * np.eye(12)
        )

        change = np.linalg.solve(curvature, gradient).reshape(3, 4)
        centred = np.vstack([warp.matrix, [0, 0, 0, 1]])
        centred[:3, 3] -= CENTRE
        return replace(warp, matrix=warp.matrix + change @ centred)

    def elastic_step(
        self, warp: Warp, weight: float, stiffness: tuple[float, float], step_size: float
    ) -> Warp:
        """Return the warp after one step on its shifts, scaled by `step_size`.

        Each point stands for `weight` atlas voxels. `stiffness` weighs the penalties on stretching
        and on bending.
        """
        width, height, depth, _ = warp.shifts.shape

        def gather(part: Voxels) -> tuple[int, Array]:
            """Return the first lattice plane that a chunk touches, and the sums from there."""
            indices = warp.on_lattice(part.points)
            first = min(max(int(indices[:, 0].min()), 0), width - 2)
            last = min(max(int(indices[:, 0].max()), 0), width - 2)
            indices[:, 0] -= first
            planes = np.zeros((last + 2 - first, height, depth, 9), f32)
            gradients = self._gradients(part, warp(part.points))
            _accumulate(indices, gradients, f32(weight), f32(weight / step_size), planes)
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
            # Every other slab is relaxed at the same time, since those do not reach each other.
            for alternate_slabs in slabs[::2], slabs[1::2]:
                run_each(
                    lambda nodes: _relax(nodes, *system, shifts.reshape(-1, 3)), alternate_slabs
                )
        return replace(warp, shifts=shifts)

    def _gradients(self, part: Voxels, places: Array) -> Array:
        return self.maps.match(places, part.values, self.densities)[1]


@cache
def _stencil(stretching: float, bending: float) -> tuple[Array, Array]:
    """Return the (n, 3) offsets to the control points that pull on one, and their weights.

    One more weight follows at the end, which is that of the control point itself.
    """
    laplacian = -np.pad(ndimage.generate_binary_structure(3, 1), 1).astype(float)
    laplacian[2, 2, 2] = 6
    squared = ndimage.convolve(laplacian, laplacian, mode="constant")
    stencil = stretching * laplacian + bending * squared
    own = stencil[2, 2, 2]
    stencil[2, 2, 2] = 0
    return np.argwhere(stencil) - 2, np.append(stencil[stencil != 0], own).astype(f32)


@cache
def _slabs(*shape: int) -> list[Array]:
    """Split the free control points into an even number of slabs.

    Each slab lists its flat indices forwards and then backwards, for a symmetric relaxation.
    """
    free = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)[(slice(BORDER, -BORDER),) * 3]
    slabs = np.array_split(free, len(free) // _MIN_SLAB_PLANES // 2 * 2)
    return [np.concatenate([slab, slab[::-1]], axis=None) for slab in slabs]


@kernel
def _affine_derivatives(places: Array, centre: Array, gradients: Array, scores: Array) -> None:
    """Write each point's derivative by the 12 entries of the affine matrix, and then a 1.

    The row of ones makes the Gram matrix of `scores` hold the sums of the derivatives too.
    """
    for n in range(len(places)):
        for row in range(3):
            slope = gradients[n, row]
            for axis in range(3):
                scores[4 * row + axis, n] = slope * (places[n, axis] - centre[axis])
            scores[4 * row + 3, n] = slope
        scores[12, n] = 1


@kernel
def _accumulate(
    indices: Array,
    gradients: Array,
    gradient_weight: np.float32,
    curvature_weight: np.float32,
    sums: Array,
) -> None:
    """Add each point's gradient and its outer product to the eight control points around it.

    `gradient_weight` and `curvature_weight` weigh the two. The nine sums are x, y, z, xx, yy, zz,
    xy, xz and yz.
    """
    for n in range(len(indices)):
        x, u = cell_and_fraction(indices[n, 0], sums.shape[0])
        y, v = cell_and_fraction(indices[n, 1], sums.shape[1])
        z, w = cell_and_fraction(indices[n, 2], sums.shape[2])
        a = gradients[n, 0]
        b = gradients[n, 1]
        c = gradients[n, 2]
        p = curvature_weight * a
        q = curvature_weight * b
        r = curvature_weight * c
        terms = (
            gradient_weight * a,
            gradient_weight * b,
            gradient_weight * c,
            p * a,
            q * b,
            r * c,
            p * b,
            p * c,
            q * c,
        )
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
    """Run Gauss-Seidel over the nodes, balancing the data's gradient against the stiffness.

    `sums` are those of `_accumulate`, and `offsets` and `weights` come from `_stencil`. `before`
    holds the shifts at the start of the step, and `shifts` is updated in place.
    """
    own = weights[len(offsets)]
    for visit in range(len(nodes)):
        node = nodes[visit]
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
        # The symmetric 3 x 3 system is solved by its cofactors.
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
