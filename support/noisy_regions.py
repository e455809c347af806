"""Generated images of two to five regions under Gaussian noise."""

import numpy as np
from scipy import ndimage


def noisy_regions(seed, size=256, noise=0.1):
    """A uint8 image and its classes. The seed decides the count, and whether it has colour.

    Regions are cells around random points, with wavy borders. Grey levels are evenly spread over
    the range; colours are random, and at least 0.3 of the range apart.
    """
    rng, count, colour = np.random.default_rng(seed), 2 + seed % 4, seed // 4 % 2
    while True:
        waves = ndimage.zoom(rng.normal(0, size / 25, (2, 6, 6)), (1, size / 6, size / 6), order=3)
        offsets = np.indices((size, size)) + waves - rng.uniform(0, size, (count, 2, 1, 1))
        truth = np.linalg.norm(offsets, axis=1).argmin(axis=0)
        if np.bincount(truth.ravel(), minlength=count).min() > 0.03 * truth.size:
            break
    palette = np.linspace(0, 1, count)
    while colour:
        palette = rng.random((count, 3))
        if np.sort(np.linalg.norm(palette - palette[:, None], axis=2))[:, 1].min() > 0.3:
            break
    image = palette[truth] + rng.normal(0, noise, palette[truth].shape)
    return (255 * image.clip(0, 1)).round().astype(np.uint8), truth + 1
