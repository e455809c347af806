"""A taught classifier: the lessons that it was given, and the network that was fitted to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.debris import dimmed_to, union
from napari_segscope.segment.classifier.extractor import FeatureExtractor
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import (
    FeatureDistance,
    IntensityNormalisation,
    best_exposure,
    pixel_levels,
    subsample,
)
from napari_segscope.segment.classifier.novelty import NoveltyTest

MOST_CLASSES = 255

_MOST_EXAMPLES = 4000  # of one class on one image
_NEIGHBOURHOOD = 32
_COMPARED = 100
_MOST_EXPOSURES = 4
_MOST_GAIN = 16
_TRUST_IN_SHARES = 0.7
"""The power of a class's share that is its prior. The next image has other shares."""
_LEAST_SHARE = 0.02  # of an equal share
# An area of one value has no slope or curvature above this, in units of exposure.
_FLAT = 1e-4
# A stroke that merely strays into such an area has less than this share of all the paint there.
_STRAYING = 0.02


@dataclass(frozen=True, eq=False)
class TrainingExamples:
    """What the strokes on one image teach. It holds neither the image nor where they lie."""

    features: Array
    """(n, features) float16, in units of `exposure`."""
    labels: Array
    weights: Array
    exposure: IntensityNormalisation
    variances: Array
    """Of each feature, over the whole image."""
    shares: Mapping[int, float] = field(default_factory=dict)
    """How much of the image each class covers, as last estimated."""
    fences: Array | None = None
    """(2, channels): the range of the image's values that is not debris. Format 1 had none."""
    survey: Array | None = None
    """The features of random pixels, from which `shares` are estimated. They are never saved."""

    @classmethod
    def of(cls, extractor: FeatureExtractor, places: Array, labels: Array) -> Self:
        """From the (4, n) frame, z, y and x of painted pixels, and their labels."""
        # Crowded pixels count for less, so that a dab is not drowned by a filled area.
        classes = np.unique(labels, return_inverse=True)[1]
        cells = np.vstack([classes, places[0], places[1:] // _NEIGHBOURHOOD])
        keys = np.ravel_multi_index(tuple(cells), cells.max(axis=1) + 1)
        _, cell_of, crowds = np.unique(keys, return_inverse=True, return_counts=True)
        weights = 1 / crowds[cell_of].clip(_NEIGHBOURHOOD)
        lots = np.random.default_rng(0).random(len(labels))
        kept = np.ones(len(labels), bool)
        for label in np.unique(labels):
            own = labels == label
            if own.sum() > _MOST_EXAMPLES:
                chances = (_MOST_EXAMPLES * weights[own] / weights[own].sum()).clip(0, 1)
                kept[own] = lots[own] < chances
                weights[own] = weights[own] / chances
        labels = labels[kept].astype(np.int64)
        weights = weights[kept].astype(np.float32)
        fences = extractor.fences((places[:, kept], labels))
        extractor = extractor.clipped_to(fences)
        features = extractor.at(places[:, kept]).clip(-6e4, 6e4).astype(np.float16)
        variances = extractor.survey.var(axis=0)
        return cls(
            features, labels, weights, extractor.exposure, variances, {}, fences, extractor.survey
        )

    def seen_as(self, exposure: IntensityNormalisation, bank: FeatureBank) -> Array:
        """Its features in units of another exposure."""
        return self.exposure.convert(self.features, exposure, bank)

    def repeats(self, other: "TrainingExamples") -> bool:
        """Whether they are of the same strokes on the same image."""
        pairs = (self.labels, other.labels), (self.features, other.features)
        return all(np.array_equal(*pair) for pair in pairs)


Seen = list[tuple[TrainingExamples, IntensityNormalisation]]
"""Lessons, each with the exposure that it is seen in."""


class Reading(NamedTuple):
    """An image as a classifier sees it."""

    extractor: FeatureExtractor
    exposure: IntensityNormalisation
    distance: float
    """The mean distance of its pixels' features from those of the strokes."""


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What strokes have taught, to label other images with or to go on teaching."""

    bank: FeatureBank
    example_sets: tuple[TrainingExamples, ...]
    exposures: tuple[IntensityNormalisation, ...]
    """The one that each lesson was seen in: its own, or an earlier lesson's."""
    network: Network
    classes: Mapping[int, LabelClass] = field(default_factory=dict)
    """The names and colours of those that have any."""
    background: int | None = None
    """The class that comes out as 0."""
    path: Path | None = None
    """The file that it was read from. This is not saved."""

    @classmethod
    def taught(cls, bank: FeatureBank, example_sets: Sequence[TrainingExamples]) -> Self:
        """Fit a network to the lessons."""
        example_sets = [
            e for n, e in enumerate(example_sets) if not any(map(e.repeats, example_sets[n + 1 :]))
        ]
        labels = np.hstack([each.labels for each in example_sets])
        ids, classes = np.unique(labels, return_inverse=True)
        if not 2 <= len(ids) <= MOST_CLASSES:
            raise SegscopeError(
                f"The scribbles hold {len(ids)} class{'es' * (len(ids) > 1)}; paint from 2 to "
                f"{MOST_CLASSES}, such as the background and what is on it."
            )
        exposures = _common_exposures(example_sets, bank)
        seen = list(zip(example_sets, exposures, strict=True))
        features = _examples(seen, bank)
        weights = np.hstack([each.weights for each in example_sets]).astype(np.float64)
        variances = [
            example_set.variances * example_set.exposure.change_to(exposure, bank)[0] ** 2
            for example_set, exposure in _with_several_classes(seen)
        ]
        network = Network.fitted(features, classes, weights, np.mean(variances, axis=0), bank)
        for index, (example_set, exposure) in enumerate(seen):
            if example_set.survey is not None:
                survey = example_set.exposure.convert(example_set.survey, exposure, bank)
                shares = _shares(network.probabilities(survey.T)).tolist()
                example_sets[index] = replace(
                    example_set, shares=dict(zip(ids.tolist(), shares, strict=True))
                )
        shares = np.mean([[e.shares.get(label, 0) for label in ids] for e in example_sets], axis=0)
        priors = (shares + _LEAST_SHARE / len(ids)) ** _TRUST_IN_SHARES
        return cls(bank, tuple(example_sets), tuple(exposures), network.favouring(priors))

    def with_classes(self, classes: Mapping[int, LabelClass], background: int | None) -> Self:
        """With these names and colours, and with this background if it has such a class."""
        known = {label: LabelClass(*classes[label]) for label in self.ids if label in classes}
        background = background if background in self.ids else None
        return replace(self, classes=known, background=background, path=None)

    @cached_property
    def labels(self) -> Array:
        """The label of each of `examples`."""
        return np.hstack([each.labels for each in self.example_sets])

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The labels that were painted, rising."""
        return tuple(np.unique(self.labels).tolist())

    @property
    def _seen(self) -> Seen:
        return list(zip(self.example_sets, self.exposures, strict=True))

    @cached_property
    def examples(self) -> Array:
        """(n, features) of the painted pixels, as the network saw them."""
        return _examples(self._seen, self.bank)

    @cached_property
    def centres(self) -> Array:
        """(classes, channels): the mean of each class's painted pixels, in units of exposure."""
        pixels = pixel_levels(self.examples, self.bank)
        return np.array([pixels[self.labels == label].mean(axis=0) for label in self.ids])

    @cached_property
    def _likeness(self) -> FeatureDistance:
        return FeatureDistance(self.examples, self.bank)

    @cached_property
    def _fences(self) -> Array | None:
        return _common_fences(self._seen)

    @cached_property
    def labels_unscanned(self) -> bool:
        """Whether it gives a class to black, unscanned areas: if such an area was painted on.

        A model of format 1 always does.
        """
        is_flat = (np.abs(self.examples[:, self.bank.are("shape", 1)]) < _FLAT).all(axis=1)
        is_dark = (pixel_levels(self.examples, self.bank) < 0).all(axis=1)
        return self._fences is None or bool(np.mean(is_flat & is_dark) > _STRAYING)

    def reading_of(self, extractor: FeatureExtractor, exposure: str = "auto") -> Reading:
        """How it reads an image: without its debris, and in the exposure that suits it."""
        whole = self._best_reading(extractor, exposure)
        if self._fences is None:
            return whole
        best = whole
        is_as_taught = whole.exposure is not extractor.exposure
        if not is_as_taught or self._clipped(extractor, whole) is not extractor:
            # Debris may have misled that choice. So try without all that could be debris, which
            # may include the objects of a sparse field.
            bare = extractor.clipped_to(extractor.fences())
            if bare is not extractor:
                readings = self._best_reading(bare, exposure), whole
                best = readings[best_exposure([each.distance for each in readings])]
        clipped = self._clipped(extractor, best)
        return whole if clipped is extractor else self._best_reading(clipped, exposure)

    def _clipped(self, extractor: FeatureExtractor, reading: Reading) -> FeatureExtractor:
        assert self._fences is not None
        return extractor.clipped_to(reading.exposure.values_at(self._fences))

    def _best_reading(self, extractor: FeatureExtractor, exposure: str) -> Reading:
        own = extractor.exposure
        likeness = self._likeness
        survey = subsample(extractor.survey)
        taught = [*dict.fromkeys(self.exposures)]
        candidates = {"auto": [own, *taught], "own": [own], "taught": taught}[exposure]
        surveys = (own.convert(survey, each, self.bank) for each in candidates)
        distances = [float(likeness.distances(each).mean()) for each in surveys]
        best = best_exposure(distances) if exposure == "auto" else int(np.argmin(distances))
        return Reading(extractor, candidates[best], distances[best])

    def network_for(self, reading: Reading) -> Network:
        """The network for the features as that reader gives them."""
        return self.network.after(
            *reading.extractor.exposure.change_to(reading.exposure, self.bank)
        )

    def is_unlike(self, reading: Reading) -> bool:
        """Whether that image is of another kind than the taught ones."""
        extractor = reading.extractor
        survey = extractor.exposure.convert(
            subsample(extractor.survey), reading.exposure, self.bank
        )
        return self._novelty_test.is_novel(survey)

    @cached_property
    def _novelty_test(self) -> NoveltyTest:
        return NoveltyTest(self.examples, self.labels, self.network, self._likeness)

    def __repr__(self) -> str:
        return f"<Classifier of classes {list(self.ids)}, from {len(self.labels):,} painted pixels>"


def _common_exposures(
    example_sets: Sequence[TrainingExamples], bank: FeatureBank
) -> list[IntensityNormalisation]:
    """For each lesson, the exposure in which its classes look most like the earlier lessons'."""
    exposures: list[IntensityNormalisation] = []
    earlier: dict[int, list[Array]] = {}
    for example_set in example_sets:
        own = example_set.exposure
        examples = {
            label: subsample(example_set.features[example_set.labels == label], _COMPARED)
            for label in np.unique(example_set.labels).tolist()
        }
        chosen = own
        if shared := [label for label in examples if label in earlier]:
            candidates = [own, *list(dict.fromkeys(exposures))[:_MOST_EXPOSURES]]
            distances = np.zeros(len(candidates))
            for label in shared:
                likeness = FeatureDistance(np.vstack(earlier[label]), bank)
                seen = (own.convert(examples[label], each, bank) for each in candidates)
                distances += [likeness.distances(each).mean() for each in seen]
            chosen = candidates[best_exposure(distances.tolist())]
        elif exposures and np.abs(np.log(own.std / exposures[0].std)).max() < np.log(_MOST_GAIN):
            chosen = exposures[0]  # with no class to compare, trust the instrument
        exposures.append(chosen)
        for label, features in examples.items():
            earlier.setdefault(label, []).append(own.convert(features, chosen, bank))
    return exposures


def _examples(seen: Seen, bank: FeatureBank) -> Array:
    """(n, features) of all the painted pixels."""
    features = np.vstack([example_set.seen_as(exposure, bank) for example_set, exposure in seen])
    fences = _common_fences(seen)
    return features if fences is None else dimmed_to(fences, features, bank)


def _with_several_classes(seen: Seen) -> Seen:
    """Those lessons, if any. Strokes of one class do not tell objects from debris."""
    return [
        (example_set, exposure) for example_set, exposure in seen if np.ptp(example_set.labels)
    ] or seen


def _common_fences(seen: Seen) -> Array | None:
    """The range that holds the lessons' fences, in units of the exposure that each is seen in."""
    ranges = [
        exposure.levels_of(example_set.fences)
        for example_set, exposure in _with_several_classes(seen)
        if example_set.fences is not None
    ]
    return union(ranges) if ranges else None


def _shares(probabilities: Array) -> Array:
    """How common each class is, by expectation-maximisation from (classes, n) probabilities."""
    shares = np.full(len(probabilities), 1 / len(probabilities))
    for _ in range(20):
        weighed = probabilities * (shares + _LEAST_SHARE / len(shares))[:, None]
        shares = (weighed / weighed.sum(axis=0)).mean(axis=1)
    return shares
