"""A tiny image of each kind that people open, with all that any operation may ask for."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from napari_segscope import samples, segment
from napari_segscope.core.parameters import Array
from napari_segscope.geometry import Scan, as_scan

_HEAD_VOXEL_MM = 6
_SIDE = 48
_SLICES = 12
_PERIOD = 16


@dataclass(frozen=True)
class Scene:
    """The attributes are named like the parameters that take them."""

    image: Scan
    labels: Array

    @property
    def like(self) -> Scan:
        """A grid beside the image's."""
        return Scan.placed(self.image.data[1:], self.image.affine)

    @property
    def truth(self) -> Array:
        """Labels of which a part is near to these and a part far away, for both kinds of search."""
        truth = np.roll(self.labels, 1, axis=-1)
        truth[..., truth.shape[-1] // 3 :] = 0
        return truth

    @property
    def strokes(self) -> Array:
        """On the middle slice: 2 on the first label, and 1 on the background."""
        strokes = np.select([self.labels == 0, self.labels == 1], [1, 2]).astype(np.uint8)
        if strokes.ndim == 3:
            strokes[np.arange(len(strokes)) != len(strokes) // 2] = 0
        return strokes

    @property
    def position(self) -> tuple[int, ...]:
        """A labelled pixel."""
        return tuple(np.argwhere(self.labels)[0].tolist())

    @cached_property
    def model(self) -> segment.Classifier:
        """What the strokes teach."""
        return segment.train_classifier(self.image, self.strokes)


@cache
def head() -> Scene:
    """A raw MR scan."""
    phantom = samples.head_phantom(_HEAD_VOXEL_MM)
    return Scene(phantom.scan, phantom.truth)


@cache
def flair() -> Scan:
    """A raw FLAIR with lesions."""
    return samples.lesion_phantom(_HEAD_VOXEL_MM).scan


@cache
def grey() -> Scene:
    """Bright nuclei."""
    brightness, labels = _balls((_SIDE, _SIDE))
    return Scene(as_scan((1000 * brightness).astype(np.uint16)), labels)


@cache
def stained() -> Scene:
    """Purple nuclei on pink."""
    brightness, labels = _balls((_SIDE, _SIDE))
    colours = [240, 215, 230] - brightness[..., None] * [130, 150, 70]
    return Scene(as_scan(colours.astype(np.uint8)), labels)


@cache
def volume() -> Scene:
    """A stack of bright nuclei."""
    brightness, labels = _balls((_SLICES, _SIDE, _SIDE))
    return Scene(as_scan((200 * brightness).astype(np.uint8)), labels)


def _balls(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Noisy balls on a lattice, in a brightness of about 0.2 to 1, and a label for each."""
    cells, places = np.divmod(np.indices(shape), _PERIOD)
    is_inside = np.linalg.norm(places - _PERIOD / 2.5, axis=0) < _PERIOD / 3
    labels = is_inside * (1 + cells[-1] + cells[-2] * _SIDE // _PERIOD)
    noise = np.random.default_rng(0).normal(0, 0.04, shape)
    return 0.2 + 0.8 * is_inside + noise, labels.astype(np.uint8)
