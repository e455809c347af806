"""A queue for clicks that arrive faster than they can be processed."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.base.worker import Task

T = TypeVar("T")


class ClickQueue:
    """A queue that runs one background job for each click, in order.

    If a job raises a `SegscopeError`, the remaining jobs still run. Cancelling the task drops them.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._waiting: deque[tuple[Callable[[], Any], Callable[[Any], object]]] = deque()

    def add(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """Queue `work` to run on another thread, and then call `done` with its result."""
        # If the worker is idle, any clicks that still wait are left from a cancelled task.
        if not self._task.worker.busy:
            self._waiting.clear()
        self._waiting.append((work, done))
        if len(self._waiting) == 1:
            self._task.start(self._run_first, self._finish)

    def _run_first(self) -> Any:
        """Run the first job, and return its result or the `SegscopeError` that it raised."""
        work, _ = self._waiting[0]
        try:
            return work()
        except SegscopeError as error:
            return error

    def _finish(self, outcome: Any) -> None:
        _, done = self._waiting.popleft()
        try:
            if isinstance(outcome, SegscopeError):
                raise outcome
            done(outcome)
        finally:
            if self._waiting:
                self._task.start(self._run_first, self._finish)
