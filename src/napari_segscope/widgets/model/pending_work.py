"""List the work that is about to change labels, so none are accepted half done."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_registers: "weakref.WeakKeyDictionary[Any, PendingWork]" = weakref.WeakKeyDictionary()


class PendingWork:
    """The register lists everything that makes or changes a viewer's labels in the background."""

    def __init__(self) -> None:
        self._titles: dict[Callable[[], bool], str] = {}

    @property
    def titles(self) -> list[str]:
        """Return the titles of the listed tasks that are busy now."""
        return [title for is_busy, title in self._titles.items() if is_busy()]

    @contextmanager
    def listing(self, title: str, is_busy: Callable[[], bool]) -> Iterator[None]:
        """List a task for the duration of the `with` block."""
        self._titles[is_busy] = title
        try:
            yield
        finally:
            del self._titles[is_busy]


def pending_work(viewer: Any) -> PendingWork:
    """Return the viewer's register, and make it on the first call."""
    return _registers.setdefault(viewer, PendingWork())
