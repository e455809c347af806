"""Small seeded images with known classes, and how far two labellings agree."""

import numpy as np

GREYS = np.array([40, 120, 200])
COLOURS = np.array([[30, 40, 110], [190, 90, 60], [170, 220, 150]])


def layout(shape):
    """A ground of class 1, with a slab of class 2 and a ball of class 3."""
    axes = np.meshgrid(*[(np.arange(n) + 0.5) / n for n in shape], indexing="ij")
    centre = [0.5] * (len(shape) - 1) + [0.68]
    reach = [0.6] * (len(shape) - 2) + [0.3, 0.22]
    ball = sum(((at - c) / r) ** 2 for at, c, r in zip(axes, centre, reach, strict=True)) < 1
    return np.where(ball, 3, np.where(axes[-1] < 0.28, 2, 1)).astype(np.uint8)


def scene(shape=(48, 56), noise=6, palette=GREYS, seed=0):
    """A uint8 image without zeros, and its classes."""
    truth = layout(shape)
    clean = palette[truth - 1]
    noisy = clean + np.random.default_rng(seed).normal(0, noise, clean.shape)
    return np.clip(noisy.round(), 1, 255).astype(np.uint8), truth


def ragged_mask(shape, seed=0):
    """Holes, lone pixels and an empty margin."""
    mask = np.random.default_rng(seed).random(shape) < 0.8
    mask[..., :3, :] = mask[..., -2:] = False
    mask[..., 0, 5] = True
    return mask


def agreement(first, second):
    first, second = np.asarray(first), np.asarray(second)
    assert first.shape == second.shape
    return np.mean(first == second)
