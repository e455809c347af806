"""One row of a review: an image, the location of its labels, and their state.

A digest is a hash of a file's bytes, and `content` is the digest of the image. A stamp is a hash of
a file's size, times and inode, which shows a change without reading the file.
"""

import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.lazy import is_lazy
from napari_segscope.geometry.binding import labels_on, one_channel
from napari_segscope.io.digests import digest_of_files, stamp_of_files
from napari_segscope.io.inference import as_labels_if_they_are
from napari_segscope.study.batch.inputs import without_folders
from napari_segscope.study.batch.pairing import PairedInput
from napari_segscope.study.batch.record_fields import Record, content_of, stamp_of
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.state import MISSING, InputState, state_of
from napari_segscope.study.batch.verdicts import Verdict


@dataclass(frozen=True, eq=False)
class ReadImage:
    """An image, with the digest and the stamp that its files had when it was read."""

    scan: io.Scan
    content: str
    stamp: str


@dataclass(frozen=True, eq=False)
class ReadLabels:
    """Labels as read from their file, if there are any, with their state on a `ReadImage`."""

    scan: io.Scan | None
    digest: str
    stamp: str
    state: InputState


@dataclass(eq=False)
class Item:
    """An input of a review."""

    name: str
    """The NAME that a batch into the same folder would give this input."""
    source: io.Source | None
    """The image's source, or None if the image is gone."""
    listed: PairedInput | None = None
    """The mask, the reference and the channels that a CSV list gives this input."""
    given: io.Source | None = None
    """The labels that another program made for this input."""
    path: Path | None = None
    """The path at which the labels are saved, once that is decided. The file need not exist."""
    state: InputState = field(default_factory=InputState)
    read_error: str = ""
    """The reason why the input could not be opened."""
    listing_error: str = ""
    """The reason why the input's labels could not be identified, or its verdict not be read."""
    stamp: str = ""
    """The stamp of the image's files when the input was listed."""
    n_objects: int = 0
    """The number of objects when the labels were last measured."""
    lock: threading.RLock = field(default_factory=threading.RLock, repr=False)
    """This lock keeps a thread that reads the verdict from overtaking a thread that writes it."""

    @property
    def verdict(self) -> Verdict:
        """The verdict, as far as it is valid for the current image and labels."""
        return self.state.verdict

    @property
    def status(self) -> str:
        """The verdict, or "failed", "changed", "missing" or "broken"."""
        return self.state.with_fault(self.listing_error or self.read_error).status

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reason for a status that is not a verdict, or else the method's notes."""
        return self.state.with_fault(self.listing_error or self.read_error).warnings

    @property
    def can_be_opened(self) -> bool:
        """Whether no known error prevents opening the input."""
        return not (self.read_error or self.listing_error or self.state.problem == "missing")

    @property
    def has_labels(self) -> bool:
        """Whether the input has labels on disk."""
        return self.given is not None or (self.path is not None and self.path.exists())

    @property
    def has_other_files(self) -> bool:
        """Whether the image's files were written, moved or deleted since the input was listed."""
        return self.source is not None and stamp_of(self.source) != self.stamp

    def refresh(self, records: Records, record: Record | None) -> None:
        """Update the state from disk, where another reviewer or a batch may have changed it."""
        content = None
        if self.source is not None and record is not None:
            content = records.content_now(self.source, record)
        elif self.source is not None and self.source.path.exists():
            content = ""
        if record is not None:
            self.update_from(records, record)
        with self.lock:
            try:
                self.state = state_of(records, self.name, record, content)
            except SegscopeError as error:
                self.listing_error = str(error)

    def update_from(self, records: Records, record: Record) -> None:
        """Take the path of the labels and the number of objects from the input's record."""
        self.path = records.out / record.output
        self.n_objects = sum(row.get("regions", 0) for row in record.rows)

    def note_read_error(self, message: str) -> None:
        """Remember why the input could not be opened, without any private name or folder."""
        sources = [each for each in (self.source, self.given) if each is not None]
        self.read_error = without_folders(message, sources)

    def read_image(self, records: Records) -> ReadImage:
        """Read the image, and give it the item's name."""
        if self.source is None or self.listing_error:
            raise SegscopeError(self.listing_error or MISSING)
        stamp = stamp_of(self.source)
        scan = replace(self.source.read(), name=self.name, is_labels=False)
        if is_lazy(scan.data):
            content = records.content_now(self.source, records.read(self.name))
        else:
            content = content_of(self.source)
        if content is None or stamp != stamp_of(self.source):
            raise SegscopeError(f"{self.name} changed while it was read; try again.")
        return ReadImage(scan, content, stamp)

    def read_labels(self, records: Records, image: ReadImage) -> ReadLabels:
        """Read the labels, with the state that is valid for exactly these labels and this image."""
        files = [self.path] if self.path else []
        stamp = stamp_of_files(files)
        digest = digest_of_files(files)
        scan = self.stored_labels()
        if stamp != stamp_of_files(files):
            raise SegscopeError(
                f"The labels of {self.name} changed while they were read; try again."
            )
        with self.lock:
            record = records.read(self.name)
            state = state_of(records, self.name, record, image.content, digest)
            # If the labels were saved again in the meantime, the item already has a newer state.
            if stamp == stamp_of_files(files):
                self.state = state
        return ReadLabels(scan, digest, stamp, state)

    def stored_labels(self) -> io.Scan | None:
        """Read the labels as their file holds them, or return None if there are none."""
        if self.path is not None and self.path.exists():
            return one_channel(io.read(self.path))
        return None if self.given is None else one_channel(self.given.read())


def on_image(stored: io.Scan, image: io.Scan, role: str = "labels") -> io.Scan:
    """Put labels from a file on their image's grid, infer their kind, and name them."""
    drawn = one_channel(stored.drawn_on(image))
    found = as_labels_if_they_are(replace(drawn, is_labels=True))
    if not found.is_labels:
        raise SegscopeError(f"The {role} of {image.name} must be whole numbers.")
    labels = image.with_labels(labels_on(found, image), found.label_kind, found.classes)
    # Without its coarser levels, napari would load the whole plane of a slide's labels.
    levels = found.levels if found.shape == labels.shape and image.kind == "picture" else ()
    return replace(labels, name=f"{image.name}_{role}", levels=levels)
