"""Tells whether an image is too unlike the training images for its labels to be trusted.

No single sign is enough. An image may lie far from the strokes and still be labelled well, and a
network may be sure of labels that are wrong. So three signs are multiplied.

They are the network's uncertainty (squared), the distance from the image's pixels to the painted
examples, and the distance from the examples to the pixels.
"""

import math

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import FeatureDistance, subsample
from napari_segscope.segment.classifier.products import Neighbours

# An image is novel if the product of the signs exceeds this. On other images of the training set,
# about one good result in twenty is flagged. `benchmarks/bench_classifier.py` measures that.
_MAX_NOVELTY = 0.019
# This is added to the uncertainty, so that the distances still count when the network is sure.
_MIN_UNCERTAINTY = 0.1
# A class that has fewer of the compared pixels than this is absent from the image.
_MIN_CLASS_PIXELS = 2


class NoveltyTest:
    """Compares the features of an image's pixels with those of the painted examples."""

    def __init__(
        self, examples: Array, labels: Array, network: Network, distance: FeatureDistance
    ) -> None:
        self._network = network
        self._distance = distance
        self._examples = subsample(examples)
        self._labels = subsample(labels)
        self._unit = self._examples.std(axis=0) * math.sqrt(examples.shape[1]) + 1e-4
        self._neighbours = Neighbours(self._examples / self._unit)

    def is_novel(self, pixels: Array) -> bool:
        """Judge an image by the (n, features) of random pixels, normalised like the examples."""
        uncertainty = _MIN_UNCERTAINTY + self._uncertainty(pixels)
        return (
            uncertainty**2 * self._distance_to_examples(pixels) * self._distance_to_pixels(pixels)
            > _MAX_NOVELTY
        )

    def _uncertainty(self, pixels: Array) -> float:
        """Return the network's own probability of being wrong, averaged over the classes."""
        probabilities = self._network.probabilities(pixels.T)
        classes = probabilities.argmax(axis=0)
        counts = np.bincount(classes)
        uncertainties = np.bincount(classes, 1 - probabilities.max(axis=0))
        is_present = counts >= min(_MIN_CLASS_PIXELS, counts.max())
        return float(np.mean(uncertainties[is_present] / counts[is_present]))

    def _distance_to_examples(self, pixels: Array) -> float:
        """Return the median distance from a pixel to the nearest example, in all features."""
        _, distances = self._neighbours.nearest(pixels / self._unit)
        return float(np.median(distances))

    def _distance_to_pixels(self, pixels: Array) -> float:
        """Return the median distance from an example to the nearest pixel, in the worst class."""
        distances = self._distance.distances_between(self._examples, pixels)
        class_medians = [np.median(distances[self._labels == k]) for k in np.unique(self._labels)]
        return float(max(class_medians))
