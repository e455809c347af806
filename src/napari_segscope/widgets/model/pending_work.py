"""The work that is about to change a viewer's labels, so that none are accepted half done."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_registers: "weakref.WeakKeyDictionary[Any, PendingWork]" = weakref.WeakKeyDictionary()


class PendingWork:
    """Whatever makes or changes labels in the background is listed here while it exists."""

    def __init__(self) -> None:
        self._titles: dict[Callable[[], bool], str] = {}

    @property
    def titles(self) -> list[str]:
        """The names of all that are at work now."""
        return [title for is_busy, title in self._titles.items() if is_busy()]

    @contextmanager
    def listing(self, title: str, is_busy: Callable[[], bool]) -> Iterator[None]:
        """List something for as long as the block lasts."""
        self._titles[is_busy] = title
        try:
            yield
        finally:
            del self._titles[is_busy]


def pending_work(viewer: Any) -> PendingWork:
    """That of a viewer."""
    return _registers.setdefault(viewer, PendingWork())
