"""Normalises intensities, and tells a change of exposure from a change of content.

Features are measured in standard deviations from an image's mean, which undoes any gain and offset.
But the mean and the deviation also depend on what the image shows: an empty field would have its
noise blown up into objects. So the normalisations of the training images are tried as well, and one
of them is taken if it makes the image look clearly more like the strokes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.products import Neighbours

# This matrix turns red, green and blue into brightness and two channels of hue.
OPPONENTS = np.array([[1 / 3, 1 / 3, 1 / 3], [1, 0, -1], [-0.5, 1, -0.5]])

# Images are compared by at most this many pixels.
_MAX_COMPARED = 300
# Another normalisation is taken only if its distance is under this share of the image's own.
_OWN_DISTANCE_FACTOR = 0.9
# In a distance, texture has this weight against brightness.
_TEXTURE_WEIGHT = 2
# In a distance, brightness is taken at the blur of this width.
_BRIGHTNESS_WIDTH = 2


@dataclass(frozen=True, eq=False)
class IntensityNormalisation:
    """The value of each channel that counts as 0, and the difference that counts as 1."""

    mean: Array
    std: Array

    @classmethod
    def of(cls, values: Array, colour: bool) -> Self:
        """Measure (channels, n) values. The channels of a colour share one deviation."""
        samples = np.vstack([values, values.mean(axis=0)]) if colour else values
        # The values are sorted, so that the order of the tiles does not change the rounding.
        samples = np.sort(samples).astype(np.float64)
        mean = samples.mean(axis=1)
        samples -= mean[:, None]
        std = np.sqrt(np.einsum("cn,cn->c", samples, samples) / samples.shape[1])
        # Colours take the deviation of their brightness. That has a floor, since it is nearly 0
        # where only the hue varies.
        if colour:
            return cls(mean[:3], np.full(3, max(std[3], std[:3].max() / 2)))
        return cls(mean, std)

    def values_at(self, levels: Array) -> Array:
        """Convert (..., channels) normalised levels to the image's values."""
        return np.asarray(self.mean + self.std * levels)

    def levels_of(self, values: Array) -> Array:
        """Convert (..., channels) values of the image to normalised levels."""
        return np.asarray((values - self.mean) / self.std)

    def change_to(self, other: "IntensityNormalisation", bank: FeatureBank) -> tuple[Array, Array]:
        """Return the gain and offset that turn each feature into what `other` would give."""
        shift = (self.mean - other.mean) / other.std
        shift = OPPONENTS @ shift if bank.colour else shift
        channels = bank.channels
        gain = (self.std / other.std)[channels]
        offset = shift[channels] * bank.mask_of("brightness")
        return gain.clip(0, 1e6).astype(np.float32), offset.clip(-1e6, 1e6).astype(np.float32)

    def convert(self, features: Array, other: "IntensityNormalisation", bank: FeatureBank) -> Array:
        """Return (n, features) as they would be under the `other` normalisation."""
        gain, offset = self.change_to(other, bank)
        return np.asarray(features * gain + offset)


def pixel_levels(features: Array, bank: FeatureBank) -> Array:
    """Pick the (n, channels) unblurred pixels from (n, features), with colours as RGB."""
    pixels = features[:, bank.mask_of("brightness", 0)]
    return np.asarray(pixels @ np.linalg.inv(OPPONENTS).T if bank.colour else pixels)


class FeatureDistance:
    """Measures how far pixels lie from some examples, in brightness and texture."""

    def __init__(self, examples: Array, bank: FeatureBank) -> None:
        examples = subsample(examples)
        self._brightness = bank.mask_of("brightness", _BRIGHTNESS_WIDTH)
        self._texture = bank.mask_of("texture")
        self._spread = examples[:, self._brightness].std(axis=0).clip(0.25)
        self._faint = np.abs(examples[:, self._texture]).mean(axis=0) / 20 + 1e-4
        self._examples = Neighbours(self._embed(examples))

    def _embed(self, features: Array) -> Array:
        """Return the coordinates of (n, features) in the space where distances are measured."""
        # Texture counts by ratio. Otherwise any image would pass for an empty one, if dimmed.
        texture = _TEXTURE_WEIGHT * np.arcsinh(features[:, self._texture] / self._faint)
        parts = features[:, self._brightness] / self._spread, texture
        return np.hstack([part / math.sqrt(part.shape[1]) for part in parts])

    def distances(self, features: Array) -> Array:
        """Return the distance to the nearest example, for a subsample of (n, features)."""
        return self._examples.nearest(self._embed(subsample(features)))[1]

    def distances_between(self, features: Array, others: Array) -> Array:
        """Return the distance from each of (n, features) to the nearest of `others`."""
        return Neighbours(self._embed(others)).nearest(self._embed(features))[1]


def choose_normalisation(distances: Sequence[float]) -> int:
    """Return the index of the normalisation to use, given the distance under each.

    The image's own normalisation comes first, and is preferred.
    """
    return int(np.argmin([_OWN_DISTANCE_FACTOR * distances[0], *distances[1:]]))


def subsample(rows: Array, limit: int = _MAX_COMPARED) -> Array:
    """Return at most so many of the rows, evenly spread."""
    return rows if len(rows) <= limit else rows[np.linspace(0, len(rows) - 1, limit).astype(int)]
