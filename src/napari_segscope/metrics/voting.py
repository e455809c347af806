"""The rules by which several annotators' votes become one labelling.

The rules work on patterns, and not on pixels. A pattern is one combination of ids that the
annotators gave to a pixel. `votes.ids` has a row for each pattern and a column for each annotator,
and `votes.counts` has the number of pixels with each pattern.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from napari_segscope.core import progress
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.metrics.assignment import best_pairs
from napari_segscope.metrics.object_matching import Matching
from napari_segscope.metrics.votes import Votes
from napari_segscope.ndimage.contingency import Contingency

# This id stands for an annotator's object or region that the consensus does not have.
LEFT_OUT = -1

# With more classes than this, background included, STAPLE considers for each pixel only the classes
# that some annotator gave to that pixel.
_STAPLE_MAX_CLASSES_TO_TRY = 8
# STAPLE stops when no probability in an annotator's confusion matrix changes by this much.
_STAPLE_TOLERANCE = 1e-7
# STAPLE also stops after this many iterations.
_STAPLE_MAX_ITERATIONS = 2000
# This keeps the logarithm of a mistake that nobody made finite.
_EPSILON = 1e-100


class Outcome(NamedTuple):
    """What a vote decided, for each pattern."""

    labels: Array
    ballots: Array
    """What each annotator said, in the ids of `labels`."""
    weights: Array | None = None
    """The probability of each class, in the order of their ids. Only STAPLE gives it."""


def majority_of_classes(votes: Votes, keep_ties: bool) -> Outcome:
    """Choose the id with the most votes. A tie between classes goes to the lowest id.

    Background wins a tie with a class, unless `keep_ties` is set or most annotators marked the
    pixel with some class. So a dispute between two classes leaves no hole.
    """
    ids = votes.ids
    support = _support(ids)
    is_marked = ids != 0
    marked_wins_tie = keep_ties | (2 * is_marked.sum(axis=1) > votes.n_annotators)
    is_preferred = is_marked == marked_wins_tie[:, None]
    score = 2 * support + is_preferred
    is_best = score == score.max(axis=1, keepdims=True)
    return Outcome(np.where(is_best, ids, ids.max()).min(axis=1), ids)


def staple(votes: Votes) -> Outcome:
    """Choose the likeliest class, given each annotator's confusion matrix as EM estimates it.

    This is STAPLE (Warfield, Zou and Wells, 2004), with the classes' mean frequencies as the prior
    and the shares of the votes as the start. It runs on the patterns, which is many times as fast
    as SimpleITK's pass over the pixels, and so can take a mask and be cancelled.
    """
    classes, said = np.unique(votes.ids, return_inverse=True)
    said = said.reshape(votes.ids.shape)
    n_classes = len(classes)
    candidates, is_candidate = _candidates(said, n_classes)
    n_votes = sum(candidates == column[:, None] for column in said.T)
    weights = n_votes * is_candidate / votes.n_annotators
    counts = votes.counts[:, None]
    frequencies = np.bincount(candidates.ravel(), (weights * counts).ravel()) / counts.sum()
    log_prior = np.where(is_candidate, np.log(frequencies)[candidates], -np.inf)
    # These index each annotator's confusion matrix, which has a row for what they said.
    cells = [column[:, None] * n_classes + candidates for column in said.T]

    earlier: Array = np.zeros((votes.n_annotators, n_classes, n_classes))
    for _ in range(_STAPLE_MAX_ITERATIONS):
        progress.checkpoint()
        pixels = (weights * counts).ravel()
        sums = [np.bincount(each.ravel(), pixels, n_classes**2) for each in cells]
        confusion = np.reshape(sums, earlier.shape) + _EPSILON
        confusion /= confusion.sum(axis=1, keepdims=True)
        log_weights = log_prior.copy()
        for matrix, own_cells in zip(np.log(confusion), cells, strict=True):
            log_weights += matrix.ravel()[own_cells]
        weights = softmax(log_weights, axis=1)
        if np.abs(confusion - earlier).max() < _STAPLE_TOLERANCE:
            break
        earlier = confusion
    else:
        note(f"STAPLE had not settled after {_STAPLE_MAX_ITERATIONS} passes.")

    probabilities = np.zeros((len(said), n_classes))
    np.add.at(probabilities, (np.arange(len(said))[:, None], candidates), weights)
    labels = classes[probabilities.argmax(axis=1)]
    # What nobody marked stays background, whatever the estimates are.
    labels[~votes.ids.any(axis=1)] = 0
    return Outcome(labels, votes.ids, probabilities)


def _candidates(said: Array, n_classes: int) -> tuple[Array, Array]:
    """Return the classes that each pattern may truly be, and a mask that drops duplicates."""
    if n_classes <= _STAPLE_MAX_CLASSES_TO_TRY:
        candidates = np.tile(np.arange(n_classes), (len(said), 1))
    else:
        candidates = np.sort(said, axis=1)
    return candidates, np.diff(candidates, axis=1, prepend=-1) != 0


def majority_of_objects(votes: Votes, threshold: float, keep_ties: bool) -> Outcome:
    """Keep the objects that most annotators found, with the pixels that most finders gave them."""
    groups = _groups_of_objects(votes, threshold)
    kept = [each for each in groups if _is_majority(len(each), votes.n_annotators, keep_ties)]
    numbers: list[dict[int, int]] = [{0: 0} for _ in range(votes.n_annotators)]
    for number, group in enumerate(kept, 1):
        for annotator, label in group.items():
            numbers[annotator][label] = number
    ballots = _renumbered(votes.ids, numbers)

    # The first entry is for the background, and the last is for LEFT_OUT, which is -1.
    n_finders = np.array([1, *map(len, kept), 1])[ballots]
    support = _support(ballots)
    is_won = (ballots > 0) & _is_majority(support, n_finders, keep_ties)
    score = np.where(is_won, support, 0)
    winners = np.take_along_axis(ballots, score.argmax(axis=1)[:, None], axis=1)[:, 0]
    return Outcome(np.where(is_won.any(axis=1), winners, 0), ballots)


def majority_of_regions(votes: Votes) -> Outcome:
    """Return a partition that keeps together what most annotators put in one region."""
    clusters = _clusters_of_patterns(votes)
    n_clusters = int(clusters.max()) + 1
    in_cluster = _one_hot(clusters, n_clusters).multiply(votes.counts[:, None]).tocsr()

    # Borders never coincide, which leaves slivers between them. A cluster is a region only if it
    # is the largest part of a region that some annotator drew.
    is_region = np.zeros(n_clusters, bool)
    affinity = csr_array(in_cluster.shape)
    for column in votes.ids.T:
        drawn, index = np.unique(column, return_inverse=True)
        in_drawn = _one_hot(index, len(drawn))
        overlaps = in_drawn.T @ in_cluster
        is_region[overlaps.argmax(axis=1)] = True
        shares = overlaps.multiply(1 / overlaps.sum(axis=1)[:, None])
        affinity = affinity + in_drawn @ shares.tocsr()
    # Each sliver joins the consensus region that overlaps most with the drawn regions around it.
    regions = np.flatnonzero(is_region)
    nearest = regions[affinity[:, regions].argmax(axis=1)]
    labels = 1 + regions.searchsorted(np.where(is_region[clusters], clusters, nearest))

    partners = [
        best_pairs(Contingency.from_cells(column, labels, votes.counts)) for column in votes.ids.T
    ]
    return Outcome(labels, _renumbered(votes.ids, partners))


def _groups_of_objects(votes: Votes, threshold: float) -> list[dict[int, int]]:
    """Group the objects that several annotators drew of one thing, the best matches first.

    Each group maps the index of an annotator to the id of the object that this annotator drew.
    """
    matches = []
    for first, second in combinations(range(votes.n_annotators), 2):
        progress.checkpoint()
        table = votes.overlaps(first, second)
        cells = Matching(table, threshold).pairs
        labels, others = (ids[cells].tolist() for ids in table.cell_ids)
        for iou, label, other in zip(table.iou[cells].tolist(), labels, others, strict=True):
            matches.append((iou, (first, label), (second, other)))

    group_of = {}
    for annotator, column in enumerate(votes.ids.T):
        for label in np.unique(column[column != 0]).tolist():
            group_of[annotator, label] = {annotator: label}
    for _, one, other in sorted(matches, reverse=True):
        group = group_of[one]
        joining = group_of[other]
        # Two objects of one annotator are two things.
        if group.keys().isdisjoint(joining):
            group.update(joining)
            group_of.update(dict.fromkeys(joining.items(), group))
    return list({id(group): group for group in group_of.values()}.values())


def _clusters_of_patterns(votes: Votes) -> Array:
    """Return a cluster number for each pattern.

    The commonest pattern without a cluster starts a new one. The cluster takes every remaining
    pattern to which most annotators gave the same id as to that first pattern.
    """
    clusters = np.empty(len(votes.ids), np.int64)
    left = np.argsort(-votes.counts, kind="stable")
    number = 0
    while len(left):
        progress.checkpoint()
        n_together = (votes.ids[left] == votes.ids[left[0]]).sum(axis=1)
        is_taken = 2 * n_together > votes.n_annotators
        clusters[left[is_taken]] = number
        left = left[~is_taken]
        number += 1
    return clusters


def _support(ballots: Array) -> Array:
    """Count, for each pattern and annotator, the annotators who gave the same id."""
    return np.column_stack([(ballots == column[:, None]).sum(axis=1) for column in ballots.T])


def _is_majority(part: Array | int, whole: Array | int, keep_ties: bool) -> Array | bool:
    return 2 * part >= whole if keep_ties else 2 * part > whole


def _renumbered(ids: Array, numbers: list[dict[int, int]]) -> Array:
    """Map each annotator's column of ids by that annotator's dict. Other ids become LEFT_OUT."""
    columns = [
        [own.get(label, LEFT_OUT) for label in column]
        for own, column in zip(numbers, ids.T.tolist(), strict=True)
    ]
    return np.array(columns, np.int64).T


def _one_hot(index: Array, n_columns: int) -> csr_array:
    rows = np.arange(len(index))
    return csr_array((np.ones(len(index)), (rows, index)), (len(index), n_columns))
