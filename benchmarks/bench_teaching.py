"""Training the network on two labelled images. It needs PyTorch."""

import subprocess
import sys

import numpy as np

from benchmarks.harness import seconds, table
from napari_segscope import metrics, segment
from napari_segscope.core.notes import noting
from support import drawn_objects
from support.nuclei_sets import labelled

SETS = {
    "phase": "Cells in phase contrast",
    "immunostain": "EpCAM immunostain",
    "monuseg": "H&E sections",
    "tissue": "DAPI in crowded tissue",
}
DRAWN = {
    "Rods, 4 pixels thick": drawn_objects.bacteria,
    "Rings among debris": drawn_objects.yeast,
    "Fibres, 150 pixels long": drawn_objects.fibres,
    "Cells in relief, 120 pixels wide": drawn_objects.large_cells,
    "Hollow balls among solid ones, 3D": drawn_objects.shells,
}


def trained_on(pairs, **options):
    with noting():
        return segment.train_objects([e[0] for e in pairs], [e[1] for e in pairs], **options)


def scores(taught, others, **options):
    model = trained_on(taught, **options)
    before = [metrics.object_f1(segment.nuclei(e[0], **options).labels, e[1]) for e in others]
    after = [
        metrics.object_f1(segment.objects(e[0], model=model, **options).labels, e[1])
        for e in others
    ]
    return {
        "Before": np.mean(before),
        "After": np.mean(after),
        "Validation F1": f"{model.check.before:.2f} to {model.check.after:.2f}",
        "Kept": "New" if model.check.has_gained else "Earlier",
    }


@table(timed=False)
def accuracy():
    """Training on two images.

    Mean object F1 on the other images of a set, for `nuclei` and for the result of `train_objects`.
    The learning rate was tuned on the phase-contrast set, with other pairs than the first.
    """
    for name, title in SETS.items():
        images = list(labelled(name))
        for first in (0, 2, 4):
            others = images[:first] + images[first + 2 :]
            row = {"Images": f"{title} ({len(images)})", "Trained on": f"{first + 1}, {first + 2}"}
            yield row | scores(images[first : first + 2], others)


@table(timed=False)
def kinds():
    """Training on other kinds of object.

    Object F1 on two generated images, after training on two others. They are easier than real
    images.
    """
    for title, draw in DRAWN.items():
        images = [draw(seed) for seed in range(4)]
        options = {"spacing": (2, 1, 1)} if images[0][0].ndim == 3 else {}
        yield {"Objects": title} | scores(images[:2], images[2:], **options)


_FIRST_CALL = """
import sys, time
from benchmarks.bench_teaching import labelled, trained_on
pairs = list(labelled(sys.argv[1]))[:2]
start = time.perf_counter()
trained_on(pairs)
print(time.perf_counter() - start)
"""


@table(timed=True)
def speed():
    """The time to train on two images.

    It includes the validation. The first call also loads PyTorch.
    """
    for name, title in SETS.items():
        pairs = list(labelled(name))[:2]
        again = seconds(lambda pairs=pairs: trained_on(pairs), repeats=1)
        first = subprocess.check_output([sys.executable, "-c", _FIRST_CALL, name])
        side = " x ".join(map(str, pairs[0][1].shape))
        yield {"Images": f"{title}, {side}", "First call (s)": float(first), "Again (s)": again}
