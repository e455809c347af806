"""The speed of cleaning up thousands of objects."""

import numpy as np
from scipy import ndimage
from skimage import draw, morphology, segmentation

from benchmarks.harness import seconds, table
from napari_segscope import refine

SIDE = 4096
N_OBJECTS = 8000


def many_objects():
    """Return int32 ellipses with radii of 4 to 18 pixels. Some overlap, and a third have a hole."""
    rng = np.random.default_rng(0)
    labels = np.zeros((SIDE, SIDE), np.int32)
    for label in range(1, N_OBJECTS + 1):
        centre = rng.uniform(0, SIDE, 2)
        radii = rng.uniform(4, 18, 2)
        angle = rng.uniform(0, np.pi)
        labels[draw.ellipse(*centre, *radii, labels.shape, angle)] = label
        if label % 3 == 0:
            labels[draw.disk(centre, 2, shape=labels.shape)] = 0
    return labels


@table(timed=True)
def speed():
    """Cleaning up 8,000 objects.

    The labels are int32 ellipses in 4,096 x 4,096 pixels. SciPy fills the holes of one mask, and
    not of each label. `remove_small_objects` counts the pixels of whole labels, and not of their
    connected pieces.
    """
    labels = many_objects()
    jobs = {
        "`fill_holes`": (
            lambda: refine.fill_holes(labels),
            "SciPy's `binary_fill_holes`",
            lambda: ndimage.binary_fill_holes(labels),
        ),
        "`remove_small`": (
            lambda: refine.remove_small(labels, 100),
            "scikit-image's `remove_small_objects`",
            lambda: morphology.remove_small_objects(labels, max_size=99),
        ),
        "`expand` by 3": (
            lambda: refine.expand(labels, 3),
            "scikit-image's `expand_labels`",
            lambda: segmentation.expand_labels(labels, 3),
        ),
        "`expand` by -3": (lambda: refine.expand(labels, -3), None, None),
        "`smooth`": (lambda: refine.smooth(labels), None, None),
    }
    for name, (ours, peer_name, peer) in jobs.items():
        our_time = seconds(ours)
        row = {"Job": name, "Ours (s)": our_time}
        if peer:
            peer_time = seconds(peer, repeats=3, warm=False)
            row |= {"Peer": peer_name, "Peer (s)": peer_time, "Times as fast": peer_time / our_time}
        yield row
