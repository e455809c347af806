import cProfile
import math
import pstats
import time
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from operator import truediv
from pathlib import Path
from types import FunctionType
from unittest.mock import patch

import numba
import numpy as np
from numba.extending import is_jitted

from benchmarks import plain_loops
from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment, set_threads, superpixels
from napari_segscope.segment.brain.head import forget_fit
from support import datasets, textures
from support.heads import head


@contextmanager
def _threads(count):
    set_threads(count)
    try:
        yield
    finally:
        set_threads(None)


def _jobs(copies=1):
    volume, labels = datasets.brainweb(9)
    if (side := math.isqrt(copies)) > 1:
        volume, labels = (np.tile(each, (side, side, 1)) for each in (volume, labels))
    photograph, _ = next(datasets.berkeley())
    planes = photograph.astype(np.float32)
    moved = np.roll(labels, 1, axis=0)
    return {
        "`tissue`": (volume, lambda: segment.tissue(volume)),
        "`fast_fcm`": (volume, lambda: segment.fast_fcm(volume, 3, mask=labels)),
        "`slic`, volume": (volume, lambda: superpixels.slic(volume, 5000 * copies)),
        "`slic`, photograph": (planes, lambda: superpixels.slic(photograph, 300)),
        "`region_fcm`": (planes, lambda: segment.region_fcm(photograph, 5)),
        "VoI": (labels, lambda: metrics.variation_of_information(moved, labels)),
        "95% Hausdorff": (labels, lambda: metrics.hausdorff(moved, labels, percentile=95)),
    }


def _head_fit():
    scan = head("studyforrest_T1")
    return lambda: (forget_fit(), segment.structures(scan))[1]


def _classifier(copies=1):
    pairs, side = textures.textures("membranes"), math.isqrt(copies)
    unseen = [np.tile(image, (side, side)) for image, _ in pairs[textures.TAUGHT :]]

    def work():
        model = segment.train_classifier(*taught)
        return [segment.classify(image, model) for image in unseen][-1]

    taught = textures.taught(pairs)
    return work


def _hottest(work, count=2):
    with cProfile.Profile() as profile:
        work()
    own = [
        (timing[2], f"{Path(file).stem}.{name}")
        for (file, _, name), timing in pstats.Stats(profile).stats.items()
        if "napari_segscope" in file
    ]
    return sorted(own, reverse=True)[:count]


@table(timed=True)
def limit():
    """The busiest kernels against memory bandwidth.

    The two busiest kernels of each job on one core, in units of one copy of its input. A kernel
    near 1 for each pass is limited by memory, and the others by arithmetic.
    """
    for job, (source, work) in _jobs().items():
        copy = seconds(partial(np.copyto, np.empty_like(source), source), repeats=20)
        with _threads(1):
            work()
            hottest = _hottest(work)
        yield {
            "Job": job,
            "Copy, ms": 1000 * copy,
            "Hottest kernels, in copies": ", ".join(f"`{n}` {t / copy:.1f}" for t, n in hottest),
        }


@table(timed=True)
def cores():
    """The gain from a second core.

    The volume is BrainWeb with 9% noise, and the head is studyforrest. The serial part is mostly a
    fit to a sample, which does not grow with the image.
    """
    names = "`tissue`", "`fast_fcm`", "`slic`, volume", "95% Hausdorff"
    usual, larger = (
        {name: jobs[name][1] for name in names} | {"Classifier": _classifier(copies)}
        for copies in (1, 4)
        for jobs in [_jobs(copies)]
    )
    for job, work in (usual | {"Head fit": _head_fit()}).items():
        one, two = _on_one_core_and_two(work)
        row = {"Job": job, "One core, ms": one, "Two cores, ms": two, "Gain": f"{one / two:.2f}"}
        if job in larger:
            row["With 4 times the pixels"] = f"{truediv(*_on_one_core_and_two(larger[job])):.2f}"
        yield row


