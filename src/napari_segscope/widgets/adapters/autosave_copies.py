"""What an autosave keeps of a layer, and the layer that comes back from it."""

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

_TILE_SIDE = 512


def copy_of(layer: Labels, image_mark: str | None = None) -> LayerCopy:
    """What is kept of a layer. Of its metadata, which may hold a header, only our record is."""
    record = record_of(layer)
    arrays = _pixel_arrays(layer)
    if record.edits.corrections:
        arrays |= record.edits.corrections.arrays()
    if record.original is not None:
        arrays["original"] = record.original
    colormap = layer.colormap
    if isinstance(colormap, DirectLabelColormap):
        pairs = colormap.color_dict.items()
        colours = {"direct": [(k if k is None else int(k), c.tolist()) for k, c in pairs]}
    else:
        colours = {"cycle": colormap.colors.tolist()}
    place = placement(layer) | {"units": [str(unit) for unit in layer.units]}
    description = {
        "name": layer.name,
        "placement": {key: np.asarray(value).tolist() for key, value in place.items()},
        "record": _plain(record) | {"image_mark": record.image_mark or image_mark},
        "base": {
            "shape": pixels(layer).shape,
            "dtype": pixels(layer).dtype.str,
            "path": _base_path(layer) if "labels" not in arrays else None,
            "is_pyramid": bool(layer.multiscale),
        },
        "names": [(label, each.name) for label, each in classes_of(layer).items()],
        "colours": colours,
        "opacity": float(layer.opacity),
    }
    return LayerCopy(arrays, description)


def layer_of(copy: LayerCopy) -> Labels:
    """The reverse of `copy_of`."""
    kept = copy.description
    colours = copy.description["colours"]
    labels, *levels = [copy.arrays["labels"]] if "labels" in copy.arrays else _patched(copy)
    # A layer without levels that was painted on has to stay paintable.
    is_paintable = _corners(copy) and not kept["base"].get("is_pyramid")
    levels = [] if is_paintable else levels_to_show(labels, levels)
    return Labels(
        [labels, *levels] if levels else labels,
        features=features_of(dict(kept["names"])),
        colormap=DirectLabelColormap(color_dict=dict(colours["direct"]))
        if "direct" in colours
        else CyclicLabelColormap(colors=colours["cycle"]),
        name=kept["name"],
        opacity=kept["opacity"],
        metadata=_record(copy).metadata(),
        **kept["placement"],
    )


def tiles_under(layer: Labels, stroke: Iterable[Any]) -> set[tuple[int, ...]]:
    """The corners of the tiles that a paint event touched, if the layer is kept tile by tile."""
    if not _is_huge(layer):
        return set()
    corners: set[tuple[int, ...]] = set()
    for where, *_ in stroke:  # a box, or the pixels' indices
        spans = [
            (a.start, a.stop) if isinstance(a, slice) else (a.min(), a.max() + 1) for a in where
        ]
        sides = zip(spans, _tile_sides(len(spans)), strict=True)
        corners.update(product(*(range(start // n * n, stop, n) for (start, stop), n in sides)))
    return corners


def _is_huge(layer: Labels) -> bool:
    return lazy.is_large(pixels(layer))


def _tile_sides(n_axes: int) -> tuple[int, ...]:
    return (1,) * (n_axes - 2) + (_TILE_SIDE,) * 2


def _tile(corner: tuple[int, ...]) -> Box:
    sides = zip(corner, _tile_sides(len(corner)), strict=True)
    return tuple(slice(start, start + side) for start, side in sides)


def _pixel_arrays(layer: Labels) -> dict[str, Any]:
    """All the labels or, of huge ones, the painted tiles. Lazy ones are read as they are saved."""
    data = pixels(layer)
    corners = sorted(record_of(layer).edits.painted_tiles)
    if not _is_huge(layer):
        return {"labels": data}
    return {" ".join(["tile", *map(str, corner)]): data[_tile(corner)] for corner in corners}


def _corners(copy: LayerCopy) -> dict[tuple[int, ...], Array]:
    tiles = {name: array for name, array in copy.arrays.items() if name.startswith("tile ")}
    return {tuple(map(int, name.split()[1:])): array for name, array in tiles.items()}


def _base_path(layer: Labels) -> str | None:
    record = record_of(layer)
    path = record.file or layer.source.path or record.edits.painted_over
    return str(path) if path else None


def _patched(copy: LayerCopy) -> list[Any]:
    """The painted tiles, on the labels of their file and its levels if that is still there."""
    import dask.array

    base = copy.description["base"]
    levels = [dask.array.zeros(base["shape"], dtype=base["dtype"])]
    with suppress(SegscopeError):
        if base["path"] and (stored := io.read(base["path"])).data.shape == levels[0].shape:
            levels = [dask.array.asarray(each) for each in (stored.data, *stored.levels)]
    levels = [each.astype(np.promote_types(each.dtype, base["dtype"])) for each in levels]
    for corner, tile in _corners(copy).items():
        box = overlap(_tile(corner), whole_box(levels[0].shape))
        for level in levels:
            part = downsample_patch(
                LabelPatch(box, np.ones(tile.shape, bool), tile), levels[0], level
            )
            level[part.box] = part.labels
    return levels


def _plain(record: LayerRecord) -> dict[str, Any]:
    edits = vars(record.edits)
    object_classes = record.edits.object_classes
    return {
        "object_classes": object_classes and object_classes.model_dump(),
        "kind": record.kind,
        "view": record.view and record.view.plain(),
        "edits": {key: edits[key] for key in ("pair", "up_to", "is_scribbles", "background")},
    }


def _record(copy: LayerCopy) -> LayerRecord:
    plain = copy.description["record"]
    arrays = copy.arrays
    corrections = Corrections.from_arrays(arrays) if "automatic" in arrays else None
    object_classes = plain.get("object_classes")
    return LayerRecord(
        kind=label_kind(plain["kind"]),
        image_mark=plain["image_mark"],
        view=plain["view"] and ScanView.from_plain(plain["view"]),
        original=arrays.get("original"),
        edits=Edits(
            corrections=corrections,
            object_classes=object_classes and ObjectClasses.from_plain(object_classes),
            painted_tiles=frozenset(_corners(copy)),
            painted_over=copy.description.get("base", {}).get("path"),
            **plain["edits"],
        ),
    )
