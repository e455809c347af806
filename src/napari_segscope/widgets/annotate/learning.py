"""Learning from the strokes and corrections on a study's images, and the model's file."""

import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtCore import Qt

from napari_segscope import io
from napari_segscope.core import declare
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.geometry.grids import join_channels
from napari_segscope.segment.classifier.course import Learnt, Strokes, Subject, learn
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.methods import prepared
from napari_segscope.segment.classifier.model import Classifier
from napari_segscope.segment.classifier.storage import SUFFIX
from napari_segscope.widgets.adapters import lineage, scans
from napari_segscope.widgets.adapters.call import NON_ZERO
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.edits import checksum
from napari_segscope.widgets.adapters.origin import source_file, study_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.annotate import palette
from napari_segscope.widgets.annotate.classes import store_classes
from napari_segscope.widgets.annotate.workspace import Workspace
from napari_segscope.widgets.base.parts import button, let_shrink, row
from napari_segscope.widgets.base.paths import ask_to_open, ask_to_save


@dataclass
class _Taught:
    """One layer of scribbles with its corrections, as they were last seen."""

    image: "weakref.ref[Image]"
    file: Path | None
    state: object
    strokes: Strokes


class Learning:
    """What has been taught outlasts the layers, so that an image can be closed for the next."""

    def __init__(self, workspace: Workspace, changed: Callable[[], object]) -> None:
        self._workspace, self._changed = workspace, changed
        self._loaded: dict[Path | None, Classifier] = {}
        """By the study that it was loaded for."""
        self._taught: dict[str, _Taught] = {}
        """By the mark that pairs scribbles with their labels."""
        self._forgotten: set[str] = set()
        self._subject: Subject | None = None
        self._last: list[object] = []
        buttons = [
            button(text, workspace.attempt(action), tooltip)
            for text, action, tooltip in (
                ("Save model…", self.ask_to_save, "For Batch, or to go on teaching another day."),
                ("Load model…", self._ask_to_load, "Label with a saved model, and add to it."),
                ("Forget others", self.forget, "Drop the loaded model and other images' strokes."),
            )
        ]
        for each in buttons:
            each.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            let_shrink(each)
        self.native = row(*buttons)
        workspace.input_changed.connect(self._forget_subject)
        workspace.dock.listen(workspace.viewer.layers.events.removing, self._on_removing)

    def job(self) -> Callable[[], Learnt | None]:
        """Read the layers now, and leave the learning to any thread."""
        own, loaded, *others = self._last = self._sources()
        return partial(learn, own, others, loaded)

    def is_behind(self) -> bool:
        """Whether there is anything to learn that the last `job` did not have."""
        return self._sources() != self._last

    def model(self) -> Callable[[], Classifier]:
        """As `job`, for the model with its classes."""
        learn, classes = self.job(), self._workspace.carried
        self._last = []  # the labels have not followed

        def work() -> Classifier:
            if (learnt := learn()) is None:
                raise SegscopeError("There is no model yet; draw a stroke in at least two classes.")
            return learnt.classifier.with_classes(*classes)

        return work

    def save(self, path: Path) -> None:
        """Write the model, with everything that is painted by now."""
        io.write_classifier(path, model := self.model()())
        said = f"Saved {path.name}, learnt from {len(model.labels):,} painted pixels."
        self._workspace.note.say(said)

    def load(self, path: Path) -> None:
        """Start from a saved model, with its classes. Strokes that are there already add to it."""
        workspace, model = self._workspace, io.read_classifier(path)
        scribbles, _ = workspace.need_pair()
        classes = classes_of(scribbles)
        for label in np.intersect1d(scribbles.data[scribbles.data > 0], list(model.classes)):
            ours, theirs = (each.get(label) for each in (classes, model.classes))
            if ours and theirs and ours.name not in (theirs.name, f"Class {label}"):
                raise SegscopeError(
                    f"Your strokes of {label} are {ours.name!r} but in {path.name} that is "
                    f"{theirs.name!r}; rename or erase them first."
                )
        for label in model.ids:
            spare = palette.new_class(label, [each.colour for each in classes.values()])
            classes[label] = model.classes.get(label, spare)
        record_of(scribbles).edits.background = model.background
        store_classes(workspace, classes)
        self._loaded[workspace.study] = model
        self._changed()

    def forget(self) -> None:
        """Learn from this image alone. Another teaches again once it is annotated again."""
        self._gather()
        for mark in self._of_this_study():
            self._forgotten.add(mark)
            del self._taught[mark]
        self._loaded.pop(self._workspace.study, None)
        self._changed()

    def _of_this_study(self) -> list[str]:
        viewer, study = self._workspace.viewer, self._workspace.study
        return [mark for mark, e in self._taught.items() if study_of(viewer, e.file) == study]

    def _sources(self) -> list[Any]:
        """The strokes on the chosen image, the loaded model, and all strokes in their order."""
        workspace, stack = self._workspace, self._workspace.viewer.layers
        scribbles, image = workspace.need_pair()[0], workspace.need_image()
        mark = record_of(scribbles).edits.pair
        assert mark is not None
        self._forgotten.discard(mark)
        self._note(mark, scribbles, image, is_chosen=True)
        present, others = {mark, *self._gather(but=scribbles)}, []
        ours = self._of_this_study()
        for key, each in list(self._taught.items()):
            if each.image() not in stack and each.strokes.lessons:
                each.strokes.subject = None
            if each.image() in stack and key not in present:  # its scribbles were thrown away
                del self._taught[key]
            elif key == mark or (each.image() is not image and key in ours):
                others.append(each.strokes)
        return [self._taught[mark].strokes, self._loaded.get(workspace.study), *others]

    def _gather(self, but: Labels | None = None) -> set[str]:
        """Take note of the scribbles that are open with their image, and return their marks."""
        workspace, stack, present = self._workspace, self._workspace.viewer.layers, set()
        chosen = workspace.scribbles.value
        for layer in (e for e in stack if isinstance(e, Labels) and lineage.is_scribbles(e)):
            mark, is_chosen = record_of(layer).edits.pair, layer is chosen
            image = workspace.image.value if is_chosen else lineage.image_of(layer, stack)
            if layer is but or mark is None or mark in self._forgotten or image is None:
                continue
            present.add(mark)
            with suppress(SegscopeError):  # it has been moved off its image
                self._note(mark, layer, image, is_chosen)
        return present

    def _note(self, mark: str, scribbles: Labels, image: Image, is_chosen: bool) -> None:
        paired = (e for e in self._workspace.viewer.layers if lineage.are_paired(scribbles, e))
        labels, before = next(filter(lineage.is_live, paired), None), self._taught.get(mark)
        if labels is None and before:  # closed first, but their corrections still count
            return
        corrections = _corrections(labels, scribbles)
        state = checksum(scribbles), zlib.crc32(np.hstack(corrections).data)
        subject = before.strokes.subject if before else None
        if is_chosen:
            self._subject = subject = self._subject or _subject(self._workspace, image, True)
        if before and before.state == state and subject is before.strokes.subject:
            return
        painted = np.array(scans.pixels_on(scribbles, image))
        painted = painted.astype(np.promote_types(painted.dtype, np.uint16), order="C", copy=False)
        painted.flat[corrections[0]] = corrections[1]
        strokes = Strokes(subject or _subject(self._workspace, image, False), painted)
        file = source_file(image, self._workspace.viewer.layers) or (
            before.file if before else None
        )
        self._taught[mark] = _Taught(weakref.ref(image), file, state, strokes)

    def _on_removing(self) -> None:
        if not self.native.isHidden():  # else another method is chosen, and nothing need be kept
            self._gather()

    def _forget_subject(self) -> None:
        self._subject = None

    def ask_to_save(self) -> None:
        """Ask where to write the model."""
        name = (loaded := self._loaded.get(self._workspace.study)) and loaded.path
        if path := ask_to_save(self.native, "Save model", str(name or f"model{SUFFIX}")):
            self.save(path)

    def _ask_to_load(self) -> None:
        if path := ask_to_open(self.native, "Load model", f"*{SUFFIX};;*"):
            self.load(path)


