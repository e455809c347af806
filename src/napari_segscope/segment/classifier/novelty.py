"""Whether an image is too unlike the taught ones for its labels to be trusted.

No one sign tells. An image may lie far from the strokes and still be labelled well, and a network
may be sure of labels that are wrong. So three signs are multiplied.
"""

import math

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import FeatureDistance, subsample
from napari_segscope.segment.classifier.products import Neighbours

# About one good result in twenty passes this, on other images of the set that was taught.
_MOST_NOVELTY = 0.019
# Even a network that is sure counts as this unsure, so that the other signs keep their say.
_LEAST_DOUBT = 0.1
# A class that has fewer of the compared pixels than this is absent from the image.
_FEWEST_PIXELS = 2


class NoveltyTest:
    """Compares the features of an image's pixels with those of the painted examples."""

    def __init__(
        self, examples: Array, labels: Array, network: Network, likeness: FeatureDistance
    ) -> None:
        self._network = network
        self._likeness = likeness
        self._examples = subsample(examples)
        self._labels = subsample(labels)
        self._unit = self._examples.std(axis=0) * math.sqrt(examples.shape[1]) + 1e-4
        self._neighbours = Neighbours(self._examples / self._unit)

    def is_novel(self, pixels: Array) -> bool:
        """For the (n, features) of a few hundred random pixels, in the exposure of the examples."""
        doubt = _LEAST_DOUBT + self._doubt(pixels)
        return doubt**2 * self._strangeness(pixels) * self._absence(pixels) > _MOST_NOVELTY

    def _doubt(self, pixels: Array) -> float:
        """The chance that the network gives itself of being wrong, averaged over the classes."""
        probabilities = self._network.probabilities(pixels.T)
        classes = probabilities.argmax(axis=0)
        counts = np.bincount(classes)
        doubts = np.bincount(classes, 1 - probabilities.max(axis=0))
        is_present = counts >= min(_FEWEST_PIXELS, counts.max())
        return float(np.mean(doubts[is_present] / counts[is_present]))

    def _strangeness(self, pixels: Array) -> float:
        """How far the typical pixel lies from the nearest example, in all features."""
        _, distances = self._neighbours.nearest(pixels / self._unit)
        return float(np.median(distances))

    def _absence(self, pixels: Array) -> float:
        """How far the typical example of the class that is least seen lies from any pixel."""
        distances = self._likeness.distances_between(self._examples, pixels)
        of_classes = [np.median(distances[self._labels == k]) for k in np.unique(self._labels)]
        return float(max(of_classes))
