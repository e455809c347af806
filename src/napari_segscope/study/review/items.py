"""One row of a review: an image, where its labels are, and how they stand."""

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
from napari_segscope.study.batch.records import Record, Records, content_of, stamp_of
from napari_segscope.study.batch.state import MISSING, InputState, state_of
from napari_segscope.study.batch.verdicts import Verdict


@dataclass(frozen=True, eq=False)
class ReadImage:
    """An image, with the digest and the stamp of the very files that it was read from."""

    scan: io.Scan
    content: str
    stamp: str


@dataclass(frozen=True, eq=False)
class ReadLabels:
    """Labels as their file has them, if there are any, with how they stand on a `ReadImage`."""

    scan: io.Scan | None
    digest: str
    stamp: str
    state: InputState


@dataclass(eq=False)
class Item:
    """An input of a review."""

    name: str
    """The NAME that a batch into the same folder gives it."""
    source: io.Source | None
    """None if the image has gone."""
    listed: PairedInput | None = None
    """The mask, the reference and the channels that a list gives it."""
    given: io.Source | None = None
    """Another program's labels."""
    path: Path | None = None
    """Where its labels are saved, once that is settled. The file need not exist."""
    state: InputState = field(default_factory=InputState)
    fault: str = ""
    """Why it could not be opened."""
    doubt: str = ""
    """Why it is not known which its labels are, or what was said of them."""
    stamp: str = ""
    """That of its image's files when it was listed."""
    n_objects: int = 0
    """As last measured."""
    lock: threading.RLock = field(default_factory=threading.RLock, repr=False)
    """Keeps a thread that reads the verdict from overtaking one that writes it."""

    @property
    def verdict(self) -> Verdict:
        """The verdict, as far as it holds for the image and the labels as they are."""
        return self.state.verdict

    @property
    def status(self) -> str:
        """The verdict, or "failed", "changed", "missing" or "broken"."""
        return self.state.with_fault(self.doubt or self.fault).status

    @property
    def warnings(self) -> tuple[str, ...]:
        """The reason for a status that is no verdict, or else what the method had to say."""
        return self.state.with_fault(self.doubt or self.fault).warnings

    @property
    def can_be_opened(self) -> bool:
        """Whether nothing is known to stand in the way."""
        return not (self.fault or self.doubt or self.state.problem == "missing")

    @property
    def has_labels(self) -> bool:
        """Whether any are on disk."""
        return self.given is not None or (self.path is not None and self.path.exists())

    @property
    def has_other_files(self) -> bool:
        """Whether its image's files have been written, moved or deleted since it was listed."""
        return self.source is not None and stamp_of(self.source) != self.stamp

    def refresh(self, records: Records, record: Record | None) -> None:
        """Take up what is on disk, which may be another reviewer's or a batch's."""
        content = None
        if self.source is not None and record is not None:
            content = records.content_now(self.source, record)
        elif self.source is not None and self.source.path.exists():
            content = ""
        if record is not None:
            self.follow(records, record)
        with self.lock:
            try:
                self.state = state_of(records, self.name, record, content)
            except SegscopeError as error:
                self.doubt = str(error)

    def follow(self, records: Records, record: Record) -> None:
        """Take from its record where its labels are."""
        self.path = records.out / record.output
        self.n_objects = sum(row.get("regions", 0) for row in record.rows)

    def note_fault(self, message: str) -> None:
        """Remember why it could not be opened, in words that a table may hold."""
        sources = [each for each in (self.source, self.given) if each is not None]
        self.fault = without_folders(message, sources)

    def read_image(self, records: Records) -> ReadImage:
        """The image, under the item's name."""
        if self.source is None or self.doubt:
            raise SegscopeError(self.doubt or MISSING)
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
        """Its labels, and the verdict as it holds for these very labels on this very image."""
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
            # Labels that have been saved again meanwhile have a standing of their own.
            if stamp == stamp_of_files(files):
                self.state = state
        return ReadLabels(scan, digest, stamp, state)

    def stored_labels(self) -> io.Scan | None:
        """Its labels as their file has them, if it has any."""
        if self.path is not None and self.path.exists():
            return one_channel(io.read(self.path))
        return None if self.given is None else one_channel(self.given.read())


def on_image(stored: io.Scan, image: io.Scan, role: str = "labels") -> io.Scan:
    """Labels from a file on their image's grid, with their kind, and named after the image."""
    found = as_labels_if_they_are(replace(one_channel(stored.drawn_on(image)), is_labels=True))
    if not found.is_labels:
        raise SegscopeError(f"The {role} of {image.name} must be whole numbers.")
    labels = image.with_labels(labels_on(found, image), found.label_kind, found.classes)
    # Without its coarser levels, napari would load the whole plane of a slide's labels.
    levels = found.levels if found.shape == labels.shape and image.kind == "picture" else ()
    return replace(labels, name=f"{image.name}_{role}", levels=levels)
