"""Reads boxes from a TIFF page that is stored in tiles, as the levels of most slides are.

Each tile is decoded by tifffile and copied straight into the result, on all cores. That is quicker
than tifffile's Zarr store, which also handles the other layouts.
"""

from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile

from napari_segscope.core.grid import Box, relative
from napari_segscope.core.lazy import tiles_of
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each


class TiledPage:
    """An array of (row, column[, sample]) that opens its file for each read."""

    def __init__(self, path: Path, page: Any) -> None:
        self._path = path
        self._page = page
        # tifffile makes the decoder on first use, which must happen while the file is open.
        self._decode = page.decode
        self._tiles_per_row = -(-page.imagewidth // page.tilewidth)
        self.chunks: tuple[int, ...] = (page.tilelength, page.tilewidth, *page.shape[2:])

    @classmethod
    def open(cls, path: Path, series_index: int, level_index: int) -> Self | None:
        """Open a level of a series. Return None unless it is one page of complete 2D tiles."""
        with tifffile.TiffFile(path) as file:
            level: Any = file.series[series_index].levels[level_index]
            page: Any = level.keyframe
            is_one_page = len(level.pages) == 1 and level.pages[0] is page and page.parent is file
            if not is_one_page or level.shape != page.shape or level.transform is not None:
                return None
            if not page.is_tiled or page.axes not in ("YX", "YXS"):
                return None
            # Some scanners leave out the tiles of bare glass. Such a page is left to tifffile,
            # which knows the colour to fill them with.
            if len(page.databytecounts) != np.prod(page.chunked) or not all(page.databytecounts):
                return None
            return cls(path, page) if all(page.dataoffsets) else None

    def __getitem__(self, index: tuple[int | slice, ...]) -> Array:
        """Read the pixels at an index of integers and slices, which has an entry for each axis."""
        rows, rows_in_box = _bounds(index[0], self._page.imagelength)
        columns, columns_in_box = _bounds(index[1], self._page.imagewidth)
        return self._read_box((rows, columns))[rows_in_box, columns_in_box, *index[2:]]

    def _read_box(self, box: Box) -> Array:
        page = self._page
        rows, columns = box
        shape = (rows.stop - rows.start, columns.stop - columns.start, *page.shape[2:])
        pixels = np.empty(shape, page.dtype)

        def copy_tile(part: Box) -> None:
            tile_row, top = divmod(part[0].start, page.tilelength)
            tile_column, left = divmod(part[1].start, page.tilewidth)
            tile = self._read_tile(tile_row * self._tiles_per_row + tile_column)
            target = pixels[relative(part, box)]
            height, width = target.shape[:2]
            target[...] = tile[top : top + height, left : left + width].reshape(target.shape)

        if pixels.size:
            run_each(copy_tile, tiles_of(box, self.chunks[:2]))
        return pixels

    def _read_tile(self, number: int) -> Array:
        """Decode one tile as (row, column, sample)."""
        page = self._page
        with self._path.open("rb") as file:
            file.seek(page.dataoffsets[number])
            encoded = file.read(page.databytecounts[number])
        if len(encoded) < page.databytecounts[number]:
            raise EOFError("The file ends within a tile.")
        tile, _, _ = self._decode(
            encoded, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader
        )
        # tifffile puts a depth axis of length 1 first.
        return np.asarray(tile[0])


def _bounds(index: int | slice, length: int) -> tuple[slice, int | slice]:
    """Split an index into the plain range to read, and the index to apply to what was read."""
    chosen = range(length)[index]
    if isinstance(chosen, int):
        return slice(chosen, chosen + 1), 0
    if not chosen:
        return slice(0, 0), slice(None)
    first, last = sorted((chosen[0], chosen[-1]))
    return slice(first, last + 1), slice(None, None, chosen.step)
