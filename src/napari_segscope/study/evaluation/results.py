"""The tables of a scored study. A "case" is one image, with its reference if it has one."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from napari_segscope.core.text import number_text
from napari_segscope.metrics.wording import LENGTHS
from napari_segscope.study.evaluation.score_names import is_higher_better, title_of
from napari_segscope.study.evaluation.scoring import CaseScores, labels_or_none

# Unless the user names the metrics, the first of these groups that was scored gets the figures and
# the terminal's table. The groups are for classes, objects, regions, and no reference.
_MAIN_METRICS = (
    ("dice", "hausdorff_95", "surface_dice"),
    ("f1_at_50", "panoptic_quality", "foreground_dice"),
    ("rand_index", "variation_of_information", "covering", "boundary_recall"),
    ("borsotti_q", "region_entropy", "ssim", "nonuniformity"),
)
# With more classes than this, only their mean is a main score.
_MOST_MAIN_CLASSES = 6

Key = tuple[str, int | None]
"""A metric and a class. The class is None for the whole image, or for the mean over classes."""


@dataclass(frozen=True)
class Results:
    """The scores of a study, with their summaries and a description of the scoring."""

    scores: pd.DataFrame
    """A row for each metric, class, method and case.

    The column `rule` is "" for an ordinary score. It is "missing" or "empty" for absent or empty
    labels, which usually get the worst score. It is "both_empty" if the reference is empty too,
    which usually gives the best score.
    """
    summary: pd.DataFrame
    """A row for each method, metric and class, with the mean, its interval and the median."""
    differences: pd.DataFrame
    """A row for each pair of methods, metric and class, with the mean difference and its test."""
    cases: Sequence[CaseScores]
    sentences: list[str]
    """What was done, including every rule that replaced a score."""
    is_chosen: bool
    """Whether the user named the metrics."""
    n_unreadable: int
    """The number of cases that were left out because their reference or image is faulty."""

    @property
    def has_faults(self) -> bool:
        """Whether any file could not be read or scored."""
        statuses = (each.status for case in self.cases for each in case.methods.values())
        return self.n_unreadable > 0 or "failed" in statuses

    @property
    def keys(self) -> list[Key]:
        """Every metric and class of the summary, the main ones first."""
        return list(dict.fromkeys([*self.main_keys, *_keys_of(self.summary)]))

    @property
    def main_keys(self) -> list[Key]:
        """The few metrics and classes that are shown first."""
        metrics = list(self.summary["metric"].unique())
        if not self.is_chosen:
            groups = ([name for name in group if name in metrics] for group in _MAIN_METRICS)
            metrics = next(filter(None, groups), metrics)
        keys = _keys_of(self.summary)
        if self.summary["label"].nunique() > _MOST_MAIN_CLASSES:
            keys = [key for key in keys if key[1] is None]
        return [key for metric in metrics for key in keys if key[0] == metric]

    @property
    def best_method(self) -> str:
        """The method with the best mean of the first main score."""
        key = self.main_keys[0]
        means = rows_of(self.summary, [key]).set_index("method")["mean"]
        return str(means.idxmax() if is_higher_better(key[0]) else means.idxmin())

    def title(self, key: Key) -> str:
        """Name a score in words, with its unit and, if there are several, its class."""
        metric, label = key
        title = title_of(metric)
        if metric in LENGTHS:
            title += f" ({' or '.join(sorted({case.unit for case in self.cases}))})"
        if self.summary["label"][self.summary["metric"] == metric].nunique() < 2:
            return title
        if label is None:
            return f"{title}, mean of classes"
        names = (case.classes.get(label) for case in self.cases)
        return f"{title}, {next(filter(None, names), f'label {label}')}"

    def describe_score(self, key: Key, method: str, case: str) -> str:
        """Give one case's score in a sentence, or an empty string if it has no such score."""
        rows = rows_of(self.scores, [key])
        own = rows[(rows["method"] == method) & (rows["case"] == case)]
        if own.empty:
            return ""
        remark = ", by the rule for missing and empty labels" if own["rule"].iloc[0] else ""
        return f"{self.title(key)}: {number_text(own['value'].iloc[0])}{remark}."

    def column_name(self, key: Key) -> str:
        """Name a score for a column or a file: `dice`, or `dice_2` among several classes."""
        metric, label = key
        if label is None or self.summary["label"].nunique() < 2:
            return metric
        return f"{metric}_{label}"

    def case_table(self) -> pd.DataFrame:
        """Make a table with a row for each method and case, and a column for each score."""
        rows = []
        for method in self.cases[0].methods:
            for case in self.cases:
                scores = case.methods[method]
                rows.append((method, case.name, scores.status, " ".join(case.notes), scores.note))
        table = pd.DataFrame(rows, columns=["method", "case", "status", "case_note", "method_note"])
        notes = (table.pop("case_note") + " " + table.pop("method_note")).str.strip()
        groups = self.scores.groupby(["metric", "label"], sort=False, dropna=False)
        columns = {}
        for key, (_, group) in zip(_keys_of(self.scores), groups, strict=True):
            columns[self.column_name(key)] = group.set_index(["method", "case"])["value"]
        table = table.join(pd.DataFrame(columns), on=["method", "case"])
        return table.assign(note=notes)


def rows_of(table: pd.DataFrame, keys: Sequence[Key]) -> pd.DataFrame:
    """Select the rows of some metrics and classes, in the order of `keys`."""
    parts = []
    for metric, label in keys:
        labels = table["label"]
        is_class = labels.isna() if label is None else labels.eq(label).fillna(False)
        parts.append(table[(table["metric"] == metric) & is_class])
    return pd.concat(parts)


def _keys_of(table: pd.DataFrame) -> list[Key]:
    distinct = table.drop_duplicates(["metric", "label"])
    labels = labels_or_none(distinct)
    return list(zip(distinct["metric"], labels, strict=True))
