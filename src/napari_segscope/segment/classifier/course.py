"""Teaching stroke by stroke, over several images, without working out anything twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.classifier.channels import can_match
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.model import Classifier, Lesson
from napari_segscope.segment.classifier.reader import Reader, bank_for, within
from napari_segscope.segment.classifier.result import Classified, Labeller

Prepare = Callable[[FeatureBank | None, bool], PreparedImage]
"""Reads an image for a bank, with or without its unscanned areas."""


class Subject:
    """An image to teach on. It is read when first needed, and kept until `rest`."""

    def __init__(self, prepare: Prepare, channel_names: Sequence[str]) -> None:
        self._prepare = prepare
        self._channel_names = channel_names
        self._readers: dict[FeatureBank | None, Reader] = {}
        self._readers_of_scanned: dict[FeatureBank, Reader] = {}

    def reader(self, bank: FeatureBank | None) -> Reader:
        """For that bank, or for the one that suits it best."""
        readers = self._readers
        if bank not in readers:
            prepared = self._prepare(bank, True)
            suited = bank or bank_for(prepared, self._channel_names)
            readers[bank] = readers[suited] = Reader(prepared, suited)
        return readers[bank]

    def reader_for(self, classifier: Classifier) -> Reader:
        """Of what that classifier labels, which may leave out unscanned areas."""
        bank = classifier.bank
        whole = self.reader(bank)
        if classifier.labels_unscanned:
            return whole
        readers = self._readers_of_scanned
        if bank not in readers:
            scanned = self._prepare(bank, False)
            readers[bank] = (
                whole if scanned.count == whole.prepared.count else Reader(scanned, bank)
            )
        return readers[bank]

    def rest(self) -> None:
        """Give back the memory."""
        self._readers = {}
        self._readers_of_scanned = {}


class Strokes:
    """What is painted on a subject. Once that is closed, only what was learnt from it is left."""

    def __init__(self, subject: Subject, painted: Array) -> None:
        self.subject: Subject | None = subject
        self._where = np.nonzero(painted)
        self.labels = painted[self._where]
        self.lessons: dict[FeatureBank, Lesson | None] = {}
        """For each bank that was asked for; None where it does not suit the image."""

    def is_painted_like(self, other: "Strokes") -> bool:
        """Whether the same pixels have the same labels."""
        same_places = map(np.array_equal, self._where, other._where)
        return np.array_equal(self.labels, other.labels) and all(same_places)

    def lesson(self, bank: FeatureBank) -> Lesson | None:
        """What they teach a classifier with this bank, if anything."""
        if bank not in self.lessons and (subject := self.subject) and self.labels.size:
            try:
                reader = subject.reader(bank)
            except SegscopeError:  # an image with other channels
                self.lessons[bank] = None
            else:
                places, labels = self.inside(reader)
                self.lessons[bank] = Lesson.of(reader, places, labels) if labels.size else None
        return self.lessons.get(bank)

    def inside(self, reader: Reader) -> tuple[Array, Array]:
        """The (4, n) frame, z, y and x, rising, of those inside the mask, and their labels."""
        nowhere = np.zeros(len(self.labels), int)
        axes = reader.prepared.grid.axes
        places = np.array([nowhere if axis is None else self._where[axis] for axis in axes])
        order = np.lexsort(places[::-1])
        kept = order[reader.is_inside(places)[order]]
        return places[:, kept], self.labels[kept]


def learn(
    strokes: Strokes, others: Sequence[Strokes], earlier: Classifier | None
) -> "Learnt | None":
    """Label an image from its strokes, those on others like it, and an earlier model.

    None until there are two classes. The fit depends on the order of the images, so `others` may
    hold `strokes` too, to give them their place. Otherwise they come last.
    """
    own = strokes.subject
    assert own is not None
    course = list(dict.fromkeys([*others, strokes]))
    others = [each for each in course if each is not strokes]
    bank = earlier.bank if earlier else _shared_bank(own, others)
    own.reader(bank)  # An image that does not suit the bank is refused here.
    for each in others:
        each.lesson(bank)
        if subject := each.subject:
            subject.rest()
    new = [lesson for each in course if (lesson := each.lesson(bank))]
    if earlier and not new:
        return Learnt(earlier, own.reader_for(earlier), strokes)
    every = [*(earlier.lessons if earlier else ()), *new]
    if not every or all((each.labels == every[0].labels[0]).all() for each in every):
        return None
    taught = Classifier.taught(bank, every)
    return Learnt(taught, own.reader_for(taught), strokes)


def _shared_bank(subject: Subject, others: Sequence[Strokes]) -> FeatureBank:
    """That of the first image with the same channels and axes."""
    own = subject.reader(None).bank
    used = (bank for each in others for bank, lesson in list(each.lessons.items()) if lesson)
    return next((bank for bank in used if _are_of_one_kind(bank, own)), own)


def _are_of_one_kind(first: FeatureBank, second: FeatureBank) -> bool:
    kinds = {(bank.n_channels, bank.colour, bank.ndim) for bank in (first, second)}
    return len(kinds) == 1 and can_match(first.channel_names, second.channel_names)


class Learnt:
    """A classifier, and the image that it is being taught on."""

    def __init__(self, classifier: Classifier, reader: Reader, strokes: Strokes) -> None:
        self.classifier = classifier
        self._reader = reader
        self._strokes = strokes

    def result(self, background: int | None) -> Classified:
        """The image's labels, in which the strokes stay. They are worked out when asked for."""
        prepared = self._reader.prepared
        ids = self.classifier.ids
        labeller = Labeller(self.classifier, self._reader)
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
