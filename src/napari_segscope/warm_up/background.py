"""Starting the process that compiles the kernels, and loading the kernels that are ready."""

import atexit
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from queue import SimpleQueue

from napari_segscope import catalog
from napari_segscope.core import progress
from napari_segscope.warm_up.rehearsals import MAIN_JOBS, SCENES, rehearse

SWITCH = "SEGSCOPE_WARM_UP"
"""The environment variable that turns all background work off when it is 0."""

# The main process counts as idle after an interval of this many seconds with little load.
_IDLE_SECONDS = 0.25
# An idle process uses at most this fraction of one core.
_MAX_IDLE_LOAD = 0.5
# At exit, Python waits at most this many seconds for a kernel that is being loaded.
_MAX_SECONDS_AT_EXIT = 5
_WINDOWS_FLAGS = ("IDLE_PRIORITY_CLASS", "CREATE_NO_WINDOW")


def warm_up(*names: str) -> None:
    """Start compiling these catalog entries, then the main jobs and the rest. Return at once."""
    if os.environ.get(SWITCH) != "0":
        warmer = _warmer()
        for name in reversed(names):
            warmer.prefer(name)


class Warmer:
    """Owns the compiling process, which ends with this process, and the threads that follow it."""

    def __init__(self) -> None:
        self._wanted = set(MAIN_JOBS)
        self._to_load: SimpleQueue[str] = SimpleQueue()
        self.compiled: set[str] = set()
        self.loaded: set[str] = set()
        # Python must not shut down under a thread that is inside LLVM.
        self._loading = threading.Lock()
        atexit.register(self._loading.acquire, timeout=_MAX_SECONDS_AT_EXIT)
        self.process = subprocess.Popen(
            # With -P, a file beside the user's images cannot be imported as a module.
            [sys.executable, "-P", "-m", "napari_segscope.warm_up.compiler"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            creationflags=sum(getattr(subprocess, flag, 0) for flag in _WINDOWS_FLAGS),
        )
        for work in (self._listen, self._load):
            threading.Thread(target=work, name="segscope-warm-up", daemon=True).start()

    def prefer(self, name: str) -> None:
        """Compile a catalog entry next, and then load it."""
        self._wanted.add(name)
        if name in self.compiled:
            self._to_load.put(name)
        elif self.process.stdin:
            # Writing fails if the compiling process has ended.
            with suppress(OSError):
                self.process.stdin.write(f"{name}\n".encode())

    def _listen(self) -> None:
        for line in self.process.stdout or ():
            name = line.decode(errors="replace").strip()
            self.compiled.add(name)
            if name in self._wanted:
                self._to_load.put(name)
        self.process.wait()

    def _load(self) -> None:
        for name in iter(self._to_load.get, ""):
            if name not in self.loaded:
                for scene in SCENES:
                    _wait_until_idle()
                    with self._loading:
                        rehearse(name, scene)
                self.loaded.add(name)


@cache
def _warmer() -> Warmer:
    return Warmer()


def _wait_until_idle() -> None:
    """Wait until the process is idle. Loading holds the GIL, and would delay the user's work."""
    load = 1.0
    while load > _MAX_IDLE_LOAD:
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        load = (time.process_time() - before) / _IDLE_SECONDS


def wait_until_warm(method: catalog.Method, ndim: int, colour: bool) -> None:
    """Run a method on a tiny image now, so that the next timing does not include compiling."""
    if ndim > 2:
        scene = "volume"
    elif colour:
        scene = "stained"
    else:
        scene = "grey"
    thread = _rehearsal_thread(method, scene)
    while thread.is_alive():
        thread.join(0.1)
        progress.report("Preparing")


@cache
def _rehearsal_thread(method: catalog.Method, scene: str) -> threading.Thread:
    thread = threading.Thread(target=rehearse, args=(method.name, scene), daemon=True)
    thread.start()
    return thread
