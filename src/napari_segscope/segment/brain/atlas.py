"""The probabilistic head atlas, which `tools/make_atlas.py` builds.

The atlas's axes run to the right, anterior and superior. Throughout this package, `places` are
atlas coordinates: fractional indices into the atlas's grid of 2 mm voxels. `points` are world
coordinates: millimetres in the patient.

The blur and the floor of the priors were chosen by hand.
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

# The atlas's voxels are cubes with sides of this many millimetres.
STEP_MM = 2.0
# The atlas has this many voxels along each axis.
SHAPE = (96, 124, 112)
# This is the middle of the brain. The atlas is its own mirror image about this x.
CENTRE = np.array([47.5, 58.0, 62.0])
# This stored byte stands for a probability of 1.
PROBABILITY_SCALE = 255

# The coarse maps are blurred by a Gaussian of this many atlas voxels.
_BLUR = 1.2
# This is added to every prior, in stored bytes, since twenty heads do not show all that a head can
# be.
_PRIOR_FLOOR = 0.3

f32 = np.float32
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64


@dataclass(frozen=True, eq=False)
class ProbabilityMaps:
    """K probability maps on the atlas's grid, or on a coarser one.

    The maps are read at (N, 3) float32 places by linear interpolation. Beyond the grid, the values
    at its sides continue. In the methods, `levels` has the uint8 grey level at each place, and the
    (levels, K) float32 `densities` give the probability of each grey level under each map.
    """

    values: Array
    """The (X, Y, Z, K) uint8 maps."""
    stride: int = 1
    """The side of a voxel of these maps, in atlas voxels."""

    def at(self, places: Array) -> Array:
        """Return the (N, K) float32 prior probabilities."""
        uniform = np.ones((1, self.values.shape[-1]), f32)
        return self.joint(places, np.zeros(len(places), np.uint8), uniform)

    def joint(self, places: Array, levels: Array, densities: Array) -> Array:
        """Return the (N, K) float32 joint probabilities of each map and the grey level."""
        return self._read(places, levels, densities, 0)[0]

    def posteriors(self, places: Array, levels: Array, densities: Array) -> Array:
        """Return the (N, K) float32 probabilities of each map, given the grey level."""
        joint, likelihoods, _ = self._read(places, levels, densities, 0)
        joint /= likelihoods[:, None] + f32(1e-30)
        return joint

    def match(self, places: Array, levels: Array, densities: Array) -> tuple[Array, Array]:
        """Return the likelihood of each grey level, and the (N, 3) gradient of its logarithm."""
        return self._read(places, levels, densities, _PRIOR_FLOOR)[1:]

    def _read(
        self, places: Array, levels: Array, densities: Array, floor: float
    ) -> tuple[Array, Array, Array]:
        """Return the joint probabilities, the likelihoods and their log-gradients."""
        count = len(places)
        n_maps = self.values.shape[-1]
        joint = np.empty((count, n_maps), f32)
        likelihoods = np.empty(count, f32)
        gradients = np.empty((count, 3), f32)
        _interpolate_maps(
            self.values.reshape(-1),
            self.values.shape,
            f32(1 / self.stride),
            f32(floor),
            places,
            levels,
            np.ascontiguousarray(densities),
            joint,
            likelihoods,
            gradients,
        )
        return joint, likelihoods, gradients


@dataclass(frozen=True, eq=False)
class Atlas:
    """The probability, at each place, of each structure and of each class around the brain."""

    maps: Array
    """The (maps, X, Y, Z) uint8 maps in the order of `CLASS_OF_MAP`.

    They add up to `PROBABILITY_SCALE`.
    """
    stored_blurred: Array | None = None
    """The values of `blurred` from the atlas's file, which save a tenth of a second in a run."""

    @cached_property
    def class_maps(self) -> ProbabilityMaps:
        """A map for each `AtlasClass`."""
        sums = np.zeros((len(AtlasClass), *SHAPE), np.uint8)
        for atlas_class, each in zip(CLASS_OF_MAP, self.maps, strict=True):
            sums[atlas_class] += each
        return ProbabilityMaps(np.ascontiguousarray(np.moveaxis(sums, 0, -1)))

    @cached_property
    def blurred(self) -> ProbabilityMaps:
        """The class maps at 4 mm, under which registration converges from further away."""
        if self.stored_blurred is not None:
            return ProbabilityMaps(self.stored_blurred, 2)
        values = self.class_maps.values
        # Each round blurs and halves the first axis, and then makes it the last spatial axis.
        for length in SHAPE:
            weights = ndimage.gaussian_filter1d(np.eye(length, dtype=f32), _BLUR, 0, truncate=3)
            halved = csr_array(weights[::2]) @ values.reshape(length, -1)
            values = np.moveaxis(halved.reshape(-1, *values.shape[1:]), 0, 2)
        return ProbabilityMaps(np.rint(values).astype(np.uint8, order="C"), 2)

    @cached_property
    def brain(self) -> Array:
        """The (N, 3) places, 4 mm apart, that fill the brain."""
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
        """One map that stores the distance to the inside of the skull, in millimetres."""
        inside = self.blurred.values[..., INSIDE].sum(axis=-1) > PROBABILITY_SCALE / 2
        millimetres = ndimage.distance_transform_edt(~inside, STEP_MM * self.blurred.stride)
        return ProbabilityMaps(
            millimetres.clip(max=PROBABILITY_SCALE).astype(np.uint8)[..., None], self.blurred.stride
        )

    def compute_maps(self) -> None:
        """Compute now the maps that every registration needs."""
        _ = self.class_maps, self.distance

    def is_near(self, places: Array, millimetres: float) -> Array:
        """Return which places lie in the skull, or within this distance of its inside."""
        return np.asarray(self.distance.at(places)[:, 0] * PROBABILITY_SCALE <= millimetres)


