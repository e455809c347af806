"""Giving every method a finite score for every case, so that no mean hides a failure.

Metrics Reloaded (Maier-Hein et al. 2024) advises the worst value of a metric in place of a
missing one. For a distance, the worst value is the diagonal of the image.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_segscope.metrics.wording import LENGTHS
from napari_segscope.study.evaluation.score_names import bounds_of, is_higher_better
from napari_segscope.study.evaluation.scoring import CaseScores, MethodScores


def score_table(cases: Sequence[CaseScores], metrics: Sequence[str]) -> pd.DataFrame:
    """Make a row for each metric, class, method and case.

    The columns are `metric`, `label`, `method`, `case`, `value` and `rule`, which is "missing",
    "empty" or "both_empty" where the value was not measured.
    """
    classes = sorted({label for case in cases for label in case.classes})
    keys = {key for case in cases for each in case.methods.values() for key in each.values}
    per_class = {metric for metric, label in keys if label is not None}
    rows = []
    for metric in metrics:
        labels: Sequence[int | None] = classes if metric in per_class else [None]
        own_cases = [case for case in cases if metric in case.metrics]
        for label in labels:
            for method in cases[0].methods:
                for case in own_cases:
                    value, rule = _value(case, case.methods[method], metric, label)
                    rows.append((metric, label, method, case.name, value, rule))
    table = pd.DataFrame(rows, columns=["metric", "label", "method", "case", "value", "rule"])
    table = table.astype({"label": "Int64", "value": float})
    return _with_class_means(_within_observed_range(table))


def _value(
    case: CaseScores, scores: MethodScores, metric: str, label: int | None
) -> tuple[float, str]:
    """Return a score, and the rule that filled it in. The rule is empty for a measured score."""
    low, high = bounds_of(metric)
    if metric in LENGTHS:
        high = case.diagonal
    best = high if is_higher_better(metric) else low
    worst = low if is_higher_better(metric) else high
    value = scores.values.get((metric, label))
    if scores.status in ("missing", "failed"):
        return (worst if value is None else value), "missing"
    if value is None:
        # Neither the labels nor the reference has this class, and so they agree.
        return best, "both_empty"
    if math.isnan(value) or (math.isinf(value) and metric in LENGTHS):
        return worst, "empty"
    if scores.status == "empty":
        return value, "empty" if case.classes else "both_empty"
    return value, ""


def _within_observed_range(table: pd.DataFrame) -> pd.DataFrame:
    """Where a metric has no bound, let the most extreme finite value of the study stand in."""
    finite = table["value"].where(np.isfinite(table["value"])).groupby(table["metric"])
    return table.assign(value=table["value"].clip(finite.transform("min"), finite.transform("max")))


def _with_class_means(table: pd.DataFrame) -> pd.DataFrame:
    """Where there are several classes, add each case's mean over them, with no label."""
    if table["label"].nunique() < 2:
        return table
    groups = table.dropna(subset="label").groupby(["metric", "method", "case"], sort=False)
    means = groups["value"].mean().reset_index()
    # A case counts under a rule only if all its classes do.
    means["rule"] = groups["rule"].first().where(groups["rule"].nunique() == 1, "").to_numpy()
    order = {metric: place for place, metric in enumerate(table["metric"].unique())}
    both = pd.concat([means, table], ignore_index=True)[list(table)]
    return both.sort_values("metric", key=lambda names: names.map(order), kind="stable")
