"""OME-Zarr, through ngff-zarr. Nothing is read until it is needed, and labels go tile by tile."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import ngff_zarr
import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.faults import explaining
from napari_segscope.io.values import as_labels

VERSION = "0.4"
"""Of the files written: the one that every viewer reads."""

_MILLIMETRES = {
    "picometer": 1e-9,
    "angstrom": 1e-7,
    "nanometer": 1e-6,
    "micrometer": 1e-3,
    "millimeter": 1.0,
    "centimeter": 10.0,
    "inch": 25.4,
    "meter": 1e3,
}
_CHUNK_PIXELS = 2**21
_LABEL_KIND = "segscope_label_kind"


@dataclass(frozen=True, eq=False)
class ZarrScan(Scan):
    """Remembers the file's units, since viewers overlay labels by the bare numbers."""

    units: tuple[str | None, ...] = ()


def read(path: Path) -> Scan:
    """The finest level, as a dask array. A lone time point, channel or slice loses its axis."""
    multiscales = ngff_zarr.from_ome_zarr(path)
    image = multiscales.images[0]
    lengths = dict(zip(image.dims, image.data.shape, strict=True))
    dims = [dim for dim in image.dims if lengths[dim] > 1 or dim in ("y", "x")]
    space = [dim for dim in dims if dim not in ("t", "c")]
    if len(space) not in (2, 3) or "t" in dims[1:]:
        raise SegscopeError(
            f"{path.name} has the axes {', '.join(dims)}; save it with the axes t, c, z, y and x."
        )
    kept = [image.dims.index(dim) for dim in dims]
    data = lazy.lazy_array(
        partial(_read_tile, path.resolve(), multiscales.metadata.datasets[0].path, kept),
        tuple(lengths[dim] for dim in dims),
        image.data.dtype.newbyteorder("="),
        [int(image.data.chunksize[axis]) for axis in kept],
    )
    units = tuple((image.axes_units or {}).get(dim) for dim in space)
    physical = all(unit in _MILLIMETRES for unit in units)
    factors = [_MILLIMETRES[str(unit)] if physical else 1.0 for unit in units]
    spacing = tuple(float(image.scale[dim] * f) for dim, f in zip(space, factors, strict=True))
    scan = ZarrScan.picture(
        data,
        spacing,
        "mm" if physical else None,
        channel_axis=dims.index("c") if "c" in dims else None,
        is_labels="image-label" in (multiscales.root_attributes or {})
        or path.parent.name == "labels",
        label_kind=label_kind((multiscales.root_attributes or {}).get(_LABEL_KIND)),
        units=units,
    )
    scan.affine[: len(space), 3] = np.multiply([image.translation[dim] for dim in space], factors)
    return scan


def _read_tile(path: Path, level: str, kept: list[int], box: Box) -> Array:
    with explaining(path):
        stored = ngff_zarr.open_array(path, level)
        sides = dict(zip(kept, box, strict=True))
        part = np.asarray(stored[tuple(sides.get(a, slice(0, 1)) for a in range(stored.ndim))])
    return part.reshape(box_shape(box)).astype(part.dtype.newbyteorder("="), copy=False)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write one level, with the pixel size and origin of `like`. The format holds no rotation."""
    if not lazy.is_lazy(labels) or labels.dtype.kind not in "ui":
        labels = as_labels(labels)
    n_space = len(like.spacing)
    dims: list[Any] = ["t"] * (labels.ndim - n_space) + ["z", "y", "x"][-n_space:]
    space = dims[-n_space:]
    units = like.units if isinstance(like, ZarrScan) else [like.unit and "millimeter"] * n_space
    factors = np.array([_MILLIMETRES[str(unit)] if like.unit else 1.0 for unit in units])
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
    whole = tuple(slice(0, length) for length in labels.shape)
    run_tasks("Labelling and saving", write, lazy.tiles_of(whole, tile))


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