def _corrections(labels: Labels | None, scribbles: Labels) -> tuple[Array, Array]:
    """The flat indices and the classes of the corrected pixels. What is erased is background."""
    corrections = labels and record_of(labels).edits.corrections
    if labels is None or corrections is None:
        return np.empty(0, int), np.empty(0, int)
    where = np.flatnonzero(corrections.corrected(labels.data))
    values = labels.data.flat[where].astype(int)
    return where, np.where(values > 0, values, record_of(scribbles).edits.background or 0)


def _subject(workspace: Workspace, image: Image, masked: bool) -> Subject:
    """The image with all the channels of its file, as a batch would read it."""
    own, mask = record_of(image).channel, workspace.mask.value if masked else None
    channels = {
        channel.number: layer
        for layer in workspace.viewer.layers
        if own and (channel := record_of(layer).channel) and channel.file == own.file
    }
    readers = [
        scans.snapshot(layer, None if layer is image else image, as_shown=True)
        for layer in [channels[number] for number in sorted(channels)] or [image]
    ]
    read_mask = scans.snapshot(mask, image, as_shown=True) if isinstance(mask, Labels) else None
    is_non_zero = mask == NON_ZERO

    def prepare(bank: FeatureBank | None) -> PreparedImage:
        scan = join_channels([read() for read in readers])
        inside = scan.non_zero if is_non_zero else read_mask and read_mask()
        return declare.fit(prepared, scan, inside, bank=bank)

    return Subject(prepare)
