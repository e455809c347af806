"""Reading a Shapes layer, or what is in view, as regions of an image."""

from typing import Any

import numpy as np
from napari.layers import Image, Layer, Shapes

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import box_shape, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.regions import Region, Regions
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.record import record_of

IN_VIEW = "What is in view"
"""The choice of mask that stands for the part of the image that is on the canvas."""

# A polygon of this many corners has 99.96% of its ellipse's area.
_ELLIPSE_CORNERS = 128
# In the screen's pixels, at the zoom at which the layer is made.
_EDGE_WIDTH = 2


def is_region(choice: object) -> bool:
    """Whether a choice of mask is a Shapes layer or `IN_VIEW`."""
    return isinstance(choice, Shapes) or choice == IN_VIEW


def regions_on(viewer: Any, choice: Shapes | str, image: Layer) -> Regions:
    """The regions of such a choice in the image's pixels, of which one at least lies on it."""
    is_drawn = isinstance(choice, Shapes)
    regions = drawn_regions(choice, image) if is_drawn else (region_in_view(viewer, image),)
    shape = layers.shape_of(image)
    if layers.is_series(image) and any(-image.ndim in each.axes for each in regions):
        raise SegscopeError("A region cannot run along time; turn the view back to the frames.")
    if any(0 not in box_shape(each.box_in(shape)) for each in regions):
        return regions
    if not isinstance(choice, Shapes):
        raise SegscopeError(f"No part of {image.name!r} is in view; move the view onto it.")
    if not regions:
        raise SegscopeError(
            f"{choice.name!r} holds no region; draw a rectangle, an ellipse or a polygon in it."
        )
    raise SegscopeError(f"What is drawn in {choice.name!r} lies off {image.name!r}; move it there.")


def drawn_regions(shapes: Shapes, image: Layer) -> Regions:
    """A region for each closed shape, with its place in the layer from 1 and any name."""
    names = shapes.features.get("name")
    return tuple(
        Region.of(corners, index + 1, _text(None if names is None else names.iloc[index]))
        for index, corners in polygons_on(shapes, image).items()
    )


def polygons_on(shapes: Shapes, image: Layer) -> dict[int, Array]:
    """The corners of each closed shape in the image's pixels, by the shape's index."""
    to_world = layers.index_to_world(shapes)
    factors = layers.unit_factors(shapes, layers.length_unit(image))
    to_index = np.linalg.inv(layers.index_to_world(image))
    polygons = {}
    for index, (kind, corners) in enumerate(zip(shapes.shape_type, shapes.data, strict=True)):
        if kind not in ("line", "path"):
            outline = _ellipse_in(corners) if kind == "ellipse" else corners
            polygons[index] = _mapped(to_index, _mapped(to_world, outline) * factors)
    return polygons


def region_in_view(viewer: Any, image: Layer) -> Region:
    """The canvas's rectangle, which may reach beyond the image."""
    if viewer.dims.ndisplay == 3:
        raise SegscopeError("The 3D view marks no region; switch the viewer to 2D, or draw one.")
    camera = viewer.scene.camera
    half = np.array(viewer.canvas.size) / camera.zoom / 2
    corners = np.tile(np.array(viewer.dims.point, float), (4, 1))
    ways = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])
    corners[:, viewer.dims.displayed] = camera.center[-2:] + half * ways
    return Region.of(_mapped(np.linalg.inv(layers.index_to_world(image)), corners))


def shapes_for(image: Image, viewer: Any) -> Shapes | None:
    """The selected Shapes layer, or else the top one in sight, with a region on the image."""
    shown = (each for each in reversed(viewer.layers) if isinstance(each, Shapes) and each.visible)
    shape = layers.shape_of(image)
    fitting = [
        each
        for each in shown
        if not record_of(each).is_overlay
        if any(0 not in box_shape(region.box_in(shape)) for region in drawn_regions(each, image))
    ]
    return max(fitting, key=lambda each: each is viewer.layers.selection.active, default=None)


def current_region(viewer: Any, image: Image) -> Region:
    """The selected shape, or else the last one drawn that is in view, or else all that is."""
    [view] = regions_on(viewer, IN_VIEW, image)
    shapes = shapes_for(image, viewer)
    if shapes is None:
        return view
    shape = layers.shape_of(image)
    seen = [
        each
        for each in reversed(drawn_regions(shapes, image))
        if 0 not in box_shape(overlap(each.box_in(shape), view.box_in(shape)))
    ]
    return max(seen, key=lambda each: each.number - 1 in shapes.selected_data, default=view)


def begin_drawing(viewer: Any, image: Image) -> Shapes:
    """Let the next drag make a rectangle, in the image's own layer of regions."""
    own = (each for each in reversed(viewer.layers) if isinstance(each, Shapes))
    layer = next((each for each in own if lineage.is_made_for(each, image)), None)
    if layer is None:
        layer = Shapes(
            name=f"{image.name} regions",
            ndim=image.ndim,
            edge_color="yellow",
            face_color="transparent",
            **layers.placement(image),
        )
        vars(record_of(layer)).update(lineage.image_link_fields(image))
        viewer.add_layer(layer)
    layer.selected_data = set()
    layer.current_edge_width = _EDGE_WIDTH / viewer.scene.camera.zoom / abs(image.scale[-1])
    layer.visible = True
    viewer.layers.selection.active = layer
    layer.mode = "add_rectangle"
    return layer


def _text(name: object) -> str:
    return name if isinstance(name, str) else ""


def _mapped(matrix: Array, points: Array) -> Array:
    """Points through a homogeneous matrix. As in napari, their last axes are the matrix's."""
    ndim = len(matrix) - 1
    own = np.asarray(points, float)[:, -ndim:]
    own = np.pad(own, ((0, 0), (ndim - own.shape[1], 0)))
    return np.asarray(own @ matrix[:-1, :-1].T + matrix[:-1, -1])


def _ellipse_in(box: Array) -> Array:
    """Napari keeps an ellipse as the four corners of the box around it."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)[:, None]
    along = np.cos(angles) * (box[1] - box[0]) + np.sin(angles) * (box[3] - box[0])
    return np.asarray(box.mean(axis=0) + along / 2)
