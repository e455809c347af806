"""Delete a dock widget's Qt objects on the GUI thread.

Python collects garbage on whichever thread happens to allocate, such as a worker thread, and a
Qt object that is destroyed there crashes the whole process. So no widget is ever left to the
collector: it is held here until Qt has destroyed it, and all its Qt objects are its children.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer
from qtpy.QtWidgets import QWidget

from napari_segscope.widgets.compat.qt import adopt_event_filters

# A closed widget is deleted after this many milliseconds, so the code that closed it can finish.
GRACE_MS = 5000

_held: dict[int, tuple[QWidget, Callable[[], None]]] = {}


class Lifetime(QObject):
    """The object calls `closed` when the widget's dock is removed or its window is destroyed.

    napari does not tell a widget that its dock was closed; it only removes the widget's parent.
    `closed` is called again when the widget is destroyed, so a second call must do no harm.
    """

    def __init__(self, widget: QWidget, closed: Callable[[], None]) -> None:
        super().__init__(widget)
        self._closed = closed
        self._deletion_timer = single_shot(self, widget.deleteLater, GRACE_MS)
        _held[id(widget)] = widget, closed
        widget.installEventFilter(self)
        widget.destroyed.connect(partial(_release, id(widget)))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """Notice the loss of the dock."""
        if event.type() == QEvent.Type.ParentChange:
            self._deletion_timer.stop()
            if watched.parent() is None:
                self._deletion_timer.start()
                # magicgui's event filters have no parent, and would be left to the collector.
                adopt_event_filters(watched)
                # This finds the widget's own lifetime, and those of any widgets nested in it, as
                # they are in the dock named Start.
                for lifetime in watched.findChildren(Lifetime):
                    lifetime._closed()
        return False


def _release(key: int, *_: object) -> None:
    _widget, closed = _held.pop(key)
    closed()


def single_shot(parent: QObject, action: Callable[[], object], delay_ms: int = 0) -> QTimer:
    """Return a timer that calls `action` once, `delay_ms` after the timer was last started."""
    timer = QTimer(parent)
    timer.setSingleShot(True)
    timer.setInterval(delay_ms)
    timer.timeout.connect(action)
    return timer
