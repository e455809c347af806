"""The probabilistic head atlas, which `tools/make_atlas.py` builds.

Its axes run to the right, anterior and superior. A place in it is an index, in steps of 2 mm.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import CLASS_OF_MAP, INSIDE, PARENCHYMA, AtlasClass

STEP_MM = 2.0
SHAPE = (96, 124, 112)
CENTRE = np.array([47.5, 58.0, 62.0])
"""The middle of the brain. The atlas is its own mirror image about this x."""
PROBABILITY_SCALE = 255
"""The byte that stands for a probability of 1."""

_BLUR = 1.2
"""In steps: that of the maps at 4 mm."""
# This is added to every prior, in stored bytes, since twenty heads do not show all that a head can
# be.
_PRIOR_FLOOR = 0.3

f32 = np.float32
u64 = np.uint64


@dataclass(frozen=True, eq=False)
class ProbabilityMaps:
    """Probabilities on the atlas's grid, or on a coarser one. Beyond it, its sides continue.

    They are read at (N, 3) float32 places, and interpolated linearly. `densities` is
    (levels, K) float32: the chance of each of the uint8 `levels` under each map.
    """

    values: Array
    """(X, Y, Z, K) uint8."""
    stride: int = 1

    def at(self, places: Array) -> Array:
        """(N, K) float32: the probabilities."""
        even = np.ones((1, self.values.shape[-1]), f32)
        return self.joint(places, np.zeros(len(places), np.uint8), even)

    def joint(self, places: Array, levels: Array, densities: Array) -> Array:
        """(N, K) float32: the chance of each map at a point, together with its grey level."""
        return self._read(places, levels, densities, 0)[0]

    def posteriors(self, places: Array, levels: Array, densities: Array) -> Array:
        """(N, K) float32: the chance of each map at a point, given its grey level."""
        joint, chances, _ = self._read(places, levels, densities, 0)
        joint /= chances[:, None] + f32(1e-30)
        return joint

    def match(self, places: Array, levels: Array, densities: Array) -> tuple[Array, Array]:
        """How likely each point's grey level is at its place, and the slope of its logarithm."""
        return self._read(places, levels, densities, _PRIOR_FLOOR)[1:]

    def _read(
        self, places: Array, levels: Array, densities: Array, floor: float
    ) -> tuple[Array, Array, Array]:
        count = len(places)
        n_maps = self.values.shape[-1]
        found = np.empty((count, n_maps), f32), np.empty(count, f32), np.empty((count, 3), f32)
        grid = self.values.reshape(-1), self.values.shape, f32(1 / self.stride), f32(floor)
        _read(*grid, places, levels, np.ascontiguousarray(densities), *found)
        return found


@dataclass(frozen=True, eq=False)
class Atlas:
    """How often each place holds each structure, or each matter around the brain."""

    maps: Array
    """(maps, X, Y, Z) uint8, in the order of `CLASS_OF_MAP`. They add up to `PROBABILITY_SCALE`."""

    @cached_property
    def class_maps(self) -> ProbabilityMaps:
        """A map for each `AtlasClass`."""
        sums = np.zeros((len(AtlasClass), *SHAPE), np.uint8)
        for atlas_class, each in zip(CLASS_OF_MAP, self.maps, strict=True):
            sums[atlas_class] += each
        return ProbabilityMaps(np.ascontiguousarray(np.moveaxis(sums, 0, -1)))

    @cached_property
    def blurred(self) -> ProbabilityMaps:
        """The matters at 4 mm, which draw in a head from further off."""
        values = self.class_maps.values
        for length in SHAPE:  # each round takes the first axis, and makes it the last in space
            weights = ndimage.gaussian_filter1d(np.eye(length, dtype=f32), _BLUR, 0, truncate=3)
            halved = csr_array(weights[::2]) @ values.reshape(length, -1)
            values = np.moveaxis(halved.reshape(-1, *values.shape[1:]), 0, 2)
        return ProbabilityMaps(np.rint(values).astype(np.uint8, order="C"), 2)

    @cached_property
    def brain(self) -> Array:
        """(N, 3): places 4 mm apart that fill the brain."""
        is_brain = self.blurred.values[..., PARENCHYMA].sum(axis=-1) > PROBABILITY_SCALE / 2
        return np.argwhere(is_brain) * self.blurred.stride

    @cached_property
    def structures(self) -> ProbabilityMaps:
        """A map for each of `STRUCTURES`."""
        return ProbabilityMaps(
            np.ascontiguousarray(np.moveaxis(self.maps[AtlasClass.CSF :], 0, -1))
        )

    @cached_property
    def distance(self) -> ProbabilityMaps:
        """One map of the millimetres to the inside of the skull, so `at` gives them over 255."""
        inside = self.blurred.values[..., INSIDE].sum(axis=-1) > PROBABILITY_SCALE / 2
        millimetres = ndimage.distance_transform_edt(~inside, STEP_MM * self.blurred.stride)
        return ProbabilityMaps(
            millimetres.clip(max=PROBABILITY_SCALE).astype(np.uint8)[..., None], self.blurred.stride
        )

    def is_near(self, places: Array, millimetres: float) -> Array:
        """Which places lie in the skull, or within this distance of its inside."""
        return np.asarray(self.distance.at(places)[:, 0] * PROBABILITY_SCALE <= millimetres)


@cache
def head_atlas() -> Atlas:
    """The atlas that ships with the package. Its file holds the left half."""
    with (files(__package__) / "head_atlas.npz").open("rb") as file:
        left = np.load(file)["left"]
    return Atlas(np.concatenate([left, left[:, ::-1]], axis=1))


@kernel
def cell_and_fraction(place: np.float32, length: int) -> tuple[int, np.float32]:
    """The index before a place on an axis, and the share of the way from there to the next."""
    last = f32(length) - f32(1.00002)
    held = place if place > 0 else f32(0)
    held = held if held < last else last
    return int(held), held - f32(int(held))


@kernel
def _read(
    maps: Array,
    shape: tuple[int, ...],
    gain: np.float32,
    floor: np.float32,
    places: Array,
    levels: Array,
    densities: Array,
    joint: Array,
    chances: Array,
    slopes: Array,
) -> None:
    width, height, depth, n_maps = shape
    step = u64(n_maps)
    row = u64(n_maps * depth)
    plane = u64(n_maps * depth * height)
    for n in range(len(places)):
        x, u = cell_and_fraction(places[n, 0] * gain, width)
        y, v = cell_and_fraction(places[n, 1] * gain, height)
        z, w = cell_and_fraction(places[n, 2] * gain, depth)
        first = u64(((x * height + y) * depth + z) * n_maps)
        level = levels[n]
        chance = along_x = along_y = along_z = f32(0)
        for k in range(step):
            # The cell's four edges along z: the value on each, and its rise.
            at = first + k
            a = f32(maps[at])
            b = f32(maps[at + row])
            c = f32(maps[at + plane])
            d = f32(maps[at + plane + row])
            at += step
            rise_a = f32(maps[at]) - a
            rise_b = f32(maps[at + row]) - b
            rise_c = f32(maps[at + plane]) - c
            rise_d = f32(maps[at + plane + row]) - d
            a = a + w * rise_a
            b = b + w * rise_b
            c = c + w * rise_c
            d = d + w * rise_d
            near = a + v * (b - a)
            far = c + v * (d - c)
            rise_near = rise_a + v * (rise_b - rise_a)
            rise_far = rise_c + v * (rise_d - rise_c)
            density = densities[level, k] * f32(1 / PROBABILITY_SCALE)
            joint[n, k] = both = density * (near + u * (far - near) + floor)
            chance += both
            along_x += density * (far - near)
            along_y += density * (b - a + u * (d - c - b + a))
            along_z += density * (rise_near + u * (rise_far - rise_near))
        chances[n] = chance
        factor = gain / chance
        slopes[n, 0] = factor * along_x
        slopes[n, 1] = factor * along_y
        slopes[n, 2] = factor * along_z
