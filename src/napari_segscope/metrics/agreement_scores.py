"""The statistics of how well several annotators agree on one image.

`votes.ids` has a column for each annotator, and a row for each pattern, which is one combination of
the ids that they gave to a pixel. `votes.counts` has the number of pixels with each pattern.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.metrics.object_matching import Matching
from napari_segscope.metrics.partitions import rand_index, variation_of_information
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.metrics.votes import Votes
from napari_segscope.metrics.voting import Outcome
from napari_segscope.ndimage.contingency import Contingency


class Row(NamedTuple):
    """One score. `annotator` and `other` say whose it is, and `label` its class. None means all."""

    metric: str
    value: float
    annotator: str | None = None
    other: str | None = None
    label: int | None = None


def _pairs(names: Sequence[str]) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the two indices and the two names of each pair of annotators."""
    for first, second in combinations(range(len(names)), 2):
        progress.checkpoint()
        yield first, second, [names[first], names[second]]


def class_rows(votes: Votes, names: Sequence[str], outcome: Outcome) -> Iterator[Row]:
    """Yield the scores of masks or classes. `outcome` is their consensus."""
    ids = votes.ids
    counts = votes.counts
    classes = np.unique(ids).tolist()
    labels = [label for label in classes if label != 0]
    yield Row("fleiss_kappa", fleiss_kappa(ids, counts))
    for label in labels:
        yield Row("fleiss_kappa", fleiss_kappa(ids == label, counts), label=label)

    for first, second, (name, other) in _pairs(names):
        scores = {}
        for label in labels:
            marks = ids[:, [first, second]] == label
            if marks.any():
                scores[label] = _dice(marks, counts)
                yield Row("dice", scores[label], name, other, label)
        yield Row("dice", fmean(scores.values()) if scores else 1.0, name, other)

    for annotator, name in enumerate(names):
        own_ids = ids[:, annotator]
        # With two annotators the consensus is their intersection, which each finds in full.
        # So each is scored against the other instead.
        reference = ids[:, 1 - annotator] if ids.shape[1] == 2 else outcome.labels
        rates: dict[str, list[float]] = {"sensitivity": [], "specificity": []}
        for label in labels:
            if outcome.weights is None:
                in_class = counts * (reference == label)
            else:
                in_class = counts * outcome.weights[:, classes.index(label)]
            for metric, pixels, is_right in (
                ("sensitivity", in_class, own_ids == label),
                ("specificity", counts - in_class, own_ids != label),
            ):
                # A class that the reference lacks has no sensitivity.
                if pixels.any():
                    rates[metric].append(float(pixels[is_right].sum() / pixels.sum()))
                    yield Row(metric, rates[metric][-1], name, label=label)
        for metric, values in rates.items():
            if values:
                yield Row(metric, fmean(values), name)


def object_rows(
    votes: Votes, names: Sequence[str], outcome: Outcome, threshold: float
) -> Iterator[Row]:
    """Yield the scores of objects, which are the same if their IoU reaches `threshold`."""
    counts = votes.counts
    yield Row("fleiss_kappa", fleiss_kappa(votes.ids != 0, counts))
    for first, second, (name, other) in _pairs(names):
        matching = Matching(votes.overlaps(first, second), threshold)
        yield Row("object_f1", matching.scores()["f1"], name, other)
        marks = votes.ids[:, [first, second]] != 0
        yield Row("foreground_dice", _dice(marks, counts), name, other)

    agreed = np.setdiff1d(outcome.labels, [0])
    n_drawn = count_objects(votes)
    for annotator, name in enumerate(names):
        if len(names) == 2:
            n_found = len(Matching(votes.overlaps(0, 1), threshold).pairs)
            n_to_find = n_drawn[1 - annotator]
        else:
            n_found = len(np.intersect1d(outcome.ballots[:, annotator], agreed))
            n_to_find = len(agreed)
        if n_to_find:
            yield Row("sensitivity", n_found / n_to_find, name)
        if n_drawn[annotator]:
            yield Row("precision", n_found / n_drawn[annotator], name)


def partition_rows(votes: Votes, names: Sequence[str]) -> Iterator[Row]:
    """Yield the scores of partitions."""
    rows = []
    together = []
    for first, second, (name, other) in _pairs(names):
        table = votes.overlaps(first, second)
        scoring: Any = Scoring.of_table(table)
        rows.append(Row("rand_index", scoring.apply(rand_index), name, other))
        distance = scoring.apply(variation_of_information)
        rows.append(Row("variation_of_information", distance, name, other))
        together.append(_share_of_pairs_together(table))
    # Each pair of pixels is rated as in one region or in two, which needs no ids.
    observed = fmean(row.value for row in rows if row.metric == "rand_index")
    yield Row("fleiss_kappa", _kappa(observed, [fmean(together), 1 - fmean(together)]))
    yield from rows


def count_objects(votes: Votes) -> list[int]:
    """Return how many ids other than 0 each annotator used."""
    return [int(np.count_nonzero(np.unique(ids))) for ids in votes.ids.T]


def fleiss_kappa(ratings: Array, counts: Array) -> float:
    """Return Fleiss's kappa.

    `ratings` has a column for each annotator. Its row i stands for `counts[i]` rated items.
    """
    shares = counts / counts.sum()
    pairs = combinations(ratings.T, 2)
    observed = fmean(shares[first == second].sum() for first, second in pairs)
    categories = np.unique(ratings, return_inverse=True)[1].ravel()
    n_annotators = ratings.shape[1]
    frequencies = np.bincount(categories, np.repeat(shares, n_annotators)) / n_annotators
    return _kappa(observed, frequencies)


def _kappa(observed: float, frequencies: ArrayLike) -> float:
    if np.count_nonzero(frequencies) < 2:
        return float("nan")
    by_chance = float(np.square(frequencies).sum())
    return (observed - by_chance) / (1 - by_chance)


def _dice(marks: Array, counts: Array) -> float:
    """The Dice of two columns that say whether each pattern is marked."""
    total = counts @ marks.sum(axis=1)
    return float(2 * counts[marks.all(axis=1)].sum() / total) if total else 1.0


def _share_of_pairs_together(table: Contingency) -> float:
    """The share of pairs of pixels that lie in one region, as the mean over both partitions."""
    sizes = np.concatenate([table.row_sizes, table.column_sizes])
    n_pairs = table.total * (table.total - 1.0)
    return float((sizes * (sizes - 1)).sum() / (2 * n_pairs)) if n_pairs else 1.0
