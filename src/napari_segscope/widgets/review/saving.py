"""Writes that go on in the background, in their order, and are never cancelled."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from psygnal import Signal
from qtpy.QtCore import QObject, QTimer

_POLL_MS = 20


class Saver:
    """Tells on the GUI thread how each write ended."""

    failed = Signal(Exception)
    finished = Signal(str)
    """A write for this input is over, however it ended."""

    def __init__(self, parent: QObject) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="segscope-review")
        self._pending: deque[tuple[Future[object], str, Callable[[], object]]] = deque()
        self._timer = QTimer(parent)
        self._timer.setInterval(_POLL_MS)
        self._timer.timeout.connect(self._collect)

    @property
    def busy(self) -> bool:
        """Whether any write is still to end."""
        return bool(self._pending)

    def submit(
        self, name: str, write: Callable[[], object], done: Callable[[], object] = lambda: None
    ) -> None:
        """Call `write` after those before it, and `done` if it succeeds."""
        self._pending.append((self._thread.submit(write), name, done))
        with suppress(RuntimeError):  # the last save comes as Qt deletes the window
            self._timer.start()

    def afterwards(self, action: Callable[[], object]) -> None:
        """Call `action` once the writes so far are over."""
        self._thread.submit(action)

    def barrier(self) -> Callable[[], object]:
        """What lets any thread wait for the writes so far."""
        return self._thread.submit(lambda: None).result

    def flush(self) -> None:
        """Wait for every write."""
        self.barrier()()
        self._collect()

    def _collect(self) -> None:
        while self._pending and self._pending[0][0].done():
            future, name, done = self._pending.popleft()
            if isinstance(error := future.exception(), Exception):
                self.failed.emit(error)
            else:
                done()
            self.finished.emit(name)
        if not self._pending:
            with suppress(RuntimeError):
                self._timer.stop()
