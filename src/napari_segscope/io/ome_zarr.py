"""Reads and writes OME-Zarr. Images are read lazily, and labels are written tile by tile."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, relative, whole_box
from napari_segscope.core.kinds import LabelClass, label_kind
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import zarr_store
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import damaged_error, explain_errors, unsupported_error
from napari_segscope.io.label_values import as_labels
from napari_segscope.io.ome_metadata import array_layout, pyramid_layout
from napari_segscope.io.units import MILLIMETRES, pixel_size

# Labels are written in this version of OME-Zarr, which every viewer reads.
VERSION = "0.4"

# A chunk of saved labels has at most this many pixels, where the tiles allow it.
_CHUNK_PIXELS = 2**21
_LABEL_KIND = "segscope_label_kind"
# Each level of saved labels has this path within the store.
_LEVEL = "scale{}/labels"
# The coarser levels of saved labels have chunks of this shape.
_COARSE_CHUNK = 1024, 1024
# The format has no standard property for a label's name, so each of these is tried.
_NAME_KEYS = ("name", "label-name", "class", "description")


def read(path: Path) -> list[Scan]:
    """Read one image or array of a store lazily, as dask arrays."""
    attributes = zarr_store.attributes(path)
    pyramids = attributes.get("multiscales")
    if zarr_store.is_array(path):
        layout = array_layout(path)
    elif pyramids:
        if len(pyramids) > 1:
            note(f"The store describes {len(pyramids)} pyramids; the first was read.")
        layout = pyramid_layout(path, pyramids[0])
    else:
        raise unsupported_error(
            path, "a Zarr group without an image", "choose an image or an array"
        )
    levels, letters, steps, origins, units = layout
    stored = [_lazy(path, level) for level in levels]
    axes = Axes.of(letters, stored[0].shape, path)
    if not axes.space.endswith("YX"):
        raise unsupported_error(path, f"the axes {letters}", "give a 2D or 3D image")
    data, *coarser = map(axes.arranged, stored)
    size = pixel_size(
        [steps.get(letter) for letter in axes.space], [units.get(letter) for letter in axes.space]
    )
    channels = (attributes.get("omero") or {}).get("channels", []) if "C" in axes.kept else []
    names = tuple(str(each.get("label") or n) for n, each in enumerate(channels))
    scan = Scan.picture(
        data,
        channel_axis=axes.channel_axis,
        is_labels="image-label" in attributes or path.parent.name == zarr_store.LABELS,
        label_kind=label_kind(attributes.get(_LABEL_KIND)),
        classes=_classes(attributes.get("image-label") or {}),
        levels=tuple(coarser),
        **size,
    )
    for axis, (letter, step) in enumerate(zip(axes.space, scan.spacing, strict=True)):
        # The origin is converted from the file's unit by the same factor as the step was.
        scan.affine[axis, 3] = origins.get(letter, 0) * step / abs(steps.get(letter) or 1)
    return [replace(scan, channel_names=names) if len(names) == scan.n_channels else scan]


def _classes(described: dict[str, Any]) -> dict[int, LabelClass]:
    """Return the names and colours in the "image-label" metadata."""
    colours = {
        each["label-value"]: tuple(each["rgba"][:3])
        for each in described.get("colors") or ()
        if each.get("rgba")
    }
    names = {}
    for each in described.get("properties") or ():
        name = next((str(each[key]) for key in _NAME_KEYS if each.get(key)), "")
        names[each["label-value"]] = name
    named_labels = {label for label, name in names.items() if name}
    return {
        int(label): LabelClass(names.get(label) or f"Label {label}", colours.get(label))
        for label in sorted(colours.keys() | named_labels)
        if label
    }


def _lazy(path: Path, level: str) -> Array:
    if not zarr_store.is_array(path / level):
        raise SegscopeError(
            f"{path.name} lists the level {level!r}, which is missing; copy or export it again."
        )
    stored = zarr_store.open_array(path / level)
    dtype = stored.dtype.newbyteorder("=")
    read_tile = partial(_read_tile, path.resolve(), level)
    return lazy.lazy_array(read_tile, stored.shape, dtype, stored.chunks)


def _read_tile(path: Path, level: str, box: Box) -> Array:
    with explain_errors(path):
        stored = zarr_store.open_array(path / level)
        try:
            part = np.asarray(stored[box])
        except RuntimeError as error:  # This is how the decompressors refuse a chunk.
            raise damaged_error(path) from error
    return part.astype(part.dtype.newbyteorder("="), copy=False)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write labels with the pixel size and origin of `like`. The format holds no rotation.

    The labels of a slide get coarser levels too, without which no viewer could show them whole.
    """
    if not lazy.is_lazy(labels) or labels.dtype.kind not in "ui":
        labels = as_labels(labels)
    steps = lazy.pyramid_steps(labels.shape) if lazy.is_slide(labels.shape) else []
    attributes: dict[str, Any] = {
        "multiscales": [_pyramid(like, labels.ndim, [1, *steps])],
        "image-label": _description(like),
    }
    if like.label_kind:
        attributes[_LABEL_KIND] = like.label_kind.value
    tile, chunk = _tile_and_chunk(labels)
    group = zarr.create_group(path.resolve(), zarr_format=2, attributes=attributes)
    stored = _new_level(group, 0, labels.shape, labels.dtype, chunk)
    write = partial(_write_tile, labels, stored)
    run_tasks("Labelling and saving", write, lazy.tiles_of(whole_box(labels.shape), tile))
    for number in range(1, len(steps) + 1):
        shape = tuple((length + 1) // 2 for length in stored.shape)
        coarser = _new_level(group, number, shape, labels.dtype, _COARSE_CHUNK)
        chunks = lazy.tiles_of(whole_box(shape), _COARSE_CHUNK)
        run_tasks("Saving the coarser levels", partial(_halve_chunk, stored, coarser), chunks)
        stored = coarser


def _new_level(
    group: Any, number: int, shape: tuple[int, ...], dtype: Any, chunk: tuple[int, ...]
) -> Any:
    return group.create_array(
        _LEVEL.format(number),
        shape=shape,
        dtype=dtype,
        chunks=chunk,
        chunk_key_encoding={"name": "v2", "separator": "/"},
        compressors=[{"id": "zstd", "level": 0}],
        fill_value=0,
        # The callers skip empty chunks themselves, which is far quicker than zarr's own test.
        config={"write_empty_chunks": True},
    )


def _halve_chunk(finer: Any, coarser: Any, chunk: Box) -> None:
    """Fill one chunk of a coarser level with every second pixel of the finer level."""
    part = finer[tuple(slice(2 * side.start, 2 * side.stop) for side in chunk)][::2, ::2]
    if part.any():
        coarser[chunk] = part


def _pyramid(like: Scan, ndim: int, steps: list[int]) -> dict[str, Any]:
    """Return the entry of `multiscales`, in the units of the file that `like` came from."""
    n_space = len(like.spacing)
    n_time = ndim - n_space
    units = like.file_units or [like.unit and "millimeter"] * n_space
    factors = np.array([MILLIMETRES[str(unit)] if like.unit else 1.0 for unit in units])
    origin = like.affine[:n_space, 3] if like.kind == "picture" else np.zeros(n_space)
    space = []
    for name, unit in zip("zyx"[-n_space:], units, strict=True):
        axis = {"name": name, "type": "space"}
        if unit:
            axis["unit"] = unit
        space.append(axis)
    datasets = []
    for number, step in enumerate(steps):
        # A coarser level is subsampled starting at the first pixel, so its origin is the same.
        transforms = [
            {"type": "scale", "scale": [1.0] * n_time + (like.spacing / factors * step).tolist()},
            {"type": "translation", "translation": [0.0] * n_time + (origin / factors).tolist()},
        ]
        datasets.append({"path": _LEVEL.format(number), "coordinateTransformations": transforms})
    return {
        "version": VERSION,
        "name": "labels",
        "axes": [{"name": "t", "type": "time"}] * n_time + space,
        "datasets": datasets,
    }


def _description(like: Scan) -> dict[str, Any]:
    """Return the "image-label" metadata, which makes viewers show labels in their colours."""
    classes = like.classes.items()
    lists = {
        "colors": [
            {"label-value": label, "rgba": [*described.colour, 255]}
            for label, described in classes
            if described.colour
        ],
        "properties": [
            {"label-value": label, "name": described.name} for label, described in classes
        ],
    }
    return {"version": VERSION} | {key: entries for key, entries in lists.items() if entries}


def _tile_and_chunk(labels: Array) -> tuple[list[int], tuple[int, ...]]:
    """Return the shape that one task writes, and a chunk shape that divides it.

    No two tasks then write to the same chunk file.
    """
    tile = list(lazy.chunk_shape(labels) if lazy.is_lazy(labels) else labels.shape)
    chunk = tile.copy()
    while np.prod(chunk) > _CHUNK_PIXELS:
        # An odd length can be halved only if the tile spans the whole axis.
        divisible = [
            axis
            for axis, length in enumerate(chunk)
            if length > 32 and (length % 2 == 0 or tile[axis] == labels.shape[axis])
        ]
        if not divisible:
            break
        longest = max(divisible, key=lambda axis: chunk[axis])
        chunk[longest] = (chunk[longest] + 1) // 2
    return tile, tuple(chunk)


def _write_tile(labels: Array, stored: Any, box: Box) -> None:
    tile = lazy.read_box(labels, box)
    # Chunks are written one by one, since zarr would continue a larger write after one chunk fails.
    for chunk in lazy.tiles_of(box, stored.chunks):
        part = tile[relative(chunk, box)]
        if part.any():
            stored[chunk] = part
