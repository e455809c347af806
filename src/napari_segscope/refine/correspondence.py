"""Match the pieces on one painted slice with the pieces on the next painted slice.

`first` and `last` are the two slices. `links` is a boolean matrix with a row for each piece of the
first slice and a column for each piece of the last, which is true where two pieces match.
"""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from napari_segscope.core.parameters import Array

# A piece may move by this many times the sum of its radius and the distance between the slices. All
# the limits here were chosen by hand.
MAX_TRAVEL = 6
# An unmatched piece may branch from a piece within this many times the distance between slices.
MAX_BRANCH_SLOPE = 3
# A branch may also move this many times as far as another branch of the same piece.
MAX_BRANCH_RATIO = 2
# A branch has at least this fraction of its parent's area. A smaller piece is a speck.
MIN_BRANCH_SHARE = 0.02
# Two pieces that do not overlap match only if their difference is under this fraction of the
# difference to the third most similar piece.
MAX_RATIO_TO_THIRD = 0.55
# Two pieces always match if they overlap in this fraction of the smaller one.
MIN_OVERLAP = 0.5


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
    """Yield the pixels, on both slices, of each group of pieces that turn into one another.

    The label as a whole has moved by `shift` pixels, and the slices are `distance` apart. With
    `branching`, a piece may split in two, or two may join.
    """
    differences = _differences(first, last, shift)
    # Among many pieces, one that simply ends has some neighbour by chance. A true match is much
    # closer than the third nearest piece, and must be closer still if the sizes differ.
    thirds = np.maximum.outer(_third_smallest(differences), _third_smallest(differences.T))
    ratios = np.divide.outer(first.areas, last.areas)
    is_distinct = differences * np.maximum(ratios, 1 / ratios) < MAX_RATIO_TO_THIRD * thirds
    limits = MAX_TRAVEL * (distance + np.minimum.outer(first.radii, last.radii))
    links = _overlapping(first, last, shift) | (_best_pairing(differences / limits) & is_distinct)
    if branching:
        # If no pieces match, the label must still get from one slice to the other.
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
    """Return a (first, last) matrix that says which pieces overlap by `MIN_OVERLAP`."""
    reached = ndimage.map_coordinates(last.labels, (first.pixels + shift).T, order=0)
    shared = np.zeros((first.count, 1 + last.count), np.int32)
    np.add.at(shared, (first.numbers, reached), 1)
    return np.asarray(shared[:, 1:] >= MIN_OVERLAP * np.minimum.outer(first.areas, last.areas))


def _differences(first: SlicePieces, last: SlicePieces, shift: Array) -> Array:
    """Return a (first, last) matrix of differences in position, radius and root of area."""
    before = np.c_[first.centres + shift * first.steps, first.radii, np.sqrt(first.areas)]
    after = np.c_[last.centres, last.radii, np.sqrt(last.areas)]
    return np.asarray(cdist(before, after))


def _third_smallest(differences: Array) -> Array:
    """Return the third smallest value of each row, or infinity if a row has fewer values."""
    padded = np.pad(differences, ((0, 0), (0, 2)), constant_values=np.inf)
    return np.partition(padded, 2, axis=1)[:, 2]


def _best_pairing(costs: Array) -> Array:
    """Return the cheapest one-to-one matching as a boolean matrix. Only costs under 1 match."""
    pairs = linear_sum_assignment(np.minimum(costs, 1))
    links = np.zeros(costs.shape, bool)
    links[pairs] = costs[pairs] < 1
    return links


def _branches(
    pieces: SlicePieces, others: SlicePieces, links: Array, shift: Array, reach: float
) -> Array:
    """Link each unlinked piece to the nearest of `others`, if that is near enough."""
    branches = np.zeros_like(links)
    unlinked = np.flatnonzero(~links.any(axis=1))
    if not len(unlinked):
        return branches
    # If one branch of a fork moves far, the other branch may move as far.
    travels = links * cdist(pieces.centres + shift * pieces.steps, others.centres)
    reaches = np.maximum(MAX_BRANCH_RATIO * travels.max(axis=0), reach)
    tree = KDTree(others.pixels * others.steps, balanced_tree=False)
    for number in unlinked:
        pixels = pieces.pixels[pieces.numbers == number]
        gaps, nearest = tree.query((pixels + shift) * pieces.steps)
        other = others.numbers[nearest[gaps.argmin()]]
        is_large = len(pixels) >= MIN_BRANCH_SHARE * others.areas[other]
        branches[number, other] = is_large and gaps.min() <= reaches[other]
    return branches
