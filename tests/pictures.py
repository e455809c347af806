"""Small images that many tests share."""

import numpy as np


def bands(shape=(12, 30, 36), noise=6.0, seed=0):
    """Three noisy bands along the last axis, at 50, 120 and 190, and their labels."""
    truth = np.broadcast_to(np.arange(shape[-1]) * 3 // shape[-1] + 1, shape).astype(np.uint8)
    image = truth * 70.0 - 20 + np.random.default_rng(seed).normal(0, noise, shape)
    return image.astype(np.float32), truth
