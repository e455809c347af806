"""How a benchmark is declared and measured."""

import subprocess
import sys
import time
from pathlib import Path

import psutil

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


def run_command(*arguments):
    """The seconds and the peak resident bytes of `segscope`, from its start to its end."""
    command = [sys.executable, "-m", "napari_segscope", *map(str, arguments)]
    start = time.perf_counter()
    peak = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak
