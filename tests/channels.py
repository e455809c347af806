"""A drawn field with nuclei, cell bodies and a known number of spots in each cell."""

import numpy as np
import tifffile
from scipy.ndimage import gaussian_filter

NAMES = ("DAPI", "actin", "FISH")
CENTRES = [(50, 50), (50, 150), (150, 50), (150, 150)]
SPOT_COUNTS = [0, 2, 3, 5]


def field(seed=0):
    """The three channels, as (channel, row, column)."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((200, 200))
    image = np.zeros((3, 200, 200))
    for (row, column), count in zip(CENTRES, SPOT_COUNTS, strict=True):
        distance = np.hypot(rows - row, columns - column)
        image[0] += 900 * (distance < 16)
        image[1] += 500 * (distance < 36)
        image[2] += 150 * (distance < 36)
        for angle in rng.uniform(0, 6) + 1.2 * np.arange(count):
            offset = np.hypot(
                rows - row - 10 * np.sin(angle), columns - column - 10 * np.cos(angle)
            )
            image[2] += 900 * np.exp(-(offset**2) / 4)
    return rng.poisson(50 + gaussian_filter(image, (0, 1, 1))).astype(np.uint16)


def write_sites(folder, pattern="site{site}_{channel}.tif", names=NAMES, n_sites=2):
    """Write one file per channel."""
    folder.mkdir(parents=True, exist_ok=True)
    for site in range(1, n_sites + 1):
        for name, plane in zip(names, field(site), strict=False):
            tifffile.imwrite(folder / pattern.format(site=site, channel=name), plane)
    return folder


def counts_by_place(table):
    """The column `spots`, in the order of `CENTRES`."""
    places = table[["position_0", "position_1"]].to_numpy()
    nearest = [np.linalg.norm(places - centre, axis=1).argmin() for centre in CENTRES]
    return table["spots"].iloc[nearest].tolist()
