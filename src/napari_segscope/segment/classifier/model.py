"""A trained classifier: its training examples, and the network that was fitted to them.

Two terms recur. The "fences" of an image are, as in Tukey's rule for outliers, the values beyond
which a pixel is taken for debris and clipped. The "survey" of an image is the features of a random
sample of its pixels.

"Strokes" are the pixels that the user has painted. A "normalisation" is the mean and the standard
deviation by which an image's values are scaled before the network sees them. The "bank" lists the
features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.debris import dim_debris, union
from napari_segscope.segment.classifier.extractor import FeatureExtractor
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import (
    FeatureDistance,
    IntensityNormalisation,
    choose_normalisation,
    pixel_levels,
    subsample,
)
from napari_segscope.segment.classifier.novelty import NoveltyTest

# Class indices are stored as bytes, which limits their number.
MAX_CLASSES = 255

# About this many pixels of one class are kept from one image.
_MAX_EXAMPLES = 4000
# Painted pixels are weighted by how many of their class lie in a cell with this side, in pixels.
_CROWD_CELL = 32
# Two images' strokes are compared by this many pixels of each class.
_N_COMPARED = 100
# At most this many normalisations of earlier images are tried on a new one.
_MAX_NORMALISATIONS = 4
# Two images without a class in common share a normalisation if their contrasts differ by less than
# this factor.
_MAX_GAIN = 16
# A class's prior is its share of the training images to this power. The power is under 1, since the
# next image has other shares.
_PRIOR_POWER = 0.7
# This fraction of an equal share is added to every class's share.
_SHARE_FLOOR = 0.02
# A pixel lies in a flat area if its normalised slope and curvatures are all below this.
_FLAT = 1e-4
# A flat, dark area was painted on purpose if it holds more than this share of the painted pixels.
_MAX_STRAY_SHARE = 0.02
# Features are clipped to this magnitude, so that they stay finite as float16.
_MAX_FEATURE = 6e4


@dataclass(frozen=True, eq=False)
class TrainingExamples:
    """The training examples from the strokes on one image.

    Neither the image nor the positions of the strokes are kept.
    """

    features: Array
    """The (n, features) float16 values, under `normalisation`."""
    labels: Array
    weights: Array
    normalisation: IntensityNormalisation
    variances: Array
    """The variance of each feature over the whole image."""
    shares: Mapping[int, float] = field(default_factory=dict)
    """How much of the image each class covers, as last estimated."""
    fences: Array | None = None
    """The (2, channels) range of the image's values that are not debris.

    It is None if the examples were read from a classifier file of format 1.
    """
    survey: Array | None = None
    """The features of random pixels, from which `shares` are estimated. They are never saved."""

    @classmethod
    def of(cls, extractor: FeatureExtractor, places: Array, labels: Array) -> Self:
        """Collect the examples at the (4, n) frame, z, y and x of painted pixels."""
        # Crowded pixels count for less, so that a filled area does not outweigh a short stroke.
        classes = np.unique(labels, return_inverse=True)[1]
        cells = np.vstack([classes, places[0], places[1:] // _CROWD_CELL])
        keys = np.ravel_multi_index(tuple(cells), cells.max(axis=1) + 1)
        _, cell_of, pixels_per_cell = np.unique(keys, return_inverse=True, return_counts=True)
        # A thin line across a cell, or anything less, gets the full weight.
        weights = 1 / pixels_per_cell[cell_of].clip(_CROWD_CELL)
        # A class with too many pixels is sampled by weight, and the weights make up for that.
        draws = np.random.default_rng(0).random(len(labels))
        is_example = np.ones(len(labels), bool)
        for label in np.unique(labels):
            own = labels == label
            if own.sum() > _MAX_EXAMPLES:
                keep_probabilities = (_MAX_EXAMPLES * weights[own] / weights[own].sum()).clip(0, 1)
                is_example[own] = draws[own] < keep_probabilities
                weights[own] = weights[own] / keep_probabilities
        labels = labels[is_example].astype(np.int64)
        weights = weights[is_example].astype(np.float32)
        fences = extractor.fences((places[:, is_example], labels))
        extractor = extractor.clipped_to(fences)
        features = extractor.at(places[:, is_example])
        features = features.clip(-_MAX_FEATURE, _MAX_FEATURE).astype(np.float16)
        variances = extractor.survey.var(axis=0)
        return cls(
            features=features,
            labels=labels,
            weights=weights,
            normalisation=extractor.normalisation,
            variances=variances,
            fences=fences,
            survey=extractor.survey,
        )

    def features_under(self, normalisation: IntensityNormalisation, bank: FeatureBank) -> Array:
        """Return the features under another normalisation."""
        return self.normalisation.convert(self.features, normalisation, bank)

    def repeats(self, other: "TrainingExamples") -> bool:
        """Tell whether other examples are of the same strokes on the same image."""
        pairs = (self.labels, other.labels), (self.features, other.features)
        return all(np.array_equal(*pair) for pair in pairs)


# Each image's examples are paired with the normalisation under which the network sees them.
NormalisedExamples = list[tuple[TrainingExamples, IntensityNormalisation]]


class NormalisedImage(NamedTuple):
    """An image as a classifier sees it: clipped, and under the chosen normalisation."""

    extractor: FeatureExtractor
    normalisation: IntensityNormalisation
    distance: float
    """The mean distance from the features of the image's pixels to those of the strokes."""


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A trained pixel classifier, which can label other images or be trained further."""

    bank: FeatureBank
    example_sets: tuple[TrainingExamples, ...]
    normalisations: tuple[IntensityNormalisation, ...]
    """The normalisation that was chosen for each example set: its own, or an earlier set's."""
    network: Network
    classes: Mapping[int, LabelClass] = field(default_factory=dict)
    """The names and colours of the classes that have them."""
    background: int | None = None
    """The class that comes out as 0."""
    path: Path | None = None
    """The file that the classifier was read from. It is not saved."""

    @classmethod
    def fit(cls, bank: FeatureBank, example_sets: Sequence[TrainingExamples]) -> Self:
        """Fit a network to the examples of some images."""
        example_sets = _without_repeats(example_sets)
        labels = np.hstack([each.labels for each in example_sets])
        ids, classes = np.unique(labels, return_inverse=True)
        if not 2 <= len(ids) <= MAX_CLASSES:
            noun = "classes" if len(ids) > 1 else "class"
            raise SegscopeError(
                f"The scribbles hold {len(ids)} {noun}; paint from 2 to "
                f"{MAX_CLASSES}, such as the background and what is on it."
            )

        normalisations = _common_normalisations(example_sets, bank)
        pairs = list(zip(example_sets, normalisations, strict=True))
        features = _examples(pairs, bank)
        weights = np.hstack([each.weights for each in example_sets]).astype(np.float64)
        variances = []
        for examples, normalisation in _with_several_classes(pairs):
            gain, _ = examples.normalisation.change_to(normalisation, bank)
            variances.append(examples.variances * gain**2)
        network = Network.fit(features, classes, weights, np.mean(variances, axis=0), bank)

        # The network takes the classes as equally common, so the survey estimates their shares.
        # Examples that were read from a file have no survey, and keep their stored shares.
        for index, (examples, normalisation) in enumerate(pairs):
            if examples.survey is not None:
                survey = examples.normalisation.convert(examples.survey, normalisation, bank)
                estimated = _shares(network.probabilities(survey.T)).tolist()
                by_label = dict(zip(ids.tolist(), estimated, strict=True))
                example_sets[index] = replace(examples, shares=by_label)
        shares = [[each.shares.get(label, 0) for label in ids] for each in example_sets]
        priors = (np.mean(shares, axis=0) + _SHARE_FLOOR / len(ids)) ** _PRIOR_POWER
        return cls(bank, tuple(example_sets), tuple(normalisations), network.with_priors(priors))

    def with_classes(self, classes: Mapping[int, LabelClass], background: int | None) -> Self:
        """Return the classifier with these names and colours, and this background if it has one."""
        known = {label: LabelClass(*classes[label]) for label in self.ids if label in classes}
        background = background if background in self.ids else None
        return replace(self, classes=known, background=background, path=None)

    @cached_property
    def labels(self) -> Array:
        """The label of each of `examples`."""
        return np.hstack([each.labels for each in self.example_sets])

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The labels that were painted, in rising order."""
        return tuple(np.unique(self.labels).tolist())

    @property
    def _pairs(self) -> NormalisedExamples:
        return list(zip(self.example_sets, self.normalisations, strict=True))

    @cached_property
    def examples(self) -> Array:
        """The (n, features) of the painted pixels, as the network saw them."""
        return _examples(self._pairs, self.bank)

    @cached_property
    def centres(self) -> Array:
        """The (classes, channels) normalised mean of each class's painted pixels."""
        pixels = pixel_levels(self.examples, self.bank)
        return np.array([pixels[self.labels == label].mean(axis=0) for label in self.ids])

    @cached_property
    def _distance(self) -> FeatureDistance:
        return FeatureDistance(self.examples, self.bank)

    @cached_property
    def _fences(self) -> Array | None:
        return _common_fences(self._pairs)

    @cached_property
    def classifies_unscanned(self) -> bool:
        """Whether black, unscanned areas get a class. They do if such an area was painted on.

        They always do if the classifier was read from a file of format 1.
        """
        is_flat = (np.abs(self.examples[:, self.bank.mask_of("shape", 1)]) < _FLAT).all(axis=1)
        is_dark = (pixel_levels(self.examples, self.bank) < 0).all(axis=1)
        return self._fences is None or bool(np.mean(is_flat & is_dark) > _MAX_STRAY_SHARE)

    def normalise(self, extractor: FeatureExtractor, choice: str = "auto") -> NormalisedImage:
        """Clip an image's debris, and choose the normalisation that makes it most like the strokes.

        `choice` is "own" for the image's own normalisation, "taught" for that of a training image,
        or "auto" for either.
        """
        unclipped = self._best_normalised(extractor, choice)
        if self._fences is None:
            return unclipped
        best = unclipped
        # An extractor with nothing to clip returns itself, so `is` tells whether it has debris.
        uses_own_normalisation = unclipped.normalisation is extractor.normalisation
        if uses_own_normalisation or self._clipped(extractor, unclipped) is not extractor:
            # Debris may have misled the choice. So the choice is made again without anything that
            # could be debris, even if that includes the objects of a sparse image.
            without_debris = extractor.clipped_to(extractor.fences())
            if without_debris is not extractor:
                options = self._best_normalised(without_debris, choice), unclipped
                best = options[choose_normalisation([each.distance for each in options])]
        clipped = self._clipped(extractor, best)
        return unclipped if clipped is extractor else self._best_normalised(clipped, choice)

    def _clipped(self, extractor: FeatureExtractor, image: NormalisedImage) -> FeatureExtractor:
        """Clip to the fences of the training images, as they lie under `image`'s normalisation."""
        assert self._fences is not None
        return extractor.clipped_to(image.normalisation.values_at(self._fences))

    def _best_normalised(self, extractor: FeatureExtractor, choice: str) -> NormalisedImage:
        """Choose among the normalisations that `choice` allows: "auto", "own" or "taught"."""
        own = extractor.normalisation
        distance = self._distance
        survey = subsample(extractor.survey)
        trained = [*dict.fromkeys(self.normalisations)]
        candidates = {"auto": [own, *trained], "own": [own], "taught": trained}[choice]
        surveys = (own.convert(survey, each, self.bank) for each in candidates)
        distances = [float(distance.distances(each).mean()) for each in surveys]
        best = choose_normalisation(distances) if choice == "auto" else int(np.argmin(distances))
        return NormalisedImage(extractor, candidates[best], distances[best])

    def network_for(self, image: NormalisedImage) -> Network:
        """Return the network adapted to the features as the image's extractor gives them."""
        return self.network.with_input_scaling(
            *image.extractor.normalisation.change_to(image.normalisation, self.bank)
        )

    def is_unlike(self, image: NormalisedImage) -> bool:
        """Tell whether an image is of another kind than the training images."""
        extractor = image.extractor
        survey = extractor.normalisation.convert(
            subsample(extractor.survey), image.normalisation, self.bank
        )
        return self._novelty_test.is_novel(survey)

    @cached_property
    def _novelty_test(self) -> NoveltyTest:
        return NoveltyTest(self.examples, self.labels, self.network, self._distance)

    def __repr__(self) -> str:
        return f"<Classifier of classes {list(self.ids)}, from {len(self.labels):,} painted pixels>"


