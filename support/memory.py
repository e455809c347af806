"""Measures the peak memory of a function."""

import gc
import tracemalloc


def extra_bytes(work):
    """The most memory that `work()` holds at once, its result included, once compiled."""
    work()
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
