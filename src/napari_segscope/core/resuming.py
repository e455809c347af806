"""A cache of the finished tiles of a long run, so that a killed run can resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class TileCache(Protocol):
    """A store for finished tiles. It is pickled and sent to the workers of a cluster."""

    def get(self, key: str) -> bytes | None:
        """Return the data stored under a key, or None."""

    def put(self, key: str, data: bytes) -> None:
        """Store data under a key, either completely or not at all."""


_cache: ContextVar[TileCache | None] = ContextVar("segscope_tile_cache", default=None)


@contextmanager
def keeping_tiles(cache: TileCache) -> Iterator[None]:
    """Let the runs in this block use a cache, which must belong to their image alone."""
    token = _cache.set(cache)
    try:
        yield
    finally:
        _cache.reset(token)


def current_tile_cache() -> TileCache | None:
    """Return the cache of the enclosing `keeping_tiles` block, or None."""
    return _cache.get()
