"""The assign-and-update loop that SLIC and its relatives share.

The centres are fitted on a `Lattice`, and only the last pass assigns every pixel.
What sets a method apart is its `Similarity`.
"""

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

_SETTLED = 0.002
"""The fit stops once the centres move by less than this share of a cell on average."""
_POINTS_A_CHUNK = CHUNK_PIXELS // 3

Colours = Callable[[], Array]
"""Gives a block's colours, to use up. Making them anew each time leaves the fit more room."""


class Centres(NamedTuple):
    """The clusters, a row each, in float32."""

    places: Array
    """z, y and x in pixels."""
    means: Array
    scales: Array
    """What the squared distance from `means` is multiplied by."""


class Similarity:
    """SLIC's measure of how well a pixel suits a centre. Other methods override parts of it."""

    closeness = 1.0
    """The weight of distance in space."""
    weights: Array = np.empty(0, f32)
    """How much each lattice point counts in an update; empty if all count alike."""

    def __init__(self, compactness: float) -> None:
        self.scale = min(max(compactness, 1e-6), 1e6) ** -2

    def prepare(self, lattice: Lattice) -> None:
        """Look at the lattice before the first pass."""

    def features(self, lattice: Lattice, start: int, stop: int) -> Array:
        """(features, rows, X): what is compared, for some rows of a lattice."""
        colours = lattice.colours
        return colours.reshape(len(colours), -1, colours.shape[3])[:, start:stop]

    def review(self, fit: "Fit") -> None:
        """Take the label off points that are to have no say in the coming update."""

    def adapt(self, fit: "Fit") -> None:
        """Change the centres' scales after the points have been assigned."""


class Sweep:
    """Centres' windows on a lattice."""

    def __init__(self, lattice: Lattice, centres: Centres, closeness: float) -> None:
        self._inside = lattice.inside.reshape(-1)
        self._width = lattice.inside.shape[2]
        self._centres = centres
        windows = np.empty((len(centres.places), 3, 2), np.int32)
        self.geometry = np.array(lattice.inside.shape), lattice.frame(closeness), windows
        find_windows(*self.geometry, centres.places, 0, len(windows))

    def assign(self, features: Array, skipped: int, start: int, stop: int, labels: Array) -> None:
        """Give each point of some rows, in the flat `labels`, the centre that suits it best."""
        part = slice(start * self._width, stop * self._width)
        inside = self._inside[part]
        out = np.empty((2, len(inside) + WIDTH), f32), labels[part]
        assign_rows(features, skipped, inside, *self.geometry, *self._centres, start, *out)


class Fit:
    """Centres being fitted to the points of a lattice."""

    def __init__(self, lattice: Lattice, count: int, similarity: Similarity) -> None:
        self.lattice = lattice
        self.similarity = similarity
        similarity.prepare(lattice)
        self.features = _all_features(lattice, similarity)
        self.centres = _first_centres(lattice, self.features, count, similarity.scale)
        self.labels = np.empty(lattice.inside.size, f32)
        self._sweep = Sweep(lattice, self.centres, similarity.closeness)

    def assign(self) -> None:
        """Give each point to the centre that suits it best."""
        shape = self.lattice.inside.shape
        bulky = len(self.features) > len(self.lattice.colours)

        def assign(start: int, stop: int) -> None:
            self._sweep.assign(self.features, start * shape[2], start, stop, self.labels)

        _over_rows(assign, shape, bulky)

    def update(self) -> float:
        """Move each centre to the mean of its points, and return the mean move in cells."""
        self.similarity.review(self)
        places, means, _ = self.centres
        points = self.features, self.labels, self.similarity.weights

        def move(start: int, stop: int) -> float:
            sums = np.zeros((stop - start, N_SUMS + len(self.features)))
            return update_centres(*points, *self._sweep.geometry, places, means, start, sums)

        # Neighbouring chunks read some of the same rows, so there are not too many.
        size = max(_POINTS_A_CHUNK * len(places) // len(self.labels), len(places) // 16 + 1)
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
    """Float32 labels (see `UNREACHED`), their centres, the passes made and whether they settled."""
    fit = _first_pass(colours, block, n_inside, count, similarity)
    passes = 1
    settled = False
    while passes < max_iterations and not settled:
        progress.report("Fitting superpixels", passes / max_iterations)
        if passes > 1:
            fit.assign()
        settled = fit.update() < _SETTLED
        passes += 1

    cell = fit.lattice.cell
    unit = fit.lattice.unit
    centres = fit.centres
    del fit
    whole = Lattice(block.inside, colours(), np.zeros(3, int), np.ones(3, int), cell, unit)
    # A grey image's labels take the place of its colours, which are not read again.
    labels = whole.colours[0] if len(whole.colours) == 1 else np.empty(block.inside.shape, f32)
    sweep = Sweep(whole, centres, similarity.closeness)

    def assign(start: int, stop: int) -> None:
        features = _padded(similarity.features(whole, start, stop))
        sweep.assign(features, 0, start, stop, labels.reshape(-1))

    _over_rows(assign, labels.shape, centres.means.shape[1] > len(whole.colours))
    return labels, centres, passes, settled


def _first_pass(
    colours: Colours, block: Block, n_inside: int, count: int, similarity: Similarity
) -> Fit:
    """Seed and assign once. A thin or sparse mask needs larger cells than its size suggests."""
    pixels = n_inside / count
    while True:
        lattice = Lattice.of(colours(), block, pixels, sparse=True)
        n_points = int(np.count_nonzero(lattice.inside))
        if n_points < max(min(4 * count, n_inside), n_inside / int(lattice.strides.prod()) / 2):
            lattice = Lattice.of(colours(), block, pixels, sparse=False)
            n_points = n_inside
        fit = Fit(lattice, count, similarity)
        fit.assign()
        missed = int(np.count_nonzero(fit.labels == UNREACHED)) / n_points
        if missed < 0.02 or pixels > block.inside.size / count:
            return fit
        del fit
        pixels *= 2 / (1 - missed)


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
    """The padded features of a whole lattice, made in parts so as not to hold them twice."""
    width = lattice.inside.shape[2]
    n_features = len(similarity.features(lattice, 0, 1))
    features = np.zeros((n_features, lattice.inside.size + WIDTH), f32)

    def fill(start: int, stop: int) -> None:
        part = similarity.features(lattice, start, stop)
        features[:, start * width : stop * width] = part.reshape(n_features, -1)

    _over_rows(fill, lattice.inside.shape, n_features > len(lattice.colours))
    return features


def _over_rows(
    work: Callable[[int, int], None], shape: tuple[int, ...], bulky: bool = False
) -> None:
    """`run_rows` in chunks of one size, which matters where there are only two or three.

    Work is `bulky` if it makes more features than there are channels; it gets smaller chunks.
    """
    rows = shape[0] * shape[1]
    # Every chunk looks through all the centres, so a large volume's are larger.
    pixels = min(max(rows * shape[2] // 64, _POINTS_A_CHUNK), CHUNK_PIXELS)
    n_worth_a_thread = -(-rows * shape[2] // pixels)
    n_chunks = max(4 * n_worth_a_thread, 8) if bulky else n_worth_a_thread
    run_chunks(work, rows, -(-rows // n_chunks), most_threads=n_worth_a_thread)


def _padded(planes: Array) -> Array:
    """(planes, pixels + WIDTH) float32, so that lanes can be read at every pixel."""
    wider = np.empty((len(planes), planes[0].size + WIDTH), f32)
    wider[:, :-WIDTH] = planes.reshape(len(planes), -1)
    wider[:, -WIDTH:] = 0
    return wider
