"""The steps of Fisher scoring that improve a warp.

A step takes the slope of each point's log-likelihood with respect to its place. The outer products
of those slopes stand in for the curvature, so there is no step length to search for.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.segment.brain.atlas import CENTRE, STEP_MM, Maps, cell_of
from napari_segscope.segment.brain.bias_field import gram
from napari_segscope.segment.brain.voxels import Voxels
from napari_segscope.segment.brain.warp import RIM, Warp

_RIGIDITY = 0.15
"""The price of stretching the whole head, in log-likelihood a point for a strain of 1."""
_ROUNDS = 2
_SLAB = 4
"""The least planes of control points in a slab. The stiffness reaches two planes far."""
_UNITS = np.eye(12).reshape(12, 3, 4)[..., :3]
_STRAINS = ((_UNITS + _UNITS.transpose(0, 2, 1)) / 2).reshape(12, 9)
"""The strain that a change in each entry of the affine matrix makes."""

f32 = np.float32
u64 = np.uint64


@dataclass(frozen=True)
class Match:
    """Voxels whose values are grey levels, and the maps and densities that are to explain them."""

    voxels: Voxels
    maps: Maps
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

        steps, weights = _stencil(stiffness[0] * warp.pitch, stiffness[1] / warp.pitch)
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
    free = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)[(slice(RIM, -RIM),) * 3]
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
        x, u = cell_of(indices[n, 0], sums.shape[0])
        y, v = cell_of(indices[n, 1], sums.shape[1])
        z, w = cell_of(indices[n, 2], sums.shape[2])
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
