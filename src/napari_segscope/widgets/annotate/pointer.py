"""Borrowing the mouse from napari, in such a way that it can be given back."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from inspect import GEN_SUSPENDED, getgeneratorstate
from typing import Any

from napari.layers import Labels

from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.parameters import Array
from napari_segscope.widgets.base.keys import bound_key

Drag = Callable[[Labels, Any], Iterator[None]]
"""A napari drag callback."""

_LEFT_BUTTON = 1


@contextmanager
def registered_callback(callbacks: list[Any], callback: Any) -> Iterator[None]:
    """Keep a callback in one of napari's lists for a while."""
    callbacks.append(callback)
    try:
        yield
    finally:
        callbacks.remove(callback)


@contextmanager
def capture_mouse(viewer: Any, layer: Labels, drag: Drag) -> Iterator[None]:
    """Send left drags on a layer to `drag`. As with napari's tools, Space moves the view."""
    stroke: Generator[None] | None = None

    def dragging(event: Any) -> Generator[None]:
        yield from drag(layer, event)

    def on_press(_: Labels, event: Any) -> Iterator[None]:
        nonlocal stroke
        if event.button == _LEFT_BUTTON and not layer.mouse_pan and "Alt" not in event.modifiers:
            end_stroke()
            yield from (stroke := dragging(event))

    def end_stroke() -> None:
        # Its release may never come, which would leave the layer's undo step open for good.
        if stroke is not None and getgeneratorstate(stroke) == GEN_SUSPENDED:
            stroke.close()

    def pan(_: Labels) -> Iterator[None]:
        layer.mouse_pan = True
        yield
        if on_press in layer.mouse_drag_callbacks:
            layer.mouse_pan = False

    layer.mode = "pan_zoom"
    layer.mouse_pan = False
    double_clicks = list(viewer.mouse_double_click_callbacks)  # two quick clicks would zoom
    viewer.mouse_double_click_callbacks.clear()
    with ExitStack() as undo:
        undo.callback(viewer.mouse_double_click_callbacks.extend, double_clicks)
        undo.callback(lambda: setattr(layer, "mouse_pan", layer.mode == "pan_zoom"))
        undo.callback(end_stroke)
        undo.enter_context(registered_callback(layer.mouse_drag_callbacks, on_press))
        undo.enter_context(bound_key(layer, "Space", pan))
        yield


def drag_positions(layer: Labels, event: Any) -> Iterator[Array]:
    """The data position at the press and after each move. Yield to napari after taking each."""
    yield layer.world_to_data(event.position)
    while event.type == "mouse_move":
        yield layer.world_to_data(event.position)


def line_through(layer: Labels, points: list[Array]) -> Indices:
    """The layer's pixels along a path."""
    return trace(points, layer.data.shape)


def shown_axes(viewer: Any, layer: Labels, count: int = 2) -> tuple[int, ...]:
    """The layer's last axes in the viewer's order: two of them are the plane on screen."""
    offset = viewer.dims.ndim - layer.ndim
    return tuple(axis - offset for axis in viewer.dims.order if axis >= offset)[-count:]
