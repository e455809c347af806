"""Generated images with classes of very unequal size."""

import numpy as np
from scipy import ndimage

from napari_segscope.samples.sample import Sample


def four_class_phantom() -> Sample:
    """The clean phantom of Wang, Liu, Dong and Zhu; its largest class is 29 times its smallest.

    A small square at 0, two bars at 80 and 160 and a large square at 255 are the classes 1 to 4.

    Returns
    -------
    Sample
        The `image`, its `truth` and its `spacing`.
    """
    truth = np.full((256, 256), 4, np.uint8)
    truth[:40] = 2
    truth[:, :40] = 3
    truth[:40, :40] = 1
    return Sample(np.array([0, 80, 160, 255], np.uint8)[truth - 1], truth)


def cracked_tile(seed: int = 0) -> Sample:
    """An unevenly lit, machined surface with a dark crack (1 in the truth) and a blowhole (2).

    Parameters
    ----------
    seed
        The same seed gives the same image.

    Returns
    -------
    Sample
        The `image`, its `truth` and its `spacing`.
    """
    random = np.random.default_rng(seed)
    shape = (320, 400)
    y, x = np.indices(shape)

    along = np.linspace(0, 1, 2000)
    wander = ndimage.gaussian_filter1d(random.normal(0, 0.7, along.size).cumsum(), 15)
    path = np.array([30 + 220 * along, 130 + 90 * along + wander - along * wander[-1]])
    off_path = np.ones(shape, bool)
    off_path[tuple(np.rint(path).astype(int))] = False
    truth = (ndimage.distance_transform_edt(off_path) <= 1).astype(np.uint8)
    truth[np.hypot((y - 90) / 5, (x - 300) / 7) <= 1] = 2

    grooves = ndimage.gaussian_filter(random.normal(size=shape), (25, 0.8))
    surface = 1 + 0.025 * grooves / grooves.std()
    defects = 1 - 0.6 * ndimage.gaussian_filter((truth > 0).astype(float), 0.6)
    lighting = 55 + 140 * np.exp(-(((x - 230) / 190) ** 2) - ((y - 140) / 300) ** 2)
    image = lighting * surface * defects + random.normal(0, 2, shape)
    return Sample(np.rint(image).clip(0, 255).astype(np.uint8), truth)
