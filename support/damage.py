"""Faults of acquisition, put into a clean head."""

import numpy as np


def with_ghosts(image, strength=0.3, axis=1, every=4):
    """Every few lines of k-space are weaker, as when the subject moves in a rhythm."""
    lines = np.ones(image.shape[axis])
    lines[every::every] = 1 - 2 * strength
    lines = lines.reshape([-1 if each == axis else 1 for each in range(image.ndim)])
    return np.abs(np.fft.ifft(np.fft.fft(image, axis=axis) * lines, axis=axis))


def with_noise(image, sigma, seed=0):
    """Rician noise that raises the image's own, of `sigma`, threefold."""
    real, imaginary = np.random.default_rng(seed).normal(0, np.sqrt(8) * sigma, (2, *image.shape))
    return np.hypot(image + real, imaginary)


def with_dim_slice(image, share=0.7, axis=2):
    """The middle slice has lost some of its signal."""
    dimmed = image.astype(float)
    np.moveaxis(dimmed, axis, 0)[image.shape[axis] // 2] *= share
    return dimmed
