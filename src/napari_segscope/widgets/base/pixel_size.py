"""Giving a picture its pixel size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from napari.layers import Image, Labels

from napari_segscope.core.notes import note
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.units import steps_in_file_units
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import are_same_file, is_source_image
from napari_segscope.widgets.adapters.scan_layers import grid_of

_GEOMETRY = "spacing", "affine", "unit", "file_units"


def set_pixel_size(viewer: Any, image: Image, steps: Sequence[float], unit: str) -> None:
    """Scale the last axes of an image and of all that lies on it, and stay on the same slice."""
    stack = viewer.layers
    image = lineage.uncropped_image(image)

    def is_on_it(layer: Any) -> bool:
        if record_of(layer).is_overlay and layers.has_same_placement(layer, image):
            return True
        made_on = record_of(layer).image
        own = lineage.image_of(layer, stack) if isinstance(layer, Labels) else layer
        own = made_on() if made_on else own
        return (
            own is not None
            and are_same_file(lineage.uncropped_image(own), image)
            and layer.ndim == image.ndim
        )

    kept = image.ndim - len(steps)
    pixel = image.world_to_data(viewer.dims.point)
    scale = np.array([*image.scale[:kept], *steps])
    growth = scale / image.scale
    units = (*image.units[:kept], *[unit] * len(steps))
    for layer in list(filter(is_on_it, stack)):
        layer.units = units
        layer.scale = scale
        layer.translate = layer.translate * growth
    layers.go_to(viewer, image, pixel)
    layers.fill_canvas(viewer, image)


def with_shared_pixel_sizes(viewer: Any, opening: list[Scan]) -> list[Scan]:
    """The scans being opened, once each picture without a size has that of its labels.

    A typed size is saved with the labels alone, which would otherwise come back off their image.
    """
    stack = [] if viewer is None else viewer.layers[::-1]
    shown = {grid_of(e): e for e in stack if isinstance(e, Image) and is_source_image(e)}
    names = {scan: scan.name for scan in opening} | {grid: e.name for grid, e in shown.items()}
    images = [scan for scan in names if not scan.is_labels]
    sized = [scan for scan in opening if scan.is_labels]
    for layer in stack:
        if isinstance(layer, Labels) and lineage.image_of(layer, stack) is None:
            names[grid := grid_of(cast("Image", layer))] = layer.name
            sized.append(grid)
    resized = {}
    for labels in (each for each in sized if each.kind == "picture" and each.unit):
        fitting = [each for each in images if _have_one_shape(each, labels)]
        named = [each for each in fitting if lineage.contains_name(names[labels], names[each])]
        if labels not in opening:
            named = [each for each in named if each in opening]
        elif len(fitting) == 1:
            named = fitting
        image = max(named, key=lambda each: len(names[each]), default=None)
        if image is None or image.unit or image.kind != "picture":
            continue
        if image in shown:
            unit = labels.file_units[-1] if labels.file_units else "millimeter"
            steps = steps_in_file_units(labels.spacing, [unit] * len(labels.spacing))
            set_pixel_size(viewer, shown[image], steps, unit)
        else:
            resized[image] = replace(image, **{key: getattr(labels, key) for key in _GEOMETRY})
        note(f"{names[image]!r} has no pixel size, so it takes that of {names[labels]!r}.")
    return [resized.get(scan, scan) for scan in opening]


def _have_one_shape(image: Scan, labels: Scan) -> bool:
    return (image.shape, image.grid_shape) == (labels.shape, labels.grid_shape)
