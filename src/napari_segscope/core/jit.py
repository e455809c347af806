"""The one decorator for numba kernels.

Kernels are serial and release the GIL; `pool.run_chunks` spreads them over the cores. numba's own
parallel kernels would abort napari, which runs some on the GUI thread, under the workqueue layer.
"""

import gc
import inspect
import linecache
import pkgutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import is_jitted

from napari_segscope.core import progress
from napari_segscope.core.kernel_cache import digest, keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILING = "Compiling for this computer (first run only)"

# Free to reorder sums, so that loops vectorise, but NaN and infinity keep their meaning.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk where possible.

    A kernel may call kernels of other files that its module imports by name.
    """
    return _compile(function, inline="never")


def inline(function: Function) -> Function:
    """A small helper that is pasted into the kernels that call it, so their loops vectorise."""
    return _compile(function, inline="always")


def _compile(function: Function, inline: str) -> Function:
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "inline": inline}
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher.source_digest = _source_digest(function)
    keep_on_disk(dispatcher, version=dispatcher.source_digest)
    # Sent to a cluster by name, a kernel uses the worker's cache instead of compiling anew.
    address = f"{function.__module__}:{function.__name__}"
    dispatcher.__reduce__ = lambda: (pkgutil.resolve_name, (address,))
    return cast("Function", dispatcher)


def _source_digest(function: Callable[..., Any]) -> str:
    """Of a kernel's file and the kernels that it imports. numba watches only the file itself."""
    kernels: list[Any] = [value for value in function.__globals__.values() if is_jitted(value)]
    imported = sorted(
        each.source_digest for each in kernels if each.py_func.__module__ != function.__module__
    )
    return digest(_file_digest(inspect.getfile(function)), imported)


@cache
def _file_digest(path: str) -> str:
    return digest(linecache.getlines(path))


class _WhileCompiling(event.Listener):
    """Tells the user, and pauses the garbage collector, which takes a sixth of the time."""

    depth = 0  # numba's own lock lets one thread at a time in here
    was_collecting = False

    def on_start(self, event: event.Event) -> None:
        if not self.depth:
            self.was_collecting = gc.isenabled()
            gc.disable()
        self.depth += 1
        with suppress(progress.Cancelled):  # the next checkpoint stops it, outside the compiler
            progress.checkpoint(COMPILING)

    def on_end(self, event: event.Event) -> None:
        self.depth -= 1
        if not self.depth and self.was_collecting:
            gc.enable()


_listener = _WhileCompiling()
event.register("numba:compile", _listener)


def is_compiling() -> bool:
    """Whether any thread is. A run may be waiting for a kernel that another thread asked for."""
    return _listener.depth > 0
