"""Connect a callback to a signal for the duration of a `with` block."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def connected(signal: Any, callback: Callable[..., object]) -> Iterator[None]:
    """Keep a callback connected to a napari event or a psygnal signal while the block lasts."""
    signal.connect(callback)
    try:
        yield
    finally:
        signal.disconnect(callback)
