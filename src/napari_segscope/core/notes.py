"""Notes tell the user what a run did without being asked, such as resampling a mask."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("segscope_notes", default=())


@contextmanager
def noting() -> Iterator[list[str]]:
    """Collect the notes of everything that runs in this block."""
    notes: list[str] = []
    token = _collectors.set((*_collectors.get(), notes))
    try:
        yield notes
    finally:
        _collectors.reset(token)


def note(sentence: str, level: int = logging.WARNING) -> None:
    """Send a note to every enclosing `noting` block, or log the note if there is no such block."""
    for notes in _collectors.get():
        if sentence not in notes:
            notes.append(sentence)
    if not _collectors.get():
        logging.getLogger("napari_segscope").log(level, sentence)
