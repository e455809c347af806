"""The assign-and-update loop that SLIC and its relatives share.

The centres are fitted on a lattice that keeps some dozens of pixels of each cell, and only the
last pass assigns every pixel. What sets a method apart is its `Likeness`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.lanes import WIDTH, if_less, load, ramp, repeat, store, total
from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Block
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.superpixels.seeds import cell_sides, move_off_edges, spread_seeds

f32 = np.float32

UNREACHED = 1
"""The label of a pixel in no centre's window. Outside is 0, and centre k is `FIRST` + k."""
FIRST = 2

# The fewest lattice points along a cell's side, by the number of axes.
_POINTS_PER_SIDE = (1, 25, 5, 3.3)
_SETTLED = 0.002


class Centres(NamedTuple):
    """The clusters, a row each, in float32."""

    places: Array
    """z, y and x in pixels."""
    means: Array
    scales: Array
    """What the squared distance from `means` is multiplied by."""


@dataclass(frozen=True, eq=False)
class Lattice:
    """Every so-manyth pixel of a block along each axis."""

    inside: Array
    colours: Array
    corner: Array
    strides: Array
    cell: Array
    """The sides of a superpixel's cell, in pixels of the block."""
    unit: Array
    """The length of a pixel along each axis, with the cell's side S as 1."""

    @classmethod
    def of(cls, colours: Array, block: Block, pixels: float, sparse: bool) -> Self:
        """The lattice for cells of so many pixels. Unless `sparse`, it keeps every pixel."""
        side, cell = cell_sides(block.inside.shape, block.spacing, pixels)
        points = _POINTS_PER_SIDE[sum(length > 1 for length in block.inside.shape)]
        strides = np.maximum(cell / points + 1e-6, 1).astype(int) if sparse else np.ones(3, int)
        corner = (np.array(block.inside.shape) - 1) % strides // 2
        chosen = tuple(slice(at, None, step) for at, step in zip(corner, strides, strict=True))
        inside, kept = map(np.ascontiguousarray, (block.inside[chosen], colours[:, *chosen]))
        return cls(inside, kept, corner, strides, cell, np.array(block.spacing) / side)

    def places(self, start: int, stop: int) -> list[Array]:
        """z, y and x in pixels of the points in some rows. They broadcast to (rows, X)."""
        _, height, width = self.inside.shape
        indices = (*np.divmod(np.arange(start, stop)[:, None], height), np.arange(width))
        return [a + s * i for a, s, i in zip(self.corner, self.strides, indices, strict=True)]

    def frame(self, closeness: float) -> Array:
        """For the kernels: rows of corner, strides, reach, and the cost of a squared pixel."""
        return np.array([self.corner, self.strides, self.cell, closeness * self.unit**2], f32)


class Likeness:
    """SLIC's measure of how well a pixel suits a centre. Other methods override parts of it."""

    closeness = 1.0
    """The cost of lying S away."""

    def __init__(self, compactness: float) -> None:
        self.scale = min(max(compactness, 1e-6), 1e6) ** -2

    def prepare(self, lattice: Lattice) -> None:
        """Look at the lattice before the first pass."""

    def features(self, lattice: Lattice, start: int, stop: int) -> Array:
        """(features, rows, X): what is compared, for some rows of a lattice."""
        colours = lattice.colours
        return colours.reshape(len(colours), -1, colours.shape[3])[:, start:stop]

    def weights(self, fit: "Fit") -> Array | None:
        """How much each lattice point counts in the coming update, if not all alike."""
        return None

    def adapt(self, fit: "Fit") -> None:
        """Change the centres' scales after the points have been assigned."""


