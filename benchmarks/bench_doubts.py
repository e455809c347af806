"""The speed of `object_doubts` on a large image."""

from functools import partial

import numpy as np
from skimage.draw import disk

from benchmarks.harness import seconds, table
from napari_segscope import annotation


def scattered_discs(count=8000, side=4096):
    """Return the labels of discs at random places, and their image.

    Some discs overlap, and one in fifty has no label. The discs are bright, and full of a texture
    that nuclei do not have.
    """
    random = np.random.default_rng(0)
    labels = np.zeros((side, side), np.int32)
    for label in range(1, count + 1):
        labels[disk(random.integers(0, side, 2), random.uniform(8, 15), shape=labels.shape)] = label
    image = random.normal(1000, 30, labels.shape)
    rows, columns = np.nonzero(labels)
    image[rows, columns] += np.where((rows // 6 + columns // 6) % 2, 600, 100)
    labels[labels % 50 == 0] = 0
    return labels, image.astype(np.uint16)


@table(timed=True)
def speed():
    """Speed of `object_doubts`.

    The labels are 8,000 generated discs in 4,096 x 4,096 pixels. Among nuclei, the network also
    runs on the whole image, which adds the time of `nuclei`.
    """
    labels, image = scattered_discs()
    for title, given in {"Labels": None, "Labels and image": image}.items():
        work = partial(annotation.object_doubts, labels, given)
        yield {"Input": title, "Places": len(work()), "ms": 1000 * seconds(work, warm=False)}
