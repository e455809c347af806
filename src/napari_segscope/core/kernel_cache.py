"""Keeping compiled kernels on disk, safely, while several processes compile."""

import hashlib
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGE = Path(__file__).parent.parent


def keep_on_disk(dispatcher: Any) -> None:
    """Cache a kernel. If no folder is writable, it is compiled in every process instead."""
    with suppress(RuntimeError):
        cache: Any = FunctionCache(dispatcher.py_func)
        source_stamp = cache._impl.locator.get_source_stamp()
        cache._cache_file = _WholeFiles(cache.cache_path, cache._impl.filename_base, source_stamp)
        dispatcher._cache = cache


class _WholeFiles(IndexDataCacheFile):
    """One file for a signature, which says itself what it holds.

    numba keeps an index to numbered files, and writes it first. Two processes can then take the
    same number, and one that is stopped leaves the index pointing at an older release's code.
    """

    def save(self, key: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk must not fail the run
            self._save_data(self._name(key), (self._source_stamp, repr(key), self._dump(data)))

    def load(self, key: Any) -> Any:
        try:
            source_stamp, saved_key, data = self._load_data(self._name(key))
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        is_fresh = (source_stamp, saved_key) == (self._source_stamp, repr(key))
        return pickle.loads(data) if is_fresh else None

    def _name(self, key: Any) -> str:
        signature, processor, _ = key
        return f"{Path(self._index_name).stem}.{digest(signature, processor, self._version)}.nbc"


def seal() -> Path | None:
    """The file whose presence says that every kernel is cached, or None if none can be."""
    try:
        folder = FunctionCache(seal).cache_path
    except RuntimeError:
        return None
    sources = [(each.name, each.stat().st_mtime_ns) for each in sorted(_PACKAGE.rglob("*.py"))]
    name = digest(sources, numba.__version__, sys.version, get_host_cpu_name())
    return Path(folder, f"filled.{name}")


def digest(*parts: object) -> str:
    """A short name for these values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
