"""The phantom's nuclei as a stained section."""

import numpy as np
from scipy import ndimage
from skimage.color import hed2rgb

from napari_segscope import samples

NUCLEI = samples.nuclei_phantom()
BROWN = np.arange(1, 61, 3)


def section(brown=()):
    """Nuclei in haematoxylin on patchy eosin, with DAB on those whose labels are given."""
    random = np.random.default_rng(0)
    amounts = random.normal(0, 0.002, (*NUCLEI.truth.shape, 3))
    amounts[..., 0] += ndimage.gaussian_filter(0.1 * (NUCLEI.truth > 0), 1)
    amounts[..., 1] += 0.04 * ndimage.gaussian_filter(1.0 * (random.random((384, 384)) > 0.5), 3)
    amounts[..., 2] += ndimage.gaussian_filter(0.1 * np.isin(NUCLEI.truth, brown), 1)
    return (255 * hed2rgb(amounts)).astype(np.uint8)


def middle_of(label):
    return tuple(np.argwhere(NUCLEI.truth == label).mean(axis=0).round().astype(int).tolist())
