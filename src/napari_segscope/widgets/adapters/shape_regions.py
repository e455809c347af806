"""Convert a Shapes layer, or the area in view, to regions of an image."""

from typing import Any

import numpy as np
from napari.layers import Image, Layer, Shapes

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.regions import Region, Regions
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.line_colours import line_colour
from napari_segscope.widgets.adapters.record import record_of

IN_VIEW = "What is in view"
"""This choice of mask stands for the part of the image that is on the canvas."""

# A polygon of this many corners has 99.96% of its ellipse's area.
_ELLIPSE_CORNERS = 128
# A drawn shape's edge is this many screen pixels wide, at the zoom at which drawing starts.
_EDGE_WIDTH = 2


def is_region(choice: object) -> bool:
    """Return whether a choice of mask is a Shapes layer or `IN_VIEW`."""
    return isinstance(choice, Shapes) or choice == IN_VIEW


def regions_on(viewer: Any, choice: Shapes | str, image: Layer) -> Regions:
    """Return the regions of a Shapes layer or of `IN_VIEW`, in the image's pixels.

    An error is raised unless at least one region overlaps the image.
    """
    if isinstance(choice, Shapes):
        regions = drawn_regions(choice, image)
    else:
        regions = (region_in_view(viewer, image),)
    shape = layers.shape_of(image)
    if layers.is_series(image) and any(-image.ndim in region.axes for region in regions):
        raise SegscopeError("A region cannot run along time; turn the view back to the frames.")
    if _any_overlaps(regions, shape):
        return regions
    if not isinstance(choice, Shapes):
        raise SegscopeError(f"No part of {image.name!r} is in view; move the view onto it.")
    if not regions:
        raise SegscopeError(
            f"{choice.name!r} holds no region; draw a rectangle, an ellipse or a polygon in it."
        )
    raise SegscopeError(f"What is drawn in {choice.name!r} lies off {image.name!r}; move it there.")


def drawn_regions(shapes: Shapes, image: Layer) -> Regions:
    """Return a region for each closed shape, with the shape's number (from 1) and name."""
    names = shapes.features.get("name")
    regions = []
    for index, corners in polygons_on(shapes, image).items():
        name = None if names is None else names.iloc[index]
        regions.append(Region.of(corners, index + 1, name if isinstance(name, str) else ""))
    return tuple(regions)


def polygons_on(shapes: Shapes, image: Layer) -> dict[int, Array]:
    """Return the corners of each closed shape in the image's pixels, by the shape's index."""
    to_world = layers.index_to_world(shapes)
    factors = layers.unit_factors(shapes, layers.length_unit(image))
    to_index = np.linalg.inv(layers.index_to_world(image))
    polygons = {}
    for index, (kind, corners) in enumerate(zip(shapes.shape_type, shapes.data, strict=True)):
        if kind not in ("line", "path"):
            outline = _ellipse_polygon(corners) if kind == "ellipse" else corners
            polygons[index] = _transform_points(
                to_index, _transform_points(to_world, outline) * factors
            )
    return polygons


def region_in_view(viewer: Any, image: Layer) -> Region:
    """Return the canvas's rectangle as a region, which may reach beyond the image."""
    if viewer.dims.ndisplay == 3:
        raise SegscopeError("The 3D view marks no region; switch the viewer to 2D, or draw one.")
    camera = viewer.scene.camera
    half_size = np.array(viewer.canvas.size) / camera.zoom / 2
    corners = np.tile(np.array(viewer.dims.point, float), (4, 1))
    directions = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    corners[:, viewer.dims.displayed] = camera.center[-2:] + half_size * directions
    return Region.of(_transform_points(np.linalg.inv(layers.index_to_world(image)), corners))


def shapes_for(image: Image, viewer: Any) -> Shapes | None:
    """Return the selected Shapes layer, or else the top visible one, with a region on the image."""
    shape = layers.shape_of(image)
    candidates = []
    for layer in reversed(viewer.layers):
        is_usable = isinstance(layer, Shapes) and layer.visible and not record_of(layer).is_overlay
        if is_usable and _any_overlaps(drawn_regions(layer, image), shape):
            candidates.append(layer)
    return max(candidates, key=lambda layer: layer is viewer.layers.selection.active, default=None)


def current_region(viewer: Any, image: Image) -> Region:
    """Return the selected shape in view, or else the last one drawn, or else the whole view."""
    [view] = regions_on(viewer, IN_VIEW, image)
    shapes = shapes_for(image, viewer)
    if shapes is None:
        return view
    shape = layers.shape_of(image)
    in_view = [
        region
        for region in reversed(drawn_regions(shapes, image))
        if 0 not in box_shape(overlap(region.box_in(shape), view.box_in(shape)))
    ]
    return max(in_view, key=lambda region: region.number - 1 in shapes.selected_data, default=view)


def begin_drawing(viewer: Any, image: Image) -> Shapes:
    """Let the next drag make a rectangle, in the image's own layer of regions."""
    own = (other for other in reversed(viewer.layers) if isinstance(other, Shapes))
    layer = next((shapes for shapes in own if lineage.is_made_for(shapes, image)), None)
    if layer is None:
        layer = Shapes(
            name=f"{image.name} regions",
            ndim=image.ndim,
            edge_color=line_colour(image),
            face_color="transparent",
            **layers.placement(image),
        )
        lineage.link_to_image(record_of(layer), image)
        viewer.add_layer(layer)
    layer.selected_data = set()
    layer.current_edge_width = _EDGE_WIDTH / viewer.scene.camera.zoom / abs(image.scale[-1])
    layer.visible = True
    viewer.layers.selection.active = layer
    layer.mode = "add_rectangle"
    return layer


def _any_overlaps(regions: Regions, shape: tuple[int, ...]) -> bool:
    """Return whether any of the regions overlaps an image of this shape."""
    return any(0 not in box_shape(region.box_in(shape)) for region in regions)


def _transform_points(matrix: Array, points: Array) -> Array:
    """Apply a homogeneous matrix to points. As in napari, the last axes are matched up."""
    ndim = len(matrix) - 1
    points = np.asarray(points, float)[:, -ndim:]
    points = np.pad(points, ((0, 0), (ndim - points.shape[1], 0)))
    return np.asarray(points @ matrix[:-1, :-1].T + matrix[:-1, -1])


def _ellipse_polygon(box: Array) -> Array:
    """Return a polygon for an ellipse, which napari stores as its box's four corners."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    along = np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])
    return np.asarray(box.mean(axis=0) + along / 2)
