"""The decorators that compile numba kernels.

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

# These flags let LLVM reorder sums, so that loops vectorise. NaN and infinity keep their meaning.
_FAST_MATH = {"afn", "arcp", "contract", "nsz", "reassoc"}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, and keep the machine code on disk where possible.

    A kernel may call kernels of other files that its module imports by name.
    """
    return _compile(function, inline="never")


def inline(function: Function) -> Function:
    """Compile a small helper into each kernel that calls it, so that loops still vectorise."""
    return _compile(function, inline="always")


def _compile(function: Function, inline: str) -> Function:
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "inline": inline}
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher.source_digest = _source_digest(function)
    keep_on_disk(dispatcher, version=dispatcher.source_digest)
    # A kernel is pickled by name, so that a cluster's worker loads it from its own cache.
    address = f"{function.__module__}:{function.__name__}"
    dispatcher.__reduce__ = lambda: (pkgutil.resolve_name, (address,))
    return cast("Function", dispatcher)


def _source_digest(function: Callable[..., Any]) -> str:
    """Return a digest of a kernel's file and of the kernels that the file imports.

    numba itself notices changes only in the kernel's own file.
    """
    kernels: list[Any] = [value for value in function.__globals__.values() if is_jitted(value)]
    imported = sorted(
        each.source_digest for each in kernels if each.py_func.__module__ != function.__module__
    )
    return digest(_file_digest(inspect.getfile(function)), imported)


@cache
def _file_digest(path: str) -> str:
    return digest(linecache.getlines(path))


class _WhileCompiling(event.Listener):
    """Reports compilation, and pauses the garbage collector, which takes a sixth of its time."""

    # numba's compiler lock admits one thread at a time, so this counter needs no lock.
    depth = 0
    was_collecting = False

    def on_start(self, event: event.Event) -> None:
        if not self.depth:
            self.was_collecting = gc.isenabled()
            gc.disable()
        self.depth += 1
        # A cancelled run stops at its next checkpoint, outside the compiler.
        with suppress(progress.Cancelled):
            progress.checkpoint(COMPILING)

    def on_end(self, event: event.Event) -> None:
        self.depth -= 1
        if not self.depth and self.was_collecting:
            gc.enable()


_listener = _WhileCompiling()
event.register("numba:compile", _listener)


def is_compiling() -> bool:
    """Return whether any thread is compiling. A run may be waiting for another thread's kernel."""
    return _listener.depth > 0
