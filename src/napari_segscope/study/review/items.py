"""The inputs of a review with their labels and verdicts, listed without reading the images."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.geometry.binding import labels_on, one_channel
from napari_segscope.io import formats
from napari_segscope.io.faults import require_present
from napari_segscope.io.guess import as_labels_if_they_are
from napari_segscope.io.listing import is_listing, read_listing
from napari_segscope.study.batch.inputs import without, without_outputs, without_segmentations
from napari_segscope.study.batch.naming import assign_names
from napari_segscope.study.batch.pairing import Ambiguous, marked_as, pair
from napari_segscope.study.batch.records import KEPT, Record, Records, content_of, size_of
from napari_segscope.study.batch.verdicts import Verdict, read_verdict
from napari_segscope.study.folder import without_labels


@dataclass(eq=False)
class Item:
    """One row of a review."""

    name: str
    """The NAME that a batch into the same folder gives it."""
    source: io.Source | None
    """None if the image has gone."""
    path: Path | None = None
    """Where its labels are saved, once that is settled. The file need not exist."""
    given: io.Source | None = None
    """Another program's labels."""
    verdict: Verdict = field(default_factory=Verdict)
    fault: str = ""
    """Why it could not be opened."""
    is_unsure: bool = False
    """Several files may be its labels, or its verdict cannot be read."""

    @property
    def status(self) -> str:
        """The verdict, or "missing" or "broken"."""
        if self.fault and self.verdict.status != "rejected":
            is_there = self.source is not None and self.source.path.exists()
            return "broken" if is_there else "missing"
        return self.verdict.status

    @property
    def has_labels(self) -> bool:
        """Whether any are on disk."""
        return self.given is not None or (self.path is not None and self.path.exists())

    def refresh(self, records: Records, record: Record) -> None:
        """Take up the verdict that is on disk, which may be another reviewer's."""
        self.path = records.out / record.output
        try:
            self.verdict = read_verdict(records.out, self.name).of(self.path)
        except SegscopeError as error:
            self.fault, self.is_unsure = str(error), True

    def read_image(self) -> io.Scan:
        """The image, under the item's name."""
        if self.source is None or self.is_unsure:
            raise SegscopeError(self.fault)
        return replace(self.source.read(), name=self.name, is_labels=False)

    def stored_labels(self) -> io.Scan | None:
        """Its labels as their file has them, if it has any."""
        if self.path is not None and self.path.exists():
            return one_channel(io.read(self.path))
        return None if self.given is None else one_channel(self.given.read())

    def read_labels(self, image: io.Scan) -> io.Scan | None:
        """Its labels on the image's grid, if it has any."""
        if (found := self.stored_labels()) is None:
            return None
        found = as_labels_if_they_are(replace(found, is_labels=True))
        if not found.is_labels:
            raise SegscopeError(f"The labels of {self.name} are not whole numbers.")
        labels = image.with_labels(labels_on(found, image), found.label_kind, found.classes)
        return replace(labels, name=f"{self.name}_labels")


def list_items(images: Sequence[Path], records: Records) -> list[Item]:
    """An item for each image, and for each that has labels here and has gone since."""
    progress.report("Listing the images")
    stored = records.without_thumbnails()
    outputs = {records.out / record.output for record in stored.values()}
    found = [each for each in _images(images) if not _is_in(each, outputs, records.out / KEPT)]
    present = io.find_scans(records.out) if records.out.is_dir() else []
    present = [each for each in present if not _is_in(each, outputs, records.out / KEPT)]
    outside = [each for each in found if not _is_in(each, set(), records.out)]
    sources = _without_companions(outside or found)
    if not sources and not stored:
        raise SegscopeError("There is no scan or picture among the images.")
    foreign = without(present, sources)
    names = assign_names(
        records,
        sources,
        (file for each in sources for file in (each.path, *each.files)),
        lambda at: _recogniser(sources[at]),
        paired=[each.path for each in foreign],
    )
    items = [Item(name, source) for name, source in zip(names, sources, strict=True)]
    if foreign and sources:
        _give_labels(items, sources, foreign, stored)
    gone = "Its image has been moved, renamed or deleted."
    items += [
        Item(name, None, fault=gone)
        for name in sorted(stored.keys() - set(names))
        if records.has_lost_its_input(stored[name])
    ]
    for item in (each for each in items if each.name in stored):
        item.refresh(records, stored[item.name])
    return items


def place_for(item: Item, image: io.Scan, out: Path) -> Path:
    """Where an item's labels go: over another program's, if their format can be written."""
    given = item.given
    if given and given.number is None and formats.suffix_of(given.path) in formats.WRITABLE:
        return given.path.parent.resolve() / given.path.name
    stems = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    paths = (out / f"{item.name}_labels{stem}{image.labels_suffix}" for stem in stems)
    return next(path for path in paths if not path.exists())  # another's file may have the name


def _images(paths: Sequence[Path]) -> Iterator[io.Source]:
    if len(paths) == 1:  # one among several is listed as missing
        require_present(paths[0])
    tables = [path for path in paths if is_listing(path)]
    listed = [row.input for table in tables for row in read_listing(table)]
    yield from without_outputs(io.find_scans([*listed, *(p for p in paths if p not in tables)]))


def _is_in(source: io.Source, files: set[Path], folder: Path) -> bool:
    path = source.path.resolve()
    return path in files or path.is_relative_to(folder)


def _without_companions(found: list[io.Source]) -> list[io.Source]:
    """Masks and labels among the images are no images, if each belongs to one."""
    found = without_labels(found)
    for role in ("truth", "mask"):
        if marked := marked_as(role, found):
            paired = pair(without(found, marked), marked, role)
            files = {each.anchor for each in paired if isinstance(each, io.Source)}
            found = [each for each in found if each.anchor not in files]
    return without_segmentations(found)


def _give_labels(
    items: list[Item], sources: list[io.Source], foreign: list[io.Source], stored: dict[str, Record]
) -> None:
    for item, found in zip(items, pair(sources, foreign, "truth"), strict=True):
        if isinstance(found, io.Source):
            item.given = found
        elif isinstance(found, Ambiguous) and item.name not in stored:
            item.fault, item.is_unsure = str(found), True


def _recogniser(source: io.Source) -> Callable[[Record], bool]:
    size, content = size_of(source), cache(lambda: content_of(source))
    return lambda record: record.size in (None, size) and record.content == content()
