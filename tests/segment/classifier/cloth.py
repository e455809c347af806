"""Images whose classes differ by texture alone, with strokes on them."""

import numpy as np
from scipy import ndimage

IDS = np.array([3, 7, 300])


def cloth(shape=(96, 120), seed=0, zoom=1):
    """Bands of fine grain, coarse grain and calm, all of one mean, in a random order."""
    rng = np.random.default_rng(seed)
    fine, coarse = (ndimage.gaussian_filter(rng.normal(size=shape), w * zoom) for w in (0.6, 2))
    grains = [fine / fine.std(), coarse / coarse.std(), 0.2 * fine / fine.std()]
    bands = rng.permutation(3)[np.indices(shape)[-1] * 3 // shape[-1]]
    return (128 + 25 * np.choose(bands, grains)).clip(0, 255).astype(np.uint8), IDS[bands]


def strokes(truth):
    """Every eighth row, and in a volume of every fourth slice."""
    where = np.s_[2::4, 4::8] if truth.ndim == 3 else np.s_[4::8]
    painted = np.zeros_like(truth)
    painted[where] = truth[where]
    return painted