def _without_repeats(example_sets: Sequence[TrainingExamples]) -> list[TrainingExamples]:
    """Drop each example set that a later one repeats."""
    return [
        examples
        for index, examples in enumerate(example_sets)
        if not any(examples.repeats(later) for later in example_sets[index + 1 :])
    ]


def _common_normalisations(
    example_sets: Sequence[TrainingExamples], bank: FeatureBank
) -> list[IntensityNormalisation]:
    """Choose for each example set the normalisation under which it is most like earlier sets."""
    normalisations: list[IntensityNormalisation] = []
    earlier: dict[int, list[Array]] = {}
    for example_set in example_sets:
        own = example_set.normalisation
        examples = {
            label: subsample(example_set.features[example_set.labels == label], _N_COMPARED)
            for label in np.unique(example_set.labels).tolist()
        }
        chosen = own
        shared = [label for label in examples if label in earlier]
        if shared:
            candidates = [own, *list(dict.fromkeys(normalisations))[:_MAX_NORMALISATIONS]]
            distances = np.zeros(len(candidates))
            for label in shared:
                distance = FeatureDistance(np.vstack(earlier[label]), bank)
                converted = (own.convert(examples[label], each, bank) for each in candidates)
                distances += [distance.distances(each).mean() for each in converted]
            chosen = candidates[choose_normalisation(distances.tolist())]
        elif normalisations and _have_similar_contrast(own, normalisations[0]):
            # With no class to compare, the images are assumed to come from the same instrument.
            chosen = normalisations[0]
        normalisations.append(chosen)
        for label, features in examples.items():
            earlier.setdefault(label, []).append(own.convert(features, chosen, bank))
    return normalisations


