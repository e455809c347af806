"""A scan that has been found but not yet read."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.errors import validate_scan
from napari_segscope.io.segments import single_layer


@dataclass(frozen=True)
class Source(ABC):
    """Small and picklable, so that another process can read it."""

    name: str
    """The name that its `Scan` will have."""
    path: Path
    """The file or folder that stands for it."""
    files: tuple[Path, ...]
    """Every file whose content it depends on."""
    number: int | None = None
    """Which series of its folder, or which image of its file from 0, where that matters."""
    description: str = ""
    """The instrument's free text. It is for choosing, and goes into no output."""
    is_private: bool = field(default=False, kw_only=True)
    """Its files and folders may be named after a patient, so no output or message names them."""

    @property
    def part(self) -> str:
        """What tells it from other sources that have the same `files`."""
        return ""

    @property
    def anchor(self) -> Path:
        """One path that stands for it alone, however it was found."""
        return self.path.resolve() / self.part

    @property
    def title(self) -> str:
        """How it is offered to a person."""
        return f"{self.number}: {self.description or self.name}"

    @property
    def keys(self) -> tuple[str, ...]:
        """What a person may choose it by."""
        return str(self.number), self.description, self.name

    @abstractmethod
    def read_layers(self) -> list[Scan]:
        """Read the pixels: one `Scan`, or several where segments overlap."""

    def read(self) -> Scan:
        """Read the pixels as one array. Whatever is wrong with the files shows here."""
        return single_layer(self.read_layers())

    def attached(self) -> list["Source"]:
        """The labels that are stored with it."""
        return []

    def named(self, layers: list[Scan]) -> list[Scan]:
        """Its layers, checked, under its name and from the second on with their number."""
        names = [self.name, *(f"{self.name}_{n}" for n in range(2, len(layers) + 1))]
        return [validate_scan(replace(s, name=name)) for s, name in zip(layers, names, strict=True)]

    def private(self, name: str) -> Self:
        """The same scan under a name that stands in for those of its files."""
        return replace(self, name=name, is_private=True)

    def without_names(self, message: str) -> str:
        """A message about the files that, if they are private, tells each by its place."""
        if not self.is_private:
            return message
        files = sorted(self.files)
        for folder in {file.parent for file in (self.path, *files) if file.parent.name}:
            message = message.replace(f"{folder}{os.sep}", "")
        opening = ""
        for place, file in enumerate(files, 1):
            if message.startswith(f"{file.name} "):
                among = f"File {place} of the {len(files)} in {self.name}, sorted by name,"
                opening = among if len(files) > 1 else self.name
                message = message.removeprefix(file.name)
                break
        # Anywhere but at the start, a bare "1" or "T1" is not the name of a file.
        stem = re.escape(formats.stem_of(self.path))
        names = [re.escape(file.name) for file in files if not file.name.isdigit()]
        pattern = "|".join([rf"{stem}(\.\w+)+", *names, rf"^{stem}"])
        return opening + re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda _: self.name, message)


def files_under(folder: Path) -> Iterator[Path]:
    """The files at any depth, by name, without hidden ones. An OME-Zarr folder counts as a file."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        stores = [name for name in folders if formats.is_zarr(Path(parent, name))]
        folders[:] = sorted(name for name in folders if name not in stores and _is_listed(name))
        yield from (Path(parent, name) for name in sorted(files + stores) if _is_listed(name))


def _is_listed(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(formats.ORIGINAL))
