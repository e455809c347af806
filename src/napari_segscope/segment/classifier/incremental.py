"""Trains the classifier again after each new stroke, over several images.

Features and training examples are cached, so that a new stroke costs little.

The "bank" is the `FeatureBank`, which lists the features. Examples can be combined only if they
share a bank. "Unscanned" areas are the black parts of a slide that the scanner skipped.
"""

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

# Such a function reads an image for a feature bank. Its flag says whether to include unscanned
# areas.
Prepare = Callable[[FeatureBank | None, bool], PreparedImage]


class TrainingImage:
    """An image to train on. It is read when first needed, and kept until `release`."""

    def __init__(self, prepare: Prepare, channel_names: Sequence[str]) -> None:
        self._prepare = prepare
        self._channel_names = channel_names
        self._extractors: dict[FeatureBank | None, FeatureExtractor] = {}
        self._scanned_extractors: dict[FeatureBank, FeatureExtractor] = {}

    def extractor(self, bank: FeatureBank | None) -> FeatureExtractor:
        """Return the extractor for this bank, or for the bank that suits the image if None."""
        extractors = self._extractors
        if bank not in extractors:
            prepared = self._prepare(bank, True)
            suited = bank or bank_for(prepared, self._channel_names)
            extractors[bank] = extractors[suited] = FeatureExtractor(prepared, suited)
        return extractors[bank]

    def extractor_for(self, classifier: Classifier) -> FeatureExtractor:
        """Return the extractor of the area that a classifier labels.

        That is the whole image, or the image without its unscanned areas.
        """
        bank = classifier.bank
        whole = self.extractor(bank)
        if classifier.classifies_unscanned:
            return whole
        extractors = self._scanned_extractors
        if bank not in extractors:
            scanned = self._prepare(bank, False)
            extractors[bank] = (
                whole if scanned.count == whole.prepared.count else FeatureExtractor(scanned, bank)
            )
        return extractors[bank]

    def release(self) -> None:
        """Free the memory of the image and its features."""
        self._extractors = {}
        self._scanned_extractors = {}


class Strokes:
    """The painted pixels of one image. Once the image is closed, only their examples are left."""

    def __init__(self, training_image: TrainingImage, painted: Array) -> None:
        self.training_image: TrainingImage | None = training_image
        self._where = np.nonzero(painted)
        self.labels = painted[self._where]
        self.example_sets: dict[FeatureBank, TrainingExamples | None] = {}
        """The examples for each bank that was asked for, or None if the bank does not suit."""

    def is_painted_like(self, other: "Strokes") -> bool:
        """Tell whether other strokes give the same labels to the same pixels."""
        same_places = map(np.array_equal, self._where, other._where)
        return np.array_equal(self.labels, other.labels) and all(same_places)

    def example_set(self, bank: FeatureBank) -> TrainingExamples | None:
        """Return the training examples of these strokes for a bank, if there are any."""
        training_image = self.training_image
        if bank not in self.example_sets and training_image and self.labels.size:
            try:
                extractor = training_image.extractor(bank)
            except SegscopeError:
                # The image has other channels or other dimensions than the bank.
                self.example_sets[bank] = None
            else:
                places, labels = self.inside(extractor)
                examples = TrainingExamples.of(extractor, places, labels) if labels.size else None
                self.example_sets[bank] = examples
        return self.example_sets.get(bank)

    def inside(self, extractor: FeatureExtractor) -> tuple[Array, Array]:
        """Return the sorted (4, n) frame, z, y and x of the masked strokes, and their labels."""
        zeros = np.zeros(len(self.labels), int)
        axes = extractor.prepared.grid.axes
        places = np.array([zeros if axis is None else self._where[axis] for axis in axes])
        order = np.lexsort(places[::-1])
        in_mask = order[extractor.is_inside(places)[order]]
        return places[:, in_mask], self.labels[in_mask]


def train_incrementally(
    strokes: Strokes, others: Sequence[Strokes], earlier: Classifier | None
) -> "IncrementalFit | None":
    """Train on an image's strokes, the strokes on images like it, and an earlier model's examples.

    Return None until two classes are painted. The fit depends on the order of the images, so
    `others` may hold `strokes` too, to give them their place. Otherwise they come last.
    """
    image = strokes.training_image
    assert image is not None
    ordered = list(dict.fromkeys([*others, strokes]))
    others = [each for each in ordered if each is not strokes]
    bank = earlier.bank if earlier else _shared_bank(image, others)
    # An image that does not suit the bank is refused here.
    image.extractor(bank)

    # The other images are read one at a time and released, to bound the memory.
    for each in others:
        each.example_set(bank)
        other_image = each.training_image
        if other_image:
            other_image.release()

    found = [each.example_set(bank) for each in ordered]
    example_sets = [each for each in found if each is not None]
    if earlier:
        if not example_sets:
            return IncrementalFit(earlier, image.extractor_for(earlier), strokes)
        example_sets = [*earlier.example_sets, *example_sets]
    if not example_sets:
        return None
    first_label = example_sets[0].labels[0]
    if all((each.labels == first_label).all() for each in example_sets):
        return None
    classifier = Classifier.fit(bank, example_sets)
    return IncrementalFit(classifier, image.extractor_for(classifier), strokes)


def _shared_bank(training_image: TrainingImage, others: Sequence[Strokes]) -> FeatureBank:
    """Return the bank of the first image with the same channels and axes, else the image's own."""
    own = training_image.extractor(None).bank
    for strokes in others:
        for bank, examples in list(strokes.example_sets.items()):
            if examples and _are_of_one_kind(bank, own):
                return bank
    return own


def _are_of_one_kind(first: FeatureBank, second: FeatureBank) -> bool:
    kinds = {(bank.n_channels, bank.colour, bank.ndim) for bank in (first, second)}
    return len(kinds) == 1 and can_match(first.channel_names, second.channel_names)


class IncrementalFit:
    """A classifier, and the image that it is being trained on."""

    def __init__(
        self, classifier: Classifier, extractor: FeatureExtractor, strokes: Strokes
    ) -> None:
        self.classifier = classifier
        self._extractor = extractor
        self._strokes = strokes

    def result(self, background: int | None) -> Classified:
        """Return the image's labels, which keep the strokes and are computed when first read."""
        prepared = self._extractor.prepared
        ids = self.classifier.ids
        model = ClassifierModel(self.classifier, self._extractor)
        result = _ClassifiedWithStrokes(
            prepared, model, background if background in ids else None, {}
        )
        places, labels = self._strokes.inside(self._extractor)
        # An image that the model was trained on gets no note about being unlike the training
        # images.
        if labels.size:
            result.report.pop("notes", None)
        result.places = places
        result.seeds = np.searchsorted(ids, labels) + 1
        return result


class _ClassifiedWithStrokes(Classified):
    """A classified image in which the painted pixels keep their labels."""

    places: Array
    """The (4, n) frame, z, y and x of the painted pixels."""
    seeds: Array
    """For each painted pixel, 1 plus the index of its class."""

    def label_block(self, block: Block) -> Array:
        return super().label_block(self._seeded(block))

    def _block_memberships(self, block: Block) -> Array:
        return super()._block_memberships(self._seeded(block))

    def _seeded(self, block: Block) -> Block:
        seeds = np.zeros(block.inside.shape, np.uint8)
        here = within(self.places, block.frame, block.box)
        corner = np.array([[side.start] for side in block.box])
        z, y, x = self.places[1:, here] - corner
        seeds[z, y, x] = self.seeds[here]
        return replace(block, seeds=seeds)
