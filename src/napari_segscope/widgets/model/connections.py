"""Listening for a while."""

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
