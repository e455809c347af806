"""Scores that pair whole objects with those of the reference, as StarDist's `matching` does.

In a `Contingency` table, the rows are the ids of the labels and the columns are the ids of the
reference. A cell counts the pixels that one pair of ids shares.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Gt, Le, MinLen

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, Basic, Labels, Mask
from napari_segscope.metrics.assignment import best_pairs
from napari_segscope.metrics.inputs import Truth, Value
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency, renumber

OBJECT_MISTAKES = {1: "missed", 2: "extra", 3: "merged", 4: "split"}
"""The values of an error map by object."""

# By default, objects are matched at each of these IoU thresholds.
THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)
# The assignment works on whole numbers, so an IoU is scaled to this many steps.
_IOU_STEPS = 2**24

Threshold = Annotated[float, Gt(0), Le(1)]


@dataclass(frozen=True)
class Matching:
    """The one-to-one pairs of objects with an IoU of at least `threshold`."""

    table: Contingency
    threshold: float = 0.5

    @cached_property
    def _overlaps(self) -> Array:
        """For each cell of the table, whether it lies in an object on both sides."""
        found, true = self.table.cell_ids
        return np.asarray((found != 0) & (true != 0))

    @cached_property
    def pairs(self) -> Array:
        """The cells of the table that match: as many as possible, with the highest total IoU."""
        table = self.table
        cells = np.flatnonzero(self._overlaps & (table.iou >= self.threshold))
        rows = table.rows[cells]
        columns = table.columns[cells]
        contested = (np.bincount(rows)[rows] > 1) | (np.bincount(columns)[columns] > 1)
        # Above an IoU of 0.5, no object can have two candidates.
        if not contested.any():
            return cells
        # One more pair is worth more than the IoU of all pairs together.
        gains = (contested.sum() + table.iou[cells[contested]]) * _IOU_STEPS
        won = best_pairs(
            Contingency.from_cells(rows[contested], columns[contested], gains.astype(np.int64))
        )
        partners = np.array([won.get(row, -1) for row in rows.tolist()])
        return np.asarray(cells[~contested | (partners == columns)])

    @cached_property
    def merges(self) -> Array:
        """For each row of the table, whether it holds most of several true objects."""
        table = self.table
        holds = self._overlaps & (2 * table.counts > table.cell_sizes[1])
        return np.bincount(table.rows, holds) > 1

    @cached_property
    def splits(self) -> Array:
        """For each column of the table, whether it holds most of several labels."""
        table = self.table
        holds = self._overlaps & (2 * table.counts > table.cell_sizes[0])
        return np.bincount(table.columns, holds) > 1

    def scores(self) -> dict[str, float]:
        """Return one row of `match_objects`."""
        found = len(self.pairs)
        total_iou = float(self.table.iou[self.pairs].sum())
        given = int(np.count_nonzero(self.table.row_ids))
        true = int(np.count_nonzero(self.table.column_ids))

        def share(part: float, whole: float) -> float:
            # Two images without objects agree perfectly.
            return part / whole if whole else float(given + true == 0)

        return {
            "found": found,
            "missed": true - found,
            "extra": given - found,
            "merged": int(self.merges.sum()),
            "split": int(self.splits.sum()),
            "precision": share(found, given),
            "recall": share(found, true),
            "f1": share(2 * found, given + true),
            "matched_iou": share(total_iou, found),
            "panoptic_quality": share(2 * total_iou, given + true),
        }


@declared
def match_objects(
    labels: Labels,
    truth: Truth,
    *,
    thresholds: Annotated[tuple[Threshold, ...], MinLen(1)] = THRESHOLDS,
    mask: Mask = None,
) -> pd.DataFrame:
    """Count the objects that were found, missed and made up, at each of several IoU thresholds.

    Each id but 0 is one object. Objects are paired one to one, so that as many pairs as possible
    reach the threshold.

    Parameters
    ----------
    thresholds
        The least intersection over union at which two objects match.

    Returns
    -------
    DataFrame
        One row per `threshold`, with the counts `found`, `missed`, `extra`, `merged` and `split`,
        and the scores `precision`, `recall`, `f1`, `matched_iou` and `panoptic_quality`. Each of
        several references has rows of its own, numbered from 1 in a last column, `reference`.

    Examples
    --------
    >>> table = match_objects([[5, 5, 0, 6, 0, 0]], [[1, 1, 0, 2, 2, 2]], thresholds=(0.3, 0.5))
    >>> table[["threshold", "found", "missed", "extra", "f1"]]
       threshold  found  missed  extra   f1
    0        0.3      2       0      0  1.0
    1        0.5      1       1      1  0.5
    """
    tables = Scoring.of(labels, truth, mask=mask).object_tables()
    rows = []
    for number, table in enumerate(tables, 1):
        for threshold in thresholds:
            scores = Matching(table, threshold).scores()
            rows.append({"threshold": threshold, **scores, "reference": number})
    scored = pd.DataFrame(rows)
    return scored if len(tables) > 1 else scored.drop(columns="reference")


@declared
def panoptic_quality(
    labels: Labels,
    truth: Truth,
    *,
    threshold: Annotated[Threshold, Basic()] = 0.5,
    mask: Mask = None,
) -> Value:
    """The F-value over whole objects, times the mean IoU of those that match.

    Parameters
    ----------
    threshold
        The least intersection over union at which two objects match.

    References
    ----------
    Kirillov, He, Girshick, Rother and Dollár, "Panoptic segmentation", 2019.

    Examples
    --------
    >>> panoptic_quality([[5, 5, 5, 0, 0, 6]], [[1, 1, 1, 1, 0, 2]])
    0.875
    """
    tables = Scoring.of(labels, truth, mask=mask).object_tables()
    return fmean(Matching(table, threshold).scores()["panoptic_quality"] for table in tables)


@declared
def object_error_map(labels: Labels, truth: Truth, *, mask: Mask = None) -> Array:
    """An image of the objects that are wrong: 1 missed, 2 extra, 3 merged, 4 split, and else 0.

    Objects match at an IoU of a half. Where mistakes overlap, the highest value shows.

    Parameters
    ----------
    truth
        The reference labels. Of several, the first is used.

    Returns
    -------
    ndarray
        uint8, in the shape of the labels.

    Examples
    --------
    >>> object_error_map([[7, 0, 8, 9, 9, 0]], [[1, 2, 0, 3, 4, 0]]).tolist()
    [[0, 1, 2, 3, 3, 0]]
    """
    comparison = Scoring.of(labels, truth, mask=mask).required()[0].by_object
    table = comparison.table
    window = comparison.window
    matching = Matching(table)
    # Every label starts as extra and every true object as missed, until it is matched.
    found = np.full(len(table.row_ids), 2, np.uint8)
    true = np.ones(len(table.column_ids), np.uint8)
    found[table.rows[matching.pairs]] = 0
    true[table.columns[matching.pairs]] = 0
    found[matching.merges] = 3
    true[matching.splits] = 4
    mistakes = np.maximum(
        renumber(comparison.labels, table.row_ids, found * (table.row_ids != 0)),
        renumber(comparison.truth, table.column_ids, true * (table.column_ids != 0)),
    )
    return window.restore(mistakes if window.inside is None else mistakes * window.inside)


OBJECT_COUNTS = {f"objects_{name}": name for name in ("found", *OBJECT_MISTAKES.values())}
"""The rows of `evaluate` that count objects, each with its column of `match_objects`."""

# Each of these rows of `evaluate` is a column of `match_objects`, at one IoU threshold.
_MATCHING_SCORES = {
    "object_precision": ("precision", 0.5),
    "object_recall": ("recall", 0.5),
    **{f"f1_at_{100 * threshold:.0f}": ("f1", threshold) for threshold in THRESHOLDS},
    "matched_iou": ("matched_iou", 0.5),
    "panoptic_quality": ("panoptic_quality", 0.5),
}
OBJECT_SCORES = (*OBJECT_COUNTS, *_MATCHING_SCORES, "detection_f1", "foreground_dice")
"""The rows of `evaluate` for objects."""


def object_scores(scoring: Scoring) -> Iterator[tuple[str, float | list[float]]]:
    """Yield each of `OBJECT_SCORES` with its value, or with a count for each reference."""
    tables = scoring.object_tables()
    by_threshold = {
        each: [Matching(table, each).scores() for table in tables] for each in THRESHOLDS
    }
    for name, column in OBJECT_COUNTS.items():
        counts = [scores[column] for scores in by_threshold[0.5]]
        yield name, counts if len(counts) > 1 else counts[0]
    for name, (column, threshold) in _MATCHING_SCORES.items():
        yield name, fmean(scores[column] for scores in by_threshold[threshold])
    yield "detection_f1", fmean(map(_detection_f1, scoring.object_tables()))
    yield "foreground_dice", scoring.mean_of_tables(_foreground_dice)


def _detection_f1(table: Contingency) -> float:
    """Return the F1 over objects, where any overlap is a hit and no pairs are formed."""
    found, true = table.cell_ids
    overlaps = (found != 0) & (true != 0)
    if not overlaps.any():
        return float(not found.any() and not true.any())
    precision = len(np.unique(found[overlaps])) / np.count_nonzero(table.row_ids)
    recall = len(np.unique(true[overlaps])) / np.count_nonzero(table.column_ids)
    return float(2 * precision * recall / (precision + recall))


def _foreground_dice(table: Contingency) -> float:
    found, true = (ids != 0 for ids in table.cell_ids)
    total = table.counts[found].sum() + table.counts[true].sum()
    return float(2 * table.counts[found & true].sum() / total) if total else 1.0
