"""Clicks that come faster than they are worked out."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.base.worker import Task

T = TypeVar("T")


class ClickQueue:
    """Works them off in turn. One that is refused does not stop the rest; cancelling does."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._waiting: deque[tuple[Callable[[], Any], Callable[[Any], object]]] = deque()

    def add(self, work: Callable[[], T], done: Callable[[T], object]) -> None:
        """When its turn comes, call `work` on another thread and `done` with its result."""
        if not self._task.worker.busy:
            self._waiting.clear()
        self._waiting.append((work, done))
        if len(self._waiting) == 1:
            self._task.start(self._attempt, self._finish)

    def _attempt(self) -> Any:
        work, _ = self._waiting[0]
        try:
            return work()
        except SegscopeError as refusal:
            return refusal

    def _finish(self, outcome: Any) -> None:
        _, done = self._waiting.popleft()
        try:
            if isinstance(outcome, SegscopeError):
                raise outcome
            done(outcome)
        finally:
            if self._waiting:
                self._task.start(self._attempt, self._finish)
