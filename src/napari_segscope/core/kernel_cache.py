"""Cache compiled kernels on disk, and never load stale, mixed-up or damaged machine code.

numba writes and reads the files, and names them after the function. It trusts what it finds, and
two processes that add to one index file can give their machine code the same file name. So a
function is renamed before each compilation: every entry has an index file of its own, and is used
only if its checksum holds.

An entry is the cached code of one kernel for one signature. Its name has the form
`module.function.version.signature_and_platform.random`.
"""

import hashlib
import inspect
import secrets
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

from napari_segscope.core.folders import can_write_in

_PACKAGE = Path(__file__).parent.parent
_CHECKSUM = ".sum"

# numba makes these at run time, from the environment, so a type checker knows none of them.
_numba_settings: Any = numba.config

# Only one thread at a time may rename and compile a function. The lock is reentrant, because
# compiling a kernel also compiles the kernels that it calls.
_renaming = threading.RLock()


def keep_on_disk(dispatcher: Any, version: str) -> None:
    """Cache a kernel, whose `version` is a digest of its source.

    If no folder is writable, every process compiles the kernel.
    """
    load_or_compile = dispatcher.compile

    def compile_through_cache(signature: Any) -> Any:
        with _renaming:
            if signature not in dispatcher.signatures:
                # A full disk or a cache that cannot be written must not fail the run.
                with suppress(OSError), _entry_in_use(dispatcher, version, signature):
                    return load_or_compile(signature)
            return load_or_compile(signature)

    dispatcher.compile = compile_through_cache


@contextmanager
def _entry_in_use(dispatcher: Any, version: str, signature: Any) -> Iterator[None]:
    """Point numba at an intact cache entry, or at a new one that no other process will write."""
    function = dispatcher.py_func
    module = Path(inspect.getfile(function)).stem
    folder = _folder_for(function)
    kernel = f"{module}.{function.__name__}."
    entry_prefix = f"{kernel}{version}.{digest(signature, _platform())}."

    entry = _intact_entry(folder, entry_prefix)
    if entry is None:
        _remove_unusable(folder, kernel, version, entry_prefix)
        entry = entry_prefix + secrets.token_hex(3)
    function.__qualname__ = entry.removeprefix(f"{module}.")
    with _numba_caching_in(_root_for(function)):
        dispatcher.enable_caching()
    yield
    if dispatcher.stats.cache_misses[signature]:
        Path(folder, entry + _CHECKSUM).write_bytes(_checksum(folder, entry))


def _intact_entry(folder: Path, prefix: str) -> str | None:
    """Return the name of an entry whose files are all as they were written."""
    for recorded in folder.glob(f"{prefix}*{_CHECKSUM}"):
        with suppress(OSError):
            if recorded.read_bytes() == _checksum(folder, recorded.stem):
                return recorded.stem
    return None


def _checksum(folder: Path, entry: str) -> bytes:
    """Return the checksums of an entry's index and machine code."""
    paths = sorted(folder.glob(f"{entry}-*.nb[ic]"))
    return b"".join(hashlib.sha256(path.read_bytes()).digest() for path in paths)


def _remove_unusable(folder: Path, kernel: str, version: str, damaged: str) -> None:
    """Delete a kernel's other versions, and its entries whose names start with `damaged`."""
    for path in folder.glob(f"{kernel}*"):
        if path.name.startswith(damaged) or not path.name.startswith(kernel + version):
            # Windows keeps a file that another process has open.
            with suppress(OSError):
                path.unlink()


def _folder_for(function: Callable[..., Any]) -> Path:
    """Return the folder for a function's machine code. Raise OSError if there is none."""
    try:
        with _numba_caching_in(_root_for(function)):
            dispatcher: Any = numba.njit(cache=True)(function)
    except RuntimeError as error:
        raise OSError(f"{function.__name__} has no source file to be cached by") from error
    return Path(dispatcher.stats.cache_path)


def _root_for(function: Callable[..., Any]) -> str:
    """Return the NUMBA_CACHE_DIR to use. numba chooses the function's own folder within it."""
    return _writable_root(Path(inspect.getfile(function)).parent, _numba_settings.CACHE_DIR)


@cache
def _writable_root(source_folder: Path, chosen: str) -> str:
    """Return a writable value for NUMBA_CACHE_DIR. An empty string means "beside the source".

    numba would try the same places, but with `tempfile`, which on Windows retries for ever in a
    folder that it may not write to.
    """
    if chosen and _is_writable(Path(chosen)):
        return chosen
    if _is_writable(source_folder / "__pycache__"):
        return ""
    personal = platformdirs.user_cache_path("numba", appauthor=False)
    if _is_writable(personal):
        return str(personal)
    raise PermissionError("No folder for compiled kernels can be written to")


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return can_write_in(folder)


@contextmanager
def _numba_caching_in(root: str) -> Iterator[None]:
    """Set numba's cache folder for this block only, since other packages use the setting too."""
    before = _numba_settings.CACHE_DIR
    _numba_settings.CACHE_DIR = root
    try:
        yield
    finally:
        _numba_settings.CACHE_DIR = before


@cache
def _platform() -> str:
    """Return a digest of the processor, numba and Python. A cluster's nodes may share a cache."""
    processor = get_host_cpu_name(), get_host_cpu_features().flatten()
    return digest(processor, numba.__version__, sys.version)


def filled_marker() -> Path | None:
    """Return the path of a file that exists once every kernel is cached, or None without a cache.

    The path changes with the package's source files and with the platform.
    """
    try:
        folder = _folder_for(filled_marker)
    except OSError:
        return None
    sources = [(each.name, each.stat().st_mtime_ns) for each in sorted(_PACKAGE.rglob("*.py"))]
    return folder / f"filled.{digest(sources, _platform())}"


def digest(*parts: object) -> str:
    """Return a hash of these values that is short enough for Windows' limit on paths."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:10]
