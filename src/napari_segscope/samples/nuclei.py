"""A generated fluorescence image of cell nuclei."""

import numpy as np
from scipy import ndimage
from skimage.draw import ellipse

from napari_segscope.samples.sample import Sample

# The image has this many rows and columns.
_SHAPE = (384, 384)
# This many nuclei are placed in the image.
_NUCLEI = 60
# At most this share of a nucleus is hidden by those that were placed before it.
_MAX_HIDDEN = 0.04


def nuclei_phantom(seed: int = 0) -> Sample:
    """Sixty stained nuclei of unequal brightness, some touching, on a glowing background.

    The truth numbers them from 1.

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
    truth = np.zeros(_SHAPE, np.uint8)
    placed = 0
    while placed < _NUCLEI:
        radii = random.uniform(10, 13) * np.array([1, random.uniform(1.05, 1.45)])
        centre = random.uniform(8, np.subtract(_SHAPE, 8))
        turn = random.uniform(0, np.pi)
        rows, columns = ellipse(
            centre[0], centre[1], radii[0], radii[1], shape=_SHAPE, rotation=turn
        )
        free = truth[rows, columns] == 0
        if free.mean() >= 1 - _MAX_HIDDEN:
            placed += 1
            truth[rows[free], columns[free]] = placed

    stain = np.r_[0, random.uniform(350, 900, _NUCLEI)][truth]
    chromatin = ndimage.gaussian_filter(random.normal(size=_SHAPE), 1.8)
    stain *= 1 + 0.1 * chromatin / chromatin.std()
    y, x = np.indices(_SHAPE)
    glow = 80 + 160 * np.exp(-((y - 120) ** 2 + (x - 270) ** 2) / 200**2)
    photons = random.poisson(glow + ndimage.gaussian_filter(stain, 1.1))
    return Sample(photons.astype(np.uint16), truth)
