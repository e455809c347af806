"""What the strokes and corrections on a study's images train, which outlasts their layers."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from napari.layers import Image, Labels

from napari_segscope.core import declare
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.geometry.grids import join_channels
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.incremental import (
    IncrementalFit,
    Strokes,
    TrainingImage,
    train_incrementally,
)
from napari_segscope.segment.classifier.methods import prepare_image
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.source_files import source_file, study_of


class TrainingInputs(NamedTuple):
    """What is being annotated."""

    image: Image | None
    scribbles: Labels | None
    mask: Labels | str | None
    study: Path | None


@dataclass
class _Example:
    """One layer of scribbles with its corrections, as they were last seen."""

    image: "weakref.ref[Image]"
    file: Path | None
    strokes: Strokes


class Training:
    """Each study's strokes and loaded model, so that an image can be closed for the next."""

    def __init__(self, viewer: Any) -> None:
        self.is_used = True
        """While it is not, the strokes of an image that is closed need not be kept."""
        self.loaded: dict[Path | None, Classifier] = {}
        """The models that were loaded, by their study."""
        self._viewer = viewer
        # The key of an example is the mark that pairs its scribbles with their labels.
        self._examples: dict[str, _Example] = {}
        self._forgotten: set[str] = set()
        self._subject: TrainingImage | None = None
        self._last_sources: list[object] = []

    def job(
        self, in_hand: TrainingInputs, *, is_shown: bool = True
    ) -> Callable[[], IncrementalFit | None]:
        """Read the layers now, and leave the fit to any thread. The labels follow it if shown."""
        sources = self._sources(in_hand)
        self._last_sources = sources if is_shown else []
        own, loaded, *others = sources
        return partial(train_incrementally, own, others, loaded)

    def is_outdated(self, in_hand: TrainingInputs) -> bool:
        """Whether there is anything to train on that the last `job` did not have."""
        return self._sources(in_hand) != self._last_sources

    def forget_others(self, in_hand: TrainingInputs) -> None:
        """Train on this image alone. Another counts again once it is annotated again."""
        self.gather(in_hand)
        for mark in self._marks_in(in_hand.study):
            self._forgotten.add(mark)
            del self._examples[mark]
        self.loaded.pop(in_hand.study, None)

    def forget_image(self) -> None:
        """Note that the image in hand, or its mask, is another."""
        self._subject = None

    def gather(self, in_hand: TrainingInputs, but: Labels | None = None) -> set[str]:
        """Take note of the scribbles that are open with their image, and return their marks."""
        stack = self._viewer.layers
        present = set()
        for layer in (e for e in stack if isinstance(e, Labels) and lineage.is_scribbles(e)):
            mark = record_of(layer).edits.pair
            is_in_hand = layer is in_hand.scribbles
            image = in_hand.image if is_in_hand else lineage.image_of(layer, stack)
            if layer is but or mark is None or mark in self._forgotten or image is None:
                continue
            present.add(mark)
            # Scribbles that have been moved off their image are passed over.
            with suppress(SegscopeError):
                self._note(mark, layer, image, in_hand)
        return present

    def _marks_in(self, study: Path | None) -> list[str]:
        examples = self._examples.items()
        return [mark for mark, each in examples if study_of(self._viewer, each.file) == study]

    def _sources(self, in_hand: TrainingInputs) -> list[Any]:
        """The strokes in hand, the loaded model, and all the study's strokes in their order."""
        image = in_hand.image
        scribbles = in_hand.scribbles
        stack = self._viewer.layers
        assert image is not None
        assert scribbles is not None
        mark = record_of(scribbles).edits.pair
        assert mark is not None
        self._forgotten.discard(mark)
        self._note(mark, scribbles, image, in_hand)
        present = {mark, *self.gather(in_hand, but=scribbles)}
        of_this_study = self._marks_in(in_hand.study)
        ordered = []
        for key, example in list(self._examples.items()):
            is_open = example.image() in stack
            if not is_open and example.strokes.example_sets:
                example.strokes.training_image = None
            are_thrown_away = is_open and key not in present
            if are_thrown_away:
                del self._examples[key]
            elif key == mark or (example.image() is not image and key in of_this_study):
                ordered.append(example.strokes)
        return [self._examples[mark].strokes, self.loaded.get(in_hand.study), *ordered]

    def _note(self, mark: str, scribbles: Labels, image: Image, in_hand: TrainingInputs) -> None:
        stack = self._viewer.layers
        before = self._examples.get(mark)
        paired = (each for each in stack if lineage.are_paired(scribbles, each))
        labels = next(filter(lineage.follows_scribbles, paired), None)
        # The labels were closed first, but their corrections still count.
        if labels is None and before:
            return
        subject = before.strokes.training_image if before else None
        if scribbles is in_hand.scribbles:
            self._subject = subject = self._subject or _subject(stack, image, in_hand.mask)
        painted = np.array(scans.pixels_on(scribbles, image))
        painted = painted.astype(np.promote_types(painted.dtype, np.uint16), order="C", copy=False)
        corrected, classes = _corrections(labels, scribbles)
        painted.flat[corrected] = classes
        strokes = Strokes(subject or _subject(stack, image, None), painted)
        if (
            before
            and subject is before.strokes.training_image
            and strokes.is_painted_like(before.strokes)
        ):
            return
        file = source_file(image, stack) or (before.file if before else None)
        self._examples[mark] = _Example(weakref.ref(image), file, strokes)


def _corrections(labels: Labels | None, scribbles: Labels) -> tuple[Array, Array]:
    """The flat indices and the classes of the corrected pixels. What is erased is background."""
    corrections = labels and record_of(labels).edits.corrections
    if labels is None or corrections is None:
        return np.empty(0, int), np.empty(0, int)
    where = np.flatnonzero(corrections.corrected(labels.data))
    values = labels.data.flat[where].astype(int)
    return where, np.where(values > 0, values, record_of(scribbles).edits.background or 0)


def _subject(stack: Any, image: Image, mask: Labels | str | None) -> TrainingImage:
    """The image with all the channels of its file, as a batch would read it."""
    own = record_of(image).channel
    channels = {
        channel.number: layer
        for layer in stack
        if own and (channel := record_of(layer).channel) and channel.file == own.file
    }
    layers = [channels[number] for number in sorted(channels)] or [image]
    readers = [
        scans.snapshot(layer, None if layer is image else image, as_shown=True) for layer in layers
    ]
    read_mask = scans.snapshot(mask, image, as_shown=True) if isinstance(mask, Labels) else None
    is_non_zero = mask == NON_ZERO

    def prepare(bank: FeatureBank | None, keeps_unscanned: bool) -> PreparedImage:
        scan = join_channels([read() for read in readers])
        inside = scan.non_zero if is_non_zero else read_mask and read_mask()
        return declare.fit(prepare_image, scan, inside, bank=bank, keeps_unscanned=keeps_unscanned)

    names = [name for layer in layers for name in scans.channel_name_of(layer)]
    return TrainingImage(prepare, names)
