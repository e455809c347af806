"""Guards against faults of napari's canvas and sliders when layers are added and removed."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from qtpy import QtWidgets
from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget

_guards: "weakref.WeakKeyDictionary[Any, _ContextGuard]" = weakref.WeakKeyDictionary()


@contextmanager
def batched(viewer: Any) -> Iterator[None]:
    """The layer list's `batched_update`, for changes during which a dock may be redrawn."""
    with viewer.layers.batched_update():
        try:
            yield
        finally:
            if viewer in _guards:  # no listener of ours can come before napari's own
                _guards[viewer].make_current()


def when_beside_canvas(widget: QWidget, action: Callable[[QWidget], object]) -> None:
    """Call `action` with napari's canvas, once, when the widget first appears in its window."""
    _CanvasFinder(widget, action)


class _CanvasFinder(QObject):
    def __init__(self, widget: QWidget, action: Callable[[QWidget], object]) -> None:
        super().__init__(widget)
        self._action = action
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Show:
            window = watched
            while window.parentWidget() is not None:  # a floating dock is a window of its own
                window = window.parentWidget()
            canvas = window.findChild(QtWidgets.QOpenGLWidget)  # type: ignore[attr-defined]
            if canvas is not None:
                watched.removeEventFilter(self)
                self._action(canvas)
        return False


def guard_canvas(widget: QWidget, viewer: Any) -> None:
    """Guard the canvas of the window that a widget appears in."""
    when_beside_canvas(widget, partial(_add_guards, weakref.ref(viewer)))


def _add_guards(reference: "weakref.ref[Any]", canvas: QWidget) -> None:
    viewer = reference()
    if viewer is not None and canvas.findChild(_ContextGuard) is None:
        _guards[viewer] = _ContextGuard(canvas, viewer)
        _PointerGuard(canvas, viewer)
        _SliceGuard(canvas, viewer)


class _ContextGuard(QObject):
    """napari frees a layer's textures in whichever OpenGL context is current.

    Once a dock has been redrawn or closed that is Qt's own, and a later frame can crash the
    process. So this lasts as long as the canvas, not as long as a dock.
    """

    def __init__(self, canvas: Any, viewer: Any) -> None:
        super().__init__(canvas)
        for name in ("removing", "removed", "begin_batch"):  # a batch frees them at its end
            viewer.layers.events[name].connect(self.make_current)

    def make_current(self, _: Any = None) -> None:
        """Give the canvas the context."""
        canvas: Any
        with suppress(RuntimeError):  # the window is gone
            canvas = self.parent()
            canvas.makeCurrent()


class _PointerGuard(QObject):
    """In 3D, napari learns the line of sight under the pointer only when that moves.

    Until then, selecting labels that have class names raises a TypeError in its status line. So
    the pointer counts as off the canvas for that long.
    """

    def __init__(self, canvas: Any, viewer: Any) -> None:
        super().__init__(canvas)
        self._viewer = weakref.ref(viewer)
        self._has_moved = False
        viewer.dims.events.ndisplay.connect(self._on_switch, position="first")
        viewer.events.mouse_over_canvas.connect(self._hold_off)
        viewer.mouse_move_callbacks.append(self._on_move)
        self._hold_off()

    def _on_switch(self) -> None:
        self._has_moved = False
        self._hold_off()

    def _hold_off(self) -> None:
        if (viewer := self._viewer()) is not None and viewer.dims.ndisplay == 3:
            viewer.mouse_over_canvas &= self._has_moved

    def _on_move(self, viewer: Any, _: Any) -> None:
        if not self._has_moved:
            self._has_moved = viewer.mouse_over_canvas = True


class _SliceGuard(QObject):
    """Keeps the slice in view when a layer goes.

    Without a finer or a larger layer, a slider has fewer steps. Qt then cuts its old position down
    to the last of them, and napari takes that for a move to the last slice.
    """

    def __init__(self, canvas: Any, viewer: Any) -> None:
        super().__init__(canvas)
        self._dims = viewer.dims
        self._point: tuple[float, ...] = ()
        viewer.layers.events.removing.connect(self._remember)
        viewer.layers.events.removed.connect(self._restore)

    def _remember(self, _: Any) -> None:
        self._point = self._dims.point

    def _restore(self, _: Any) -> None:
        if len(self._point) == self._dims.ndim:
            self._dims.point = self._point
