"""Reads the images of a TIFF file. A pyramid or a slide is read lazily, tile by tile.

The terms are tifffile's. A "page" is one stored plane, a "series" is the pages that form one array,
and its "keyframe" is the page that describes them. For the axis letters, see `io.axes`.
"""

from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.axes import Axes
from napari_segscope.io.colours import holds_ids
from napari_segscope.io.errors import (
    BEST_DEFLATE_RATIO,
    damaged_error,
    explain_errors,
    require_plausible_size,
    unsupported_error,
)
from napari_segscope.io.label_metadata import labels_from_metadata
from napari_segscope.io.tiff import metadata, values
from napari_segscope.io.tiff.tiled_page import TiledPage

# These are the highest ratios of TIFF's compressions: none, LZW, two codes for Deflate, PackBits.
_BEST_RATIO = {1: 1, 5: 4096, 8: BEST_DEFLATE_RATIO, 32946: BEST_DEFLATE_RATIO, 32773: 64}
_BEST_OTHER_RATIO = 2**15
# A header that claims at most this many bytes is believed, however small its file is.
_HARMLESS_BYTES = 2**26
# Slide scanners give these names to the snapshots that they store after the slide.
_PREVIEWS = ("thumbnail", "label", "macro", "map", "overview", "label image", "macro image")
# tifffile uses these axis letters for regions, mosaic tiles and stage positions.
_POSITIONS = "RMP"
# tifffile's axes of wavelength (E) and lifetime (H) are read as channels.
_AS_CHANNELS = str.maketrans("EH", "CC")


class _Image(NamedTuple):
    """One image of a file: a series, or one stage position within a series."""

    series: int
    position: tuple[int | slice, ...]
    """The index that selects the image from the array of its series."""


def titles(path: Path) -> list[str]:
    """Return the name of each image in the file."""
    with tifffile.TiffFile(path) as file:
        return [file.series[image.series].name for image in _images(file)]


def read(path: Path, number: int = 0) -> list[Scan]:
    """Read one image as (time, channel, z, y, x), without the axes that it lacks."""
    with tifffile.TiffFile(path) as file:
        return _read_image(file, path, number)


def read_saved_labels(path: Path) -> Scan | None:
    """Return the labels of a file that holds only labels that Segscope saved, and else None."""
    with tifffile.TiffFile(path) as file:
        if len(_images(file)) != 1 or metadata.LABEL_METADATA_TAG not in file.pages.first.tags:
            return None
        (scan,) = _read_image(file, path, 0)
    return scan if scan.is_labels else None


def _read_image(file: tifffile.TiffFile, path: Path, number: int) -> list[Scan]:
    images = _images(file)
    if not images:
        raise damaged_error(path)
    index, position = images[number]
    series = file.series[index]
    page = file.series[index].keyframe
    _require_whole(file, series, path)
    letters = "".join(letter for letter in series.axes if letter not in _POSITIONS)
    letters = letters.translate(_AS_CHANNELS)
    label_metadata = page.tags.valueof(metadata.LABEL_METADATA_TAG)
    if _stays_on_disk(series):
        levels = [_lazy(path, index, n, each)[position] for n, each in enumerate(series.levels)]
        letters = letters.replace("S", values.sample_letter(page))
    else:
        require_plausible_size(path, series.shape, page.bitspersample / 8, _capacity(series))
        if _is_stack_of_pages(file):
            data = file.asarray(key=slice(None))
            letters = f"Z{letters}"
        else:
            data = series.asarray()[position]
        labels = labels_from_metadata(data, label_metadata) if label_metadata else None
        if labels is not None:
            return [labels]
        if _are_planes(file, data, letters):
            letters = letters.replace("S", "Q" if len(letters) == 3 else "C")
        else:
            data, letters = values.interpreted(data, letters, page, path)
        levels = [data]
    # In an RGB file, what ImageJ calls channels are the planes of a stack. Q is an unnamed axis.
    if "S" in letters and file.is_imagej:
        letters = letters.replace("C", "Q")
    axes = Axes.of(letters, levels[0].shape, path)
    data, *coarser = map(axes.arranged, levels)
    size = metadata.read_pixel_size(file, series, axes.space)
    scan = Scan.picture(data, channel_axis=axes.channel_axis, levels=tuple(coarser), **size)
    if "C" not in axes.kept:
        return [scan]
    return [replace(scan, channel_names=metadata.channel_names(file, series, scan.n_channels))]


def is_slide(path: Path) -> bool:
    """Return whether a file has a plane that is labelled tile by tile. Only headers are read."""
    with explain_errors(path), tifffile.TiffFile(path) as file:
        return any(_stays_on_disk(each) and _is_large(each.keyframe) for each in file.series)


