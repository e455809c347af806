"""`spots` on drawn nuclei whose spots are known, against scikit-image's `blob_log`."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree
from skimage.feature import blob_log

from benchmarks.harness import seconds, table
from napari_segscope import segment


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


@table(timed=True)
def drawn():
    """Spots on generated nuclei.

    Five images of 512 x 512 pixels for each width, with photon noise. The nuclei are mottled, and
    differ sixfold in brightness. `blob_log` gets the best of five thresholds.
    """
    for sigma in (1.0, 1.5, 2.5, 4.0):
        scenes = [scene(seed, sigma) for seed in range(100, 105)]
        ours = [
            f1(segment.spots(image).table[["position_0", "position_1"]], points, 1 + sigma)
            for image, points in scenes
        ]

        def peer(image, threshold, sigma=sigma):
            return blob_log(image.astype(float), sigma, sigma, 1, threshold)[:, :2]

        best = max(
            np.mean([f1(peer(image, threshold), points, 1 + sigma) for image, points in scenes])
            for threshold in (20, 30, 45, 65, 100)
        )
        image = scenes[0][0]
        yield (
            {
                "sigma, pixels": sigma,
                "F1, defaults": np.mean(ours),
                "F1, blob_log told the sigma, best threshold": best,
                "seconds": seconds(lambda image=image: segment.spots(image)),
                "seconds, blob_log over 8 sigmas": seconds(
                    lambda image=image: blob_log(image.astype(float), 0.7, 8, 8, 45, log_scale=True)
                ),
            }
        )
