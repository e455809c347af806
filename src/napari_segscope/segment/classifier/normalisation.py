"""Telling a change of exposure from a change of content.

Features are measured in standard deviations from an image's mean, which undoes any gain and offset.
But those two also move with what the image shows: an empty field would have its noise blown up into
objects. So the exposures of the taught images are tried as well, and one of them is taken if it
makes the image look clearly more like the strokes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.products import Neighbours

OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [-0.5, 1, -0.5]])
"""From red, green and blue to brightness and two channels of hue."""

_MOST_COMPARED = 300
_CLEARLY = 0.9
_TEXTURE_WEIGHT = 2
_BRIGHTNESS_WIDTH = 2


@dataclass(frozen=True, eq=False)
class IntensityNormalisation:
    """The value of each channel that counts as 0, and the difference that counts as 1."""

    mean: Array
    std: Array

    @classmethod
    def of(cls, values: Array, colour: bool) -> Self:
        """That of (channels, n) values. Colours share the deviation of their brightness."""
        lines = np.vstack([values, values.mean(axis=0)]) if colour else values
        lines = np.sort(lines).astype(np.float64)  # so that no order of tiles changes the rounding
        mean = lines.mean(axis=1)
        lines -= mean[:, None]
        std = np.sqrt(np.einsum("cn,cn->c", lines, lines) / lines.shape[1])
        if colour:  # which is next to none where only the hue varies
            return cls(mean[:3], np.full(3, max(std[3], std[:3].max() / 2)))
        return cls(mean, std)

    def values_at(self, levels: Array) -> Array:
        """The image's values at (..., channels) multiples of the deviation from the mean."""
        return np.asarray(self.mean + self.std * levels)

    def levels_of(self, values: Array) -> Array:
        """The inverse of `values_at`."""
        return np.asarray((values - self.mean) / self.std)

    def change_to(self, other: "IntensityNormalisation", bank: FeatureBank) -> tuple[Array, Array]:
        """The factor and the term that turn each feature into what `other` would have given."""
        shift = (self.mean - other.mean) / other.std
        shift = OPPONENTS @ shift if bank.colour else shift
        channels = bank.channels
        gain = (self.std / other.std)[channels]
        offset = shift[channels] * bank.are("brightness")
        return gain.clip(0, 1e6).astype(np.float32), offset.clip(-1e6, 1e6).astype(np.float32)

    def convert(self, features: Array, other: "IntensityNormalisation", bank: FeatureBank) -> Array:
        """(n, features) as `other` would have given them."""
        gain, offset = self.change_to(other, bank)
        return np.asarray(features * gain + offset)


def pixel_levels(features: Array, bank: FeatureBank) -> Array:
    """The (n, channels) unblurred pixels among (n, features), with colours as red, green, blue."""
    pixels = features[:, bank.are("brightness", 0)]
    return np.asarray(pixels @ np.linalg.inv(OPPONENTS).T if bank.colour else pixels)


class FeatureDistance:
    """How far the features of pixels lie from those of some examples."""

    def __init__(self, examples: Array, bank: FeatureBank) -> None:
        examples = subsample(examples)
        self._brightness = bank.are("brightness", _BRIGHTNESS_WIDTH)
        self._texture = bank.are("texture")
        self._spread = examples[:, self._brightness].std(axis=0).clip(0.25)
        self._faint = np.abs(examples[:, self._texture]).mean(axis=0) / 20 + 1e-4
        self._examples = Neighbours(self._placed(examples))

    def _placed(self, features: Array) -> Array:
        # Texture counts by ratio. Otherwise any image would pass for an empty one, if dimmed.
        texture = _TEXTURE_WEIGHT * np.arcsinh(features[:, self._texture] / self._faint)
        parts = features[:, self._brightness] / self._spread, texture
        return np.hstack([part / math.sqrt(part.shape[1]) for part in parts])

    def distances(self, features: Array) -> Array:
        """From each of some of (n, features) to the nearest example."""
        return self._examples.nearest(self._placed(subsample(features)))[1]

    def distances_between(self, features: Array, others: Array) -> Array:
        """From each of (n, features) to the nearest of some others, by the examples' measure."""
        return Neighbours(self._placed(others)).nearest(self._placed(features))[1]


def best_exposure(distances: Sequence[float]) -> int:
    """Which to take of an image's own exposure, which comes first, and those of other images."""
    return int(np.argmin([_CLEARLY * distances[0], *distances[1:]]))


def subsample(rows: Array, most: int = _MOST_COMPARED) -> Array:
    """At most so many of the rows, evenly spread."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]
