"""The timer that lets the classes of a viewer's objects follow their edits."""

import weakref
from typing import Any

from qtpy.QtCore import QCoreApplication, QTimer

from napari_segscope.widgets.model.object_class_tracker import (
    ObjectClassTracker,
    object_class_tracker,
)

_POLL_MS = 30

_polls: "weakref.WeakKeyDictionary[Any, _Poll]" = weakref.WeakKeyDictionary()


def start_class_polling(viewer: Any) -> None:
    """Keep them true from now on, also once the docks are closed. A second call changes nothing."""
    if viewer not in _polls:
        _polls[viewer] = _Poll(object_class_tracker(viewer))


class _Poll:
    """Runs only while there is something to wait for."""

    def __init__(self, classifying: ObjectClassTracker) -> None:
        self._classifying = classifying
        # The collector may end this object on any thread, and must not end a timer there.
        self._timer = QTimer(QCoreApplication.instance())
        weakref.finalize(self, self._timer.deleteLater).atexit = False
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._tick)
        classifying.began_waiting.connect(self._start)

    def _start(self) -> None:
        self._timer.start()

    def _tick(self) -> None:
        self._classifying.poll()
        if not self._classifying.is_waiting:
            self._timer.stop()
