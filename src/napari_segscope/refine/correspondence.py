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
# A branch has at least this share of the area that it leaves. What is smaller is a speck.
MIN_BRANCH_SHARE = 0.02
# Pieces that do not overlap differ by at most this share of what the third nearest does.
MAX_SHARE_OF_THIRD = 0.55
# Two pieces belong together if they share this much of the smaller one.
MIN_SHARED = 0.5


class SlicePieces:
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
    first: SlicePieces, last: SlicePieces, shift: Array, distance: float, *, branching: bool
) -> Iterator[tuple[Array, Array]]:
    """The pixels on both slices of each group of pieces that turn into one another.

    The whole has moved by `shift` whole pixels, and the slices are `distance` apart.
    """
    changes = _changes(first, last, shift)
    # In a crowd, a piece that ends has some neighbour by chance. A true link is much closer than
    # the third nearest piece, and the more so if the sizes differ.
    thirds = np.maximum.outer(_third_smallest(changes), _third_smallest(changes.T))
    ratios = np.divide.outer(first.areas, last.areas)
    is_distinct = changes * np.maximum(ratios, 1 / ratios) < MAX_SHARE_OF_THIRD * thirds
    limits = MAX_TRAVEL * (distance + np.minimum.outer(first.radii, last.radii))
    links = _overlapping(first, last, shift) | (_partners(changes / limits) & is_distinct)
    if branching:
        # Where nothing pairs up, the label must still get from one slice to the other.
        reach = MAX_BRANCH_SLOPE * distance if links.any() else np.inf
        ends = _branches(first, last, links, shift, reach)
        beginnings = _branches(last, first, links.T, -shift, reach)
        links |= (ends | beginnings.T) & is_distinct
    rows, columns = links.nonzero()
    n_pieces = first.count + last.count
    graph = coo_array((np.ones(len(rows)), (rows, first.count + columns)), (n_pieces, n_pieces))
    _, groups = connected_components(graph, directed=False)
    first_members = ndimage.value_indices(groups[first.numbers])
    last_members = ndimage.value_indices(groups[first.count + last.numbers])
    for group in np.unique(groups[rows]):
        yield first.pixels[first_members[group]], last.pixels[last_members[group]]


def _overlapping(first: SlicePieces, last: SlicePieces, shift: Array) -> Array:
    """(first, last): whether two pieces share much."""
    reached = ndimage.map_coordinates(last.labels, (first.pixels + shift).T, order=0)
    shared = np.zeros((first.count, 1 + last.count), np.int32)
    np.add.at(shared, (first.numbers, reached), 1)
    return np.asarray(shared[:, 1:] >= MIN_SHARED * np.minimum.outer(first.areas, last.areas))


def _changes(first: SlicePieces, last: SlicePieces, shift: Array) -> Array:
    """(first, last): how much two pieces differ in place, radius and area, as a length."""
    before = np.c_[first.centres + shift * first.steps, first.radii, np.sqrt(first.areas)]
    after = np.c_[last.centres, last.radii, np.sqrt(last.areas)]
    return np.asarray(cdist(before, after))


def _third_smallest(changes: Array) -> Array:
    """Of each row; infinite if it has fewer."""
    padded = np.pad(changes, ((0, 0), (0, 2)), constant_values=np.inf)
    return np.partition(padded, 2, axis=1)[:, 2]


def _partners(costs: Array) -> Array:
    """(first, last): the cheapest pairing. At a cost of 1 or more, two pieces are no pair."""
    pairs = linear_sum_assignment(np.minimum(costs, 1))
    links = np.zeros(costs.shape, bool)
    links[pairs] = costs[pairs] < 1
    return links


def _branches(
    pieces: SlicePieces, others: SlicePieces, links: Array, shift: Array, reach: float
) -> Array:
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
        is_large = len(pixels) >= MIN_BRANCH_SHARE * others.areas[other]
        branches[number, other] = is_large and gaps.min() <= reaches[other]
    return branches
