"""What a batch remembers in its output folder, so that it can carry on and overwrites nothing."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.io.classes import classes_path
from napari_segscope.io.recipes import recipe_text

FOLDER = ".segscope"
KEPT = "kept"
"""The subfolder to which labels that somebody edited are moved before they are made anew."""
_MARK_DIGITS = 2


class Record(BaseModel):
    """One output. It holds no path: sources and contents are known by their digests."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    format: Literal[1] = 1
    source: str
    output: str
    """The name of the labels' file."""
    recipe: str = ""
    job: str = ""
    """The digest of recipe, version and inputs; empty until the output is complete."""
    written: str = ""
    """The digest of the labels' file as it was last written."""
    version: str = "0.1.0"
    """Of the release that made it."""
    method: str = ""
    trail: list[str] = []
    """A few bits for each folder on the way to the input, by which to see if it is still there."""
    content: str = ""
    """The digest of the input's files."""
    size: int | None = None
    """Their bytes, which rule out most files without reading them."""
    given: list[str] = []
    """The roles of the further files that the recipe had, such as "mask" and "channel"."""
    is_by_hand: bool = False
    """The labels are a reviewer's or another program's, so no batch replaces them."""
    is_private: bool = False
    """The name of the labels' file may be a patient's, and goes into no table."""
    measured: str = ""
    """The digest of the labels and their classes that `rows` describe."""
    is_partial: bool = False
    """The rows were made from corrected labels alone, and lack what needs the image."""
    named: dict[int, str] | None = None
    """The class names that the method gave."""
    rows: list[dict[str, Any]] = []
    objects: str | None = None
    """A row an object, as CSV; empty for other labels. Release 0.1.0 did not measure them."""
    quality: dict[str, float] | None = None
    """The figures of `study.quality`. Release 0.1.0 did not measure them."""
    thumbnail: str = ""
    """A PNG, in base 64."""


def digest_of_text(*parts: str) -> str:
    """A digest of some texts."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """A digest of the contents of files, and of all files in folders."""
    digests = []
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            progress.checkpoint()
            if file.is_file():
                with file.open("rb") as stream:
                    digests.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest_of_text(*digests)


def digest_of_labels(path: Path) -> str:
    """A digest of a labels file with its classes."""
    return digest_of_files([path, classes_path(path)])


def content_of(source: io.Source) -> str:
    """A record's `content`."""
    return digest_of_files(source.files) + source.part


def size_of(source: io.Source) -> int:
    """A record's `size`."""
    return sum(file.stat().st_size for file in source.files if file.exists())


class Records:
    """The records of one output folder, a file each, known by the NAME in `NAME_labels`."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self._marked: dict[Path, dict[str, list[Path]]] = {}

    def read(self, name: str) -> Record | None:
        """The record of a name. Without a sound one, its output counts as the user's own file."""
        try:
            return Record.model_validate_json((self.out / FOLDER / f"{name}.json").read_bytes())
        except (OSError, ValidationError):
            return None

    def without_thumbnails(self) -> dict[str, Record]:
        """Every sound record by its name, light enough to hold thousands."""
        records = ((name, self.read(name)) for name in self.names())
        return {name: each.model_copy(update={"thumbnail": ""}) for name, each in records if each}

    def write(self, name: str, record: Record) -> None:
        """Store a record."""
        with io.atomic_path(self.out / FOLDER / f"{name}.json") as draft:
            draft.write_text(record.model_dump_json(), encoding="utf-8")

    def keep_recipe(self, recipe: io.Recipe) -> str:
        """Store a recipe with a copy of any model, to run it again later. Returns its digest."""
        digest = digest_of_text(recipe_text(recipe))
        if not (path := self._recipe_path(digest)).exists():
            io.write_recipe(path, recipe, copy_models=True)
        return digest

    def read_recipe(self, digest: str) -> io.Recipe | None:
        """The recipe of a record, if it was stored."""
        return io.read_recipe(path) if (path := self._recipe_path(digest)).exists() else None

    def _recipe_path(self, digest: str) -> Path:
        return self.out / FOLDER / "recipes" / f"{digest[:16]}.toml"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other batches into this folder waiting."""
        (self.out / FOLDER).mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / FOLDER / "lock"):
            yield

    def is_current(self, record: Record) -> bool:
        """Whether a record's rows describe its labels as they are now."""
        output = self.out / record.output
        if not record.measured:  # release 0.1.0 measured only what it wrote
            return record.written == digest_of_files([output])
        return record.measured == digest_of_labels(output)

    def sweep_drafts(self, record: Record) -> None:
        """Delete what a killed run had written of an output, which may be gigabytes."""
        for hidden in self.out.glob(f"{FOLDER}-*"):
            if (hidden / record.output).exists():
                shutil.rmtree(hidden, ignore_errors=True)

    def names(self) -> list[str]:
        """Every name that has a record."""
        return sorted(path.stem for path in (self.out / FOLDER).glob("*.json"))

    def outputs(self) -> set[Path]:
        """The files that batches have written here, or set aside."""
        names = self.names()
        kept = (self.out / KEPT).glob("*_labels_*") if names else ()
        records = filter(None, map(self.read, names))
        return {*kept, *(self.out / record.output for record in records)}

    def whereabouts(self, source: io.Source, content: str | None = None) -> dict[str, Any]:
        """The fields by which a record knows its input, also after that has moved."""
        place = {"source": self.identity(source), "trail": self.trail(source)}
        return place | {"content": content or content_of(source), "size": size_of(source)}

    def identity(self, source: io.Source) -> str:
        """Tells inputs of one name apart, also after the study is moved as a whole."""
        return digest_of_text(str(self._way_to(source.anchor)))

    def trail(self, source: io.Source) -> list[str]:
        """A record's `trail`. Each mark fits countless names, and so gives none away."""
        parts = self._way_to(source.anchor).parts
        is_on_another_drive = Path(*parts).is_absolute()
        return [] if is_on_another_drive else [p if p == os.pardir else _mark(p) for p in parts]

    def has_lost_its_input(self, record: Record) -> bool:
        """Whether the input that a record was made from has been moved, renamed or deleted."""
        places = [self.out] if record.trail else []
        for mark in record.trail:
            try:
                places = (
                    [places[0].parent]
                    if mark == os.pardir
                    else [each for place in places for each in self._by_mark(place).get(mark, ())]
                )
            except OSError:
                return False
        return all(digest_of_text(str(self._way_to(each))) != record.source for each in places)

    def _by_mark(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._marked:
            entries = defaultdict(list)
            for each in folder.iterdir() if folder.is_dir() else ():
                entries[_mark(each.name)].append(each)
            self._marked[folder] = entries
        return self._marked[folder]

    def _way_to(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self.out)) if path.anchor == self.out.anchor else path


def _mark(name: str) -> str:
    return digest_of_text(name)[:_MARK_DIGITS]
