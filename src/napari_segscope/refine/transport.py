"""Carrying one shape into another by optimal transport (McCann's displacement interpolation)."""

import math

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur

# Pairing them takes a time that grows with the cube of their number.
MAX_PARTICLES = 400
# A particle's way is averaged with those of about this many others that travel beside it.
N_NEIGHBOURS = 6


class Transport:
    """Particles that leave the pixels of one mask and arrive on those of another."""

    def __init__(self, first: Array, last: Array, steps: tuple[float, ...]) -> None:
        self._shape = first.shape
        self._steps = steps
        count = min(max(first.sum(), last.sum()), MAX_PARTICLES)
        starts = _spread_over(first, count)
        ends = _spread_over(last, count)
        # A shift does not change the best pairing, which is found sooner without one.
        centred = [(each - each.mean(axis=0)) * steps for each in (starts, ends)]
        ends = ends[linear_sum_assignment(cdist(*centred, "sqeuclidean"))[1]]

        # Neighbours are near on both slices, so the two branches of a fork do not mix.
        paths = np.hstack([starts * steps, ends * steps])
        squares = cdist(paths, paths, "sqeuclidean")
        reach = np.median(np.sort(squares, axis=1)[:, min(N_NEIGHBOURS, count - 1)]) + 1
        weights = np.exp(-squares / reach)
        self._ways = np.einsum("ij,jk->ik", weights, ends - starts) / weights.sum(axis=1)[:, None]
        self._starts = starts
        self._ends = ends
        self._blur = math.sqrt(reach) / 4

    def sources(self, share: float) -> tuple[Array, Array]:
        """At this share of the way, where each pixel lies on both slices, as (2, Y, X) indices."""
        places = np.rint(self._starts + share * (self._ends - self._starts)).astype(int)
        particles = np.full(self._shape, -1)
        particles[*places.T] = np.arange(len(places))
        nearest = ndimage.distance_transform_edt(
            particles < 0, self._steps, return_distances=False, return_indices=True
        )
        ways = self._ways.T.astype(np.float32).take(particles[*nearest], axis=1)
        ways = gaussian_blur(ways, self._steps, self._blur)
        pixels = np.indices(self._shape, np.float32)
        return pixels - share * ways, pixels + (1 - share) * ways


def _spread_over(mask: Array, count: int) -> Array:
    """(count, 2) pixels of a mask that each stand for as much of it."""
    pixels = np.argwhere(mask)
    # Read in bands as high as the particles are apart, each takes a patch that is about square.
    bands = pixels[:, 0] // math.ceil(math.sqrt(len(pixels) / count))
    pixels = pixels[np.lexsort((pixels[:, 1], bands))]
    # Steps of the golden ratio keep the particles from falling into rows.
    offsets = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
    return np.asarray(pixels[((np.arange(count) + offsets) * len(pixels) / count).astype(int)])
