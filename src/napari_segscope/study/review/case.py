"""One input while it is under review: the image and labels that were read, and what is saved.

Only this module gives verdicts, and only on the files that a case has read or saved.

A verdict is a reviewer's status and note. A record is what the folder stores about the input. To
notice changes by other programs, a case remembers each file's digest, which is a hash of its bytes,
and its stamp, which is a hash of its size, times and inode.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import Kind
from napari_segscope.core.lazy import is_lazy, is_unloadable
from napari_segscope.io import label_store
from napari_segscope.io.classes import (
    classes_path,
    classes_text,
    normalize_classes,
    read_classes,
    read_colours,
)
from napari_segscope.io.corrections import SavedCorrections
from napari_segscope.io.digests import digest_of_files, stamp_of_files
from napari_segscope.study.batch.naming import as_text
from napari_segscope.study.batch.record_fields import Record, content_of, size_of, stamp_of
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import state_of
from napari_segscope.study.batch.verdicts import Status, Verdict, class_names_of
from napari_segscope.study.review.items import Item, ReadImage, on_image

# Blank labels are made only if this much memory is free for each pixel.
_BYTES_PER_PIXEL = 8


class OutdatedError(SegscopeError):
    """Another program has changed the image or the labels since they were read."""


class Case:
    """An image with its labels as last read or saved. An image without labels gets blank labels."""

    def __init__(self, item: Item, image: ReadImage, records: Records) -> None:
        assert item.path is not None
        assert item.source is not None
        self.item = item
        self.name = item.name
        self.source = item.source
        self.folder = records.out
        self.image = image.scan
        self.path = item.path
        self.first_path = records.first_labels_path(self.path)
        """The path of the original labels, which are copied there at the first correction."""
        self.scribbles_path = (
            records.review_folder / "scribbles" / f"{item.name}{self.image.labels_suffix}"
        )
        self._read_image = image
        self._records = records
        self._given = item.given
        # This file holds the classes that were last saved, so that all inputs of a study share
        # them.
        self._study_classes = records.review_folder / "study"
        self._on_disk = self._record_and_verdict()
        stored = item.read_labels(records, image)
        self._digest = stored.digest
        self._stamp = stored.stamp
        self._class_names = class_names_of(self.path)
        self.state = stored.state
        self.labels = self._on_image_or_blank(stored.scan)

    @property
    def verdict(self) -> Verdict:
        """The verdict on this image and these labels."""
        return self.state.verdict

    @property
    def digests(self) -> tuple[str, str]:
        """The digest of the image that was read, and of the labels file as last read or saved."""
        return self._read_image.content, self._digest

    @property
    def is_current(self) -> bool:
        """Whether the files and the verdict are unchanged on disk since they were read."""
        return (
            stamp_of_files([self.path]) == self._stamp
            and stamp_of(self.source) == self._read_image.stamp
            and self._record_and_verdict() == self._on_disk
        )

    def first_labels(self) -> io.Scan:
        """Return the labels as they were before any correction."""
        path = self.first_path if self.verdict.is_edited else self.path
        if path.exists():
            return self._on_image_or_blank(io.read(path))
        if self._given is not None and self._given.path.resolve() != self.path.resolve():
            return self._on_image_or_blank(self._given.read())
        return self._blank()

    def scribbles(self) -> io.Scan | None:
        """Return the strokes that were last drawn on this image, if any."""
        if not self.scribbles_path.exists() or self.state.problem == "changed":
            return None
        return on_image(io.read(self.scribbles_path), self.image, "scribbles")

    def mask(self) -> io.Scan | None:
        """Return the mask that a CSV list gives this input, if any."""
        mask = self.item.listed.companions.get("mask") if self.item.listed else None
        return on_image(mask.read(), self.image, "mask") if isinstance(mask, io.Source) else None

    def save(
        self,
        labels: io.Scan,
        corrections: SavedCorrections | None = None,
        *,
        is_correction: bool = True,
        keep_earlier: bool = False,
    ) -> None:
        """Save labels in place. The verdict is kept only if the labels are a correction.

        The replaced labels are moved to `kept/` if they were accepted and this is not a correction,
        or if they were corrected and `keep_earlier` is set.
        """
        verdict = self.verdict
        loses_acceptance = verdict.status == "accepted" and not is_correction
        loses_corrections = keep_earlier and verdict.is_edited
        self._write_labels(labels, corrections, keep_earlier=loses_acceptance or loses_corrections)
        verdict = verdict.changed(
            is_edited=self._digest != self._record().written,
            status=verdict.status if is_correction else "open",
            reviewer=verdict.reviewer if is_correction else "",
        )
        # The labels are on disk now, so the state is updated even if the verdict cannot be written.
        self.state = replace(self.state, verdict=verdict)
        self._update_record(is_accepted=False)
        self._write_verdict(verdict)
        self._share_classes(labels)

    def save_scribbles(self, strokes: io.Scan, corrections: SavedCorrections | None = None) -> None:
        """Save strokes with the review, so that the user can continue from them later."""
        label_store.save(
            self.scribbles_path, self._with_geometry(strokes, Kind.CLASSES), corrections
        )

    def keep(self, labels: io.Scan) -> Path:
        """Save other labels of this image in `kept/`, and return their file."""
        return label_store.save_as_kept(self._records.out, self.name, self._with_geometry(labels))

    def judge(self, status: Status | None, note: str = "", reviewer: str = "") -> None:
        """Give a verdict on this case. A status of None keeps the earlier status and reviewer."""
        self._require_unchanged(status)
        # Blank labels stand in for those that a method failed to make, or that no longer fit.
        if status == "accepted" and self.state.problem and not self._has_any_label():
            raise SegscopeError(
                f"{self.name} has {self.state.problem} and has no labels, so it was not "
                "accepted; label it yourself, run the batch again, or reject it."
            )
        self.save_for_verdict(status)
        if status == "accepted":
            self._update_record(is_accepted=True)
        verdict = self.verdict.changed(note=note)
        if status is not None:
            # A login name may hold undecodable bytes.
            name = "" if status == "open" else as_text(reviewer.strip())
            verdict = verdict.changed(status=status, reviewer=name)
        self._write_verdict(verdict)

    def save_for_verdict(self, status: Status | None) -> None:
        """Save labels that have no file in this folder yet, so that a verdict can refer to them."""
        is_unsaved = not self.path.exists() and (status == "accepted" or self._given is not None)
        if status is not None and is_unsaved:
            self._write_labels(self.labels, None, keep_earlier=False)
            self._update_record(is_accepted=False)

    def _require_unchanged(self, status: Status | None) -> None:
        """Raise an error if another program has changed the labels or the image."""
        if self._have_labels_changed():
            changed = "labels"
        elif self._has_image_changed():
            changed = "image"
        else:
            return
        outcome = f"{self.name} was not {status}" if status else "The note was not saved"
        raise OutdatedError(f"{outcome}, since another program has changed its {changed}.")

    def _have_labels_changed(self) -> bool:
        """Return whether the labels on disk differ from the labels that were last read or saved."""
        # Labels larger than memory would take too long to read again.
        if is_lazy(self.labels.data) and stamp_of_files([self.path]) == self._stamp:
            return False
        is_renamed = class_names_of(self.path) != self._class_names
        return is_renamed or digest_of_files([self.path]) != self._digest

    def _has_image_changed(self) -> bool:
        if stamp_of(self.source) == self._read_image.stamp:
            return False
        return content_of(self.source) != self._read_image.content

    def _has_any_label(self) -> bool:
        return is_lazy(self.labels.data) or bool(self.labels.data.any())

    def _on_image_or_blank(self, stored: io.Scan | None) -> io.Scan:
        """Return stored labels on the image's grid, or blank labels if there are none."""
        if stored is None:
            return self._blank()
        try:
            return on_image(stored, self.image)
        except SegscopeError:
            # The labels of an image that has been replaced need not fit the new one.
            if self.state.problem != "changed":
                raise
            return self._blank()

    def _blank(self) -> io.Scan:
        if is_unloadable(self.image.data, self.image.shape):
            raise SegscopeError(
                f"{self.name} has no labels, and is too large to label whole by hand; label it "
                "with Batch, or open it from Start and draw a region."
            )
        require_memory(_BYTES_PER_PIXEL * int(np.prod(self.image.shape)), "label it with Batch")
        zeros = np.zeros(self.image.shape, np.uint16)
        blank = self.image.with_labels(zeros, None, read_classes(self._study_classes))
        return replace(blank, name=f"{self.name}_labels")

    def _with_geometry(self, labels: io.Scan, kind: Kind | None = None) -> io.Scan:
        """Give labels the full geometry of the image's file. A layer holds only a part of it."""
        return self.image.with_labels(labels.data, kind or labels.label_kind, labels.classes)

    def _write_labels(
        self, labels: io.Scan, corrections: SavedCorrections | None, keep_earlier: bool
    ) -> None:
        """Write labels over the file. If another program has changed it, write to `kept/`."""
        placed = self._with_geometry(labels)
        if all(each.name for each in placed.classes.values()):
            placed = replace(placed, classes={**read_colours(self.path), **placed.classes})
        try:
            with label_store.staged_save(self.path, placed, corrections) as draft:
                if self._have_labels_changed():
                    raise OutdatedError
                if self._holds_first_labels():
                    label_store.copy(self.path, self.first_path)
                is_of_another_image = self.state.problem == "changed" and not self.verdict.image
                if (keep_earlier or is_of_another_image) and self.path.exists():
                    label_store.keep(self.path, self._records.out, self.name)
                digest = digest_of_files([draft.path])
        except OutdatedError:
            kept = self.keep(labels)
            raise OutdatedError(
                f"Another program has changed the labels of {self.name}, so yours were saved as "
                f"{label_store.KEPT}/{kept.name}."
            ) from None
        self._digest = digest
        self._stamp = stamp_of_files([self.path])
        self._class_names = class_names_of(self.path)
        self.labels = replace(placed, name=self.labels.name)

    def _holds_first_labels(self) -> bool:
        """Return whether the labels file still holds the original labels."""
        record = self._record()
        if record.written == self._digest:
            return True
        has_original = record.is_by_hand and self.first_path.exists()
        return not (self.verdict.is_edited or has_original)

    def _record(self) -> Record:
        record = self._records.read(self.name)
        return record or Record(output="", **self._records.location_fields(self.source))

    def _record_and_verdict(self) -> object:
        """Read the stored values that another reviewer or a batch may change."""
        record = self._record()
        verdict = self._records.read_verdict(self.name, record)
        return record.output, record.failure, verdict

    def _update_record(self, *, is_accepted: bool) -> None:
        """Record that the input has labels and, once they are accepted, that they fit its image."""
        if self._record_changes(self._record(), is_accepted):
            with self._records.locked():
                record = self._record()
                changes = self._record_changes(record, is_accepted)
                self._records.write(self.name, record.model_copy(update=changes))

    def _record_changes(self, record: Record, is_accepted: bool) -> dict[str, object]:
        """Return the fields of a record that `_update_record` must change, with their values."""
        changes: dict[str, object] = {}
        output = self.path.relative_to(self._records.out).as_posix()
        replaces_a_failure = record.failure and not (record.job or record.is_by_hand)
        if record.output != output or replaces_a_failure:
            changes |= {"output": output, "is_by_hand": True}
        if record.failure and is_accepted:
            changes["failure"] = ""
        image = self._read_image
        if record.content != image.content and (is_accepted or not record.content):
            changes |= {
                "content": image.content,
                "size": size_of(self.source),
                "stamp": image.stamp,
            }
            # The earlier run and its measurements were not of this image, so they are cleared.
            changes |= {"job": "", "measured": "", "quality": None, "warnings": None}
        return changes

    def _write_verdict(self, verdict: Verdict) -> None:
        """Write a verdict, with the digests of the image and the labels that it is on."""
        content = self._read_image.content
        verdict = verdict.changed(
            image=content, labels=self._digest, class_names=self._class_names, stamp=self._stamp
        )
        with self.item.lock:
            self._records.write_verdict(self.name, verdict)
            record = self._record()
            self.state = state_of(self._records, self.name, record, content, self._digest)
            self.item.state = self.state
        self._on_disk = record.output, record.failure, verdict

    def _share_classes(self, labels: io.Scan) -> None:
        """Save the named classes as the study's classes, with which new labels start."""
        named = normalize_classes(
            {label: each for label, each in labels.classes.items() if each.name}
        )
        if not named or labels.label_kind is Kind.OBJECTS:
            return
        if named != read_classes(self._study_classes):
            with io.atomic_path(classes_path(self._study_classes)) as draft:
                draft.write_text(classes_text(named), "utf-8")
