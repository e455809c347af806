"""Keeps the finished tiles of a slide in a folder, so that an interrupted run can resume."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from napari_segscope.io.atomic import atomic_path


@dataclass(frozen=True)
class TileFolder:
    """A `TileCache` with a file for each tile. The folder is made when the first is stored."""

    path: Path

    def get(self, key: str) -> bytes | None:
        """Return the data that is stored under a key, or None."""
        file = self.path / key
        return file.read_bytes() if file.is_file() else None

    def put(self, key: str, data: bytes) -> None:
        """Store data atomically under a key."""
        with atomic_path(self.path / key) as draft:
            draft.write_bytes(data)

    def delete(self) -> None:
        """Remove the folder, once its tiles are no longer needed."""
        shutil.rmtree(self.path, ignore_errors=True)
