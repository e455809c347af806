"""Order and hide layers, so that a result is seen on its own image, uncovered."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.channels import channels_of
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import are_same_file


def bring_forward(viewer: Any, layer: Layer, spare: Collection[Layer] = ()) -> list[Labels]:
    """Show a result on top, hide the other labels on its image, and return the hidden layers.

    The layers in `spare` are not hidden.
    """
    move_to_top(viewer, layer, spare)
    layer.visible = True
    if viewer.canvas.grid.enabled or not isinstance(layer, Labels):
        return []
    layer_list = list(viewer.layers)
    image = lineage.image_of(layer, viewer.layers)
    lowest = layer_list.index(image) if image is not None and image.visible else 0
    hidden = []
    for other in layer_list[lowest:]:
        if not isinstance(other, Labels) or other is layer or other in spare:
            continue
        if other.visible and not _is_tool(other) and _overlap(other, layer):
            hidden.append(other)
    for other in hidden:
        other.visible = False
    return hidden


def move_to_top(viewer: Any, layer: Layer, spare: Collection[Layer] = ()) -> None:
    """Move a layer to the top, and its image above all other images.

    The layer's scribbles, any overlays and the layers in `spare` stay above the layer.
    """
    layer_list = viewer.layers

    def lift(lifted: Layer, over: list[Layer]) -> None:
        """Move a layer just above the highest of `over`, unless it is higher already."""
        place = layer_list.index(lifted)
        top = max(map(layer_list.index, over), default=-1)
        if place < top:
            layer_list.move(place, top + 1)

    if isinstance(layer, Labels) and not viewer.canvas.grid.enabled:
        own = channels_of(layer, layer_list)
        uncropped = [whole for whole in map(lineage.uncropped_image, own) if whole in layer_list]
        own = list(dict.fromkeys([*uncropped, *own]))
        others = [
            other for other in layer_list if _is_visible_source_image(other) and other not in own
        ]
        others += [
            other for other in layer_list if other.visible and _is_on_another_image(other, layer)
        ]
        for channel in reversed(own):
            lift(channel, others)
    drawn = (
        other for other in layer_list if isinstance(other, Image | Labels) and other not in spare
    )
    covering = [
        other for other in drawn if not _is_tool(other) or _is_on_another_image(other, layer)
    ]
    lift(layer, covering)
    for other in list(layer_list):
        if other in spare or (lineage.is_scribbles(other) and lineage.are_paired(layer, other)):
            lift(other, covering)


def show_alone(viewer: Any, shown: Sequence[Layer]) -> None:
    """Show only these layers, and fit the view to the middle slice of the first."""
    for layer in viewer.layers:
        layer.visible = layer in shown
    first = shown[0]
    if not scans.is_scan(first):
        viewer.dims.order = tuple(range(viewer.dims.ndim))
    layers.go_to(viewer, first, [(length - 1) // 2 for length in layers.shape_of(first)])
    layers.fill_canvas(viewer, first)


def return_to_image(viewer: Any, labels: Labels) -> None:
    """Show the labels' hidden image again, if they would else be seen on an unrelated one."""
    own = channels_of(labels, viewer.layers)
    if not own or any(channel.visible for channel in own):
        return
    in_view = list(filter(_is_visible_source_image, viewer.layers))
    if in_view and not any(_may_show_same_thing(own[0], other) for other in in_view):
        visible = [each for each in viewer.layers if isinstance(each, Labels) and each.visible]
        on_own = [each for each in visible if lineage.image_of(each, viewer.layers) in own]
        show_alone(viewer, [*own, *on_own])


def _may_show_same_thing(image: Image, other: Image) -> bool:
    """Return whether two images may be scans of one patient, channels of one field, or crops."""
    if scans.is_scan(image) and scans.is_scan(other):
        return True
    if are_same_file(lineage.uncropped_image(image), lineage.uncropped_image(other)):
        return True
    are_two_pictures = image.rgb and other.rgb and not lineage.is_computed(image)
    return lineage.shares_grid(image, other) and not are_two_pictures


@contextmanager
def keeping_selection(viewer: Any) -> Iterator[None]:
    """Keep the selected layer selected, while the `with` block adds or removes layers."""
    active = viewer.layers.selection.active
    try:
        yield
    finally:
        if active in viewer.layers:
            viewer.layers.selection.active = active


def is_unobscured(layer: Layer, layer_list: Sequence[Layer]) -> bool:
    """Return whether a layer is visible, and no opaque image lies over it."""
    return layer.visible and layer.opacity > 0 and not is_covered(layer, layer_list)


def is_covered(layer: Layer, layer_list: Sequence[Layer]) -> bool:
    """Return whether an opaque image lies over a layer. A layer that was removed counts too."""
    if layer not in layer_list:
        return True
    above = (
        other
        for other in list(layer_list)[layer_list.index(layer) + 1 :]
        if _is_visible_source_image(other)
    )
    opaque = (other for other in above if other.opacity == 1 and other.blending != "additive")
    return any(_overlap(other, layer) for other in opaque)


def _is_tool(layer: Layer) -> bool:
    """Return whether the layer belongs above any result, as scribbles and most overlays do.

    An overlay that is tied to an image, such as an error map, describes only one result.
    """
    record = record_of(layer)
    return record.edits.is_scribbles or (record.is_overlay and record.image_mark is None)


def _is_on_another_image(other: Layer, layer: Layer) -> bool:
    """Return whether `other` holds labels or scribbles of a different image than `layer`."""
    fingerprints = {_uncropped_fingerprint(labels) for labels in (other, layer)}
    return isinstance(other, Labels) and len(fingerprints - {None}) == 2


def _uncropped_fingerprint(layer: Layer) -> str | None:
    """Return the fingerprint of a layer's image, or of the image that it was cropped from."""
    record = record_of(layer)
    image = record.linked_image
    if image is None or lineage.uncropped_image(image) is image:
        return record.image_mark
    return lineage.fingerprint(lineage.uncropped_image(image))


def _is_visible_source_image(layer: Layer) -> bool:
    """Return whether the layer is a visible image that was not computed from another image."""
    is_image = isinstance(layer, Image) and not record_of(layer).is_overlay
    return is_image and layer.visible and not lineage.is_computed(layer)


def _overlap(one: Layer, other: Layer) -> bool:
    low, high = one.extent.world[:, -2:]
    other_low, other_high = other.extent.world[:, -2:]
    return bool((low <= other_high).all() and (other_low <= high).all())
