"""Ending a dock widget's Qt objects on the GUI thread.

Python collects garbage on whichever thread happens to allocate, such as one that compiles, and a
Qt object that is destroyed there takes the process down. So no widget is ever left to the
collector: it is held here until Qt has destroyed it, and all its Qt objects are its children.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtWidgets import QWidget

GRACE_MS = 5000
"""How long a closed widget lasts, for whatever closed it to finish with it."""

_held: dict[int, tuple[QWidget, Callable[[], None]]] = {}


class Lifetime(QObject):
    """Calls `closed` when the widget's dock is removed or its window destroyed.

    napari does not tell a widget that its dock was closed; it only takes its parent away.
    """

    def __init__(self, widget: QWidget, closed: Callable[[], None]) -> None:
        super().__init__(widget)
        self._closed = closed
        self._end = single_shot(self, widget.deleteLater, GRACE_MS)
        _held[id(widget)] = widget, closed
        widget.installEventFilter(self)
        widget.destroyed.connect(partial(_release, id(widget)))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Notice the loss of the dock."""
        if event.type() == QEvent.Type.ParentChange:
            self._end.stop()
            if watched.parent() is None:
                self._end.start()
                _adopt_event_filters(watched)
                for each in watched.findChildren(Lifetime):  # Start ends with all its steps
                    each._closed()
        return False


def _adopt_event_filters(widget: QWidget) -> None:
    """Each magicgui field has one, which magicgui gives no parent."""
    for part in (widget, *widget.findChildren(QWidget)):
        backend = getattr(getattr(part, "_magic_widget", None), "_widget", None)
        if isinstance(event_filter := getattr(backend, "_event_filter", None), QObject):
            event_filter.setParent(part)


def _release(key: int, *_: object) -> None:
    _held.pop(key)[1]()


def single_shot(parent: QObject, action: Callable[[], object], delay_ms: int = 0) -> QTimer:
    """A timer that calls `action` once, that long after it was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(delay_ms)
    timer.timeout.connect(action)
    return timer
