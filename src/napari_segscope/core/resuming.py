"""Keeping each finished tile of a long run, so that the run can go on after a kill."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol


class TileCache(Protocol):
    """Where finished tiles are kept. It travels to the workers of a cluster."""

    def get(self, key: str) -> bytes | None:
        """What was kept under a key, if anything."""

    def put(self, key: str, data: bytes) -> None:
        """Keep data, whole or not at all."""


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
    """That of the enclosing `keeping_tiles`, if there is one."""
    return _cache.get()
