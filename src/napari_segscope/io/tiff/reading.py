"""The images of a TIFF file. A pyramid or a slide is read tile by tile, when it is needed."""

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

_BEST_RATIO = {1: 1, 5: 4096, 8: BEST_DEFLATE_RATIO, 32946: BEST_DEFLATE_RATIO, 32773: 64}
"""How far each of TIFF's compressions can pack: none, LZW, Deflate twice, and PackBits."""
_BEST_OTHER_RATIO = 2**15
_HARMLESS_BYTES = 2**26
_PREVIEWS = ("thumbnail", "label", "macro", "map", "overview", "label image", "macro image")
"""What slide scanners call the snapshots that they store after the slide."""
_POSITIONS = "RMP"
"""tifffile's letters for the regions, mosaic tiles and positions of a stage."""
_AS_CHANNELS = str.maketrans("EH", "CC")
"""Its letters for wavelengths and lifetimes."""


class _Image(NamedTuple):
    series: int
    position: tuple[int | slice, ...]
    """The index of its part of the series."""


def titles(path: Path) -> list[str]:
    """What the file calls each of its images."""
    with tifffile.TiffFile(path) as file:
        return [file.series[image.series].name for image in _images(file)]


def read(path: Path, number: int = 0) -> list[Scan]:
    """Read an image, as (time, channel, z, y, x) or those of them that it has."""
    with tifffile.TiffFile(path) as file:
        if not (images := _images(file)):
            raise damaged_error(path)
        index, position = images[number]
        series = file.series[index]
        page = file.series[index].keyframe
        _require_whole(file, series, path)
        letters = "".join(a for a in series.axes if a not in _POSITIONS).translate(_AS_CHANNELS)
        stamp = page.tags.valueof(metadata.STAMP_TAG)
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
            if stamp and (labels := labels_from_metadata(data, stamp)):
                return [labels]
            if _are_planes(file, data, letters):
                letters = letters.replace("S", "Q" if len(letters) == 3 else "C")
            else:
                data, letters = values.interpreted(data, letters, page, path)
            levels = [data]
        if "S" in letters and file.is_imagej:  # its channels of RGB are the planes of a stack
            letters = letters.replace("C", "Q")
        axes = Axes.of(letters, levels[0].shape, path)
        data, *coarser = map(axes.arranged, levels)
        size = metadata.size_of(file, series, axes.space)
        scan = Scan.picture(data, channel_axis=axes.channel_axis, levels=tuple(coarser), **size)
        if "C" not in axes.kept:
            return [scan]
        return [replace(scan, channel_names=metadata.channel_names(file, series, scan.n_channels))]


def is_slide(path: Path) -> bool:
    """Whether a file has a plane that is labelled tile by tile, from its headers alone."""
    with explain_errors(path), tifffile.TiffFile(path) as file:
        return any(_stays_on_disk(each) and _is_large(each.keyframe) for each in file.series)


def _stays_on_disk(series: Any) -> bool:
    page = series.keyframe
    # Our own labels are loaded, so that they can be painted on.
    is_tiled_slide = page.is_tiled and _is_large(page) and metadata.STAMP_TAG not in page.tags
    return bool((series.is_pyramidal or is_tiled_slide) and values.is_plain(page))


def _is_large(page: Any) -> bool:
    return lazy.is_slide((page.imagelength, page.imagewidth))


def _images(file: tifffile.TiffFile) -> list[_Image]:
    """Each position of each series, but for previews and the series of a set's other files."""
    images = []
    for index, series in enumerate(file.series[:1] if _is_stack_of_pages(file) else file.series):
        is_preview = series.keyframe.is_reduced or series.name.lower() in _PREVIEWS
        if is_preview and series.size < max(each.size for each in file.series):
            continue
        if file.is_ome and not any(page is not None and page.parent is file for page in series):
            continue
        lengths = [
            n if a in _POSITIONS else 1 for a, n in zip(series.axes, series.shape, strict=True)
        ]
        for at in np.ndindex(*lengths):
            sides = zip(series.axes, at, strict=True)
            images.append(
                _Image(index, tuple(n if a in _POSITIONS else slice(None) for a, n in sides))
            )
    return images


def _is_stack_of_pages(file: tifffile.TiffFile) -> bool:
    """A stack that was written a plane at a time has a series for each plane."""
    shapes = {(series.shape, series.dtype) for series in file.series}
    is_described = file.is_ome or "axes" in (file.shaped_metadata or [{}])[0]
    return not is_described and len(shapes) == 1 and 1 < len(file.series) == len(file.pages)


def _are_planes(file: tifffile.TiffFile, data: Array, letters: str) -> bool:
    """Given three or four planes and no axes, tifffile marks them as the planes of a colour."""
    described = (file.shaped_metadata or [{"axes": ""}])[0]
    if "axes" in described or not letters.endswith("SYX") or not values.is_plain(file.pages.first):
        return False
    is_marked = file.pages.first.photometric == tifffile.PHOTOMETRIC.RGB
    return is_marked and (data.dtype != np.uint8 or _could_be_labels(data))


def _could_be_labels(planes: Array) -> bool:
    return bool(planes.min() == 0) and holds_ids(planes, is_ground_blank=True)


def _capacity(series: Any) -> float:
    """The most bytes of pixels that the files of a series can hold."""
    pages = [page for page in series if page is not None] if series.is_multifile else []
    files = {series.keyframe.parent} | {page.parent for page in pages}
    ratio = _BEST_RATIO.get(series.keyframe.compression, _BEST_OTHER_RATIO)
    return float(max(ratio * sum(file.filehandle.size for file in files), _HARMLESS_BYTES))


def _require_whole(file: tifffile.TiffFile, series: Any, path: Path) -> None:
    """Tifffile only logs a truncated stack, and returns the planes that are left."""
    page = series.keyframe
    handle = file.filehandle
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise unsupported_error(
            path, f"the compression {getattr(page.compression, 'name', page.compression)}"
        )
    planes = series.size // page.size
    promised = (file.imagej_metadata or {}).get("images", planes) if not file.is_ome else 0
    handle.seek(file.pages.next_page_offset or 0)
    goes_on = any(handle.read(file.tiff.offsetsize))
    if goes_on or planes < promised or (series.dataoffset is None and None in list(series.pages)):
        raise damaged_error(path)


def _lazy(path: Path, index: int, level: int, series: Any) -> Array:
    key = path.resolve(), path.stat().st_mtime_ns, index, level
    sides = [
        max(side, lazy.LEAST_CHUNK_SIDE * (axis in "YX"))
        for axis, side in zip(series.axes, _stored(*key).chunks, strict=True)
    ]
    return lazy.lazy_array(partial(_read_tile, key), series.shape, series.dtype, sides)


def _read_tile(key: tuple[Path, int, int, int], box: Box) -> Array:
    with explain_errors(key[0]):
        return np.asarray(_stored(*key)[box])


@lru_cache(maxsize=64)
def _stored(path: Path, _modified: int, index: int, level: int) -> Any:
    """Each process opens a level once. Only pyramids wait for the import of zarr."""
    from napari_segscope.io.tiff.tile_store import open_level

    return open_level(path, index, level)
