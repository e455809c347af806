"""Run the timer that keeps the classes of objects up to date with edits."""

import weakref
from typing import Any

from qtpy.QtCore import QCoreApplication, QTimer

from napari_segscope.widgets.model.object_class_tracker import (
    ObjectClassTracker,
    object_class_tracker,
)

# The tracker is polled at this interval, in milliseconds. The value was chosen by hand.
_POLL_MS = 30

_pollers: "weakref.WeakKeyDictionary[Any, _Poller]" = weakref.WeakKeyDictionary()


def start_class_polling(viewer: Any) -> None:
    """Keep object classes up to date, even after the docks close. A second call does nothing."""
    if viewer not in _pollers:
        _pollers[viewer] = _Poller(object_class_tracker(viewer))


class _Poller:
    """A poller polls one viewer's tracker, but only while the tracker waits for a result."""

    def __init__(self, tracker: ObjectClassTracker) -> None:
        self._tracker = tracker
        # The garbage collector may free this object on any thread, and Qt crashes if a timer is
        # deleted there. So the application owns the timer.
        self._timer = QTimer(QCoreApplication.instance())
        weakref.finalize(self, self._timer.deleteLater).atexit = False
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._tick)
        tracker.began_waiting.connect(self._start)

    def _start(self) -> None:
        self._timer.start()

    def _tick(self) -> None:
        self._tracker.poll()
        if not self._tracker.is_waiting:
            self._timer.stop()