def _have_similar_contrast(one: IntensityNormalisation, other: IntensityNormalisation) -> bool:
    return bool(np.abs(np.log(one.std / other.std)).max() < np.log(_MAX_GAIN))


def _examples(pairs: NormalisedExamples, bank: FeatureBank) -> Array:
    """Return the (n, features) of all the painted pixels."""
    features = np.vstack(
        [example_set.features_under(normalisation, bank) for example_set, normalisation in pairs]
    )
    fences = _common_fences(pairs)
    return features if fences is None else dim_debris(fences, features, bank)


def _with_several_classes(pairs: NormalisedExamples) -> NormalisedExamples:
    """Keep the example sets with several classes, or all sets if none has several.

    Strokes of one class do not tell objects from debris.
    """
    return [
        (example_set, normalisation)
        for example_set, normalisation in pairs
        if np.ptp(example_set.labels)
    ] or pairs


def _common_fences(pairs: NormalisedExamples) -> Array | None:
    """Return the normalised range that holds the fences of all example sets."""
    ranges = [
        normalisation.levels_of(example_set.fences)
        for example_set, normalisation in _with_several_classes(pairs)
        if example_set.fences is not None
    ]
    return union(ranges) if ranges else None


def _shares(probabilities: Array) -> Array:
    """Estimate the classes' shares by expectation-maximisation on (classes, n) probabilities."""
    shares = np.full(len(probabilities), 1 / len(probabilities))
    for _ in range(20):
        weighed = probabilities * (shares + _SHARE_FLOOR / len(shares))[:, None]
        shares = (weighed / weighed.sum(axis=0)).mean(axis=1)
    return shares
