"""Give a pixel size to a plain image, and to the layers that lie on it."""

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

_GEOMETRY_FIELDS = "spacing", "affine", "unit", "file_units"


def set_pixel_size(viewer: Any, image: Image, steps: Sequence[float], unit: str) -> None:
    """Set the pixel size of an image's last axes, and of its layers, and stay on the same slice."""
    layer_list = viewer.layers
    image = lineage.uncropped_image(image)

    def is_on_image(layer: Any) -> bool:
        if record_of(layer).is_overlay and layers.has_same_placement(layer, image):
            return True
        record = record_of(layer)
        if record.image is not None:
            layer_image = record.linked_image
        elif isinstance(layer, Labels):
            layer_image = lineage.image_of(layer, layer_list)
        else:
            layer_image = layer
        if layer_image is None or layer.ndim != image.ndim:
            return False
        return are_same_file(lineage.uncropped_image(layer_image), image)

    n_leading_axes = image.ndim - len(steps)
    pixel = image.world_to_data(viewer.dims.point)
    scale = np.array([*image.scale[:n_leading_axes], *steps])
    growth = scale / image.scale
    units = (*image.units[:n_leading_axes], *[unit] * len(steps))
    for layer in list(filter(is_on_image, layer_list)):
        layer.units = units
        layer.scale = scale
        layer.translate = layer.translate * growth
    layers.go_to(viewer, image, pixel)
    layers.fill_canvas(viewer, image)


def with_shared_pixel_sizes(viewer: Any, opening: list[Scan]) -> list[Scan]:
    """Return the scans being opened, after giving each unsized image its labels' pixel size.

    A pixel size that the user typed is saved only with the labels. Without this step, the reopened
    labels would not lie on their image.
    """
    layer_list = [] if viewer is None else viewer.layers[::-1]
    shown = {
        grid_of(layer): layer
        for layer in layer_list
        if isinstance(layer, Image) and is_source_image(layer)
    }
    names = {scan: scan.name for scan in opening} | {
        grid: layer.name for grid, layer in shown.items()
    }
    images = [scan for scan in names if not scan.is_labels]
    label_scans = [scan for scan in opening if scan.is_labels]
    for layer in layer_list:
        if isinstance(layer, Labels) and lineage.image_of(layer, layer_list) is None:
            grid = grid_of(cast("Image", layer))
            names[grid] = layer.name
            label_scans.append(grid)
    resized = {}
    for labels in (scan for scan in label_scans if scan.kind == "picture" and scan.unit):
        fitting = [other for other in images if _have_one_shape(other, labels)]
        named = [other for other in fitting if lineage.contains_name(names[labels], names[other])]
        if labels not in opening:
            named = [other for other in named if other in opening]
        elif len(fitting) == 1:
            named = fitting
        image = max(named, key=lambda scan: len(names[scan]), default=None)
        if image is None or image.unit or image.kind != "picture":
            continue
        if image in shown:
            unit = labels.file_units[-1] if labels.file_units else "millimeter"
            steps = steps_in_file_units(labels.spacing, [unit] * len(labels.spacing))
            set_pixel_size(viewer, shown[image], steps, unit)
        else:
            resized[image] = replace(
                image, **{key: getattr(labels, key) for key in _GEOMETRY_FIELDS}
            )
        note(f"{names[image]!r} has no pixel size, so it takes that of {names[labels]!r}.")
    return [resized.get(scan, scan) for scan in opening]


def _have_one_shape(image: Scan, labels: Scan) -> bool:
    return (image.shape, image.grid_shape) == (labels.shape, labels.grid_shape)
