"""Work around the faults of napari's window and of magicgui's fields. This module needs Qt."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from qtpy import QtWidgets
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QWidget

# napari's themes draw a table's tick boxes in black. These colours show in both themes.
TICK_BOX_STYLE = """
QTableView::indicator { width: 11px; height: 11px; border: 2px solid #8a929c; border-radius: 3px }
QTableView::indicator:checked { background: #2f9bf4; border-color: #c4e2fc }
"""

_guards: "weakref.WeakKeyDictionary[Any, _ContextGuard]" = weakref.WeakKeyDictionary()


@contextmanager
def batched(viewer: Any) -> Iterator[None]:
    """Run the layer list's `batched_update`, for changes during which a dock may be redrawn.

    napari frees the removed layers' textures at the end of a batch; see `_ContextGuard`.
    """
    with viewer.layers.batched_update():
        try:
            yield
        finally:
            # This cannot be a listener, since none of ours is called before napari's own.
            if viewer in _guards:
                _guards[viewer].make_current()


def when_beside_canvas(widget: QWidget, action: Callable[[QWidget], object]) -> None:
    """Call `action` with napari's canvas, once, when the widget first appears in its window.

    napari has no public way to its canvas widget, so the window's children are searched.
    """
    _CanvasFinder(widget, action)


class _CanvasFinder(QObject):
    def __init__(self, widget: QWidget, action: Callable[[QWidget], object]) -> None:
        super().__init__(widget)
        self._action = action
        widget.installEventFilter(self)

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Show:
            window = watched
            # A floating dock is a window of its own, so the search goes up to the top parent.
            while window.parentWidget() is not None:
                window = window.parentWidget()
            canvas = window.findChild(QtWidgets.QOpenGLWidget)  # type: ignore[attr-defined]
            if canvas is not None:
                watched.removeEventFilter(self)
                self._action(canvas)
        return False


def guard_canvas(widget: QWidget, viewer: Any) -> None:
    """Install the three guards below on the canvas of the window that the widget appears in."""
    when_beside_canvas(widget, partial(_add_guards, weakref.ref(viewer)))


def _add_guards(reference: "weakref.ref[Any]", canvas: QWidget) -> None:
    viewer = reference()
    if viewer is not None and canvas.findChild(_ContextGuard) is None:
        _guards[viewer] = _ContextGuard(canvas, viewer)
        _PointerGuard(canvas, viewer)
        _SliceGuard(canvas, viewer)


class _ContextGuard(QObject):
    """The guard makes the canvas's OpenGL context current before a layer is removed.

    napari frees a layer's textures in whichever context is current. After a dock has been redrawn
    or closed, that is Qt's own context, and a later frame can crash the process. So the guard lasts
    as long as the canvas, and not only as long as a dock.
    """

    def __init__(self, canvas: Any, viewer: Any) -> None:
        super().__init__(canvas)
        # A batch frees the textures at its end.
        for name in ("removing", "removed", "begin_batch"):
            viewer.layers.events[name].connect(self.make_current)

    def make_current(self, _: Any = None) -> None:
        """Make the canvas's OpenGL context the current one."""
        canvas: Any
        # Qt raises RuntimeError if the window has been deleted.
        with suppress(RuntimeError):
            canvas = self.parent()
            canvas.makeCurrent()


class _PointerGuard(QObject):
    """The guard reports the pointer as off the canvas in 3D, until the pointer has moved.

    napari learns the line of sight only when the pointer moves. Until then, selecting labels that
    have class names raises a TypeError in napari's status line.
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
        viewer = self._viewer()
        if viewer is not None and viewer.dims.ndisplay == 3:
            viewer.mouse_over_canvas &= self._has_moved

    def _on_move(self, viewer: Any, _: Any) -> None:
        if not self._has_moved:
            self._has_moved = True
            viewer.mouse_over_canvas = True


class _SliceGuard(QObject):
    """The guard keeps the same slice in view when a layer is removed.

    Without a finer or a larger layer, a slider has fewer steps. Qt then clips the slider's old
    position to its last step, and napari takes that for a move to the last slice.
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


def signal_none(combo: Any) -> None:
    """Make a magicgui list emit `changed` for the choice None, which magicgui leaves out."""

    def emit_none(index: int) -> None:
        if index >= 0 and combo.native.itemData(index) is None:
            combo.changed.emit(None)

    combo.native.currentIndexChanged.connect(emit_none)


def adopt_event_filters(widget: QWidget) -> None:
    """Give the event filter of each magicgui field inside the widget a Qt parent.

    magicgui gives the filter none, so the garbage collector could delete it on any thread, which
    crashes the process. Only private attributes lead to the filter.
    """
    for part in (widget, *widget.findChildren(QWidget)):
        backend = getattr(getattr(part, "_magic_widget", None), "_widget", None)
        event_filter = getattr(backend, "_event_filter", None)
        if isinstance(event_filter, QObject):
            event_filter.setParent(part)


def keep_tab_titles_whole(widget: QWidget) -> None:
    """Let the dock tabs of the widget's window scroll. napari would cut their titles short."""
    window: Any = widget.window()
    direct_children = Qt.FindChildOption.FindDirectChildrenOnly
    for tabs in window.findChildren(QtWidgets.QTabBar, options=direct_children):
        tabs.setElideMode(Qt.TextElideMode.ElideNone)
        tabs.setUsesScrollButtons(True)
