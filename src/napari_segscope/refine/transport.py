"""Move one shape into another by optimal transport (McCann's displacement interpolation)."""

import math

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur

# A shape is sampled by at most this many particles. Matching them takes cubic time.
MAX_PARTICLES = 400
# A particle's displacement is averaged with those of about this many neighbours. Chosen by hand.
N_NEIGHBOURS = 6


class Transport:
    """Particles that leave the pixels of one mask and arrive on those of another."""

    def __init__(self, first: Array, last: Array, steps: tuple[float, ...]) -> None:
        self._shape = first.shape
        self._steps = steps
        count = min(max(first.sum(), last.sum()), MAX_PARTICLES)
        starts = _spread_over(first, count)
        ends = _spread_over(last, count)
        # Centring does not change the best matching, and lets the solver find it sooner.
        centred = [(each - each.mean(axis=0)) * steps for each in (starts, ends)]
        ends = ends[linear_sum_assignment(cdist(*centred, "sqeuclidean"))[1]]

        # Particles are neighbours only if they are near on both slices, so that the two branches of
        # a fork do not mix.
        paths = np.hstack([starts * steps, ends * steps])
        squares = cdist(paths, paths, "sqeuclidean")
        reach = np.median(np.sort(squares, axis=1)[:, min(N_NEIGHBOURS, count - 1)]) + 1
        weights = np.exp(-squares / reach)
        self._displacements = (
            np.einsum("ij,jk->ik", weights, ends - starts) / weights.sum(axis=1)[:, None]
        )
        self._starts = starts
        self._ends = ends
        self._blur = math.sqrt(reach) / 4

    def sources(self, fraction: float) -> tuple[Array, Array]:
        """Return each pixel's (2, Y, X) position on both slices, at this fraction of the way."""
        places = np.rint(self._starts + fraction * (self._ends - self._starts)).astype(int)
        particles = np.full(self._shape, -1)
        particles[*places.T] = np.arange(len(places))
        nearest = ndimage.distance_transform_edt(
            particles < 0, self._steps, return_distances=False, return_indices=True
        )
        displacements = self._displacements.T.astype(np.float32).take(particles[*nearest], axis=1)
        displacements = gaussian_blur(displacements, self._steps, self._blur)
        pixels = np.indices(self._shape, np.float32)
        return pixels - fraction * displacements, pixels + (1 - fraction) * displacements


def _spread_over(mask: Array, count: int) -> Array:
    """Return (count, 2) pixels that are spread evenly over a mask."""
    pixels = np.argwhere(mask)
    # The pixels are ordered in bands as high as the particles are apart, so that each particle
    # stands for a roughly square patch.
    bands = pixels[:, 0] // math.ceil(math.sqrt(len(pixels) / count))
    pixels = pixels[np.lexsort((pixels[:, 1], bands))]
    # Steps of the golden ratio keep the particles from falling into rows.
    offsets = np.arange(count) * (math.sqrt(5) - 1) / 2 % 1
    return np.asarray(pixels[((np.arange(count) + offsets) * len(pixels) / count).astype(int)])
