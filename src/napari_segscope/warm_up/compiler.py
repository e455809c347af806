"""The process that fills numba's cache.

The process runs every catalog entry on tiny images, the main jobs first, and prints each entry's
name when it is done. A name on standard input moves that entry to the front of the queue. The
process exits when its standard input is closed.
"""

import gc
import os
import sys
import threading
from collections import deque
from pathlib import Path
from typing import TextIO

# On Windows, importing NumPy never returns while another thread waits for piped input.
import numpy  # noqa: F401

from napari_segscope import catalog
from napari_segscope.warm_up.rehearsals import MAIN_JOBS, SCENES, rehearse

_LOWEST_PRIORITY = 19
# Compiling makes many small objects, so the garbage collector runs only after this many.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Compile what is not compiled yet."""
    # On Windows, the priority is set when the process is started.
    if hasattr(os, "nice"):
        os.nice(_LOWEST_PRIORITY)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    queue = deque([*MAIN_JOBS, *(each.name for each in catalog.ENTRIES)])
    requests = _detached_input()
    threading.Thread(target=_take_requests, args=(requests, queue), daemon=True).start()

    from napari_segscope.core import kernel_cache, pool

    pool.set_threads(1)
    # This marker file exists once an earlier process has filled the cache.
    marker = kernel_cache.filled_marker()
    if marker is None:
        return
    is_filled = marker.exists()
    done = set()
    while queue:
        name = queue.popleft()
        if name not in done:
            if not is_filled:
                for scene in SCENES:
                    rehearse(name, scene)
            done.add(name)
            print(name, flush=True)
    marker.touch()


def _detached_input() -> TextIO:
    """Return the piped input, after moving it off the standard file descriptor.

    When Windows loads the libraries of NumPy or SciPy, they inspect standard input, and that blocks
    until any pending read has ended. SciPy is imported late, by the methods that need it.
    """
    standard = sys.stdin.fileno()
    requests = os.fdopen(os.dup(standard), encoding="utf-8")
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), standard)
    return requests


def _take_requests(requests: TextIO, queue: deque[str]) -> None:
    for line in requests:
        queue.appendleft(line.strip())
    os._exit(0)


if __name__ == "__main__":
    main()
    # Python's own exit would wait for the input, which a thread is reading.
    os._exit(0)
