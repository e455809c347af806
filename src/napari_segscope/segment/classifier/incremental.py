"""Teaching stroke by stroke, over several images, without working out anything twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.classifier.channels import can_match
from napari_segscope.segment.classifier.extractor import FeatureExtractor, bank_for, within
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.model import Classifier, TrainingExamples
from napari_segscope.segment.classifier.result import Classified, ClassifierModel

Prepare = Callable[[FeatureBank | None, bool], PreparedImage]
"""Reads an image for a bank, with or without its unscanned areas."""


class TrainingImage:
    """An image to teach on. It is read when first needed, and kept until `rest`."""

    def __init__(self, prepare: Prepare, channel_names: Sequence[str]) -> None:
        self._prepare = prepare
        self._channel_names = channel_names
        self._readers: dict[FeatureBank | None, FeatureExtractor] = {}
        self._readers_of_scanned: dict[FeatureBank, FeatureExtractor] = {}

    def extractor(self, bank: FeatureBank | None) -> FeatureExtractor:
        """For that bank, or for the one that suits it best."""
        readers = self._readers
        if bank not in readers:
            prepared = self._prepare(bank, True)
            suited = bank or bank_for(prepared, self._channel_names)
            readers[bank] = readers[suited] = FeatureExtractor(prepared, suited)
        return readers[bank]

    def extractor_for(self, classifier: Classifier) -> FeatureExtractor:
        """Of what that classifier labels, which may leave out unscanned areas."""
        bank = classifier.bank
        whole = self.extractor(bank)
        if classifier.labels_unscanned:
            return whole
        readers = self._readers_of_scanned
        if bank not in readers:
            scanned = self._prepare(bank, False)
            readers[bank] = (
                whole if scanned.count == whole.prepared.count else FeatureExtractor(scanned, bank)
            )
        return readers[bank]

    def rest(self) -> None:
        """Give back the memory."""
        self._readers = {}
        self._readers_of_scanned = {}


class Strokes:
    """What is painted on a subject. Once that is closed, only what was learnt from it is left."""

    def __init__(self, training_image: TrainingImage, painted: Array) -> None:
        self.training_image: TrainingImage | None = training_image
        self._where = np.nonzero(painted)
        self.labels = painted[self._where]
        self.example_sets: dict[FeatureBank, TrainingExamples | None] = {}
        """For each bank that was asked for; None where it does not suit the image."""

    def is_painted_like(self, other: "Strokes") -> bool:
        """Whether the same pixels have the same labels."""
        same_places = map(np.array_equal, self._where, other._where)
        return np.array_equal(self.labels, other.labels) and all(same_places)

    def example_set(self, bank: FeatureBank) -> TrainingExamples | None:
        """What they teach a classifier with this bank, if anything."""
        if (
            bank not in self.example_sets
            and (training_image := self.training_image)
            and self.labels.size
        ):
            try:
                extractor = training_image.extractor(bank)
            except SegscopeError:  # an image with other channels
                self.example_sets[bank] = None
            else:
                places, labels = self.inside(extractor)
                self.example_sets[bank] = (
                    TrainingExamples.of(extractor, places, labels) if labels.size else None
                )
        return self.example_sets.get(bank)

    def inside(self, extractor: FeatureExtractor) -> tuple[Array, Array]:
        """The (4, n) frame, z, y and x, rising, of those inside the mask, and their labels."""
        nowhere = np.zeros(len(self.labels), int)
        axes = extractor.prepared.grid.axes
        places = np.array([nowhere if axis is None else self._where[axis] for axis in axes])
        order = np.lexsort(places[::-1])
        kept = order[extractor.is_inside(places)[order]]
        return places[:, kept], self.labels[kept]


def train_incrementally(
    strokes: Strokes, others: Sequence[Strokes], earlier: Classifier | None
) -> "IncrementalFit | None":
    """Label an image from its strokes, those on others like it, and an earlier model.

    None until there are two classes. The fit depends on the order of the images, so `others` may
    hold `strokes` too, to give them their place. Otherwise they come last.
    """
    own = strokes.training_image
    assert own is not None
    course = list(dict.fromkeys([*others, strokes]))
    others = [each for each in course if each is not strokes]
    bank = earlier.bank if earlier else _shared_bank(own, others)
    own.extractor(bank)  # An image that does not suit the bank is refused here.
    for each in others:
        each.example_set(bank)
        if training_image := each.training_image:
            training_image.rest()
    new = [example_set for each in course if (example_set := each.example_set(bank))]
    if earlier and not new:
        return IncrementalFit(earlier, own.extractor_for(earlier), strokes)
    every = [*(earlier.example_sets if earlier else ()), *new]
    if not every or all((each.labels == every[0].labels[0]).all() for each in every):
        return None
    taught = Classifier.taught(bank, every)
    return IncrementalFit(taught, own.extractor_for(taught), strokes)


def _shared_bank(training_image: TrainingImage, others: Sequence[Strokes]) -> FeatureBank:
    """That of the first image with the same channels and axes."""
    own = training_image.extractor(None).bank
    used = (
        bank
        for each in others
        for bank, example_set in list(each.example_sets.items())
        if example_set
    )
    return next((bank for bank in used if _are_of_one_kind(bank, own)), own)


def _are_of_one_kind(first: FeatureBank, second: FeatureBank) -> bool:
    kinds = {(bank.n_channels, bank.colour, bank.ndim) for bank in (first, second)}
    return len(kinds) == 1 and can_match(first.channel_names, second.channel_names)


class IncrementalFit:
    """A classifier, and the image that it is being taught on."""

    def __init__(
        self, classifier: Classifier, extractor: FeatureExtractor, strokes: Strokes
    ) -> None:
        self.classifier = classifier
        self._reader = extractor
        self._strokes = strokes

    def result(self, background: int | None) -> Classified:
        """The image's labels, in which the strokes stay. They are worked out when asked for."""
        prepared = self._reader.prepared
        ids = self.classifier.ids
        labeller = ClassifierModel(self.classifier, self._reader)
        result = _AroundStrokes(prepared, labeller, background if background in ids else None, {})
        places, labels = self._strokes.inside(self._reader)
        if labels.size:  # it cannot be unlike itself
            result.report.pop("notes", None)
        result.places = places
        result.seeds = np.searchsorted(ids, labels) + 1
        return result


class _AroundStrokes(Classified):
    places: Array
    seeds: Array

    def label_block(self, block: Block) -> Array:
        return super().label_block(self._seeded(block))

    def _block_memberships(self, block: Block) -> Array:
        return super()._block_memberships(self._seeded(block))

    def _seeded(self, block: Block) -> Block:
        seeds = np.zeros(block.inside.shape, np.uint8)
        here = within(self.places, block.frame, block.box)
        seeds[*(self.places[1:, here] - [[side.start] for side in block.box])] = self.seeds[here]
        return replace(block, seeds=seeds)
