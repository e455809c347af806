"""A folder of finished tiles."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from napari_segscope.io.atomic import atomic_path


@dataclass(frozen=True)
class TileFolder:
    """A `TileCache` with a file for each tile. The folder is made with the first."""

    path: Path

    def get(self, key: str) -> bytes | None:
        """What was kept under a key, if anything."""
        file = self.path / key
        return file.read_bytes() if file.is_file() else None

    def put(self, key: str, data: bytes) -> None:
        """Keep data, whole or not at all."""
        with atomic_path(self.path / key) as draft:
            draft.write_bytes(data)

    def delete(self) -> None:
        """Remove it, once its tiles are no longer needed."""
        shutil.rmtree(self.path, ignore_errors=True)
