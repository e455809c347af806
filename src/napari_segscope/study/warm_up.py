"""Compiles a function's kernels in the background, so that its first real run need not."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from napari_segscope import catalog
from napari_segscope.core import progress


@cache
def warm_up(entry: catalog.Operation, ndim: int = 2, colour: bool = False) -> threading.Thread:
    """Run the function on a tiny image of this kind, once in a process."""

    def run() -> None:
        shape = (12, 32, 32)[-min(ndim, 3) :] + (3,) * colour
        steps = 60 * (np.indices(shape)[1] // 11 + 1)
        image = steps + np.random.default_rng(0).normal(0, 10, shape)
        labels = np.zeros(shape[: len(shape) - colour], np.uint8)
        labels[..., :4, :4] = 1  # far from its mirror image, so that long distances are needed too
        given = {
            "image": image.clip(1, 255).astype(np.uint8),
            "labels": labels,
            "truth": np.flip(labels),
            "match": True,
        }
        result = entry.function(**{k: v for k, v in given.items() if k in entry.parameters})
        getattr(result, "table", None)

    return rehearse(run)


def rehearse(work: Callable[[], object]) -> threading.Thread:
    """Do some work on a thread of its own, only so that its kernels are compiled."""

    def run() -> None:
        with suppress(Exception):  # the real run will meet any fault again, and report it
            work()

    thread = threading.Thread(target=run, name="segscope-warm-up", daemon=True)
    thread.start()
    return thread


def wait_until_warm(method: catalog.Method, ndim: int, colour: bool) -> None:
    """Warm a method up, so that a time taken next is not the compiler's."""
    thread = warm_up(method, ndim, colour)
    while thread.is_alive():
        thread.join(0.1)
        progress.report("Preparing")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        warm_up(catalog.operation(name), 3).join()
