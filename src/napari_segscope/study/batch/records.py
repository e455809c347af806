"""What a study's folder remembers of each input: the record of its labels, and the verdict."""

import json
import os
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats, migrations
from napari_segscope.io.digests import digest_of_files, digest_of_text, stamp_of_files
from napari_segscope.io.label_store import KEPT, digest_with_classes
from napari_segscope.io.recipes import recipe_text
from napari_segscope.io.sites import Site, joined_sites, site_around
from napari_segscope.io.source import files_under
from napari_segscope.study.batch.verdicts import Verdict

FOLDER = ".segscope"
_MARK_DIGITS = 2
# Parsing, migrating or validating a damaged file may raise any of these.
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError)


class InUseError(SegscopeError):
    """Somebody has the input open in Review."""


class HeadFacts(BaseModel):
    """What a method found out about a head that its labels do not show."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    contrast: str | None = None
    voxel_mm: tuple[float, ...] = ()
    figures: dict[str, float] = {}
    """From the method's report, such as `atlas_fit`."""


class Partner(BaseModel):
    """A file from another scan of the session, known by digests as a record's own input is."""

    model_config = ConfigDict(frozen=True)

    source: str
    trail: list[str]
    content: str


class KeptResult(BaseModel):
    """One of the named results that a recipe keeps beside its labels."""

    model_config = ConfigDict(frozen=True)

    output: str
    written: str
    """The digest of its file as the batch wrote it."""
    content: str
    """The digest of the image that it was made on."""
    made_from: list[str] = []
    """The names of the results that went into it."""


class Record(BaseModel):
    """One output. It holds no path: sources and contents are known by their digests."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[2] = 2
    source: str
    """The digest of the input's place. It is empty in a record that had to be rebuilt."""
    output: str
    """The name of the labels' file."""
    recipe: str = ""
    job: str = ""
    """The digest of recipe, version and inputs; empty until the output is complete."""
    written: str = ""
    """The digest of the labels' file as a batch wrote it, or as Review first found it."""
    version: str = ""
    """Of the release that made it."""
    method: str = ""
    trail: list[str] = []
    """A few bits for each folder on the way to the input, by which to see if it is still there."""
    is_site: bool = False
    """The input is a file a channel, and its place is that of the first."""
    content: str = ""
    """The digest of the image that the labels are for, if that is known."""
    size: int | None = None
    """Its bytes, which rule out most files without reading them."""
    stamp: str = ""
    """That of the image's files when they last had this content."""
    given: list[str] = []
    """The roles of the further files that the recipe had, such as "mask" and "channel"."""
    partners: dict[str, Partner] = {}
    """The lesions or the T1 that the recipe had, by their role."""
    kept: dict[str, KeptResult] = {}
    """The recipe's other results, by their names."""
    result_name: str = ""
    """What the recipe calls the labels themselves, such as "cells"."""
    made_from: list[str] = []
    """The names of the results that went into the labels."""
    stack_axis: int | None = None
    """The axis whose slices the recipe took by themselves, noted where it keeps results."""
    is_by_hand: bool = False
    """The labels are a reviewer's or another program's, so no batch replaces them."""
    is_private: bool = False
    """The name of the labels' file may be a patient's, and goes into no table."""
    warnings: list[str] | None = None
    """What the method had to say, if that was recorded."""
    failure: str = ""
    """Why the last attempt gave no labels."""
    measured: str = ""
    """The digest of the labels and their classes that `rows` describe."""
    is_partial: bool = False
    """The rows were made from corrected labels alone, and lack what needs the image."""
    named: dict[int, str] = {}
    """The class names that the method gave."""
    rows: list[dict[str, Any]] = []
    objects: str | None = None
    """A row an object, as CSV; empty for other labels, and None if that is still to be seen."""
    objects_file: str = ""
    """Of a slide: the file with the rows, of which `objects` then has only the headings."""
    quality: dict[str, float] | None = None
    """The figures of `study.quality`, once they are measured."""
    head: HeadFacts | None = None
    """For the methods that label heads. Earlier releases did not record it."""
    thumbnail: str = ""
    """A PNG, in base 64."""

    @property
    def outputs(self) -> list[str]:
        """The files of its labels and of its other results."""
        return [self.output, *(each.output for each in self.kept.values())]


def objects_path(out: Path, name: str) -> Path:
    """Where a record's `objects_file` lies."""
    return out / FOLDER / "objects" / Path(name).name


def content_of(source: io.Source) -> str:
    """A record's `content`, from every byte of the input."""
    return digest_of_files(source.files) + source.part


def size_of(source: io.Source) -> int:
    """A record's `size`."""
    return sum(file.stat().st_size for file in source.files if file.exists())


def stamp_of(source: io.Source) -> str:
    """A record's `stamp`."""
    return stamp_of_files(source.files) + source.part


