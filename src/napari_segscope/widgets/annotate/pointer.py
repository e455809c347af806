"""Helpers that let a tool take over the mouse from napari, and give it back afterwards."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from inspect import GEN_SUSPENDED, getgeneratorstate
from typing import Any

from napari.layers import Labels

from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.compat.no_qt import bound_key, without_double_click_zoom

# This is the type of a napari drag callback, which yields once for each mouse move.
Drag = Callable[[Labels, Any], Iterator[None]]

_LEFT_BUTTON = 1


@contextmanager
def registered_callback(callbacks: list[Any], callback: Any) -> Iterator[None]:
    """Keep a callback in one of napari's lists while the `with` block runs."""
    callbacks.append(callback)
    try:
        yield
    finally:
        callbacks.remove(callback)


@contextmanager
def capture_mouse(viewer: Any, layer: Labels, drag: Drag) -> Iterator[None]:
    """Send left-button drags on a layer to `drag` while the `with` block runs.

    As with napari's own tools, holding Space lets the mouse pan the view.
    """
    stroke: Generator[None] | None = None

    def dragging(event: Any) -> Generator[None]:
        yield from drag(layer, event)

    def on_press(_: Labels, event: Any) -> Iterator[None]:
        nonlocal stroke
        if event.button == _LEFT_BUTTON and not layer.mouse_pan and "Alt" not in event.modifiers:
            end_stroke()
            stroke = dragging(event)
            yield from stroke

    def end_stroke() -> None:
        # The release event may never arrive, and the layer's undo step would then stay open.
        if stroke is not None and getgeneratorstate(stroke) == GEN_SUSPENDED:
            stroke.close()

    def pan(_: Labels) -> Iterator[None]:
        layer.mouse_pan = True
        yield
        if on_press in layer.mouse_drag_callbacks:
            layer.mouse_pan = False

    layer.mode = "pan_zoom"
    layer.mouse_pan = False

    def restore_panning() -> None:
        layer.mouse_pan = layer.mode == "pan_zoom"

    with ExitStack() as cleanup:
        cleanup.enter_context(without_double_click_zoom(viewer))
        cleanup.callback(restore_panning)
        cleanup.callback(end_stroke)
        cleanup.enter_context(registered_callback(layer.mouse_drag_callbacks, on_press))
        cleanup.enter_context(bound_key(layer, "Space", pan))
        yield


def drag_positions(layer: Labels, event: Any) -> Iterator[Array]:
    """Yield the mouse position in data coordinates, at the press and after each move.

    The caller must yield to napari after each position, so that napari updates `event`.
    """
    yield layer.world_to_data(event.position)
    while event.type == "mouse_move":
        yield layer.world_to_data(event.position)


def line_through(layer: Labels, points: list[Array]) -> Indices:
    """Return the indices of the layer's pixels along a path."""
    return trace(points, layer.data.shape)


def shown_axes(viewer: Any, layer: Labels, count: int = 2) -> tuple[int, ...]:
    """Return the layer's last `count` axes in the viewer's order.

    The last two axes are the plane on screen.
    """
    offset = viewer.dims.ndim - layer.ndim
    return tuple(axis - offset for axis in viewer.dims.order if axis >= offset)[-count:]
