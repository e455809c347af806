"""Generated nuclei with spots at known positions, and the F1 score of the spots found."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree


def scene(seed, sigma, shape=(512, 512), mottle=0.1, height=1.5):
    """Mottled nuclei of unequal brightness, with spots that are `height` times as bright again."""
    rng = np.random.default_rng(seed)
    places = np.indices(shape)
    texture = gaussian_filter(rng.normal(size=shape), 8)
    image = np.zeros(shape)
    points = []
    for corner in np.ndindex(*(n // 128 for n in shape)):
        centre = 128 * np.array(corner) + 64
        glow = rng.uniform(100, 600)
        image += glow * gaussian_filter(1.0 * (np.hypot(*(places.T - centre).T) < 50), 3)
        for point in centre + rng.uniform(-30, 30, (rng.integers(0, 12), 2)):
            if all(np.linalg.norm(point - other) > 4 * sigma for other in points):
                points.append(point)
                bell = np.exp(-((places.T - point).T ** 2).sum(axis=0) / (2 * sigma**2))
                image += glow * height * rng.uniform(0.6, 1.4) * bell
    image *= 1 + mottle * texture / texture.std()
    return rng.poisson(100 + image).astype(np.uint16), np.reshape(points, (-1, 2))


def f1(found, points, reach):
    """Each true spot is hit at most once."""
    if not len(found):
        return 0.0
    distances, nearest = KDTree(points).query(found)
    return 2 * len(set(nearest[distances < reach])) / (len(found) + len(points))
