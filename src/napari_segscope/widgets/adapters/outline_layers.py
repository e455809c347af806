"""QuPath's and ImageJ's outlines as layers on an image, and a Labels layer as outlines.

Outlines count in the pixels of their image's file, whatever the layer's scale or position.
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
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord, record_of
from napari_segscope.widgets.adapters.scan_layers import LayerData, as_layer, grid_of

# napari takes seconds to make a Shapes layer of more corners, and again for each edit.
_MOST_CORNERS = 50_000
# A region's edge is this share of its image's longer side wide, which shows when all is in view.
_EDGE_SHARE = 1 / 1000


def stored_grid(image: Image) -> Scan:
    """The grid of an image as its file has it. Its pixels may be blank."""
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
    """The labels of a file and any regions, of which the top layer is the likeliest to be wanted.

    Annotations come both ways. They show as regions on a slide and around detections, as they do
    in QuPath, and otherwise as labels.
    """
    made = [_labels_layer(each, image, file) for each in reversed(filled)]
    # The file's name is often that of its image, which keeps it.
    if image is None or image.name == found[0].name:
        made[-1][1]["name"] += f"_{found[0].title}"
    for _, options, _ in made[:-1]:
        options["visible"] = False
    regions = None if image is None else _regions_layer(found[-1], image, file)
    if image is None or regions is None:
        return made
    if len(made) > 1:
        return [*made[:-1], regions, made[-1]]
    if layers.is_large(image):
        made[0][1]["visible"] = False
        return [*made, regions]
    regions[1]["visible"] = False
    return [regions, *made]


def _labels_layer(labels: Scan, image: Image | None, file: Path) -> LayerData:
    view = None if image is None else record_of(image).view
    data, options, kind = as_layer(labels, None if view is None else view.to_patient)
    record = options["metadata"][RECORD]
    record.file = file
    if image is not None:
        options |= layers.placement(image)
        vars(record).update(lineage.image_link_fields(image))
    return data, options, kind


def _regions_layer(outlines: OutlineLabels, image: Image, file: Path) -> LayerData | None:
    if outlines.title != numbering.ANNOTATIONS:
        return None
    regions = outlines.regions_on(stored_grid(image))
    if not regions:
        return None
    if sum(len(each.corners) for each in regions) > _MOST_CORNERS:
        note(
            f"The outlines of {outlines.name} have over {_MOST_CORNERS:,} corners, so they were "
            "opened only as labels."
        )
        return None
    options: dict[str, Any] = {
        "name": f"{stem_of(file)} regions",
        "shape_type": "polygon",
        "features": {"name": [each.name for each in regions]},
        "edge_color": np.array([each.colour or (255, 255, 0) for each in regions]) / 255,
        "edge_width": max(1, max(layers.shape_of(image)[-2:]) * _EDGE_SHARE),
        "face_color": "transparent",
        "metadata": LayerRecord(file=file, **lineage.image_link_fields(image)).metadata(),
    }
    return [each.corners for each in regions], options | layers.placement(image), "shapes"


def outlines_writer(path: Path, layer: Labels, stack: Sequence[Layer]) -> Callable[[], None]:
    """Read a layer now, and leave saving it to any thread.

    The labels of a region are saved in their place on the whole image.
    """
    record = record_of(layer)
    image = lineage.image_of(layer, stack)
    whole = None if image is None else lineage.uncropped_image(image)
    is_made_on_one = record.image_mark is not None or scans.is_scan(layer)
    if is_made_on_one if whole is None else record_of(whole).part_of is not None:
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
    ids = (
        align(labels, grid_of(image), is_labels=True).data if scans.is_scan(image) else labels.data
    )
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
