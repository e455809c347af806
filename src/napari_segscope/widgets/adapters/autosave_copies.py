"""Convert a Labels layer to the copy that an autosave stores, and back again.

The "record" is the `LayerRecord` that Segscope keeps in the layer's metadata. Of labels larger than
memory, a copy holds only the painted tiles and the path of the "base", the file with the rest.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap

from napari_segscope import io
from napari_segscope.annotation.box_edits import LabelPatch, downsample_patch
from napari_segscope.annotation.corrections import Corrections
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, overlap, whole_box
from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.autosave import LayerCopy
from napari_segscope.widgets.adapters.class_style import classes_of, features_of
from napari_segscope.widgets.adapters.layers import pixels, placement
from napari_segscope.widgets.adapters.pyramids import levels_to_show
from napari_segscope.widgets.adapters.record import Edits, LayerRecord, record_of
from napari_segscope.widgets.adapters.saved_corrections import edits_as_json

# Labels larger than memory are saved in square tiles with sides of this many pixels.
_TILE_SIDE = 512


def copy_of(layer: Labels, image_mark: str | None = None) -> LayerCopy:
    """Return the copy to store for a layer.

    `image_mark` is the fingerprint by which a later session recognises the layer's image, and is
    used if the record has none. Only the record is taken from the layer's metadata, because the
    rest may hold a patient's header.
    """
    record = record_of(layer)
    arrays = _pixel_arrays(layer)
    if record.edits.corrections:
        arrays |= record.edits.corrections.arrays()
    # Labels that are resampled for display also have pixels on the grid of their file.
    if record.file_pixels is not None:
        arrays["original"] = record.file_pixels
    colormap = layer.colormap
    if isinstance(colormap, DirectLabelColormap):
        pairs = []
        for label, colour in colormap.color_dict.items():
            pairs.append((None if label is None else int(label), colour.tolist()))
        colours = {"direct": pairs}
    else:
        colours = {"cycle": colormap.colors.tolist()}
    placement_options = placement(layer) | {"units": [str(unit) for unit in layer.units]}
    description = {
        "name": layer.name,
        "placement": {key: np.asarray(value).tolist() for key, value in placement_options.items()},
        "record": _record_as_json(record) | {"image_mark": record.image_mark or image_mark},
        "base": {
            "shape": pixels(layer).shape,
            "dtype": pixels(layer).dtype.str,
            "path": _base_path(layer) if "labels" not in arrays else None,
            "is_pyramid": bool(layer.multiscale),
        },
        "names": [(label, label_class.name) for label, label_class in classes_of(layer).items()],
        "colours": colours,
        "opacity": float(layer.opacity),
    }
    return LayerCopy(arrays, description)


def layer_of(copy: LayerCopy) -> Labels:
    """Rebuild a layer from its stored copy. This is the inverse of `copy_of`."""
    description = copy.description
    colours = copy.description["colours"]
    if "labels" in copy.arrays:
        labels = copy.arrays["labels"]
        levels = []
    else:
        labels, *levels = _levels_with_tiles(copy)
    colormap: CyclicLabelColormap | DirectLabelColormap
    if "direct" in colours:
        colormap = DirectLabelColormap(color_dict=dict(colours["direct"]))
    else:
        colormap = CyclicLabelColormap(colors=colours["cycle"])
    # A layer without levels that was painted on has to stay paintable.
    is_paintable = _stored_tiles(copy) and not description["base"].get("is_pyramid")
    levels = [] if is_paintable else levels_to_show(labels, levels)
    return Labels(
        [labels, *levels] if levels else labels,
        features=features_of(dict(description["names"])),
        colormap=colormap,
        name=description["name"],
        opacity=description["opacity"],
        metadata=_record_from_copy(copy).metadata(),
        **description["placement"],
    )


def tiles_under(layer: Labels, stroke: Iterable[Any]) -> set[tuple[int, ...]]:
    """Return the corners of the tiles that a stroke touched, if the layer is saved in tiles.

    `stroke` is the value of napari's paint event. Each of its items starts with an index into the
    labels.
    """
    if not _is_tiled(layer):
        return set()
    corners: set[tuple[int, ...]] = set()
    for location, *_ in stroke:
        tile_starts = []
        for extent, side in zip(location, _tile_sides(len(location)), strict=True):
            # napari gives either a slice or the pixels' indices for each axis.
            if isinstance(extent, slice):
                start = extent.start
                stop = extent.stop
            else:
                start = extent.min()
                stop = extent.max() + 1
            tile_starts.append(range(start // side * side, stop, side))
        corners.update(product(*tile_starts))
    return corners


def _is_tiled(layer: Labels) -> bool:
    return lazy.is_large(pixels(layer))


def _tile_sides(n_axes: int) -> tuple[int, ...]:
    return (1,) * (n_axes - 2) + (_TILE_SIDE,) * 2


def _tile_box(corner: tuple[int, ...]) -> Box:
    sides = zip(corner, _tile_sides(len(corner)), strict=True)
    return tuple(slice(start, start + side) for start, side in sides)


def _pixel_arrays(layer: Labels) -> dict[str, Any]:
    """Return all the labels, or only the painted tiles if the layer is saved in tiles.

    Lazy arrays stay lazy, and are read while they are being saved.
    """
    data = pixels(layer)
    corners = sorted(record_of(layer).edits.painted_tiles)
    if not _is_tiled(layer):
        return {"labels": data}
    return {" ".join(["tile", *map(str, corner)]): data[_tile_box(corner)] for corner in corners}


def _stored_tiles(copy: LayerCopy) -> dict[tuple[int, ...], Array]:
    """Return the painted tiles of a copy, by the index of their first corner."""
    tiles = {name: array for name, array in copy.arrays.items() if name.startswith("tile ")}
    return {tuple(map(int, name.split()[1:])): array for name, array in tiles.items()}


def _base_path(layer: Labels) -> str | None:
    """Return the file that holds the tiles that were not painted on."""
    record = record_of(layer)
    path = record.file or layer.source.path or record.edits.painted_over
    return str(path) if path else None


def _levels_with_tiles(copy: LayerCopy) -> list[Any]:
    """Return the pyramid levels of the labels' file, with the painted tiles written in.

    If the file is gone or has another shape, the tiles are written into blank labels.
    """
    import dask.array

    base = copy.description["base"]
    levels = [dask.array.zeros(base["shape"], dtype=base["dtype"])]
    if base["path"]:
        with suppress(SegscopeError):
            stored = io.read(base["path"])
            if stored.data.shape == levels[0].shape:
                levels = [dask.array.asarray(level) for level in (stored.data, *stored.levels)]
    levels = [level.astype(np.promote_types(level.dtype, base["dtype"])) for level in levels]
    for corner, tile in _stored_tiles(copy).items():
        box = overlap(_tile_box(corner), whole_box(levels[0].shape))
        for level in levels:
            part = downsample_patch(
                LabelPatch(box, np.ones(tile.shape, bool), tile), levels[0], level
            )
            level[part.box] = part.labels
    return levels


def _record_as_json(record: LayerRecord) -> dict[str, Any]:
    object_classes = record.edits.object_classes
    return {
        "object_classes": object_classes and object_classes.model_dump(),
        "kind": record.kind,
        "view": record.view and record.view.plain(),
        "edits": edits_as_json(record.edits),
    }


def _record_from_copy(copy: LayerCopy) -> LayerRecord:
    plain = copy.description["record"]
    arrays = copy.arrays
    # `Corrections.arrays` always includes "automatic", the labels without the hand corrections.
    corrections = Corrections.from_arrays(arrays) if "automatic" in arrays else None
    object_classes = plain.get("object_classes")
    return LayerRecord(
        kind=label_kind(plain["kind"]),
        image_mark=plain["image_mark"],
        view=plain["view"] and ScanView.from_plain(plain["view"]),
        file_pixels=arrays.get("original"),
        edits=Edits(
            corrections=corrections,
            object_classes=object_classes and ObjectClasses.from_plain(object_classes),
            painted_tiles=frozenset(_stored_tiles(copy)),
            painted_over=copy.description.get("base", {}).get("path"),
            **plain["edits"],
        ),
    )
