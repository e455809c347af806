"""Compares two images by the directions of their edges, which do not depend on the contrast.

An edge is described by the outer product of its normalised gradient, which has no sign (Haber and
Modersitzki 2006). The match of two images is then a sum of products, so one FFT computes the match
at every shift.
"""

import math

import numpy as np
from scipy import fft

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.geometry.pyramid import MIN_LENGTH, Level


def edge_scores(fixed: Level, moving: Level, transforms: Array, n_points: int) -> Array:
    """Return how well the edges match under each 4 x 4 rigid transform.

    The score is Pearson's correlation times the square root of the overlapping fraction. With that
    factor, a small overlap is no more likely to score well by chance than a large one.
    """
    points = fixed.random_points(n_points)
    fixed_edges, _ = _edges(fixed, points, np.eye(4))
    scores = np.zeros(len(transforms))
    for n, transform in enumerate(transforms):
        moving_edges, inside = _edges(moving, points, transform)
        if inside.any():
            first = _subtract_mean(fixed_edges.compress(inside, axis=1))
            second = _subtract_mean(moving_edges.compress(inside, axis=1))
            spread = math.sqrt(np.square(first).sum()) * math.sqrt(np.square(second).sum())
            scores[n] = (first * second).sum() / (spread or 1) * math.sqrt(inside.mean())
    return scores


def best_shifts(fixed: Level, moving: Level, rotations: Array) -> tuple[Array, Array]:
    """Find the best shift for each 3 x 3 rotation, and for the negative of each rotation.

    Returns the 4 x 4 transforms and their scores. The negated rotations are in the second half.
    """
    shape, steps = _search_grid(fixed, moving)
    centre = (np.array(shape) - 1) / 2
    points = (np.indices(shape).reshape(3, -1).T - centre) * steps
    points = np.ascontiguousarray(points)
    axes = tuple(range(-fixed.n_axes, 0))

    fixed_edges, inside = _edges(fixed, points, np.eye(4))
    fixed_edges[:, inside] = _subtract_mean(fixed_edges[:, inside])
    fixed_spectra = fft.rfftn(fixed_edges.reshape(-1, *shape), axes=axes).conj()
    # Mirroring an image through its centre changes the direction of no edge. So mirroring the fixed
    # image once has the same effect as negating every rotation.
    reversed_edges = fixed_edges[:, ::-1].reshape(-1, *shape)
    reversed_spectra = fft.rfftn(reversed_edges, axes=axes).conj()

    transforms = np.tile(np.eye(4), (2, len(rotations), 1, 1))
    transforms[:, :, :3, :3] = rotations
    scores = np.empty((2, len(rotations)))

    def search(start: int, stop: int) -> None:
        edges = np.array([_edges(moving, points, each)[0] for each in transforms[0, start:stop]])
        spectra = fft.rfftn(edges.reshape(stop - start, -1, *shape), axes=axes)
        for half, reference_spectra in enumerate((fixed_spectra, reversed_spectra)):
            products = (spectra * reference_spectra).sum(axis=1)
            matches = fft.irfftn(products, shape[-fixed.n_axes :], axes).reshape(stop - start, -1)
            peaks = np.transpose(np.unravel_index(matches.argmax(axis=1), shape))
            # The correlation wraps around, so a peak beyond the centre is a negative shift.
            shifts = np.where(peaks > centre, peaks - shape, peaks) * steps
            transforms[half, start:stop, :3, 3] = np.einsum(
                "nij,nj->ni", rotations[start:stop], shifts
            )
            scores[half, start:stop] = matches.max(axis=1)

    run_chunks(search, len(rotations), CHUNK_PIXELS // len(points))
    # The second half was matched with the mirrored fixed image, so its rotations are negated.
    transforms[1, :, :3, 3 - fixed.n_axes : 3] *= -1
    return transforms.reshape(-1, 4, 4), scores.ravel()


def _search_grid(fixed: Level, moving: Level) -> tuple[tuple[int, ...], Array]:
    """Return the shape and steps of the grid on which the shifts are searched.

    The grid is long enough for the images to slide three quarters apart.
    """
    extents = np.abs([fixed.sides, moving.sides]).max(axis=2)
    search_extent = extents.max(axis=0) + extents.min(axis=0) / 2
    # A thin slab has fine slices. Sampling a whole volume that finely would need a huge grid.
    steps = np.maximum(fixed.steps, np.minimum(search_extent / (2 * MIN_LENGTH), fixed.pixel_size))
    shape = np.array([fft.next_fast_len(round(each), real=True) for each in search_extent / steps])
    # An axis of odd length has a plane through the middle, so even the thinnest slab is sampled.
    shape[extents[0] < 2 * steps] |= 1
    shape[: 3 - fixed.n_axes] = 1
    return tuple(shape.tolist()), steps


def _subtract_mean(edges: Array) -> Array:
    return np.asarray(edges - edges.mean(axis=1, keepdims=True))


def _edges(level: Level, points: Array, transform: Array) -> tuple[Array, Array]:
    """Return the (components, points) edges at the transformed points, and which are inside."""
    values, gradients = level.read(points, transform)
    edges = np.empty((2 if level.n_axes == 2 else 5, len(points)), np.float32)
    _outer_products(gradients, level.edge_slope, edges)
    return edges, values >= 0


@kernel
def _outer_products(gradients: Array, edge_slope: float, edges: Array) -> None:
    """Write the outer product of each normalised gradient to `edges`.

    The product's trace is removed, which leaves two independent components in 2D and five in 3D.
    """
    for n in range(gradients.shape[1]):
        z = gradients[0, n]
        y = gradients[1, n]
        x = gradients[2, n]
        weight = 1 / (z * z + y * y + x * x + edge_slope**2)
        edges[0, n] = weight * (y * y - x * x)
        edges[1, n] = weight * 2 * y * x
        if len(edges) > 2:
            edges[2, n] = weight * 2 * z * x
            edges[3, n] = weight * 2 * z * y
            edges[4, n] = weight * (2 * z * z - y * y - x * x) / math.sqrt(3)
