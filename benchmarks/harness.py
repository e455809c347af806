"""How a benchmark is declared and measured."""

import time
from pathlib import Path

FIGURES = Path(__file__).parent.parent / "docs" / "figures"


def table(*, timed):
    """Mark a function that yields the rows of one table, as dicts from heading to value.

    Its docstring is the table's title and then its method. A table is `timed` if other work on
    the machine would change it.
    """

    def mark(function):
        function.timed = timed
        return function

    return mark


def seconds(work, repeats=5, warm=True):
    """The shortest time of `work()`, after one run to compile unless `warm` is false."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
