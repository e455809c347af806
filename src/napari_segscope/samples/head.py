"""A whole head, drawn from the atlas."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import fft, ndimage, special
from scipy.spatial.transform import Rotation

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import UPRIGHT
from napari_segscope.geometry.scan import Scan
from napari_segscope.samples.sample import Sample
from napari_segscope.segment.brain.anatomy import (
    FLUID,
    GREY,
    INSIDE,
    NUCLEI,
    OUTSIDE,
    WHITE,
    Matter,
)
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.voxels import in_parts
from napari_segscope.segment.brain.warp import Warp

_FIELD_OF_VIEW = np.array([198.0, 228.0, 180.0])
_BRIGHTNESS = {  # in the order of `Matter`
    "T1": (0, 18, 120, 125, 170, 42, 42, 108, 108, 108, 114, 122, 126, 136, 145, 150),
    "T2": (0, 12, 70, 55, 110, 250, 250, 112, 112, 116, 108, 98, 94, 66, 80, 76),
}
_FOLD_MM, _BEND_MM = 13.0, 90.0
"""The wavelengths of the cortex's folds, and of the bends that make this head an individual."""


@dataclass(frozen=True)
class HeadSample(Sample):
    """A sample that lies in a patient's coordinates."""

    affine: Array = field(kw_only=True)

    @property
    def scan(self) -> Scan:
        """The image with its orientation, as `io.read` would give it."""
        return Scan.placed(self.image, self.affine, name="head phantom")


def head_phantom(
    voxel_size: float = 1.5,
    contrast: Literal["T1", "T2"] = "T1",
    noise: float = 4.0,
    field: float = 20.0,
    seed: int = 0,
) -> HeadSample:
    """A raw MR scan of a whole head, with its truth.

    The head is the atlas, tilted, bent and given folds of its own, so it is easier than a real one.
    The truth is 1 for CSF, 2 for grey and 3 for white matter; the first axis counts axial slices.

    Parameters
    ----------
    voxel_size
        In millimetres.
    contrast
        The kind of scan.
    noise
        The standard deviation of the Rician noise, in percent of white matter's brightness.
    field
        The range of the bias field over the brain, in percent.
    seed
        Chooses the pose, the shape, the folds and the noise.

    Returns
    -------
    HeadSample
        The `image`, its `truth`, `spacing` and `affine`, and the image as a `scan`.

    Examples
    --------
    >>> head_phantom(6).scan.shape
    (33, 38, 30)
    """
    if (
        not 0.5 <= voxel_size <= 20
        or contrast not in _BRIGHTNESS
        or noise < 0
        or not 0 <= field < 200
    ):
        raise SegscopeError(
            'The phantom needs voxels of 0.5 to 20 mm, the contrast "T1" or "T2", noise of 0 or '
            "more and a field under 200."
        )
    random = np.random.default_rng(seed)
    shape = tuple(np.rint(_FIELD_OF_VIEW / voxel_size).astype(int).tolist())
    affine = UPRIGHT @ np.diag([voxel_size] * 3 + [1.0])
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    points = in_world(affine, np.indices(shape, np.int16).reshape(3, -1))
    matters = _matters(points, shape, voxel_size, random).reshape(shape)
    truth = np.digitize(matters, [FLUID.start, GREY.start, WHITE.start]).astype(np.uint8)

    levels = np.array(_BRIGHTNESS[contrast], np.float32)
    image = ndimage.gaussian_filter(levels[matters], 0.45, truncate=3)  # border voxels are mixed
    x, y, z = points.T / 80
    shading = (0.5 * x - y + 0.6 * z - 0.5 * x**2).reshape(shape)
    shading = (shading - shading[truth > 0].mean()) / np.ptp(shading[truth > 0])
    real, imaginary = random.standard_normal((2, *shape), np.float32) * (noise / 100 * levels[-1])
    image = np.hypot(image * np.exp(field / 100 * shading) + real, imaginary)
    return HeadSample(image.astype(np.float32), truth, (float(voxel_size),) * 3, affine=affine)


def _matters(
    points: Array, shape: tuple[int, ...], step: float, random: np.random.Generator
) -> Array:
    """The `Matter` at each point."""
    pose = Rotation.from_euler("xyz", random.normal([-6, 0, 0], [3, 1.5, 1.5]), degrees=True)
    bends = np.column_stack([0.8 * _waves(shape, _BEND_MM / step, random) for _ in range(3)])
    warp = Warp.rigid(np.array([0, -6, 0]), pose.as_matrix())
    folds, maps = _waves(shape, _FOLD_MM / step, random), head_atlas().matters

    def choose(part: slice) -> Array:
        chances = maps.at(warp(points[part] + bends[part]))
        matters: Array = OUTSIDE.start + chances[:, OUTSIDE].argmax(axis=1).astype(np.uint8)
        inside = np.flatnonzero(np.einsum("nk->n", chances[:, INSIDE]) >= 0.5)
        matters[inside] = _folded(chances[inside], folds[part][inside])
        return matters

    return np.concatenate(in_parts(choose, len(points)))


def _folded(chances: Array, folds: Array) -> Array:
    """One wave picks a tissue by its chance, so that grey matter always lies between the others."""
    fluid, grey, white, deep = (
        np.einsum("nk->n", chances[:, each])
        for each in (FLUID, GREY, WHITE, slice(Matter.LIMBIC, NUCLEI.stop))
    )
    rank = np.where(deep > 0.1, 0.5, special.ndtr(0.8 * folds)) * (fluid + grey + white)
    likeliest = [each.start + chances[:, each].argmax(axis=1) for each in (FLUID, GREY, WHITE)]
    return np.asarray(np.select([rank < fluid, rank < fluid + grey, True], likeliest))


def _waves(shape: tuple[int, ...], length: float, random: np.random.Generator) -> Array:
    """Flat, with a standard deviation of 1: random waves of about this length, in voxels."""
    frequencies = fft.fftfreq(shape[0]), fft.fftfreq(shape[1]), fft.rfftfreq(shape[2])
    z, y, x = np.ix_(*(each.astype(np.float32) for each in frequencies))
    band = np.exp(-(((np.sqrt(z**2 + y**2 + x**2) * max(length, 2) - 1) / 0.3) ** 2))
    waves = fft.irfftn(fft.rfftn(random.standard_normal(shape, np.float32)) * band, shape).ravel()
    return np.asarray(waves / waves.std())
