"""The assign-and-update loop that SLIC and its relatives share.

The centres are fitted on a `Lattice`, and only the last pass assigns every pixel.
What sets a method apart is its `Similarity`.

`cluster` is the entry point. A `Fit` holds the centres and the labels of the lattice's points, and
a `Sweep` assigns points to centres. A "cell" is the square or cube that a superpixel of average
size would fill. A centre competes only for the points in its search window, which reaches one cell
each way.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, even_size, run_chunks
from napari_segscope.core.prepared_image import Block
from napari_segscope.core.simd import WIDTH
from napari_segscope.superpixels.lattice import Lattice
from napari_segscope.superpixels.seeds import move_off_edges, spread_seeds
from napari_segscope.superpixels.sweeps import (
    N_SUMS,
    UNREACHED,
    assign_rows,
    find_windows,
    update_centres,
)

f32 = np.float32

# The fit stops once the centres move by less than this fraction of a cell on average. A "cell" is
# the square or cube that a superpixel of average size would fill. Chosen by hand.
_CONVERGED_MOVE = 0.002
_POINTS_PER_CHUNK = CHUNK_PIXELS // 3
# The cells are made larger if this fraction of the points lies in no centre's search window.
_MAX_UNREACHED = 0.02
# A sparse lattice must have this many points for each centre, or else every pixel is used.
_MIN_POINTS_PER_CENTRE = 4

Colours = Callable[[], Array]
"""Returns a block's colours, which the caller may overwrite. Recomputing them saves memory."""


class Centres(NamedTuple):
    """The cluster centres, as float32 arrays with one row for each centre."""

    places: Array
    """The z, y and x of each centre, in pixels."""
    means: Array
    """The mean features of each centre."""
    scales: Array
    """The factor on each centre's squared distance in features."""


class Similarity:
    """SLIC's distance between a pixel and a centre. Other methods override parts of this class."""

    compares_colours = True
    """Whether the features are the colours themselves, which then need not be copied."""
    closeness = 1.0
    """The weight of distance in space."""
    weights: Array = np.empty(0, f32)
    """How much each lattice point counts in an update; empty if all count alike."""

    def __init__(self, compactness: float) -> None:
        self.scale = min(max(compactness, 1e-6), 1e6) ** -2

    def prepare(self, lattice: Lattice) -> None:
        """Compute whatever the method needs from the lattice, before the first pass."""

    def features(self, lattice: Lattice, start: int, stop: int) -> Array:
        """Return the (features, rows, X) values that are compared, for some rows of a lattice."""
        colours = lattice.colours
        return colours.reshape(len(colours), -1, colours.shape[3])[:, start:stop]

    def review(self, fit: "Fit") -> None:
        """Unassign the points that must not take part in the next update of the centres."""

    def adapt(self, fit: "Fit") -> None:
        """Change the centres' scales after the points have been assigned."""


class Sweep:
    """The centres' search windows on a lattice, with which points are assigned."""

    def __init__(self, lattice: Lattice, centres: Centres, closeness: float) -> None:
        self._inside = lattice.inside.reshape(-1)
        self._width = lattice.inside.shape[2]
        self._centres = centres
        windows = np.empty((len(centres.places), 3, 2), np.int32)
        self.geometry = np.array(lattice.inside.shape), lattice.frame(closeness), windows
        find_windows(*self.geometry, centres.places, 0, len(windows))

    def assign(self, features: Array, skipped: int, start: int, stop: int, labels: Array) -> None:
        """Write the nearest centre of each point in rows `start:stop` to the flat `labels`.

        Row `start` begins at the index `skipped` of `features`.
        """
        part = slice(start * self._width, stop * self._width)
        inside = self._inside[part]
        scratch = np.empty((2, len(inside) + WIDTH), f32)
        assign_rows(
            features, skipped, inside, *self.geometry, *self._centres, start, scratch, labels[part]
        )


