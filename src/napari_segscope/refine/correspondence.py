"""Which pieces of one painted slice turn into which pieces of the next."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from napari_segscope.core.parameters import Array

# A piece may move this many times the sum of its radius and the distance between the slices.
MAX_TRAVEL = 6
# A piece without a partner branches from one within this many times that distance.
MAX_BRANCH_SLOPE = 3
# Or from one whose other branch goes nearly as far, within this factor.
MAX_BRANCH_RATIO = 2
# Two pieces belong together if they share this much of the smaller one.
MIN_SHARED = 0.5


class Pieces:
    """The connected pieces of a mask that is not empty, numbered from 0."""

    def __init__(self, mask: Array, steps: tuple[float, ...]) -> None:
        self.labels, self.count = ndimage.label(mask, np.ones((3, 3)))
        self.pixels = np.argwhere(mask)
        self.numbers = self.labels[mask] - 1
        self.areas = np.bincount(self.numbers)
        self.steps = steps
        points = self.pixels * steps
        self.centres = np.transpose([self._means(each) for each in points.T])
        squares = np.square(points - self.centres[self.numbers]).sum(axis=1)
        self.radii = np.sqrt(self._means(squares))

    def _means(self, values: Array) -> Array:
        return np.asarray(np.bincount(self.numbers, values) / self.areas)


def corresponding_groups(
    first: Pieces, last: Pieces, shift: Array, distance: float, *, branching: bool
) -> Iterator[tuple[Array, Array]]:
    """The pixels on both slices of each group of pieces that turn into one another.

    The whole has moved by `shift` whole pixels, and the slices are `distance` apart.
    """
    links = _overlapping(first, last, shift) | _partners(first, last, shift, distance)
    if branching:
        # Where nothing pairs up, the label must still get from one slice to the other.
        reach = MAX_BRANCH_SLOPE * distance if links.any() else np.inf
        ends = _branches(first, last, links, shift, reach)
        beginnings = _branches(last, first, links.T, -shift, reach)
        links |= ends | beginnings.T
    rows, columns = links.nonzero()
    n_pieces = first.count + last.count
    graph = coo_array((np.ones(len(rows)), (rows, first.count + columns)), (n_pieces, n_pieces))
    _, groups = connected_components(graph, directed=False)
    first_members = ndimage.value_indices(groups[first.numbers])
    last_members = ndimage.value_indices(groups[first.count + last.numbers])
    for group in np.unique(groups[rows]):
        yield first.pixels[first_members[group]], last.pixels[last_members[group]]


def _overlapping(first: Pieces, last: Pieces, shift: Array) -> Array:
    """(first, last): whether two pieces share much."""
    reached = ndimage.map_coordinates(last.labels, (first.pixels + shift).T, order=0)
    shared = np.zeros((first.count, 1 + last.count), np.int32)
    np.add.at(shared, (first.numbers, reached), 1)
    return np.asarray(shared[:, 1:] >= MIN_SHARED * np.minimum.outer(first.areas, last.areas))


def _partners(first: Pieces, last: Pieces, shift: Array, distance: float) -> Array:
    """(first, last): the pairing in which pieces change least in place, radius and area."""
    before = np.c_[first.centres + shift * first.steps, first.radii, np.sqrt(first.areas)]
    after = np.c_[last.centres, last.radii, np.sqrt(last.areas)]
    changes = cdist(before, after)
    limits = MAX_TRAVEL * (distance + np.minimum.outer(first.radii, last.radii))
    # Beyond its limit a pair is none, so that a piece which ends displaces no other.
    pairs = linear_sum_assignment(np.minimum(changes / limits, 1))
    links = np.zeros(changes.shape, bool)
    links[pairs] = changes[pairs] < limits[pairs]
    return links


def _branches(pieces: Pieces, others: Pieces, links: Array, shift: Array, reach: float) -> Array:
    """(pieces, others): for each piece without a link, the nearest other if that is near enough."""
    branches = np.zeros_like(links)
    alone = np.flatnonzero(~links.any(axis=1))
    if not len(alone):
        return branches
    # Where one branch of a fork goes far, so may the next.
    travels = links * cdist(pieces.centres + shift * pieces.steps, others.centres)
    reaches = np.maximum(MAX_BRANCH_RATIO * travels.max(axis=0), reach)
    tree = KDTree(others.pixels * others.steps, balanced_tree=False)
    for number in alone:
        pixels = pieces.pixels[pieces.numbers == number]
        gaps, nearest = tree.query((pixels + shift) * pieces.steps)
        other = others.numbers[nearest[gaps.argmin()]]
        branches[number, other] = gaps.min() <= reaches[other]
    return branches
