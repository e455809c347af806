"""The probabilistic head atlas, which `tools/make_atlas.py` builds.

Its axes run to the right, anterior and superior. A place in it is an index, in steps of 2 mm.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from scipy import ndimage

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.segment.brain.anatomy import INSIDE, MATTER_OF_MAP, Matter

STEP_MM = 2.0
SHAPE = (96, 124, 112)
CENTRE = np.array([47.5, 58.0, 62.0])
"""The middle of the brain. The atlas is its own mirror image about this x."""
CERTAIN = 255
"""The byte that stands for a probability of 1."""
POINT_CHUNK = 2**14

_N_MATTERS = len(Matter)
_SURPRISE = 0.3
"""Of `CERTAIN`: added to every prior, since twenty heads do not show all that a head can be."""

f32 = np.float32


@dataclass(frozen=True, eq=False)
class Maps:
    """Probabilities on the atlas's grid, or on a coarser one. Beyond it, its sides continue."""

    values: Array
    """(X, Y, Z, K) uint8."""
    stride: int = 1

    def at(self, places: Array) -> Array:
        """(N, K) float32: the probabilities at (N, 3) places, interpolated linearly."""
        out = np.empty((len(places), self.values.shape[-1]), f32)
        gain = f32(1 / self.stride)
        run_chunks(
            lambda a, b: _read(self.values, gain, places[a:b], out[a:b]), len(out), POINT_CHUNK
        )
        return out

    def match(self, places: Array, levels: Array, densities: Array) -> tuple[Array, Array]:
        """How likely each point's grey level is at its place, and the slope of its logarithm.

        The maps are those of the matters, and `densities` is (levels, matters) float32.
        """
        chances, slopes = np.empty(len(places), f32), np.empty((len(places), 3), f32)
        gain = f32(1 / self.stride)

        def work(start: int, stop: int) -> None:
            part = slice(start, stop)
            given = places[part], levels[part], densities
            _match(
                self.values.reshape(-1),
                self.values.shape,
                gain,
                *given,
                chances[part],
                slopes[part],
            )

        run_chunks(work, len(places), POINT_CHUNK)
        return chances, slopes

    def halved(self, sigma: float) -> "Maps":
        """Blurred by `sigma` of its own steps, at every second one."""
        planes = [
            gaussian_blur(self.values[..., k].astype(f32), (1, 1, 1), sigma)[::2, ::2, ::2]
            for k in range(self.values.shape[-1])
        ]
        return Maps(np.rint(np.stack(planes, axis=-1)).astype(np.uint8), 2 * self.stride)


@dataclass(frozen=True, eq=False)
class Atlas:
    """How often each place holds each structure, or each matter around the brain."""

    maps: Array
    """(maps, X, Y, Z) uint8, in the order of `MATTER_OF_MAP`. They add up to `CERTAIN`."""

    @cached_property
    def matters(self) -> Maps:
        """A map for each `Matter`."""
        sums = np.zeros((_N_MATTERS, *SHAPE), np.uint8)
        for matter, each in zip(MATTER_OF_MAP, self.maps, strict=True):
            sums[matter] += each
        return Maps(np.ascontiguousarray(np.moveaxis(sums, 0, -1)))

    @cached_property
    def blurred(self) -> Maps:
        """The matters at 4 mm, which draw in a head from further off."""
        return self.matters.halved(1.2)

    @cached_property
    def structures(self) -> Maps:
        """A map for each of `STRUCTURES`."""
        return Maps(np.ascontiguousarray(np.moveaxis(self.maps[Matter.CSF :], 0, -1)))

    @cached_property
    def distance(self) -> Maps:
        """One map of the millimetres to the inside of the skull, so `at` gives them over 255."""
        inside = self.blurred.values[..., INSIDE].sum(axis=-1) > CERTAIN / 2
        millimetres = ndimage.distance_transform_edt(~inside, STEP_MM * self.blurred.stride)
        return Maps(millimetres.clip(max=CERTAIN).astype(np.uint8)[..., None], self.blurred.stride)

    def is_near(self, places: Array, millimetres: float) -> Array:
        """Which places lie in the skull, or within this distance of its inside."""
        return np.asarray(self.distance.at(places)[:, 0] * CERTAIN <= millimetres)


@cache
def head_atlas() -> Atlas:
    """The atlas that ships with the package. Its file holds the left half."""
    with (files(__package__) / "head_atlas.npz").open("rb") as file:
        left = np.load(file)["left"]
    return Atlas(np.concatenate([left, left[:, ::-1]], axis=1))


@inline
def cell_of(place: np.float32, length: int) -> tuple[int, np.float32]:
    """The index before a place on an axis, and the share of the way from there to the next."""
    held = min(max(place, f32(0)), f32(length - 1))
    index = min(int(held), length - 2)
    return index, held - f32(index)


@kernel
def _read(maps: Array, gain: np.float32, places: Array, out: Array) -> None:
    for n in range(len(places)):
        x, u = cell_of(places[n, 0] * gain, maps.shape[0])
        y, v = cell_of(places[n, 1] * gain, maps.shape[1])
        z, w = cell_of(places[n, 2] * gain, maps.shape[2])
        for k in range(maps.shape[3]):
            out[n, k] = 0
        for i in range(2):
            for j in range(2):
                share = (u if i else f32(1) - u) * (v if j else f32(1) - v) * f32(1 / CERTAIN)
                low, high = share * (f32(1) - w), share * w
                for k in range(maps.shape[3]):
                    below, above = maps[x + i, y + j, z, k], maps[x + i, y + j, z + 1, k]
                    out[n, k] += low * f32(below) + high * f32(above)


@inline
def _along_z(
    maps: Array, start: int, densities: Array, level: int, w: np.float32
) -> tuple[np.float32, np.float32]:
    """The chance of a level between two voxels that follow each other in z, and its rise."""
    low, high, first = f32(0), f32(0), np.uint64(start * _N_MATTERS)
    for k in range(_N_MATTERS):
        low += f32(maps[first + np.uint64(k)]) * densities[level, k]
        high += f32(maps[first + np.uint64(k + _N_MATTERS)]) * densities[level, k]
    return low + w * (high - low), high - low


@kernel
def _match(
    maps: Array,
    shape: tuple[int, ...],
    gain: np.float32,
    places: Array,
    levels: Array,
    densities: Array,
    chances: Array,
    slopes: Array,
) -> None:
    row, plane = shape[2], shape[1] * shape[2]
    for n in range(len(places)):
        x, u = cell_of(places[n, 0] * gain, shape[0])
        y, v = cell_of(places[n, 1] * gain, shape[1])
        z, w = cell_of(places[n, 2] * gain, shape[2])
        start, level, floor = x * plane + y * row + z, levels[n], f32(0)
        for k in range(_N_MATTERS):
            floor += f32(_SURPRISE) * densities[level, k]
        a, rise_a = _along_z(maps, start, densities, level, w)
        b, rise_b = _along_z(maps, start + row, densities, level, w)
        c, rise_c = _along_z(maps, start + plane, densities, level, w)
        d, rise_d = _along_z(maps, start + plane + row, densities, level, w)
        near, far = a + v * (b - a), c + v * (d - c)
        rise_near, rise_far = rise_a + v * (rise_b - rise_a), rise_c + v * (rise_d - rise_c)
        chance = near + u * (far - near) + floor
        chances[n], factor = chance * f32(1 / CERTAIN), gain / chance
        slopes[n, 0] = factor * (far - near)
        slopes[n, 1] = factor * (b - a + u * (d - c - b + a))
        slopes[n, 2] = factor * (rise_near + u * (rise_far - rise_near))