def _on_one_core_and_two(work):
    times = {1: [], 2: []}
    for _ in range(max(5, round(1.5 / seconds(work, 1)))):
        for count, taken in times.items():
            with _threads(count):
                taken.append(seconds(work, 1, warm=False))
    return [1000 * min(taken) for taken in times.values()]


def _with_library_maths(module, name):
    """A kernel compiled anew, with the C library's exp and log in it and in those that it calls."""
    scope = vars(module) | {"fast_exp": plain_loops.exp, "fast_log": plain_loops.log}
    for key, each in vars(module).items():
        if is_jitted(each) and each.py_func.__module__ == module.__name__:
            options = each.targetoptions | {"inline": "never"}
            scope[key] = numba.jit(**options)(FunctionType(each.py_func.__code__, scope))
    return scope[name]


def _time_in(module, name, kernel, work):
    """The least time that `work` spends in `kernel`, put in as `name`; and the labels."""
    spent = []

    def timed(*arguments):
        start = time.perf_counter()
        result = kernel(*arguments)
        spent[-1] += time.perf_counter() - start
        return result

    with patch.object(module, name, timed), _threads(1):
        while len(spent) < 3 or (sum(spent[1:]) < 0.3 and len(spent) < 8):
            spent.append(0.0)
            labels = work().labels
    return min(spent), labels


def _uses():
    """Each use: its job, the module that calls it, its name there, and any plain loop."""
    jobs = {name: work for name, (_, work) in _jobs().items()}
    slice_ = datasets.brainweb(9)[0][:, :, 90]
    jobs["Classifier"] = _classifier()
    jobs["`tissue`, whole head"] = partial(segment.tissue, head("studyforrest_T1"))
    jobs["`student_t_mixture`"] = partial(segment.student_t_mixture, slice_, 4)
    plain = plain_loops
    uses = [
        ("`slic`, volume", "superpixels.clustering", "assign_rows", plain.assign_rows),
        ("`slic`, photograph", "superpixels.clustering", "assign_rows", plain.assign_rows),
        ("`region_fcm`", "superpixels.mean_shift_filter", "_shift_to_modes", plain.climb),
        ("`region_fcm`", "segment.hmrf.field", "update", plain.update),
        ("`region_fcm`", "segment.hmrf.field", "share_within_superpixels", plain.share),
        ("`region_fcm`", "segment.hmrf.layout", "_weigh", None),
        ("`fast_fcm`", "segment.fuzzy.similarity_filter", "_filter", plain.similarity_filter),
        ("Classifier", "segment.classifier.network", "_forward", plain.forward),
        ("`student_t_mixture`", "segment.mixtures.components", "_expect", None),
        ("`tissue`", "segment.brain.tissue_model", "_sweep", None),
        ("`tissue`, whole head", "segment.brain.guided_fit", "_score", None),
    ]
    for job, module, name, stand_in in uses:
        yield job, jobs[job], import_module(f"napari_segscope.{module}"), name, stand_in


@table(timed=True)
def vectors():
    """What the hand-written vector code gains.

    The time that a job spends in one kernel, on one core. Where that uses `core.simd`, the plain
    one is its stand-in from `benchmarks/plain_loops.py`; where it uses `core.fast_math`, it is the
    same kernel with the C library's exp and log. Rounding differs, and with it a few labels; the
    last column gives the share of pixels that agree on being at a border or not.
    """
    for job, work, module, name, stand_in in _uses():
        ours, labels = _time_in(module, name, getattr(module, name), work)
        plain, others = _time_in(module, name, stand_in or _with_library_maths(module, name), work)
        yield {
            "Job": job,
            "Kernel": f"`{name}`",
            "Uses": "`simd`" if stand_in else "`fast_math`",
            "Ours, ms": 1000 * ours,
            "Plain, ms": 1000 * plain,
            "Gain": f"{plain / ours:.2f}",
            "Same borders": f"{np.mean((np.diff(labels) == 0) == (np.diff(others) == 0)):.2%}",
        }
