"""The decorator, the pool and progress."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import napari_segscope
from napari_segscope import Cancelled, set_threads, watching
from napari_segscope.core import pool, progress
from napari_segscope.core.fast_math import fast_exp, fast_log
from napari_segscope.core.jit import COMPILING, kernel
from napari_segscope.core.pool import run_chunks

PACKAGE = Path(napari_segscope.__file__).parent


def python(code, folder, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": "1", **variables}
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_runs_where_neither_package_nor_home_is_writable(tmp_path):
    copy = tmp_path / PACKAGE.name
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where the folder should be stops even root, whom permissions do not.
    (copy / "core" / "__pycache__").touch()
    (tmp_path / "home").touch()
    home = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    code = (
        "from napari_segscope.core.fast_math import *; print(fast_exp(f32(0)), fast_exp.stats[0])"
    )
    assert python(code, tmp_path, **home) == ["1.0", "None"]


def test_no_kernel_is_parallel():
    assert not [
        path for path in PACKAGE.rglob("*.py") if "parallel=True" in path.read_text("utf-8")
    ]


def test_a_kernel_is_pickled_by_name():
    assert len(pickle.dumps(fast_exp)) < 200
    assert pickle.loads(pickle.dumps(fast_exp)) is fast_exp


def test_compiling_is_announced():
    stages = []
    with watching(lambda stage, _: stages.append(stage)):
        assert kernel(eval("lambda: 3"))() == 3  # without a file it is never cached
    assert COMPILING in stages


def test_fast_exp_and_log():
    x = np.linspace(-80, 80, 1001, dtype=np.float32)
    np.testing.assert_allclose([fast_exp(each) for each in x], np.exp(x), rtol=1e-5)
    np.testing.assert_allclose([fast_log(each) for each in np.exp(x)], x, atol=2e-5)


@pytest.fixture
def three_threads():
    set_threads(3)
    yield
    set_threads(None)


def test_chunks_come_back_in_order_and_calls_nest(three_threads):
    found = run_chunks(lambda a, b: (a, b, sum(run_chunks(lambda c, d: d - c, b - a, 2))), 95, 5)
    assert found == [(a, a + 5, 5) for a in range(0, 95, 5)]


def test_chunks_run_side_by_side(three_threads):
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(run_chunks(lambda *_: barrier.wait(), 3, 1)) == [0, 1, 2]


def test_a_helper_that_never_starts_holds_nothing(three_threads, monkeypatch):
    with ThreadPoolExecutor(1) as busy:
        monkeypatch.setattr(pool, "_executor", lambda _: busy)
        busy.submit((release := threading.Event()).wait, 30)
        array = np.arange(4)
        watched = weakref.ref(array)
        assert run_chunks(array.clip, 4, 2)[1].tolist() == [2, 2, 2, 3]
        del array
        freed = watched() is None
        release.set()
    assert freed


def test_cancelling_reaches_every_thread(three_threads):
    done = []

    def stop(*_):
        if len(done) >= 5:
            raise Cancelled

    with pytest.raises(Cancelled), watching(stop):
        run_chunks(lambda a, _: done.append(a), 1000, 1)
    assert len(done) <= 7


def test_a_muted_block_keeps_the_stage():
    seen = []
    with watching(lambda *call: seen.append(call)):
        progress.report("Outer", 0.5)
        with progress.muted():
            progress.report("Inner", 0.1)
    assert seen == [("Outer", 0.5)] * 2
