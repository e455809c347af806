"""Keeping a result in sight: over its own image, and with no other labels to cover or tint it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from napari.layers import Image, Labels, Layer

from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.channels import channels_of
from napari_segscope.widgets.adapters.record import record_of


def bring_forward(viewer: Any, layer: Layer, spare: Collection[Layer] = ()) -> list[Labels]:
    """Show a new result, and hide the other labels on its image but for `spare`. Returns those."""
    move_to_top(viewer, layer, spare)
    layer.visible = True
    if viewer.canvas.grid.enabled or not isinstance(layer, Labels):
        return []
    stack = list(viewer.layers)
    image = lineage.image_of(layer, viewer.layers)
    floor = stack.index(image) if image is not None and image.visible else 0
    rivals = [
        each
        for each in stack[floor:]
        if isinstance(each, Labels) and each.visible and each is not layer and each not in spare
        if not _is_tool(each) and _overlap(each, layer)
    ]
    for each in rivals:
        each.visible = False
    return rivals


def move_to_top(viewer: Any, layer: Layer, spare: Collection[Layer] = ()) -> None:
    """Move a layer above all but its strokes, aids and `spare`, and its image above the others."""
    stack = viewer.layers

    def lift(lifted: Layer, over: list[Layer]) -> None:
        place = stack.index(lifted)
        top = max(map(stack.index, over), default=-1)
        if place < top:
            stack.move(place, top + 1)

    if isinstance(layer, Labels) and not viewer.canvas.grid.enabled:
        own = channels_of(layer, stack)
        wholes = [each for each in map(lineage.uncropped_image, own) if each in stack]
        own = list(dict.fromkeys([*wholes, *own]))
        others = [each for each in stack if _is_picture(each) and each not in own]
        others += [each for each in stack if each.visible and _is_of_another(each, layer)]
        for channel in reversed(own):
            lift(channel, others)
    drawn = (each for each in stack if isinstance(each, Image | Labels) and each not in spare)
    solid = [each for each in drawn if not _is_tool(each) or _is_of_another(each, layer)]
    lift(layer, solid)
    for each in list(stack):
        if each in spare or (lineage.is_scribbles(each) and lineage.are_paired(layer, each)):
            lift(each, solid)


@contextmanager
def keeping_selection(viewer: Any) -> Iterator[None]:
    """Add or remove layers, and leave the selected one selected."""
    active = viewer.layers.selection.active
    try:
        yield
    finally:
        if active in viewer.layers:
            viewer.layers.selection.active = active


def is_unobscured(layer: Layer, stack: Sequence[Layer]) -> bool:
    """Whether a layer is shown, and no other picture lies over it."""
    if layer not in stack or not layer.visible or not layer.opacity:
        return False
    above = (each for each in list(stack)[stack.index(layer) + 1 :] if _is_picture(each))
    opaque = (each for each in above if each.opacity == 1 and each.blending != "additive")
    return not any(_overlap(each, layer) for each in opaque)


def _is_tool(layer: Layer) -> bool:
    """Strokes and aids belong over a result. A map of mistakes is of one result alone."""
    record = record_of(layer)
    return record.edits.is_scribbles or (record.is_overlay and record.image_mark is None)


def _is_of_another(other: Layer, layer: Layer) -> bool:
    """Whether they are labels, or strokes, that were made on two different pictures."""
    marks = {_mark_of_whole(each) for each in (other, layer)}
    return isinstance(other, Labels) and len(marks - {None}) == 2


def _mark_of_whole(layer: Layer) -> str | None:
    """The regions of an image all count as that one picture."""
    record = record_of(layer)
    image = record.image and record.image()
    if image is None or lineage.uncropped_image(image) is image:
        return record.image_mark
    return lineage.fingerprint(lineage.uncropped_image(image))


def _is_picture(layer: Layer) -> bool:
    """Whether it shows an image of its own, not one that was worked out from another."""
    is_image = isinstance(layer, Image) and not record_of(layer).is_overlay
    return is_image and layer.visible and not lineage.is_computed(layer)


def _overlap(one: Layer, other: Layer) -> bool:
    (low, high), (start, end) = (each.extent.world[:, -2:] for each in (one, other))
    return bool((low <= end).all() and (start <= high).all())
