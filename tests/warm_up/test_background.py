"""The compiling process, in a Python of its own, since its threads outlive a test."""

import os
import subprocess
import sys
import time

import psutil
import pytest

WAIT_FOR_DICE = """
import sys, time
from napari_segscope.warm_up import background, warm_up
warm_up("dice")
warmer = background._warmer()
print(warmer.process.pid, "numba" in sys.modules, flush=True)
from numba.core import event
with event.install_recorder("numba:compile") as compiling:
    while not warmer.compiled:
        time.sleep(0.02)
    print(*warmer.compiled, flush=True)
    while not warmer.loaded:
        time.sleep(0.02)
    from napari_segscope import metrics, samples
    truth = samples.four_class_phantom().truth
    print(metrics.dice(truth, truth)[1], len(compiling.buffer), flush=True)
input()
"""


def python(code, folder, **variables):
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        cwd=folder,
        env=os.environ | {"SEGSCOPE_WARM_UP": "1"} | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(not hasattr(os, "nice"), reason="Priorities are read as on Unix")
def test_what_is_asked_for_is_compiled_first_by_a_meek_process_that_ends_with_us(tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('a file beside the images')")
    with python(WAIT_FOR_DICE, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) as parent:
        try:
            pid, has_numba = parent.stdout.readline().split()
            compiler = psutil.Process(int(pid))
            assert has_numba == "False"
            assert parent.stdout.readline().split() == ["dice"]
            assert compiler.nice() == 19
            assert parent.stdout.readline().split() == ["1.0", "0"]
        finally:
            parent.kill()
    for _ in range(1200):
        if has_ended(compiler):
            break
        time.sleep(0.05)
    assert has_ended(compiler)
    assert not list(tmp_path.rglob("filled.*"))


def test_a_filled_cache_costs_no_rehearsal(tmp_path):
    code = """
from napari_segscope import catalog
from napari_segscope.core.kernel_cache import filled_marker
from napari_segscope.warm_up.background import MAIN_JOBS, Warmer
import time
filled_marker().touch()
Warmer._load = lambda _: None
warmer = Warmer()
status = warmer.process.wait()
while len(warmer.compiled) < len(catalog.ENTRIES):
    time.sleep(0.02)
print(status, set(MAIN_JOBS) <= warmer.compiled)
"""
    with python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) as parent:
        assert parent.communicate(timeout=120)[0].split() == ["0", "True"]
    assert not list(tmp_path.rglob("*.nbc"))


def test_it_can_be_turned_off(tmp_path):
    code = """
import psutil, threading
from napari_segscope.warm_up import warm_up
warm_up("tissue")
print(len(psutil.Process().children()), threading.active_count())
"""
    with python(code, tmp_path, SEGSCOPE_WARM_UP="0") as parent:
        assert parent.communicate()[0].split() == ["0", "1"]


def test_no_library_is_loaded_while_the_standard_input_is_being_read(tmp_path):
    """On Windows, loading NumPy or SciPy then never returns."""
    code = """
import os, stat, sys
from napari_segscope.warm_up import compiler

def take_requests(requests, queue):
    print("numpy" in sys.modules, stat.S_ISFIFO(os.fstat(0).st_mode), next(requests), flush=True)
    os._exit(0)

compiler._take_requests = take_requests
compiler.main()
"""
    with python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) as process:
        assert process.communicate("dice\n")[0].split()[:3] == ["True", "False", "dice"]