@cache
def head_atlas() -> Atlas:
    """Return the atlas that ships with the package."""
    with (files(__package__) / "head_atlas.npz").open("rb") as file:
        arrays = np.load(file)
        # The file holds only the left half of the maps.
        left = arrays["left"]
        blurred = arrays["blurred"]
    return Atlas(np.concatenate([left, left[:, ::-1]], axis=1), blurred)


@kernel
def cell_and_fraction(place: np.float32, length: int) -> tuple[int, np.float32]:
    """Return the index before a coordinate, and the fraction of the way to the next index.

    The coordinate is first clamped to an axis of this length.
    """
    last = f32(length) - f32(1.00002)
    clamped = place if place > 0 else f32(0)
    clamped = clamped if clamped < last else last
    return int(clamped), clamped - f32(int(clamped))


@kernel
def _interpolate_maps(
    maps: Array,
    shape: tuple[int, ...],
    scale: np.float32,
    floor: np.float32,
    places: Array,
    levels: Array,
    densities: Array,
    joint: Array,
    likelihoods: Array,
    gradients: Array,
) -> None:
    """Fill `joint`, the likelihoods and their log-gradients, by trilinear interpolation.

    `maps` is the flattened (X, Y, Z, K) array. `scale` turns places into indices of that array, and
    `floor` is added to every prior.
    """
    width, height, depth, n_maps = shape
    step = u64(n_maps)
    row = u64(n_maps * depth)
    plane = u64(n_maps * depth * height)
    for n in range(len(places)):
        x, u = cell_and_fraction(places[n, 0] * scale, width)
        y, v = cell_and_fraction(places[n, 1] * scale, height)
        z, w = cell_and_fraction(places[n, 2] * scale, depth)
        first = u64(((x * height + y) * depth + z) * n_maps)
        level = levels[n]
        likelihood = along_x = along_y = along_z = f32(0)
        for k in range(step):
            # The cell has four edges along z. `a` to `d` are the values on those edges, and each
            # `rise` is the change from one end of an edge to the other.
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
            probability = density * (near + u * (far - near) + floor)
            joint[n, k] = probability
            likelihood += probability
            along_x += density * (far - near)
            along_y += density * (b - a + u * (d - c - b + a))
            along_z += density * (rise_near + u * (rise_far - rise_near))
        likelihoods[n] = likelihood
        factor = scale / likelihood
        gradients[n, 0] = factor * along_x
        gradients[n, 1] = factor * along_y
        gradients[n, 2] = factor * along_z
