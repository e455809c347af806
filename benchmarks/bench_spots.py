"""`spots` on drawn nuclei whose spots are known, against scikit-image's `blob_log`."""

import numpy as np
from skimage.feature import blob_log

from benchmarks.harness import seconds, table
from napari_segscope import segment
from support.drawn_spots import f1, scene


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
