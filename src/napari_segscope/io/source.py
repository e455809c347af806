"""`Source`: an image that has been found but not yet read."""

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
    """The name and files of an image. It is small and picklable, so another process can read it."""

    name: str
    """The name that the `Scan` will have."""
    path: Path
    """The file or folder that represents the image."""
    files: tuple[Path, ...]
    """Every file that the image's content depends on."""
    number: int | None = None
    """The DICOM series number, or the image's index within a file that holds several."""
    description: str = ""
    """The instrument's free text. It is shown for choosing, and is never written to an output."""
    is_private: bool = field(default=False, kw_only=True)
    """Whether the paths may contain a patient's name, so that no output may show them."""

    @property
    def part(self) -> str:
        """The text that distinguishes this source from others with the same `files`."""
        return ""

    @property
    def anchor(self) -> Path:
        """A path that identifies this source uniquely, however it was found."""
        return self.path.resolve() / self.part

    @property
    def title(self) -> str:
        """The text under which the source is listed for the user."""
        return f"{self.number}: {self.description or self.name}"

    @property
    def keys(self) -> tuple[str, ...]:
        """The numbers and names by which the user may choose the source."""
        return str(self.number), self.description, self.name

    @abstractmethod
    def read_layers(self) -> list[Scan]:
        """Read the pixels: one `Scan`, or several where segments overlap."""

    def read(self) -> Scan:
        """Read the pixels as one array. Any problem with the files is raised here."""
        return single_layer(self.read_layers())

    def attached(self) -> list["Source"]:
        """Return the labels that are stored with the image."""
        return []

    def named(self, layers: list[Scan]) -> list[Scan]:
        """Validate the layers, and name them after the source: `name`, `name_2` and so on."""
        names = [self.name, *(f"{self.name}_{n}" for n in range(2, len(layers) + 1))]
        return [
            validate_scan(replace(layer, name=name))
            for layer, name in zip(layers, names, strict=True)
        ]

    def private(self, name: str) -> Self:
        """Return the same source under a name that hides the names of its files."""
        return replace(self, name=name, is_private=True)

    def without_names(self, message: str) -> str:
        """Remove the names of private files from a message. A file is given by its rank instead."""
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
        # A bare "1" or "T1" is taken for a file's name only at the start of the message.
        stem = re.escape(formats.stem_of(self.path))
        names = [re.escape(file.name) for file in files if not file.name.isdigit()]
        pattern = "|".join([rf"{stem}(\.\w+)+", *names, rf"^{stem}"])
        return opening + re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda _: self.name, message)


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the visible files at any depth, by name. An OME-Zarr folder counts as one file."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        # A symbolic link may lead back to a folder that was already listed.
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        stores = [name for name in folders if formats.is_zarr(Path(parent, name))]
        folders[:] = sorted(name for name in folders if name not in stores and _is_listed(name))
        yield from (Path(parent, name) for name in sorted(files + stores) if _is_listed(name))


def _is_listed(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(formats.ORIGINAL))
