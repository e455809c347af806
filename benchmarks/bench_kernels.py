import cProfile
import pstats
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment, set_threads, superpixels


def _jobs():
    volume, labels = datasets.brainweb(9)
    photograph, _ = next(datasets.berkeley())
    planes = photograph.astype(np.float32)
    moved = np.roll(labels, 1, axis=0)
    return {
        "`tissue`": (volume, lambda: segment.tissue(volume)),
        "`fast_fcm`": (volume, lambda: segment.fast_fcm(volume, 3, mask=labels)),
        "`slic`, volume": (volume, lambda: superpixels.slic(volume, 5000)),
        "`slic`, photograph": (planes, lambda: superpixels.slic(photograph, 300)),
        "`region_fcm`": (planes, lambda: segment.region_fcm(photograph, 5)),
        "VoI": (labels, lambda: metrics.variation_of_information(moved, labels)),
        "95% Hausdorff": (labels, lambda: metrics.hausdorff(moved, labels, percentile=95)),
    }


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
    """The hot kernels against the machine's limit.

    The limit is a streaming copy of the job's input (as float32, if it is an image), on one core.
    The job's two hottest kernels are profiled on one thread, over all their passes, and given as
    a number of such copies. A kernel near 1 a pass is bound by memory; the rest, by arithmetic.
    """
    for job, (source, work) in _jobs().items():
        target = np.empty_like(source)
        copy = seconds(lambda a=source, b=target: np.copyto(b, a), repeats=20)
        both = seconds(work)
        set_threads(1)
        one, hottest = seconds(work), _hottest(work)
        set_threads(None)
        yield {
            "Job": job,
            "Copy, ms": 1000 * copy,
            "One core, ms": 1000 * one,
            "All cores, ms": 1000 * both,
            "Hottest kernels, in copies": ", ".join(f"`{n}` {t / copy:.1f}" for t, n in hottest),
        }
