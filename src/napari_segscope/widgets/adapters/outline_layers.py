"""Show QuPath's and ImageJ's outlines as layers, and save labels as outlines.

Outline coordinates are pixels of the image's file, whatever the layer's scale or position.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Labels, Layer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import whole_box
from napari_segscope.core.notes import note
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.exporting import save_outlines
from napari_segscope.io.formats import stem_of
from napari_segscope.io.outlines import numbering, planes
from napari_segscope.io.outlines.reading import OutlineLabels
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.class_style import classes_of, custom_colours
from napari_segscope.widgets.adapters.cropping import box_under
from napari_segscope.widgets.adapters.line_colours import line_rgb
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord, record_of
from napari_segscope.widgets.adapters.scan_layers import LayerData, as_layer, grid_of

# With more corners than this, napari takes seconds to make a Shapes layer, and again for each edit.
_MAX_CORNERS = 50_000
# A region's edge is as wide as this fraction of the image's longer side, so that the edge is
# visible when the whole image is in view.
_EDGE_WIDTH_FRACTION = 1 / 1000


def stored_grid(image: Image) -> Scan:
    """Return the grid of an image as its file stores it. The pixels may be blank."""
    known = record_of(image).stored_grid
    grid = grid_of(image)
    if known is not None and known.shape == grid.shape:
        return replace(known, name=image.name)
    if grid.kind == "picture":
        grid = grid.with_data(layers.pixels(image), "auto" if image.rgb else None)
    return replace(grid, name=image.name)


def as_layers(
    found: Sequence[OutlineLabels], filled: Sequence[Scan], image: Image | None, file: Path
) -> list[LayerData]:
    """Return the layer data of an outline file, with the most useful layer last (on top).

    QuPath's annotations open both as labels and as regions. On a slide and around detections the
    regions are visible, as they are in QuPath. Otherwise the labels are visible.

    `found` holds the file's sets of outlines, and `filled` holds the same sets as label images.
    """
    label_layers = [_labels_layer(labels, image, file) for labels in reversed(filled)]
    # The file often has the name of its image, so the labels get a longer name.
    if image is None or image.name == found[0].name:
        _, top_options, _ = label_layers[-1]
        top_options["name"] += f"_{found[0].title}"
    for _, options, _ in label_layers[:-1]:
        options["visible"] = False
    regions = None if image is None else _regions_layer(found[-1], image, file)
    if image is None or regions is None:
        return label_layers
    if len(label_layers) > 1:
        return [*label_layers[:-1], regions, label_layers[-1]]
    if layers.is_large(image):
        _, labels_options, _ = label_layers[0]
        labels_options["visible"] = False
        return [*label_layers, regions]
    _, regions_options, _ = regions
    regions_options["visible"] = False
    return [regions, *label_layers]


def _labels_layer(labels: Scan, image: Image | None, file: Path) -> LayerData:
    view = None if image is None else record_of(image).view
    data, options, kind = as_layer(labels, None if view is None else view.to_patient)
    record = options["metadata"][RECORD]
    record.file = file
    if image is not None:
        options |= layers.placement(image)
        lineage.link_to_image(record, image)
    return data, options, kind


def _regions_layer(outlines: OutlineLabels, image: Image, file: Path) -> LayerData | None:
    if outlines.title != numbering.ANNOTATIONS:
        return None
    regions = outlines.regions_on(stored_grid(image))
    if not regions:
        return None
    if sum(len(region.corners) for region in regions) > _MAX_CORNERS:
        note(
            f"The outlines of {outlines.name} have over {_MAX_CORNERS:,} corners, so they were "
            "opened only as labels."
        )
        return None
    default_colour = line_rgb(image)
    options: dict[str, Any] = {
        "name": f"{stem_of(file)} regions",
        "shape_type": "polygon",
        "features": {"name": [region.name for region in regions]},
        "edge_color": np.array([region.colour or default_colour for region in regions]) / 255,
        "edge_width": max(1, max(layers.shape_of(image)[-2:]) * _EDGE_WIDTH_FRACTION),
        "face_color": "transparent",
        "metadata": LayerRecord(file=file, **lineage.image_link_fields(image)).metadata(),
    }
    return [region.corners for region in regions], options | layers.placement(image), "shapes"


def outlines_writer(path: Path, layer: Labels, layer_list: Sequence[Layer]) -> Callable[[], None]:
    """Read a layer now, and return a function that saves it as outlines on any thread.

    The labels of a cropped region are saved in their place on the whole image.
    """
    record = record_of(layer)
    image = lineage.image_of(layer, layer_list)
    whole = None if image is None else lineage.uncropped_image(image)
    if whole is None:
        is_image_closed = record.image_mark is not None or scans.is_scan(layer)
    else:
        is_image_closed = record_of(whole).part_of is not None
    if is_image_closed:
        raise SegscopeError(
            f"Outlines count in the pixels of an image's file, and that of {layer.name!r} is not "
            "open; open it, then save again."
        )
    labels = scans.scan_of(layer, image)
    kind = record.kind and lineage.kind_of(layer)
    classes = custom_colours(layer) | classes_of(layer)
    if image is None or whole is None:
        labels = labels.with_labels(labels.data, kind, classes)
        return partial(save_outlines, path, labels, labels)
    grid = stored_grid(whole)
    ids = labels.data
    if scans.is_scan(image):
        ids = align(labels, grid_of(image), is_labels=True).data
    if ids.ndim < image.ndim:
        ids = np.broadcast_to(ids, (layers.shape_of(image)[0], *ids.shape))
    if image is whole:
        return partial(save_outlines, path, grid.with_labels(ids, kind, classes), grid)
    box = box_under(image, whole) or whole_box(ids.shape)
    if planes.is_stored_as_read(grid) and ids.shape[:-2] == grid.shape[:-2]:
        corner = box[-2].start, box[-1].start
        return partial(save_outlines, path, grid.with_labels(ids, kind, classes), grid, corner)
    margins = [(side.start, n - side.stop) for side, n in zip(box, grid.shape, strict=True)]
    padded = grid.with_labels(np.pad(ids, margins), kind, classes)
    return partial(save_outlines, path, padded, grid)
