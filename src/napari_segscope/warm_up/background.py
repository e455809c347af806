"""Starting the compiling process, and loading what it has finished."""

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

_LULL_SECONDS = 0.25
_LULL_LOAD = 0.5
_MOST_SECONDS_AT_EXIT = 5
_WINDOWS_FLAGS = ("IDLE_PRIORITY_CLASS", "CREATE_NO_WINDOW")


def warm_up(*names: str) -> None:
    """Get ready for these catalog entries, then for the main jobs and the rest. Returns at once."""
    if os.environ.get(SWITCH) != "0":
        warmer = _warmer()
        for name in reversed(names):
            warmer.prefer(name)


class Warmer:
    """The compiling process, which ends when this one does, and the threads that follow it."""

    def __init__(self) -> None:
        self._wanted = set(MAIN_JOBS)
        self._to_load: SimpleQueue[str] = SimpleQueue()
        self.compiled: set[str] = set()
        self.loaded: set[str] = set()
        # Python must not shut down under a thread that is inside LLVM.
        self._loading = threading.Lock()
        atexit.register(self._loading.acquire, timeout=_MOST_SECONDS_AT_EXIT)
        self.process = subprocess.Popen(
            # -P: a file beside the user's images must not pass for a module.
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
        """Have a catalog entry compiled next, and then loaded."""
        self._wanted.add(name)
        if name in self.compiled:
            self._to_load.put(name)
        elif self.process.stdin:
            with suppress(OSError):  # the process has ended
                self.process.stdin.write(f"{name}\n".encode())

    def _listen(self) -> None:
        for line in self.process.stdout or ():
            self.compiled.add(name := line.decode(errors="replace").strip())
            if name in self._wanted:
                self._to_load.put(name)
        self.process.wait()

    def _load(self) -> None:
        while name := self._to_load.get():
            if name not in self.loaded:
                for scene in SCENES:
                    _wait_for_a_lull()
                    with self._loading:
                        rehearse(name, scene)
                self.loaded.add(name)


@cache
def _warmer() -> Warmer:
    return Warmer()


def _wait_for_a_lull() -> None:
    """Loading holds the GIL, so it stands back for drawing, painting and real runs."""
    load = 1.0
    while load > _LULL_LOAD:
        before = time.process_time()
        time.sleep(_LULL_SECONDS)
        load = (time.process_time() - before) / _LULL_SECONDS


def wait_until_warm(method: catalog.Method, ndim: int, colour: bool) -> None:
    """Rehearse a method here and now, so that a time taken next is not the compiler's."""
    thread = _rehearsing(method, "volume" if ndim > 2 else "stained" if colour else "grey")
    while thread.is_alive():
        thread.join(0.1)
        progress.report("Preparing")


@cache
def _rehearsing(method: catalog.Method, scene: str) -> threading.Thread:
    thread = threading.Thread(target=rehearse, args=(method.name, scene), daemon=True)
    thread.start()
    return thread