class Records:
    """The records and verdicts of one folder, a file each, known by the NAME in `NAME_labels`.

    It remembers what it has seen of the inputs' folders, so make one for each piece of work.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.review_folder = out / FOLDER / "review"
        self._marked: dict[Path, dict[str, list[Path]]] = {}
        self._contents: dict[str, str] = {}
        # A record with many objects is megabytes long, and each save of its labels asks for it.
        self._last_read: tuple[object, Record] | None = None

    def names(self) -> list[str]:
        """Every name that has a record or a verdict."""
        files = [*(self.out / FOLDER).glob("*.json"), *self.review_folder.glob("*.json")]
        return sorted({path.stem for path in files})

    def read(self, name: str) -> Record | None:
        """The record of a name. Without one, its output counts as the user's own file."""
        path = self.out / FOLDER / f"{name}.json"
        try:
            key = name, stamp_of_files([path])
            if self._last_read is None or self._last_read[0] != key:
                stored = migrations.batch_record(json.loads(path.read_bytes()), self.out)
                self._last_read = key, Record.model_validate(stored)
        except (OSError, *_DAMAGE):
            return self._rebuilt(name)
        return self._last_read[1].model_copy()

    def without_thumbnails(self) -> dict[str, Record]:
        """Every record by its name, light enough to hold thousands."""
        records = ((name, self.read(name)) for name in self.names())
        return {name: each.model_copy(update={"thumbnail": ""}) for name, each in records if each}

    def write(self, name: str, record: Record) -> None:
        """Store a record."""
        with io.atomic_path(self.out / FOLDER / f"{name}.json") as draft:
            draft.write_text(record.model_dump_json(), encoding="utf-8")

    def read_verdict(self, name: str, record: Record | None) -> Verdict:
        """The verdict as it was stored. One that cannot be read must not pass for none."""
        try:
            stored = json.loads(self._verdict_path(name).read_bytes())
            image = record.content if record else ""
            return Verdict.model_validate(migrations.verdict(stored, image))
        except FileNotFoundError:
            return Verdict()
        except (OSError, *_DAMAGE) as error:
            raise SegscopeError(
                f"The review of {name} is damaged or from a later release; update napari-segscope, "
                f"or delete {FOLDER}/review/{name}.json to review it again."
            ) from error

    def write_verdict(self, name: str, verdict: Verdict) -> None:
        """Store a verdict."""
        with io.atomic_path(self._verdict_path(name)) as draft:
            draft.write_text(verdict.model_dump_json(), encoding="utf-8")

    def pin_verdict(self, name: str, record: Record) -> None:
        """Have a verdict state its image, before its record is given to another image."""
        with suppress(SegscopeError):
            if self._verdict_path(name).exists():
                self.write_verdict(name, self.read_verdict(name, record))

    def first_labels_path(self, output: Path) -> Path:
        """Where Review keeps the labels as first made, once they have been corrected."""
        return self.review_folder / "first" / output.name

    def _verdict_path(self, name: str) -> Path:
        return self.review_folder / f"{name}.json"

    def _rebuilt(self, name: str) -> Record | None:
        """What the verdict tells of a lost record, so that the verdict still finds its input."""
        if not self._verdict_path(name).exists():
            return None
        verdict = Verdict()
        with suppress(SegscopeError):
            verdict = self.read_verdict(name, None)
        files = [path for path in files_under(self.out) if formats.suffix_of(path)]
        own = [path for path in files if formats.stem_of(path) == f"{name}_labels"]
        seen = (path for path in files if digest_of_files([path]) == verdict.labels)
        output = own[0] if own else next(seen, self.out / f"{name}_labels.tif")
        return Record(
            source="",
            output=output.relative_to(self.out).as_posix(),
            content=verdict.image,
            is_by_hand=True,
            is_private=not own,
        )

    def keep_recipe(self, recipe: io.Recipe) -> str:
        """Store a recipe with a copy of any model, to run it again later. Returns its digest."""
        digest = digest_of_text(recipe_text(recipe))
        path = self._recipe_path(digest)
        if not path.exists():
            io.write_recipe(path, recipe, copy_models=True)
        return digest

    def read_recipe(self, digest: str) -> io.Recipe | None:
        """The recipe of a record, if it was stored."""
        path = self._recipe_path(digest)
        return io.read_recipe(path) if path.exists() else None

    def _recipe_path(self, digest: str) -> Path:
        return self.out / FOLDER / "recipes" / f"{digest[:16]}.toml"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other batches into this folder waiting."""
        (self.out / FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / FOLDER / "lock"):
            yield

    def hold(self, name: str) -> FileLock:
        """Keep reviewers and batches from an input, until the lock is released or we end."""
        lock = FileLock(self.review_folder / "locks" / name, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InUseError(f"Somebody else has {name} open.") from None
        return lock

    def is_measured(self, record: Record) -> bool:
        """Whether a record's rows describe its labels as they are now."""
        if record.objects_file and not zipfile.is_zipfile(
            objects_path(self.out, record.objects_file)
        ):
            return False
        return record.measured == digest_with_classes(self.out / record.output)

    def knows_labels(self, name: str, record: Record) -> bool:
        """Whether its labels' file is as a batch or Review last saw it, or it never had one."""
        output = self.out / record.output
        if not output.exists():
            return not record.written
        known = {record.written}
        with suppress(SegscopeError):
            known.add(self.read_verdict(name, record).labels)
        return digest_of_files([output]) in known or self.is_measured(record)

    def sweep_drafts(self, record: Record) -> None:
        """Delete what a killed run had written of an output, which may be gigabytes."""
        output = self.out / record.output
        for hidden in output.parent.glob(f"{FOLDER}-*"):
            if (hidden / output.name).exists():
                shutil.rmtree(hidden, ignore_errors=True)

    def outputs(self) -> set[Path]:
        """The files that batches have written here, or set aside."""
        names = self.names()
        kept = (self.out / KEPT).glob("*_labels_*") if names else ()
        records = filter(None, map(self.read, names))
        return {*kept, *(self.out / output for record in records for output in record.outputs)}

    def content_now(self, source: io.Source, record: Record | None = None) -> str | None:
        """An input's `content`, without reading it where a stamp allows. None if it has gone."""
        if not source.path.exists():
            return None
        stamp = stamp_of(source)
        if record is not None and record.stamp == stamp:
            return record.content
        if stamp not in self._contents:
            try:
                self._contents[stamp] = content_of(source)
            except OSError:
                return None
        return self._contents[stamp]

    def is_for_another_image(self, record: Record, source: io.Source) -> bool:
        """Whether an input is known to have other content than the record was made from."""
        return bool(record.content) and self.content_now(source, record) not in (
            None,
            record.content,
        )

    def whereabouts(self, source: io.Source) -> dict[str, Any]:
        """The fields that say where a record's input lies."""
        place = {"source": self.identity(source), "trail": self._trail(source)}
        return place | {"is_site": isinstance(source, Site)}

    def with_sites(
        self, sources: Sequence[io.Source], stored: Mapping[str, Record], join: bool | None
    ) -> list[io.Source]:
        """The sources with each site as one, unless this folder has labels for its single files."""
        is_site = {record.source: record.is_site for record in stored.values()}
        contents = {record.content for record in stored.values() if record.is_site}

        def earlier(site: Site) -> bool | None:
            at_first, *at_others = (is_site.get(self.identity(each)) for each in site.members)
            if at_first is None and not any(each is False for each in at_others):
                # The images may have been moved since.
                return True if contents and self.content_now(site) in contents else None
            return bool(at_first)

        return joined_sites(sources, join, earlier)

    def identity(self, source: io.Source) -> str:
        """Tells inputs of one name apart, also after the study is moved as a whole."""
        return self._identity_of(source.anchor)

    def find_input(self, record: Record | Partner) -> Path | None:
        """The anchor of whatever lies where a record's input lay, if anything does."""
        places = [self.out] if record.trail else []
        for mark in record.trail:
            if mark == os.pardir:
                places = [places[0].parent]
            else:
                places = [each for place in places for each in self._by_mark(place).get(mark, ())]
        return next((each for each in places if self._identity_of(each) == record.source), None)

    def find_source(self, record: Record | Partner) -> io.Source | None:
        """The scan that lies where a record's input lay, if there is one."""
        with suppress(OSError, SegscopeError):
            anchor = self.find_input(record)
            if anchor is not None and isinstance(record, Record) and record.is_site:
                return site_around(anchor)
            if anchor is not None:
                sources = io.find_scans(anchor.parent if formats.is_dicom_file(anchor) else anchor)
                return next((e for e in sources if self.identity(e) == record.source), None)
        return None

    def _trail(self, source: io.Source) -> list[str]:
        """Each mark fits countless names, and so gives none away."""
        parts = self._way_to(source.anchor).parts
        is_on_another_drive = Path(*parts).is_absolute()
        return [] if is_on_another_drive else [p if p == os.pardir else _mark(p) for p in parts]

    def _by_mark(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._marked:
            entries = defaultdict(list)
            for each in folder.iterdir() if folder.is_dir() else ():
                entries[_mark(each.name)].append(each)
            self._marked[folder] = entries
        return self._marked[folder]

    def _identity_of(self, anchor: Path) -> str:
        return digest_of_text(str(self._way_to(anchor)))

    def _way_to(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self.out)) if path.anchor == self.out.anchor else path


def _mark(name: str) -> str:
    return digest_of_text(name)[:_MARK_DIGITS]
