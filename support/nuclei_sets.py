"""The public sets of labelled nuclei, and the scores of a method on them."""

import numpy as np

from napari_segscope import io, metrics
from support import datasets

# The embryos' files do not give their spacing.
EMBRYO_SPACING = (2.5, 1.0, 1.0)


def labelled(name, pattern="*"):
    """Yield each image of a set with its numbered objects, and its spacing in finest pixels."""
    if name == "nuclei":
        yield from ((image, truth, None) for image, truth in datasets.nuclei())
        return
    pattern = "*_mini" if (name, pattern) == ("volumes", "*") else pattern
    for path in sorted(datasets.folder(f"cells/{name}").glob(f"{pattern}_label.*")):
        scan = io.read(next(path.parent.glob(path.stem.removesuffix("_label") + ".*")))
        spacing = tuple(np.divide(scan.spacing, min(scan.spacing)).tolist())
        yield scan.data, io.read(path).data, EMBRYO_SPACING if name == "embryos" else spacing


def scores_of(method, name):
    return [metrics.object_f1(method(i, spacing=s), truth) for i, truth, s in labelled(name)]
