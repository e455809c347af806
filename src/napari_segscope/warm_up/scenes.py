"""A tiny image of each kind that people open, with every input that an operation may need."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from napari_segscope import samples, segment
from napari_segscope.core.parameters import Array
from napari_segscope.geometry import Scan, as_scan

# The head phantoms are coarse, so that they are quick to segment.
_HEAD_VOXEL_MM = 6
# The other images have this many pixels per side, and a volume has this many slices.
_SIDE = 48
_SLICES = 12
# The balls are this many pixels apart.
_PERIOD = 16


@dataclass(frozen=True)
class Scene:
    """An image with its labels. Each attribute is named after the parameter that takes it."""

    image: Scan
    labels: Array

    @property
    def like(self) -> Scan:
        """Return a grid that differs a little from the image's."""
        return Scan.placed(self.image.data[1:], self.image.affine)

    @property
    def truth(self) -> Array:
        """Return labels partly near `labels` and partly far away, which exercise both searches."""
        truth = np.roll(self.labels, 1, axis=-1)
        truth[..., truth.shape[-1] // 3 :] = 0
        return truth

    @property
    def strokes(self) -> Array:
        """Return strokes on the middle slice: 2 on the first label, and 1 on the background."""
        strokes = np.select([self.labels == 0, self.labels == 1], [1, 2]).astype(np.uint8)
        if strokes.ndim == 3:
            strokes[np.arange(len(strokes)) != len(strokes) // 2] = 0
        return strokes

    @property
    def position(self) -> tuple[int, ...]:
        """Return a labelled pixel."""
        return tuple(np.argwhere(self.labels)[0].tolist())

    @cached_property
    def model(self) -> segment.Classifier:
        """Return a pixel classifier trained on the strokes."""
        return segment.train_classifier(self.image, self.strokes)


@cache
def head() -> Scene:
    """Return a raw MR scan."""
    phantom = samples.head_phantom(_HEAD_VOXEL_MM)
    return Scene(phantom.scan, phantom.truth)


@cache
def flair() -> Scan:
    """Return a raw FLAIR with lesions."""
    return samples.lesion_phantom(_HEAD_VOXEL_MM).scan


@cache
def grey() -> Scene:
    """Return a 2D image of bright nuclei."""
    brightness, labels = _balls((_SIDE, _SIDE))
    return Scene(as_scan((1000 * brightness).astype(np.uint16)), labels)


@cache
def stained() -> Scene:
    """Return a colour image of purple nuclei on pink."""
    brightness, labels = _balls((_SIDE, _SIDE))
    colours = [240, 215, 230] - brightness[..., None] * [130, 150, 70]
    return Scene(as_scan(colours.astype(np.uint8)), labels)


@cache
def volume() -> Scene:
    """Return a stack of bright nuclei."""
    brightness, labels = _balls((_SLICES, _SIDE, _SIDE))
    return Scene(as_scan((200 * brightness).astype(np.uint8)), labels)


def _balls(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return noisy balls on a lattice, with values of about 0.2 to 1, and their labels."""
    cells, places = np.divmod(np.indices(shape), _PERIOD)
    is_inside = np.linalg.norm(places - _PERIOD / 2.5, axis=0) < _PERIOD / 3
    labels = is_inside * (1 + cells[-1] + cells[-2] * _SIDE // _PERIOD)
    noise = np.random.default_rng(0).normal(0, 0.04, shape)
    return 0.2 + 0.8 * is_inside + noise, labels.astype(np.uint8)
