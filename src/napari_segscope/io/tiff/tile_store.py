"""Opens any level of a TIFF pyramid as a Zarr array, for the layouts that `TiledPage` lacks."""

from pathlib import Path
from typing import Any

import tifffile
import zarr
from zarr.storage import WrapperStore


class _WithByteRanges(WrapperStore[Any]):
    """Serves byte ranges of a tile. zarr 3.5 asks for them, and tifffile's store refuses."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        tile = await super().get(key, prototype)
        if tile is None or byte_range is None:
            return tile
        return tile[byte_range.start : byte_range.end]


def open_level(path: Path, series: int, level: int) -> Any:
    """Return a level as an array that opens the file for each read."""
    store: Any = tifffile.imread(path, aszarr=True, series=series, level=level)
    return zarr.open(_WithByteRanges(store), mode="r")
