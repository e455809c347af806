"""A scan that has been found but not yet read."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats


@dataclass(frozen=True)
class Source(ABC):
    """Small and picklable, so that another process can read it."""

    name: str
    """The name that its `Scan` will have."""
    path: Path
    """The file or folder that stands for it."""
    files: tuple[Path, ...]
    """Every file whose content it depends on."""

    @abstractmethod
    def read(self) -> Scan:
        """Read the pixels. Whatever is wrong with the files shows here."""


def files_under(folder: Path) -> Iterator[Path]:
    """The files at any depth, by name, without hidden ones. An OME-Zarr folder counts as a file."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        stores = [name for name in folders if name.lower().endswith(formats.ZARR)]
        folders[:] = sorted(name for name in folders if name not in stores and name[0] != ".")
        yield from (Path(parent, name) for name in sorted(files + stores) if name[0] != ".")
