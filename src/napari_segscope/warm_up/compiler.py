"""The process that fills numba's cache.

It rehearses every catalog entry, the main jobs first, and prints each name when it is done. A name
on its input jumps the queue, and the end of its input ends it.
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
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> None:
    """Compile what is not compiled yet."""
    if hasattr(os, "nice"):  # Windows sets the priority at the start
        os.nice(_LOWEST_PRIORITY)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    queue = deque([*MAIN_JOBS, *(each.name for each in catalog.ENTRIES)])
    requests = _detached_input()
    threading.Thread(target=_take_requests, args=(requests, queue), daemon=True).start()

    from napari_segscope.core import kernel_cache, pool

    pool.set_threads(1)
    seal = kernel_cache.seal()
    if seal is None:
        return
    is_filled = seal.exists()
    done = set()
    while queue:
        name = queue.popleft()
        if name not in done:
            for scene in () if is_filled else SCENES:
                rehearse(name, scene)
            done.add(name)
            print(name, flush=True)
    seal.touch()


def _detached_input() -> TextIO:
    """The piped input, moved off the standard descriptor.

    Like NumPy's, SciPy's libraries look at the standard input as Windows loads them, which waits
    until a read of it has ended. They are imported much later, by the methods that need them.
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
    os._exit(0)  # Python's own exit would wait for the input, which a thread is reading