class Fit:
    """Centres being fitted to the points of a lattice."""

    def __init__(self, lattice: Lattice, count: int, likeness: Likeness) -> None:
        self.lattice, self.likeness = lattice, likeness
        shape, sides = lattice.inside.shape, lattice.cell / lattice.strides
        seeds = spread_seeds(lattice.inside, sides, count)
        move_off_edges(lattice.colours, lattice.inside, (sides >= 4).astype(np.int64), seeds)
        flat = np.ravel_multi_index(tuple(seeds.T), shape)
        likeness.prepare(lattice)
        self._features = _padded(likeness.features(lattice, 0, shape[0] * shape[1]))
        self._labels = np.zeros((1, lattice.inside.size + WIDTH), f32)
        self._frame = lattice.frame(likeness.closeness)
        self.features, self.labels = self._features[:, :-WIDTH], self._labels[0, :-WIDTH]
        means = np.ascontiguousarray(self.features[:, flat].T)
        places = (lattice.corner + lattice.strides * seeds).astype(f32)
        self.centres = Centres(places, means, np.full(count, likeness.scale, f32))

    def assign(self) -> None:
        """Give each point to the centre that suits it best."""
        inside = self.lattice.inside
        arrays = inside, self._frame, *self.centres, self.labels
        _over_rows(lambda a, b: _assign(self._features, 0, *arrays, a, b), inside.shape)

    def update(self) -> float:
        """Move each centre to the mean of its points, and return the mean move in cells."""
        given = self.likeness.weights(self)
        weights = np.empty((0, 0), f32) if given is None else _padded(given[None])
        inside, centres = self.lattice.inside, self.centres
        arrays = self._features, self._labels, weights, inside, self._frame, *centres[:2]
        size = CHUNK_PIXELS * len(centres.places) // inside.size
        moves = run_chunks(lambda a, b: _update(*arrays, a, b), len(centres.places), size)
        self.likeness.adapt(self)
        return sum(moves) / len(centres.places)


def cluster(
    colours: Array, block: Block, count: int, likeness: Likeness, max_iterations: int
) -> tuple[Array, Centres, int, bool]:
    """Float32 labels (see `UNREACHED`), their centres, the passes made and whether they settled."""
    fit = _first_pass(colours, block, count, likeness)
    passes, settled = 1, False
    while passes < max_iterations and not settled:
        progress.report("Fitting superpixels", passes / max_iterations)
        if passes > 1:
            fit.assign()
        settled = fit.update() < _SETTLED
        passes += 1

    cell, unit = fit.lattice.cell, fit.lattice.unit
    whole = Lattice(block.inside, colours, np.zeros(3, int), np.ones(3, int), cell, unit)
    labels, centres = np.empty(block.inside.shape, f32), fit.centres
    arrays = block.inside, whole.frame(likeness.closeness), *centres, labels.reshape(-1)
    del fit

    def assign(start: int, stop: int) -> None:
        _assign(_padded(likeness.features(whole, start, stop)), start, *arrays, start, stop)

    _over_rows(assign, labels.shape)
    return labels, centres, passes, settled


def _first_pass(colours: Array, block: Block, count: int, likeness: Likeness) -> Fit:
    """Seed and assign once. A thin or sparse mask needs larger cells than its size suggests."""
    n_inside = np.count_nonzero(block.inside)
    pixels = n_inside / count
    while True:
        lattice = Lattice.of(colours, block, pixels, sparse=True)
        n_points = np.count_nonzero(lattice.inside)
        if n_points < max(min(4 * count, n_inside), n_inside / lattice.strides.prod() / 2):
            lattice, n_points = Lattice.of(colours, block, pixels, sparse=False), n_inside
        fit = Fit(lattice, count, likeness)
        fit.assign()
        missed = np.count_nonzero(fit.labels == UNREACHED) / n_points
        if missed < 0.02 or pixels > block.inside.size / count:
            return fit
        pixels *= 2 / (1 - missed)


