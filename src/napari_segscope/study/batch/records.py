"""What a batch remembers in its output folder, so that it can carry on and overwrites nothing."""

import hashlib
import itertools
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series

FOLDER = ".segscope"
KEPT = "kept"
"""The subfolder to which labels that somebody edited are moved before they are made anew."""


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
    rows: list[dict[str, Any]] = []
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


def anchor_of(source: io.Source) -> Path:
    """One path that stands for an input, however it was found.

    A DICOM series may share its folder, and its name depends on the others in the batch.
    """
    return (min(source.files) if isinstance(source, Series) else source.path).resolve()


class Records:
    """The records of one output folder, a file each, known by the NAME in `NAME_labels`."""

    def __init__(self, out: Path) -> None:
        self.out = out

    def read(self, name: str) -> Record | None:
        """The record of a name. Without a sound one, its output counts as the user's own file."""
        try:
            return Record.model_validate_json((self.out / FOLDER / f"{name}.json").read_bytes())
        except (OSError, ValidationError):
            return None

    def write(self, name: str, record: Record) -> None:
        """Store a record."""
        with io.atomic_path(self.out / FOLDER / f"{name}.json") as draft:
            draft.write_text(record.model_dump_json(), encoding="utf-8")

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
        return {*kept, *(self.out / r.output for name in names if (r := self.read(name)))}

    def identity(self, source: io.Source) -> str:
        """Tells inputs of one name apart, also after the study is moved as a whole."""
        path = anchor_of(source)
        place = os.path.relpath(path, self.out) if path.anchor == self.out.anchor else str(path)
        return digest_of_text(place)

    def assign(self, sources: Sequence[io.Source], protected: Iterable[Path]) -> list[str]:
        """A NAME for each source: the one it had, or else one whose output is nobody else's."""
        known = {record.source: name for name in self.names() if (record := self.read(name))}
        here = {path for path in map(Path.resolve, protected) if path.parent == self.out}
        barred = {formats.stem_of(path).casefold() for path in here}
        present = {formats.stem_of(path).casefold() for path in self.out.glob("*")}
        taken = barred | present | {f"{name}_labels".casefold() for name in known.values()}
        stems = _telling_names(sources)
        wanted = {stem.casefold() for stem in stems}
        names = []
        for source, stem in zip(sources, stems, strict=True):
            name = known.get(self.identity(source))
            if name is None or f"{name}_labels".casefold() in barred:
                numbered = (f"{stem}_{n}" for n in itertools.count(2))
                options = itertools.chain(
                    [stem], (each for each in numbered if each.casefold() not in wanted)
                )
                name = next(each for each in options if f"{each}_labels".casefold() not in taken)
            taken.add(f"{name}_labels".casefold())
            names.append(name)
        return names


def _telling_names(sources: Sequence[io.Source]) -> list[str]:
    """Each source's name, followed by its folder where that tells it from others of that name."""
    folders = defaultdict(list)
    for source in sources:
        folders[source.name.casefold()].append(set(source.path.parent.parts))
    shared = {name: set.intersection(*parts) for name, parts in folders.items()}

    def telling(source: io.Source) -> str:
        if isinstance(source, Series):
            return source.name  # the folders above a DICOM series often name the patient
        own = [p for p in source.path.parent.parts[1:] if p not in shared[source.name.casefold()]]
        return "_".join([source.name, *own])

    # A name from an old archive may hold bytes that are no text.
    return [re.sub(r"[\ud800-\udfff]", "_", telling(source)) for source in sources]
