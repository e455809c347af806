"""The four-class phantom under the noise of the fuzzy c-means paper."""

import numpy as np

from napari_segscope import metrics, samples

NOISES = {
    "Gaussian, variance 0.02": ("gaussian", 0.02**0.5),
    "Gaussian, variance 0.08": ("gaussian", 0.08**0.5),
    "Salt and pepper, 10%": ("salt_and_pepper", 0.10),
    "Salt and pepper, 15%": ("salt_and_pepper", 0.15),
    "Rayleigh, deviation 15": ("rayleigh", 15 / 255),
    "Rayleigh, deviation 30": ("rayleigh", 30 / 255),
    "Speckle, variance 0.04": ("speckle", 0.04**0.5),
    "Speckle, variance 0.08": ("speckle", 0.08**0.5),
}


def phantom_accuracy(method, noise, seeds=3):
    phantom = samples.four_class_phantom()
    images = (samples.add_noise(phantom.image, *noise, seed=seed) for seed in range(seeds))
    return 100 * np.mean(
        [metrics.accuracy(method(each, 4).labels, phantom.truth) for each in images]
    )
