"""One input while it is under review. No save of it replaces what somebody else has saved."""

import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import Kind
from napari_segscope.io import formats
from napari_segscope.io.atomic import atomic_copy
from napari_segscope.io.classes import (
    classes_path,
    classes_text,
    completed,
    read_classes,
    read_colours,
)
from napari_segscope.study.batch.records import KEPT, Records, digest_of_files
from napari_segscope.study.batch.replacing import move_classes
from napari_segscope.study.batch.verdicts import (
    Status,
    read_verdict,
    review_folder,
    stamp_of,
    write_verdict,
)
from napari_segscope.study.review.items import Item

_BYTES_PER_PIXEL = 8


class InUse(SegscopeError):
    """Somebody else has the input open."""


def hold(out: Path, name: str) -> FileLock:
    """Keep other reviewers from an input until the lock is released, or this process ends."""
    lock = FileLock(review_folder(out) / "locks" / name, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InUse(f"Somebody else has {name} open.") from None
    return lock


class Case:
    """An image with its labels as they were read, blank if it has none."""

    def __init__(self, item: Item, image: io.Scan, records: Records) -> None:
        assert item.path is not None
        self.item, self.image, self.path, self._records = item, image, item.path, records
        self._folder = review_folder(records.out)
        self.first_path = self._folder / "first" / self.path.name
        """Where the labels as first made are, once they have been corrected."""
        self.scribbles_path = self._folder / "scribbles" / f"{item.name}{image.labels_suffix}"
        # Noted before the reading, so that a save in between shows as a change.
        self._stamp, self._digest = stamp_of(self.path), digest_of_files([self.path])
        self._stored = read_verdict(records.out, item.name)
        item.verdict = self._stored.of(self.path)
        self.labels = item.read_labels(image) or self._blank()
        self._aside = f"{item.name}_labels_{uuid.uuid4().hex[:8]}{formats.suffix_of(self.path)}"

    @property
    def is_current(self) -> bool:
        """Whether nobody has saved or judged its labels since they were read."""
        verdict = read_verdict(self._records.out, self.item.name)
        return stamp_of(self.path) == self._stamp and verdict == self._stored

    def first_labels(self) -> io.Scan:
        """The labels as they were before any correction."""
        item = replace(self.item, path=self.first_path if self._stored.is_edited else self.path)
        if item.given is not None and item.given.path == self.path:
            item.given = None
        return item.read_labels(self.image) or self._blank()

    def scribbles(self) -> io.Scan | None:
        """The strokes that were last drawn on it, if any."""
        strokes = Item(self.item.name, None, self.scribbles_path).read_labels(self.image)
        return strokes and replace(strokes, name=f"{self.item.name}_scribbles")

    def save_scribbles(self, strokes: io.Scan) -> None:
        """Keep strokes with the review, to go on from them."""
        with io.atomic_path(self.scribbles_path) as draft:
            io.write_labels(draft, strokes.data, self.image, strokes.classes, Kind.CLASSES)
            move_classes(draft, self.scribbles_path)

    def save(self, labels: io.Scan, *, keep_earlier: bool = False) -> None:
        """Save corrected labels in place. With `keep_earlier`, those that they replace are kept."""
        self._write(labels, keep_earlier)
        self._store(is_edited=True)
        are_classes = labels.classes and labels.label_kind is not Kind.OBJECTS
        if are_classes and completed(labels.classes) != read_classes(self._folder / "study"):
            with io.atomic_path(classes_path(self._folder / "study")) as draft:
                draft.write_text(classes_text(completed(labels.classes)), "utf-8")

    def judge(self, status: Status | None, note: str = "") -> None:
        """Give a verdict on the labels as read or saved here. None keeps the status."""
        if status == "accepted" and digest_of_files([self.path]) != self._digest:
            raise SegscopeError(
                f"{self.item.name} was not accepted, since another program has changed its labels; "
                "open it again."
            )
        if status == "accepted" and not self.path.exists():
            self._write(self.labels, keep_earlier=False)
        self._store(status=status or self.item.verdict.status, note=note)

    def _blank(self) -> io.Scan:
        """With the classes that were last saved in this folder, so that a study keeps one set."""
        require_memory(_BYTES_PER_PIXEL * int(np.prod(self.image.shape)), "label it with Batch")
        classes = read_classes(self._folder / "study")
        blank = self.image.with_labels(np.zeros(self.image.shape, np.uint16), None, classes)
        return replace(blank, name=f"{self.item.name}_labels")

    def _write(self, labels: io.Scan, keep_earlier: bool) -> None:
        kept = self._records.out / KEPT
        try:
            with io.atomic_path(self.path) as draft:
                classes = {**read_colours(self.path), **labels.classes}
                io.write_labels(draft, labels.data, self.image, classes, labels.label_kind)
                if digest_of_files([self.path]) != self._digest:
                    raise InUse
                record = self._records.read(self.item.name)
                if not self._stored.is_edited or (record and record.written == self._digest):
                    _copy(self.path, self.first_path)
                elif keep_earlier:
                    name = f"{self.item.name}_labels_{self._digest[:8]}"
                    _copy(self.path, kept / f"{name}{formats.suffix_of(self.path)}")
                digest = digest_of_files([draft])
                move_classes(draft, self.path)
        except InUse:
            io.write_labels(kept / self._aside, labels, self.image)
            raise SegscopeError(
                f"Another program has changed the labels of {self.item.name}, so yours were saved "
                f"as {KEPT}/{self._aside}."
            ) from None
        self._stamp, self._digest = stamp_of(self.path), digest

    def _store(self, **changes: object) -> None:
        seen = {"labels": self._digest, "stamp": self._stamp}
        verdict = self.item.verdict.model_copy(update=changes | seen)
        write_verdict(self._records.out, self.item.name, verdict)
        self.item.verdict = self._stored = verdict


def _copy(labels: Path, to: Path) -> None:
    for source, target in ((labels, to), (classes_path(labels), classes_path(to))):
        if source.exists():
            atomic_copy(source, target)
