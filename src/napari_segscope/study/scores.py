"""The scores against a reference that suit each kind of method."""

from typing import Any

import numpy as np

from napari_segscope import catalog, metrics
from napari_segscope.metrics.scoring import Scoring


def whole_image_scores(
    entry: catalog.Function, labels: Any, truth: Any, mask: Any, *, match: bool
) -> dict[str, float]:
    """Scores of one segmentation. The first is the one to rank it by; higher is better."""
    if entry.package == "superpixels":
        scoring = Scoring(labels, truth, mask=mask)
        return {
            "achievable_accuracy": metrics.achievable_accuracy(scoring, truth),
            "boundary_recall": metrics.boundary_recall(scoring, truth),
        }
    if not entry.has_classes:
        foreground = metrics.dice(np.asarray(labels) != 0, np.asarray(truth) != 0, mask=mask)
        return {
            "dice": foreground.get(1, 1.0),
            "object_f1": metrics.object_f1(labels, truth, mask=mask),
        }
    scoring = Scoring(labels, truth, mask=mask, match=match)
    return {
        "dice": float(np.mean(list(metrics.dice(scoring, truth).values()) or 1.0)),
        "accuracy": metrics.accuracy(scoring, truth),
    }


def class_scores(
    rows: list[dict[str, Any]], labels: Any, truth: Any, mask: Any, *, match: bool
) -> list[dict[str, Any]]:
    """A result's table rows with their scores, and a row for each true class that it lacks."""
    scoring = Scoring(labels, truth, mask=mask, match=match)
    (comparison,) = scoring.comparisons
    names = ("dice", "jaccard", "precision", "recall")
    scores = {name: getattr(metrics, name)(scoring, truth) for name in names}
    ids = zip(comparison.table.row_ids.tolist(), comparison.scored_ids.tolist(), strict=True)
    partner = dict(ids)
    accuracy = metrics.accuracy(scoring, truth)

    def scored(true_label: int | None) -> dict[str, Any]:
        values = {name: scores[name].get(true_label) for name in names}
        return {"reference_label": true_label, **values, "accuracy": accuracy}

    partners = [partner.get(row["label"], None if match else row["label"]) for row in rows]
    lacking = [label for label in scores["dice"] if label not in partners]
    found = [row | scored(label) for row, label in zip(rows, partners, strict=True)]
    return found + [{"count": 0} | scored(label) for label in lacking]
