"""OME-Zarr, through ngff-zarr. Nothing is read until it is needed, and labels go tile by tile."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array
import ngff_zarr
import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.kinds import LabelClass, label_kind
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import zarr_store
from napari_segscope.io.axes import Axes
from napari_segscope.io.faults import explaining, unsupported
from napari_segscope.io.units import MILLIMETRES, pixel_size
from napari_segscope.io.values import as_labels

VERSION = "0.4"
"""Of the files written: the one that every viewer reads."""

_CHUNK_PIXELS = 2**21
_LABEL_KIND = "segscope_label_kind"
_LETTERS: dict[str | None, str] = {"time": "T", "channel": "C"}
_NAME_KEYS = ("name", "label-name", "class", "description")
"""The format leaves it to each program which property names a label."""


class _Layout(NamedTuple):
    """The arrays of an image, and by the letter of each axis the geometry of the finest."""

    levels: list[str]
    letters: str
    steps: dict[str, Any]
    origins: dict[str, Any]
    units: dict[str, Any]


def read(path: Path) -> list[Scan]:
    """One image or array of a store, as dask arrays."""
    attributes = zarr_store.attributes(path)
    if zarr_store.is_array(path):
        layout = _Layout([""], _plain_letters(path), {}, {}, {})
    elif not attributes.get("multiscales"):
        raise unsupported(path, "a Zarr group without an image", "choose an image or an array")
    else:
        layout = _multiscale(path, attributes["multiscales"])
    levels, letters, steps, origins, units = layout
    stored = [_lazy(path, level) for level in levels]
    axes = Axes.of(letters, stored[0].shape, path)
    if not axes.space.endswith("YX"):
        raise unsupported(path, f"the axes {letters}", "give a 2D or 3D image")
    data, *coarser = map(axes.arranged, stored)
    size = pixel_size([steps.get(a) for a in axes.space], [units.get(a) for a in axes.space])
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
        scan.affine[axis, 3] = origins.get(letter, 0) * step / abs(steps.get(letter) or 1)
    return [replace(scan, channel_names=names) if len(names) == scan.n_channels else scan]


def _multiscale(path: Path, described: list[Any]) -> _Layout:
    if len(described) > 1:
        note(f"The store describes {len(described)} pyramids; the first was read.")
    image, first = ngff_zarr.from_ome_zarr(path).images[0], described[0]
    types = {a["name"]: a.get("type") for a in first.get("axes", []) if isinstance(a, dict)}
    spatial = [dim for dim in image.dims if types.get(dim) == "space"]
    by_place = dict(zip(reversed(spatial), "XYZ", strict=False))
    is_named = {dim.lower() for dim in spatial} <= set("zyx")
    letters = "".join(
        _LETTERS.get(types.get(dim))
        or (_letter(dim) if is_named else by_place.get(dim, _letter(dim)))
        for dim in image.dims
    )
    steps, origins = (
        np.array([each[dim] for dim in image.dims], float)
        for each in (image.scale, image.translation)
    )
    # These follow those of each level. From version 0.6 on they lead to other spaces instead.
    for shared in (
        [] if "coordinateSystems" in first else first.get("coordinateTransformations") or []
    ):
        if "path" in shared:
            raise unsupported(path, f"its {shared['type']} in a binary file")
        steps = steps * shared.get("scale", 1)
        origins = origins * shared.get("scale", 1) + shared.get("translation", 0)
    units = [(image.axes_units or {}).get(dim) for dim in image.dims]
    levels = [level["path"] for level in first["datasets"]]
    by_axis = [dict(zip(letters, each, strict=True)) for each in (steps, origins, units)]
    return _Layout(levels, letters, *by_axis)


def _letter(name: object) -> str:
    return str(name).upper() if str(name).lower() in tuple("tczyx") else "?"


def _plain_letters(path: Path) -> str:
    """The axes of a bare array: those that it names, else the last of time, channels and space."""
    array = ngff_zarr.open_array(path)
    letters = "".join(map(_letter, zarr_store.axis_names(path)))
    if {"Y", "X"} <= set(letters):
        return letters
    if array.ndim > 2 and array.shape[-1] in (3, 4) and array.dtype == np.uint8:
        return "YXS".rjust(array.ndim, "?")
    return "TCZYX" if array.ndim == 5 else "YX".rjust(array.ndim, "?")[-array.ndim :]


def _classes(described: dict[str, Any]) -> dict[int, LabelClass]:
    colours = {
        each["label-value"]: tuple(each["rgba"][:3])
        for each in described.get("colors") or ()
        if each.get("rgba")
    }
    names = {
        each["label-value"]: next((str(each[key]) for key in _NAME_KEYS if each.get(key)), "")
        for each in described.get("properties") or ()
    }
    return {
        int(label): LabelClass(names.get(label) or f"Label {label}", colours.get(label))
        for label in sorted({*colours, *filter(names.get, names)})
        if label
    }


def _lazy(path: Path, level: str) -> Array:
    stored = ngff_zarr.open_array(path / level)
    dtype = stored.dtype.newbyteorder("=")
    read_tile = partial(_read_tile, path.resolve(), level)
    return lazy.lazy_array(read_tile, stored.shape, dtype, stored.chunks)


def _read_tile(path: Path, level: str, box: Box) -> Array:
    with explaining(path):
        part = np.asarray(ngff_zarr.open_array(path / level)[box])
    return part.astype(part.dtype.newbyteorder("="), copy=False)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write one level, with the pixel size and origin of `like`. The format holds no rotation."""
    if not lazy.is_lazy(labels) or labels.dtype.kind not in "ui":
        labels = as_labels(labels)
    n_space = len(like.spacing)
    dims: list[Any] = ["t"] * (labels.ndim - n_space) + ["z", "y", "x"][-n_space:]
    space = dims[-n_space:]
    units = like.file_units or [like.unit and "millimeter"] * n_space
    factors = np.array([MILLIMETRES[str(unit)] if like.unit else 1.0 for unit in units])
    origin = like.affine[:n_space, 3] if like.kind == "picture" else np.zeros(n_space)
    tile, chunk = _tile_and_chunk(labels)
    image = ngff_zarr.to_ngff_image(
        dask.array.empty(labels.shape, dtype=labels.dtype, chunks=chunk),
        dims=dims,
        scale=dict(zip(space, (like.spacing / factors).tolist(), strict=True)),
        translation=dict(zip(space, (origin / factors).tolist(), strict=True)),
        axes_units={dim: unit for dim, unit in zip(space, units, strict=True) if unit},
        name="labels",
    )
    multiscales = ngff_zarr.to_multiscales(image, scale_factors=[], chunks=chunk, cache=False)
    multiscales.root_attributes = {"image-label": _description(like)}
    multiscales.root_attributes |= {_LABEL_KIND: like.label_kind.value} if like.label_kind else {}
    ngff_zarr.to_ome_zarr(path, multiscales, version=VERSION, metadata_only=True)
    write = partial(_write_tile, labels, str(path.resolve()), multiscales.metadata.datasets[0].path)
    run_tasks("Labelling and saving", write, lazy.tiles_of(whole_box(labels.shape), tile))