class Fit:
    """A k-means fit of centres to the points of a lattice."""

    def __init__(self, lattice: Lattice, count: int, similarity: Similarity) -> None:
        self.lattice = lattice
        self.similarity = similarity
        similarity.prepare(lattice)
        self.features = _all_features(lattice, similarity)
        self.centres = _first_centres(lattice, self.features, count, similarity.scale)
        self.labels = np.empty(lattice.inside.size, f32)
        self._sweep = Sweep(lattice, self.centres, similarity.closeness)

    def assign(self) -> None:
        """Assign each point to its nearest centre."""
        shape = self.lattice.inside.shape
        has_many_features = len(self.features) > len(self.lattice.colours)

        def assign(start: int, stop: int) -> None:
            self._sweep.assign(self.features, start * shape[2], start, stop, self.labels)

        _over_rows(assign, shape, has_many_features)

    def update(self) -> float:
        """Move each centre to the mean of its points, and return the mean move in cells."""
        self.similarity.review(self)
        places, means, _ = self.centres
        points = self.features, self.labels, self.similarity.weights

        def move(start: int, stop: int) -> float:
            sums = np.zeros((stop - start, N_SUMS + len(self.features)))
            return update_centres(*points, *self._sweep.geometry, places, means, start, sums)

        # Neighbouring chunks read some of the same rows, so there are at most 16 chunks.
        size = max(_POINTS_PER_CHUNK * len(places) // len(self.labels), len(places) // 16 + 1)
        moves = run_chunks(move, len(places), even_size(len(places), size))
        self.similarity.adapt(self)
        return sum(moves) / len(places)


def cluster(
    colours: Colours,
    block: Block,
    n_inside: int,
    count: int,
    similarity: Similarity,
    max_iterations: int,
) -> tuple[Array, Centres, int, bool]:
    """Fit `count` centres, and assign every pixel to one.

    Returns float32 labels (see `sweeps.UNREACHED`), the centres, the number of passes, and whether
    the fit converged.
    """
    fit = _first_pass(colours, block, n_inside, count, similarity)
    passes = 1
    converged = False
    while passes < max_iterations and not converged:
        progress.report("Fitting superpixels", passes / max_iterations)
        if passes > 1:
            fit.assign()
        converged = fit.update() < _CONVERGED_MOVE
        passes += 1

    cell = fit.lattice.cell
    unit = fit.lattice.unit
    centres = fit.centres
    del fit
    whole = Lattice(
        block.inside,
        colours(),
        corner=np.zeros(3, int),
        strides=np.ones(3, int),
        cell=cell,
        unit=unit,
    )
    # A grey image's labels take the place of its colours, which are not read again.
    labels = whole.colours[0] if len(whole.colours) == 1 else np.empty(block.inside.shape, f32)
    sweep = Sweep(whole, centres, similarity.closeness)
    width = block.inside.shape[2]
    flat_colours = whole.colours.reshape(len(whole.colours), -1)

    def assign(start: int, stop: int) -> None:
        # A vector load reads up to `WIDTH` pixels beyond the chunk, so those must exist.
        has_room = stop * width + WIDTH <= labels.size
        if similarity.compares_colours and has_room:
            sweep.assign(flat_colours, start * width, start, stop, labels.reshape(-1))
        else:
            features = _padded(similarity.features(whole, start, stop))
            sweep.assign(features, 0, start, stop, labels.reshape(-1))

    _over_rows(assign, labels.shape, centres.means.shape[1] > len(whole.colours))
    return labels, centres, passes, converged


def _first_pass(
    colours: Colours, block: Block, n_inside: int, count: int, similarity: Similarity
) -> Fit:
    """Seed and assign once. The cells are enlarged until the windows cover a thin mask too."""
    cell_pixels = n_inside / count
    while True:
        lattice = Lattice.of(colours(), block, cell_pixels, sparse=True)
        n_points = int(np.count_nonzero(lattice.inside))
        min_for_centres = min(_MIN_POINTS_PER_CENTRE * count, n_inside)
        # A thin mask may fall between the points, and then gets far fewer than its share.
        expected = n_inside / int(lattice.strides.prod())
        if n_points < max(min_for_centres, expected / 2):
            lattice = Lattice.of(colours(), block, cell_pixels, sparse=False)
            n_points = n_inside
        fit = Fit(lattice, count, similarity)
        fit.assign()
        unreached_share = int(np.count_nonzero(fit.labels == UNREACHED)) / n_points
        if unreached_share < _MAX_UNREACHED or cell_pixels > block.inside.size / count:
            return fit
        del fit
        cell_pixels *= 2 / (1 - unreached_share)


def _first_centres(lattice: Lattice, features: Array, count: int, scale: float) -> Centres:
    sides = lattice.cell / lattice.strides
    seeds = spread_seeds(lattice.inside, sides, count)
    move_off_edges(lattice.colours, lattice.inside, (sides >= 4).astype(np.int64), seeds)
    flat = np.ravel_multi_index(tuple(seeds.T), lattice.inside.shape)
    means = np.ascontiguousarray(features.T[flat])
    seeds *= lattice.strides
    seeds += lattice.corner
    return Centres(seeds.astype(f32), means, np.full(count, scale, f32))


def _all_features(lattice: Lattice, similarity: Similarity) -> Array:
    """Return a whole lattice's padded features. They are computed in parts to save memory."""
    width = lattice.inside.shape[2]
    n_features = len(similarity.features(lattice, 0, 1))
    features = np.zeros((n_features, lattice.inside.size + WIDTH), f32)

    def fill(start: int, stop: int) -> None:
        part = similarity.features(lattice, start, stop)
        features[:, start * width : stop * width] = part.reshape(n_features, -1)

    _over_rows(fill, lattice.inside.shape, n_features > len(lattice.colours))
    return features


def _over_rows(
    work: Callable[[int, int], None], shape: tuple[int, ...], has_many_features: bool = False
) -> None:
    """Do `run_rows` with chunks of equal size, which matters if there are only two or three.

    Work that `has_many_features`, which means more than there are channels, gets smaller chunks.
    """
    rows = shape[0] * shape[1]
    # Every chunk loops over all the centres, so a large volume gets larger chunks.
    pixels = min(max(rows * shape[2] // 64, _POINTS_PER_CHUNK), CHUNK_PIXELS)
    max_threads = math.ceil(rows * shape[2] / pixels)
    n_chunks = max(4 * max_threads, 8) if has_many_features else max_threads
    run_chunks(work, rows, math.ceil(rows / n_chunks), most_threads=max_threads)


def _padded(planes: Array) -> Array:
    """Return (planes, pixels + WIDTH) float32, so that a vector can be loaded at every pixel."""
    wider = np.empty((len(planes), planes[0].size + WIDTH), f32)
    wider[:, :-WIDTH] = planes.reshape(len(planes), -1)
    wider[:, -WIDTH:] = 0
    return wider
