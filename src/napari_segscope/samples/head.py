"""A whole head, drawn from the atlas.

The numbers that shape the head were chosen by hand.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy import fft, ndimage, special
from scipy.spatial.transform import Rotation

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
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
    TISSUES,
    WHITE,
    AtlasClass,
)
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.voxels import map_chunks, world_points
from napari_segscope.segment.brain.warp import Warp

# This is the size of the volume along its three axes, in millimetres.
_FIELD_OF_VIEW = np.array([198.0, 228.0, 180.0])
# These are the signals of the atlas classes in each contrast, in the order of `AtlasClass`.
_BRIGHTNESS = {
    "T1": (0, 18, 120, 125, 170, 42, 42, 108, 108, 108, 114, 122, 126, 136, 145, 150),
    "T2": (0, 12, 70, 55, 110, 250, 250, 112, 112, 116, 108, 98, 94, 66, 80, 76),
    "FLAIR": (0, 12, 70, 60, 130, 18, 18, 120, 116, 124, 114, 106, 104, 86, 100, 100),
}
# This is the wavelength of the cortex's folds.
_FOLD_MM = 13.0
# This is the wavelength of the bends that make the head differ from the atlas.
_BEND_MM = 90.0
_BAD_SETTINGS = (
    'The phantom needs voxels of 0.5 to 20 mm, the contrast "T1", "T2" or "FLAIR", noise of 0 or '
    "more and a field under 200."
)


@dataclass(frozen=True)
class HeadSample(Sample):
    """A sample that lies in a patient's coordinates."""

    affine: Array = field(kw_only=True)
    kind: Kind = field(default=Kind.CLASSES, kw_only=True)
    """Whether the truth holds the tissues, or a number for each lesion."""

    @property
    def classes(self) -> dict[int, LabelClass]:
        """The names and colours of the truth's labels."""
        return dict(enumerate(TISSUES, 1)) if self.kind is Kind.CLASSES else {}

    @property
    def scan(self) -> Scan:
        """The image with its orientation, as `io.read` would give it."""
        return Scan.placed(self.image, self.affine, name="head phantom")


def head_phantom(
    voxel_size: float = 1.5,
    contrast: Literal["T1", "T2", "FLAIR"] = "T1",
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
    head = DrawnHead(voxel_size, seed)
    image = head.scanned(head.brightness(contrast), contrast, noise, field)
    truth = np.digitize(head.atlas_classes, [FLUID.start, GREY.start, WHITE.start]).astype(np.uint8)
    return HeadSample(image, truth, head.spacing, affine=head.affine)


class DrawnHead:
    """The anatomy of one generated head, and the scanner that images it."""

    def __init__(self, voxel_size: float, seed: int) -> None:
        if not 0.5 <= voxel_size <= 20:
            raise SegscopeError(_BAD_SETTINGS)
        self.random = np.random.default_rng(seed)
        self.spacing = (float(voxel_size),) * 3
        shape = tuple(np.rint(_FIELD_OF_VIEW / voxel_size).astype(int).tolist())
        self.affine = UPRIGHT @ np.diag([voxel_size] * 3 + [1.0])
        self.affine[:3, 3] = -self.affine[:3, :3] @ (np.array(shape) - 1) / 2
        self._points = world_points(self.affine, np.indices(shape, np.int16).reshape(3, -1))
        self.atlas_classes = _draw_classes(self._points, shape, voxel_size, self.random).reshape(
            shape
        )

    def brightness(self, contrast: str) -> Array:
        """Return the float32 signal of each voxel's atlas class."""
        if contrast not in _BRIGHTNESS:
            raise SegscopeError(_BAD_SETTINGS)
        return np.asarray(np.array(_BRIGHTNESS[contrast], np.float32)[self.atlas_classes])

    def scanned(self, signal: Array, contrast: str, noise: float, field: float) -> Array:
        """Return the float32 signal with mixed border voxels, a bias field and Rician noise."""
        if noise < 0 or not 0 <= field < 200:
            raise SegscopeError(_BAD_SETTINGS)
        image = ndimage.gaussian_filter(signal, 0.45, truncate=3)
        x, y, z = self._points.T / 80
        shading = (0.5 * x - y + 0.6 * z - 0.5 * x**2).reshape(signal.shape)
        in_brain = shading[self.atlas_classes >= INSIDE.start]
        shading = (shading - in_brain.mean()) / np.ptp(in_brain)
        deviation = np.float32(noise / 100) * _BRIGHTNESS[contrast][AtlasClass.WHITE]
        real, imaginary = self.random.standard_normal((2, *signal.shape), np.float32) * deviation
        image = np.hypot(image * np.exp(field / 100 * shading) + real, imaginary)
        return np.asarray(image, np.float32)


def _draw_classes(
    points: Array, shape: tuple[int, ...], step: float, random: np.random.Generator
) -> Array:
    """Return the `AtlasClass` at each point."""
    pose = Rotation.from_euler("xyz", random.normal([-6, 0, 0], [3, 1.5, 1.5]), degrees=True)
    bends = np.column_stack([0.8 * _waves(shape, _BEND_MM / step, random) for _ in range(3)])
    warp = Warp.rigid(np.array([0, -6, 0]), pose.as_matrix())
    folds = _waves(shape, _FOLD_MM / step, random)
    maps = head_atlas().class_maps

    def choose(part: slice) -> Array:
        priors = maps.at(warp(points[part] + bends[part]))
        atlas_classes: Array = OUTSIDE.start + priors[:, OUTSIDE].argmax(axis=1).astype(np.uint8)
        inside = np.flatnonzero(np.einsum("nk->n", priors[:, INSIDE]) >= 0.5)
        atlas_classes[inside] = _folded(priors[inside], folds[part][inside])
        return atlas_classes

    return np.concatenate(map_chunks(choose, len(points)))


def _folded(priors: Array, folds: Array) -> Array:
    """Choose each voxel's atlas class from its priors, by the value of a random wave.

    One wave picks among CSF, grey and white matter in that order, so grey matter always lies
    between the other two.
    """
    fluid, grey, white, deep = (
        np.einsum("nk->n", priors[:, each])
        for each in (FLUID, GREY, WHITE, slice(AtlasClass.LIMBIC, NUCLEI.stop))
    )
    rank = np.where(deep > 0.1, 0.5, special.ndtr(0.8 * folds)) * (fluid + grey + white)
    likeliest = [each.start + priors[:, each].argmax(axis=1) for each in (FLUID, GREY, WHITE)]
    return np.asarray(np.select([rank < fluid, rank < fluid + grey, True], likeliest))


def _waves(shape: tuple[int, ...], length: float, random: np.random.Generator) -> Array:
    """Return flattened random waves of about this length in voxels, with a deviation of 1."""
    frequencies = fft.fftfreq(shape[0]), fft.fftfreq(shape[1]), fft.rfftfreq(shape[2])
    z, y, x = np.ix_(*(each.astype(np.float32) for each in frequencies))
    band = np.exp(-(((np.sqrt(z**2 + y**2 + x**2) * max(length, 2) - 1) / 0.3) ** 2))
    waves = fft.irfftn(fft.rfftn(random.standard_normal(shape, np.float32)) * band, shape).ravel()
    return np.asarray(waves / waves.std())