def _description(like: Scan) -> dict[str, Any]:
    """What makes a viewer show the file as labels, in the colours of their classes."""
    classes = like.classes.items()
    lists = {
        "colors": [{"label-value": k, "rgba": [*c.colour, 255]} for k, c in classes if c.colour],
        "properties": [{"label-value": k, "name": c.name} for k, c in classes],
    }
    return {"version": VERSION} | {key: entries for key, entries in lists.items() if entries}


def _tile_and_chunk(labels: Array) -> tuple[list[int], tuple[int, ...]]:
    """What one task writes, and a chunk that divides it, so that no two tasks share a file."""
    tile = list(lazy.chunk_shape(labels) if lazy.is_lazy(labels) else labels.shape)
    chunk = tile.copy()
    while np.prod(chunk) > _CHUNK_PIXELS:
        free = [
            a for a, n in enumerate(chunk) if n > 32 and (n % 2 == 0 or tile[a] == labels.shape[a])
        ]
        if not free:
            break
        axis = max(free, key=chunk.__getitem__)
        chunk[axis] = (chunk[axis] + 1) // 2
    return tile, tuple(chunk)


def _write_tile(labels: Array, store: str, level: str, box: Box) -> None:
    tile = lazy.read_box(labels, box)
    try:
        ngff_zarr.open_array(store, level)[box] = tile
    except Exception as error:  # the store is written in Rust, which has errors of its own
        if number := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        raise
