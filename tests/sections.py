"""A drawn immunostain whose densities are known: brown and blue nuclei, large and small."""

from typing import NamedTuple

import numpy as np
import tifffile
from skimage.draw import disk

# These are the vectors that Ruifrok and Johnston published.
HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
DAB = np.array([0.27, 0.57, 0.78])
_SIDE = 6
_PITCH = 32


class Section(NamedTuple):
    image: np.ndarray
    labels: np.ndarray
    dab: dict
    large: list
    small: list

    def middle(self, label):
        return tuple(np.argwhere(self.labels == label).mean(axis=0).round().astype(int))


def section(seed=0):
    rng = np.random.default_rng(seed)
    labels = np.zeros((_SIDE * _PITCH,) * 2, np.uint16)
    densities = np.full((*labels.shape, 3), 0.03)
    dab, large, small = {}, [], []
    for label, place in enumerate(np.ndindex(_SIDE, _SIDE), 1):
        is_large = rng.random() < 0.5
        (large if is_large else small).append(label)
        inside = disk(
            np.multiply(place, _PITCH) + _PITCH / 2, (11 if is_large else 7) + rng.random()
        )
        dab[label] = rng.choice([0, 0.1, 0.32, 0.5, 0.8])
        labels[inside] = label
        densities[inside] = 0.4 * HAEMATOXYLIN + dab[label] * DAB
    image = np.rint(255 * 10**-densities).astype(np.uint8)
    return Section(image, labels, dab, large, small)


def write_sections(folder, count=3):
    """Save sections with pixels of half a micrometre, and return them by name."""
    folder.mkdir()
    sections = {f"s{seed}": section(seed) for seed in range(count)}
    for name, each in sections.items():
        sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        tifffile.imwrite(folder / f"{name}.ome.tif", each.image, photometric="rgb", metadata=sizes)
    return sections
