import cProfile
import math
import pstats
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from operator import truediv
from pathlib import Path
from types import FunctionType
from unittest.mock import patch

import numba
import numpy as np
from numba.extending import is_jitted
from scipy import ndimage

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


# For each job, the kernels with vector code: the module that calls one, its name there, and its
# plain stand-in. A kernel without a stand-in uses `core.fast_math`.
_ASSIGN_ROWS = ("superpixels.clustering", "assign_rows", plain_loops.assign_rows)
_USES = {
    "`slic`, volume": [_ASSIGN_ROWS],
    "`slic`, photograph": [_ASSIGN_ROWS],
    "`lsc`, volume": [_ASSIGN_ROWS],
    "`region_fcm`": [
        ("superpixels.mean_shift_filter", "_shift_to_modes", plain_loops.climb),
        ("segment.hmrf.field", "update", plain_loops.update),
        ("segment.hmrf.field", "share_within_superpixels", plain_loops.share),
        ("segment.hmrf.layout", "_weigh", None),
    ],
    "`fast_fcm`": [("segment.fuzzy.similarity_filter", "_filter", plain_loops.similarity_filter)],
    "Classifier": [("segment.classifier.network", "_forward", plain_loops.forward)],
    "`student_t_mixture`": [("segment.mixtures.components", "_expect", None)],
    "`tissue`": [("segment.brain.tissue_model", "_sweep", None)],
    "`tissue`, whole head": [("segment.brain.guided_fit", "_score", None)],
}


def _vector_jobs(large):
    """Return the work of each job in `_USES`, on the small inputs or on the large ones."""
    volume, _ = datasets.brainweb(9)
    photograph, _ = next(datasets.berkeley())
    pairs = textures.textures("membranes")
    texture, _ = pairs[textures.TAUGHT]
    scan = head("studyforrest_T1")
    if large:
        volume = ndimage.zoom(volume, 256 / np.array(volume.shape), order=0)
        photograph = np.tile(photograph, (10, 13, 1))[:3000, :4000].copy()
        texture = np.pad(texture, [(0, 3000 - len(texture)), (0, 4000 - len(texture.T))], "reflect")
    else:
        volume = volume[::2, ::2, ::2].copy()
    model = segment.train_classifier(*textures.taught(pairs))
    return {
        "`slic`, volume": partial(superpixels.slic, volume, 5000),
        "`slic`, photograph": partial(superpixels.slic, photograph, 300),
        "`lsc`, volume": partial(superpixels.lsc, volume, 5000),
        "`region_fcm`": partial(segment.region_fcm, photograph, 5),
        "`fast_fcm`": partial(segment.fast_fcm, volume, 3, window=3),
        "Classifier": partial(segment.classify, texture, model),
        "`student_t_mixture`": partial(segment.student_t_mixture, photograph, 4),
        "`tissue`": partial(segment.tissue, volume),
        "`tissue`, whole head": lambda: (forget_fit(), segment.tissue(scan))[1],
    }


def _time_in(kernels, work):
    """Run `work` once with `kernels` put in at their (module, name) keys.

    Return the processor seconds in each kernel by its name, and the labels.
    """
    spent = Counter()

    def timed(name, kernel, *arguments):
        start = time.thread_time()
        result = kernel(*arguments)
        spent[name] += time.thread_time() - start
        return result

    with _threads(1), ExitStack() as patches:
        for (module, name), kernel in kernels.items():
            patches.enter_context(patch.object(module, name, partial(timed, name, kernel)))
        return spent, work().labels


@table(timed=True)
def vectors():
    """What the hand-written vector code gains.

    The milliseconds that a job spends in one kernel, on one core. Where that uses `core.simd`, the
    plain one is its stand-in from `benchmarks/plain_loops.py`; where it uses `core.fast_math`, it
    is the same kernel with the C library's exp and log. The small inputs have 0.15 to 0.9 million
    pixels. The large ones are a volume of 256 cubed and 2D images of 12 million pixels. The head is
    the same in both. Rounding differs, and with it a few labels; the last column gives the share of
    the large input's pixels that agree on being at a border or not.
    """
    small_jobs = _vector_jobs(large=False)
    large_jobs = _vector_jobs(large=True)
    for job, uses in _USES.items():
        ours = {}
        plain = {}
        for path, name, stand_in in uses:
            module = import_module(f"napari_segscope.{path}")
            ours[module, name] = getattr(module, name)
            plain[module, name] = stand_in or _with_library_maths(module, name)
        # The first run of each compiles the kernels.
        for _ in range(2):
            small_ours, _ = _time_in(ours, small_jobs[job])
            small_plain, _ = _time_in(plain, small_jobs[job])
        large_ours, labels = _time_in(ours, large_jobs[job])
        large_plain, others = _time_in(plain, large_jobs[job])
        agreement = np.mean((np.diff(labels) == 0) == (np.diff(others) == 0))
        for _, name, stand_in in uses:
            yield {
                "Job": job,
                "Kernel": f"`{name}`",
                "Uses": "`simd`" if stand_in else "`fast_math`",
                "Small, ours": 1000 * small_ours[name],
                "Small, plain": 1000 * small_plain[name],
                "Large, ours": 1000 * large_ours[name],
                "Large, plain": 1000 * large_plain[name],
                "Same borders": f"{agreement:.2%}",
            }
