"""Comparing two images by the directions of their edges, which every contrast has in common.

An edge is described by the outer product of its normalised gradient, which has no sign (Haber and
Modersitzki 2006). That is a sum of products, so one FFT compares two images at every shift.
"""

import math

import numpy as np
from scipy import fft

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.geometry.pyramid import MIN_LENGTH, Level


def edge_scores(fixed: Level, moving: Level, motions: Array, n_points: int) -> Array:
    """For each 4 x 4 motion, Pearson's correlation of the edges times the root of the overlap.

    That factor makes a small overlap no likelier to score well by chance than a large one.
    """
    points = fixed.random_points(n_points)
    fixed_edges, _ = _edges(fixed, points, np.eye(4))
    scores = np.zeros(len(motions))
    for n, motion in enumerate(motions):
        moving_edges, inside = _edges(moving, points, motion)
        if inside.any():
            first = _centred(fixed_edges.compress(inside, axis=1))
            second = _centred(moving_edges.compress(inside, axis=1))
            spread = math.sqrt(np.square(first).sum()) * math.sqrt(np.square(second).sum())
            scores[n] = (first * second).sum() / (spread or 1) * math.sqrt(inside.mean())
    return scores


def best_shifts(fixed: Level, moving: Level, turns: Array) -> tuple[Array, Array]:
    """Each 3 x 3 turn and its negative as a 4 x 4 motion with its best shift, and their scores."""
    shape, steps = _search_grid(fixed, moving)
    centre = (np.array(shape) - 1) / 2
    points = (np.indices(shape).reshape(3, -1).T - centre) * steps
    points = np.ascontiguousarray(points)
    axes = tuple(range(-fixed.n_axes, 0))

    fixed_edges, inside = _edges(fixed, points, np.eye(4))
    fixed_edges[:, inside] = _centred(fixed_edges[:, inside])
    fixed_spectra = fft.rfftn(fixed_edges.reshape(-1, *shape), axes=axes).conj()
    # Mirroring a grid through its centre changes no edge's direction. Mirroring the fixed one
    # therefore stands in for negating every turn.
    reversed_edges = fixed_edges[:, ::-1].reshape(-1, *shape)
    reversed_spectra = fft.rfftn(reversed_edges, axes=axes).conj()

    motions = np.tile(np.eye(4), (2, len(turns), 1, 1))
    motions[:, :, :3, :3] = turns
    scores = np.empty((2, len(turns)))

    def search(start: int, stop: int) -> None:
        edges = np.array([_edges(moving, points, each)[0] for each in motions[0, start:stop]])
        spectra = fft.rfftn(edges.reshape(stop - start, -1, *shape), axes=axes)
        for side, wanted in enumerate((fixed_spectra, reversed_spectra)):
            products = (spectra * wanted).sum(axis=1)
            matches = fft.irfftn(products, shape[-fixed.n_axes :], axes).reshape(stop - start, -1)
            peaks = np.transpose(np.unravel_index(matches.argmax(axis=1), shape))
            shifts = np.where(peaks > centre, peaks - shape, peaks) * steps
            motions[side, start:stop, :3, 3] = np.einsum("nij,nj->ni", turns[start:stop], shifts)
            scores[side, start:stop] = matches.max(axis=1)

    run_chunks(search, len(turns), CHUNK_PIXELS // len(points))
    motions[1, :, :3, 3 - fixed.n_axes : 3] *= -1
    return motions.reshape(-1, 4, 4), scores.ravel()


def _search_grid(fixed: Level, moving: Level) -> tuple[tuple[int, ...], Array]:
    """The shape and the steps of a grid on which the images can slide three quarters apart."""
    extents = np.abs([fixed.sides, moving.sides]).max(axis=2)
    room = extents.max(axis=0) + extents.min(axis=0) / 2
    # The fine slices of a thin slab would make a huge grid of a whole volume.
    steps = np.maximum(fixed.steps, np.minimum(room / (2 * MIN_LENGTH), fixed.pixel_size))
    shape = np.array([fft.next_fast_len(round(each), real=True) for each in room / steps])
    # An odd length has a plane through the middle, which even the thinnest slab contains.
    shape[extents[0] < 2 * steps] |= 1
    shape[: 3 - fixed.n_axes] = 1
    return tuple(shape.tolist()), steps


def _centred(edges: Array) -> Array:
    return np.asarray(edges - edges.mean(axis=1, keepdims=True))


def _edges(level: Level, points: Array, motion: Array) -> tuple[Array, Array]:
    """The (components, points) edges where a motion takes the points, and which lie inside."""
    values, gradients = level.read(points, motion)
    edges = np.empty((2 if level.n_axes == 2 else 5, len(points)), np.float32)
    _outer_products(gradients, level.edge_slope, edges)
    return edges, values >= 0


@kernel
def _outer_products(gradients: Array, edge_slope: float, edges: Array) -> None:
    """Each in an orthonormal basis of the matrices without a trace: two in 2D, and five in 3D."""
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