def _stays_on_disk(series: Any) -> bool:
    """Return whether a series is read lazily."""
    page = series.keyframe
    # Our own labels are loaded, so that they can be painted on.
    is_tiled_slide = (
        page.is_tiled and _is_large(page) and metadata.LABEL_METADATA_TAG not in page.tags
    )
    return bool((series.is_pyramidal or is_tiled_slide) and values.is_plain(page))


def _is_large(page: Any) -> bool:
    return lazy.is_slide((page.imagelength, page.imagewidth))


def _images(file: tifffile.TiffFile) -> list[_Image]:
    """List each position of each series, except previews and series stored in other files."""
    images = []
    for index, series in enumerate(file.series[:1] if _is_stack_of_pages(file) else file.series):
        is_preview = series.keyframe.is_reduced or series.name.lower() in _PREVIEWS
        if is_preview and series.size < max(each.size for each in file.series):
            continue
        if file.is_ome and not any(page is not None and page.parent is file for page in series):
            continue
        lengths = [
            n if letter in _POSITIONS else 1
            for letter, n in zip(series.axes, series.shape, strict=True)
        ]
        for at in np.ndindex(*lengths):
            sides = zip(series.axes, at, strict=True)
            position = tuple(n if letter in _POSITIONS else slice(None) for letter, n in sides)
            images.append(_Image(index, position))
    return images


def _is_stack_of_pages(file: tifffile.TiffFile) -> bool:
    """Return whether the file is a stack that was written plane by plane, as separate series."""
    shapes = {(series.shape, series.dtype) for series in file.series}
    is_described = file.is_ome or "axes" in (file.shaped_metadata or [{}])[0]
    return not is_described and len(shapes) == 1 and 1 < len(file.series) == len(file.pages)


def _are_planes(file: tifffile.TiffFile, data: Array, letters: str) -> bool:
    """Return whether the samples of an RGB image are really the planes of a stack.

    tifffile marks three or four planes as RGB if the writer names no axes.
    """
    described = (file.shaped_metadata or [{"axes": ""}])[0]
    if "axes" in described or not letters.endswith("SYX") or not values.is_plain(file.pages.first):
        return False
    is_marked = file.pages.first.photometric == tifffile.PHOTOMETRIC.RGB
    return is_marked and (data.dtype != np.uint8 or _could_be_labels(data))


def _could_be_labels(planes: Array) -> bool:
    return bool(planes.min() == 0) and holds_ids(planes, is_background_blank=True)


def _capacity(series: Any) -> float:
    """Return the most bytes of pixels that the files of a series can hold."""
    pages = [page for page in series if page is not None] if series.is_multifile else []
    files = {series.keyframe.parent} | {page.parent for page in pages}
    ratio = _BEST_RATIO.get(series.keyframe.compression, _BEST_OTHER_RATIO)
    return float(max(ratio * sum(file.filehandle.size for file in files), _HARMLESS_BYTES))


def _require_whole(file: tifffile.TiffFile, series: Any, path: Path) -> None:
    """Refuse a truncated stack, for which tifffile only logs and returns the remaining planes."""
    page = series.keyframe
    handle = file.filehandle
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unsupported_error(
            path, f"the compression {getattr(page.compression, 'name', page.compression)}"
        )
    planes = series.size // page.size
    promised = (file.imagej_metadata or {}).get("images", planes) if not file.is_ome else 0
    # In a complete file, the last page points to offset 0 as the next page.
    handle.seek(file.pages.next_page_offset or 0)
    has_unread_page = any(handle.read(file.tiff.offsetsize))
    if (
        has_unread_page
        or planes < promised
        or (series.dataoffset is None and None in list(series.pages))
    ):
        raise damaged_error(path)


def _lazy(path: Path, index: int, level: int, series: Any) -> Array:
    key = path.resolve(), path.stat().st_mtime_ns, index, level
    chunks = _stored(*key).chunks
    sides = []
    for letter, side in zip(series.axes, chunks, strict=True):
        sides.append(max(side, lazy.LEAST_CHUNK_SIDE) if letter in "YX" else side)
    return lazy.lazy_array(partial(_read_tile, key), series.shape, series.dtype, sides)


def _read_tile(key: tuple[Path, int, int, int], box: Box) -> Array:
    with explain_errors(key[0]):
        return np.asarray(_stored(*key)[box])


@lru_cache(maxsize=64)
def _stored(path: Path, _modified: int, index: int, level: int) -> Any:
    """Open a level once in each process.

    `_modified` is the time of the file's last change. It only serves as part of the cache's key.
    """
    level_tiles = TiledPage.open(path, index, level)
    if level_tiles is not None:
        return level_tiles
    # zarr is slow to import, and most slides do not need it.
    from napari_segscope.io.tiff.tile_store import open_level

    return open_level(path, index, level)