def _over_rows(work: Any, shape: tuple[int, ...]) -> None:
    rows = shape[0] * shape[1]
    n_chunks = -(-rows * shape[2] // CHUNK_PIXELS)
    run_chunks(work, rows, -(-rows // n_chunks))


def _padded(planes: Array) -> Array:
    """(planes, pixels + WIDTH) float32, so that lanes can be read at every pixel."""
    padded = np.empty((len(planes), planes[0].size + WIDTH), f32)
    padded[:, :-WIDTH], padded[:, -WIDTH:] = planes.reshape(len(planes), -1), 0
    return padded


@kernel
def _window(frame: Array, axis: int, place: float, length: int) -> tuple[int, int]:
    """The range of lattice points within a cell's side of `place`."""
    at, reach = place - frame[0, axis], frame[2, axis]
    low, high = np.ceil((at - reach) / frame[1, axis]), np.floor((at + reach) / frame[1, axis])
    return max(int(low), 0), min(int(high) + 1, length)


@kernel
def _assign(
    features: Array,
    first_row: int,
    inside: Array,
    frame: Array,
    places: Array,
    means: Array,
    scales: Array,
    labels: Array,
    start: int,
    stop: int,
) -> None:
    """Label rows `start:stop`. `features` begin at `first_row`."""
    depth, height, width = inside.shape
    keep, out = inside.reshape(-1)[start * width : stop * width], labels[start * width :]
    best = np.empty((2, len(keep) + WIDTH), f32)
    for i in range(len(keep)):
        best[0, i] = f32(np.inf) if keep[i] else f32(-np.inf)
        best[1, i] = f32(UNREACHED) if keep[i] else f32(0)
    skipped = (start - first_row) * width
    for k in range(len(places)):
        z0, z1 = _window(frame, 0, places[k, 0], depth)
        if z1 * height <= start or z0 * height >= stop:
            continue
        y0, y1 = _window(frame, 1, places[k, 1], height)
        x0, x1 = _window(frame, 2, places[k, 2], width)
        label = repeat(k + FIRST)
        for z in range(z0, z1):
            dz = frame[0, 0] + f32(z) * frame[1, 0] - places[k, 0]
            for x in range(x0, x1, WIDTH):
                dx = (ramp() + x) * frame[1, 2] + (frame[0, 2] - places[k, 2])
                base = dx * dx * frame[3, 2] + dz * dz * frame[3, 0]
                base = if_less(ramp(), x1 - x, base, np.inf)
                for y in range(max(y0, start - z * height), min(y1, stop - z * height)):
                    dy = frame[0, 1] + f32(y) * frame[1, 1] - places[k, 1]
                    distance, at = repeat(0), (z * height + y - start) * width + x
                    for c in range(len(features)):
                        apart = load(features, c, at + skipped) - means[k, c]
                        distance += apart * apart
                    cost = distance * scales[k] + (base + dy * dy * frame[3, 1])
                    lowest = load(best, 0, at)
                    store(best, 1, at, if_less(cost, lowest, label, load(best, 1, at)))
                    store(best, 0, at, if_less(cost, lowest, cost, lowest))
    for i in range(len(keep)):
        out[i] = best[1, i]


@kernel
def _update(
    features: Array,
    labels: Array,
    weights: Array,
    inside: Array,
    frame: Array,
    places: Array,
    means: Array,
    start: int,
    stop: int,
) -> float:
    """Move centres `start:stop`. Each looks for its points in its own window, so none clash."""
    depth, height, width = inside.shape
    most = 1
    for axis in range(3):
        most *= min(int(2 * frame[2, axis] / frame[1, axis]) + 2, inside.shape[axis])
    members, found = np.empty((most, WIDTH), f32), np.empty(most, np.int64)
    moved = 0.0
    for k in range(start, stop):
        z0, z1 = _window(frame, 0, places[k, 0], depth)
        y0, y1 = _window(frame, 1, places[k, 1], height)
        x0, x1 = _window(frame, 2, places[k, 2], width)
        size = sum_z = sum_y = sum_x = repeat(0)
        n = 0
        for z in range(z0, z1):
            for x in range(x0, x1, WIDTH):
                within = if_less(ramp(), x1 - x, 1, 0)
                column = repeat(0)
                for y in range(y0, y1):
                    at = (z * height + y) * width + x
                    other = load(labels, 0, at) - (k + FIRST)
                    member = if_less(other * other, 0.5, within, 0)
                    if len(weights):
                        member *= load(weights, 0, at)
                    column += member
                    sum_y += member * (y - y0)
                    store(members, n, 0, member)
                    found[n] = at
                    n += 1
                size += column
                sum_z += column * (z - z0)
                sum_x += column * (ramp() + (x - x0))
        if total(size) <= 0:
            continue
        share = f32(1) / total(size)
        place = z0 + total(sum_z) * share, y0 + total(sum_y) * share, x0 + total(sum_x) * share
        for axis in range(3):
            new = frame[0, axis] + frame[1, axis] * place[axis]
            moved += abs(new - places[k, axis]) / frame[2, axis]
            places[k, axis] = new
        for c in range(len(features)):
            apart, mean = repeat(0), means[k, c]
            for i in range(n):
                apart += load(members, i, 0) * (load(features, c, found[i]) - mean)
            means[k, c] = mean + total(apart) * share
    return moved
