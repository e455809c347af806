"""The scores against a reference that suit each kind of method.

In a `Contingency` table, the rows are the found ids and the columns are the reference's ids.
"""

from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
from skimage.measure import label

from napari_segscope import metrics
from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, Grid, whole_box
from napari_segscope.core.kinds import Kind
from napari_segscope.core.masks import has_too_many_ids, is_soft_mask
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency

Row = dict[str, Any]

# This is added to scores for which all the ids of the reference counted as one class.
_FOREGROUND = {"reference": "foreground"}


def whole_image_scores(
    kind: Kind, labels: Any, truth: Any, mask: Any, n_classes: int | None = None
) -> Row:
    """Return the scores of one segmentation. Rank by the first, for which higher is better.

    To rank several results, pass the largest number of classes among them as `n_classes`. All of
    them are then scored against the same form of the reference.
    """
    scoring = Scoring(labels, truth, mask=mask)
    if kind is Kind.SUPERPIXELS:
        return {
            "achievable_accuracy": scoring.apply(metrics.achievable_accuracy),
            "boundary_recall": scoring.apply(metrics.boundary_recall),
        }
    table = scoring.comparisons[0].table
    has_classes = kind is Kind.CLASSES
    # A reference with too many ids numbers objects, so its ids are merged into one foreground.
    is_merged = n_classes is None or has_too_many_ids(table.column_ids, n_classes)
    true_ids = _foreground(table) if is_merged else table.column_ids
    has_one_class = np.count_nonzero(np.unique(true_ids)) == 1
    found_ids = table.row_ids
    match = has_classes or not (is_merged or has_one_class)
    if not has_classes:
        # All found objects count as one class, which takes the reference's highest id.
        found_ids = np.where(found_ids == 0, 0, true_ids.max() or 1)
    paired = Scoring.of_table(_with_ids(table, found_ids, true_ids), match)
    dice = paired.apply(metrics.dice)
    if has_one_class and true_ids.max():
        main_dice = dice[true_ids.max()]
    else:
        main_dice = fmean(dice.values() or [1])
    scores = {"dice": main_dice, "accuracy": paired.apply(metrics.accuracy)}
    if not has_classes:
        scores["object_f1"] = metrics.object_f1(labels, _objects(truth, table), mask=mask)
    if is_merged and len(table.column_ids) > 2:
        return scores | _FOREGROUND
    return scores


def class_scores(
    rows: list[Row], labels: Any, truth: Any, mask: Any, grid: Grid, *, match: bool
) -> list[Row]:
    """Add scores to the rows of a result's table, and a row for each true class that it lacks.

    The frames of a series are scored one by one, all with the same pairing of classes.

    With `match`, classes are paired by their overlap with the reference's, and not by their ids.
    """
    whole = whole_box(grid.shape)
    frames: dict[int | None, list[Row]] = {}
    for row in rows:
        frames.setdefault(row.get("frame"), []).append(row)
    tables = {}
    for frame in frames:
        box = list(whole)
        if frame is not None and grid.stack_axis is not None:
            box[grid.stack_axis] = slice(frame, frame + 1)
        tables[frame] = _overlaps(labels, truth, mask, tuple(box))
    total = _summed(list(tables.values()))
    is_merged = has_too_many_ids(total.column_ids, len({row["label"] for row in rows}))
    true_ids = _foreground(total) if is_merged else total.column_ids
    pairing = Scoring.of_table(_with_ids(total, total.row_ids, true_ids), match).comparisons[0]
    pairs = dict(zip(total.row_ids.tolist(), pairing.scored_ids.tolist(), strict=True))
    scored = []
    for frame, table in tables.items():
        if table.total:
            own_ids = true_ids[total.column_ids.searchsorted(table.column_ids)]
            scoring = Scoring.of_table(_with_ids(table, table.row_ids, own_ids), pairs)
            scored += _with_scores(frames[frame], scoring, pairs, match)
        else:
            scored += frames[frame]
    return [row | _FOREGROUND for row in scored] if is_merged else scored


def _with_scores(
    rows: list[Row], scoring: Scoring, pairs: dict[int, int], match: bool
) -> list[Row]:
    """Add scores to the rows of one frame, and a row for each true class without a partner."""
    names = ("dice", "jaccard", "precision", "recall")
    scores = {name: scoring.apply(getattr(metrics, name)) for name in names}
    accuracy = scoring.apply(metrics.accuracy)

    def scored(true_label: int | None) -> Row:
        values = {name: scores[name].get(true_label) for name in names}
        return {"reference_label": true_label, **values, "accuracy": accuracy}

    partners = [pairs.get(row["label"], None if match else row["label"]) for row in rows]
    lacking = [each for each in scores["dice"] if each not in partners]
    empty_row = {"count": 0}
    if "frame" in rows[0]:
        empty_row = {"frame": rows[0]["frame"], "count": 0}
    found = [row | scored(each) for row, each in zip(rows, partners, strict=True)]
    return found + [empty_row | scored(each) for each in lacking]


def _overlaps(labels: Any, truth: Any, mask: Any, box: Box) -> Contingency:
    """Return the contingency table of one box. Lazy labels are counted tile by tile."""
    count = partial(_count_overlaps, labels, truth, mask)
    if not lazy.is_lazy(labels):
        return count(box)
    return _summed(run_tasks("Scoring", count, lazy.tiles_of(box, lazy.chunk_shape(labels))))


def _count_overlaps(labels: Any, truth: Any, mask: Any, box: Box) -> Contingency:
    inside = None if mask is None else np.abs(lazy.read_box(mask, box)) > 0
    if inside is not None and not inside.any():
        return Contingency.from_cells(*np.empty((3, 0), np.int64))
    scoring = Scoring(lazy.read_box(labels, box), lazy.read_box(truth, box), mask=inside)
    return scoring.comparisons[0].table


def _summed(tables: list[Contingency]) -> Contingency:
    return Contingency.from_cells(*np.hstack([(*each.cell_ids, each.counts) for each in tables]))


def _with_ids(table: Contingency, found: Array, true: Array) -> Contingency:
    """Return a contingency table with new ids. Rows or columns with the same id are merged."""
    return Contingency.from_cells(found[table.rows], true[table.columns], table.counts)


def _foreground(table: Contingency) -> Array:
    """Return 1 for each id of the reference that is foreground, and 0 for the others."""
    ids = table.column_ids
    # A soft mask has grey edges on a scale of 0 to 255, and is cut halfway.
    is_foreground = ids > 127 if is_soft_mask(ids, table.column_sizes) else ids != 0
    return is_foreground.astype(np.int64)


def _objects(truth: Any, table: Contingency) -> Array:
    """Return the reference with an id for each object. A mask is split into connected pieces."""
    truth = np.asarray(truth)
    ids = table.column_ids
    if np.count_nonzero(ids) > 1 and not is_soft_mask(ids, table.column_sizes):
        return np.asarray(truth)
    return np.asarray(label(np.isin(truth, ids[_foreground(table) > 0])))
