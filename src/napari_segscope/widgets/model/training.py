"""Collect training examples from the scribbles and corrections on a study's images.

The examples are kept after their layers have been closed.

A study is a folder of images that share one pixel classifier. Scribbles and the labels that are
computed from them form a pair, and share an identifier. Corrections are the pixels of those labels
that the user has painted over, and they count as strokes too.
"""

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
from napari_segscope.geometry.scan import Scan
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
from napari_segscope.widgets.adapters.channels import channels_of_file
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.source_files import source_file, study_of


class TrainingInputs(NamedTuple):
    """These are the layers that are being annotated, and their study."""

    image: Image | None
    scribbles: Labels | None
    mask: Labels | str | None
    study: Path | None


@dataclass
class _Example:
    """An example holds one layer of scribbles with its corrections, as they were last read."""

    image: "weakref.ref[Image]"
    file: Path | None
    strokes: Strokes


class Training:
    """The object keeps each study's strokes and loaded model, even after an image is closed."""

    def __init__(self, viewer: Any) -> None:
        self.is_used = True
        """This is false while the Scribble tool uses a method that is not the classifier.

        The strokes of a closed image need not be kept then.
        """
        self.loaded: dict[Path | None, Classifier] = {}
        """These are the models that were loaded from files, by their study."""
        self._viewer = viewer
        # The key of an example is the identifier that pairs its scribbles with their labels.
        self._examples: dict[str, _Example] = {}
        self._forgotten: set[str] = set()
        self._training_image: TrainingImage | None = None
        self._last_sources: list[object] = []

    def job(
        self, inputs: TrainingInputs, *, is_shown: bool = True
    ) -> Callable[[], IncrementalFit | None]:
        """Read the layers now, and return a function that fits the model on any thread.

        `is_shown` says whether the labels will show the result of this fit.
        """
        sources = self._sources(inputs)
        self._last_sources = sources if is_shown else []
        own, loaded, *others = sources
        return partial(train_incrementally, own, others, loaded)

    def is_outdated(self, inputs: TrainingInputs) -> bool:
        """Return whether there is anything to train on that the last `job` did not have."""
        return self._sources(inputs) != self._last_sources

    def forget_others(self, inputs: TrainingInputs) -> None:
        """Train on this image alone. Another image counts again once it is annotated again."""
        self.gather(inputs)
        for pair_id in self._pairs_in_study(inputs.study):
            self._forgotten.add(pair_id)
            del self._examples[pair_id]
        self.loaded.pop(inputs.study, None)

    def forget_image(self) -> None:
        """Drop the prepared image, because the current image or its mask has changed."""
        self._training_image = None

    def gather(self, inputs: TrainingInputs, excluded: Labels | None = None) -> set[str]:
        """Read the scribbles that are open with their image, and return their pair identifiers."""
        layer_list = self._viewer.layers
        present = set()
        for layer in layer_list:
            if not isinstance(layer, Labels) or not lineage.is_scribbles(layer):
                continue
            pair_id = record_of(layer).edits.pair
            is_current = layer is inputs.scribbles
            image = inputs.image if is_current else lineage.image_of(layer, layer_list)
            if layer is excluded or pair_id is None or pair_id in self._forgotten or image is None:
                continue
            present.add(pair_id)
            # Scribbles that have been moved off their image are passed over.
            with suppress(SegscopeError):
                self._update_example(pair_id, layer, image, inputs)
        return present

    def _pairs_in_study(self, study: Path | None) -> list[str]:
        examples = self._examples.items()
        return [
            pair_id
            for pair_id, example in examples
            if study_of(self._viewer, example.file) == study
        ]

    def _sources(self, inputs: TrainingInputs) -> list[Any]:
        """Return the current strokes, the loaded model, and all the study's strokes in order."""
        image = inputs.image
        scribbles = inputs.scribbles
        layer_list = self._viewer.layers
        assert image is not None
        assert scribbles is not None
        pair_id = record_of(scribbles).edits.pair
        assert pair_id is not None
        self._forgotten.discard(pair_id)
        self._update_example(pair_id, scribbles, image, inputs)
        present = {pair_id, *self.gather(inputs, excluded=scribbles)}
        of_this_study = self._pairs_in_study(inputs.study)
        ordered = []
        for key, example in list(self._examples.items()):
            is_open = example.image() in layer_list
            if not is_open and example.strokes.example_sets:
                example.strokes.training_image = None
            # If the image is open but its scribbles are gone, the user has deleted them.
            is_discarded = is_open and key not in present
            if is_discarded:
                del self._examples[key]
            elif key == pair_id or (example.image() is not image and key in of_this_study):
                ordered.append(example.strokes)
        return [self._examples[pair_id].strokes, self.loaded.get(inputs.study), *ordered]

    def _update_example(
        self, pair_id: str, scribbles: Labels, image: Image, inputs: TrainingInputs
    ) -> None:
        """Read the scribbles and their corrections, and store them if they have changed."""
        layer_list = self._viewer.layers
        before = self._examples.get(pair_id)
        paired = (layer for layer in layer_list if lineage.are_paired(scribbles, layer))
        labels = next(filter(lineage.follows_scribbles, paired), None)
        # The labels were closed first, but their corrections still count.
        if labels is None and before:
            return
        training_image = before.strokes.training_image if before else None
        if scribbles is inputs.scribbles:
            if self._training_image is None:
                self._training_image = _read_training_image(layer_list, image, inputs.mask)
            training_image = self._training_image
        painted = np.array(scans.pixels_on(scribbles, image))
        painted = painted.astype(np.promote_types(painted.dtype, np.uint16), order="C", copy=False)
        corrected, classes = _corrections(labels, scribbles)
        painted.flat[corrected] = classes
        strokes = Strokes(training_image or _read_training_image(layer_list, image, None), painted)
        if (
            before
            and training_image is before.strokes.training_image
            and strokes.is_painted_like(before.strokes)
        ):
            return
        file = source_file(image, layer_list) or (before.file if before else None)
        self._examples[pair_id] = _Example(weakref.ref(image), file, strokes)


def _corrections(labels: Labels | None, scribbles: Labels) -> tuple[Array, Array]:
    """Return the flat indices and classes of the corrected pixels. Erased ones are background."""
    corrections = None if labels is None else record_of(labels).edits.corrections
    if labels is None or corrections is None:
        return np.empty(0, int), np.empty(0, int)
    indices = np.flatnonzero(corrections.corrected(labels.data))
    values = labels.data.flat[indices].astype(int)
    background = record_of(scribbles).edits.background or 0
    return indices, np.where(values > 0, values, background)


def _read_training_image(layer_list: Any, image: Image, mask: Labels | str | None) -> TrainingImage:
    """Return the image with all the channels of its file, as a batch would read it."""
    layers = channels_of_file(image, layer_list) or [image]
    readers = [
        scans.snapshot(layer, None if layer is image else image, as_shown=True) for layer in layers
    ]
    read_mask = scans.snapshot(mask, image, as_shown=True) if isinstance(mask, Labels) else None
    is_non_zero = mask == NON_ZERO

    def prepare(bank: FeatureBank | None, keeps_unscanned: bool) -> PreparedImage:
        scan = join_channels([read() for read in readers])
        inside: Scan | Array | None = None if read_mask is None else read_mask()
        if is_non_zero:
            inside = scan.non_zero
        return declare.fit(prepare_image, scan, inside, bank=bank, keeps_unscanned=keeps_unscanned)

    names = [name for layer in layers for name in scans.channel_name_of(layer)]
    return TrainingImage(prepare, names)
