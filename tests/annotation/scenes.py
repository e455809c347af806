import numpy as np


def twins(depth=None, noise=0.03):
    """Two squares of one brightness on a dark ground, and their labels: 1, then 2 and 3."""
    truth = np.ones((80, 120), np.uint8)
    truth[20:60, 10:50], truth[20:60, 70:110] = 2, 3
    if depth:
        truth = np.stack([truth] * depth)
    return (truth > 1) + np.random.default_rng(0).normal(0, noise, truth.shape), truth
