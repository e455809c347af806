"""The tables of a study's annotators: each case's scores and sizes, and their summaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_segscope import io
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_table import millilitres, with_names
from napari_segscope.metrics.agreement_tables import SCORE_TITLES, without_repeats
from napari_segscope.metrics.annotators import Agreement, main_score_of
from napari_segscope.metrics.consensus_rule import Rule
from napari_segscope.metrics.reliability import bland_altman, intraclass_correlation

# A picture with finer pixels than this is measured in micrometres.
_COARSEST_MICROGRAPH_MM = 0.05
_MICROMETRES_PER_MM = 1000
_SCORE_KEYS = ["metric", "annotator", "other", "label"]


@dataclass
class CaseResult:
    """The scores and the sizes of one case, which is one image. It holds no pixels."""

    name: str
    annotators: list[str]
    warnings: list[str]
    has_failed: bool = False
    output: str = ""
    """The consensus's file, if this run wrote one."""
    scores: pd.DataFrame | None = None
    mean_score: float = np.nan
    kappa: float = np.nan
    pixel_counts: dict[str, dict[int, int]] = field(default_factory=dict)
    object_counts: dict[str, int] = field(default_factory=dict)
    pixel_size: float = 1.0
    unit: str = "pixels"

    def take(self, agreement: Agreement) -> None:
        """Keep the scores and the sizes of the case."""
        self.scores = agreement.table().drop(columns="name", errors="ignore")
        self.mean_score = agreement.mean_score
        self.kappa = agreement.kappa
        self.pixel_counts = agreement.pixel_counts()
        if agreement.kind == "objects":
            self.object_counts = agreement.object_counts()
        self.pixel_size, self.unit = _pixel_size(agreement.annotations.grid)


class Measurements(NamedTuple):
    """One quantity, as each annotator's labels give it."""

    measure: str
    """This is "size" or "objects"."""
    label: int | None
    """The class that was measured, or None for all classes together."""
    unit: str
    values: pd.DataFrame
    """One row for each case and one column for each annotator. A missing case is NaN."""

    def pairs(self) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """Yield the names of each pair of annotators, and their values in the cases both have."""
        for first, second in combinations(self.values.columns, 2):
            both = self.values[[first, second]].dropna()
            if len(both):
                yield first, second, both


@dataclass(eq=False)
class StudyAgreement:
    """How well the annotators of a study agree."""

    annotators: list[str]
    rule: Rule
    results: list[CaseResult]
    classes: Mapping[int, LabelClass]
    remarks: list[str]
    """Sentences on the history of the annotators' files, and on earlier results in the folder."""

    @cached_property
    def scored(self) -> list[CaseResult]:
        """The cases that have scores."""
        return [each for each in self.results if each.scores is not None]

    @cached_property
    def cases(self) -> pd.DataFrame:
        """A row for every case, also for one without scores. The most disputed come first."""
        score = main_score_of(self.rule.kind)
        rows = [
            {
                "case": each.name,
                score: each.mean_score,
                "fleiss_kappa": each.kappa,
                "annotators": len(each.annotators),
                "output": each.output,
                "warnings": " ".join(each.warnings),
            }
            for each in self.results
        ]
        table = pd.DataFrame(rows)
        return table.sort_values(score, kind="stable", na_position="first", ignore_index=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Every score of every case."""
        tables = {each.name: each.scores for each in self.results if each.scores is not None}
        if not tables:
            return pd.DataFrame(columns=["case", *_SCORE_KEYS, "value"])
        table = pd.concat(tables, names=["case"]).reset_index("case").reset_index(drop=True)
        return with_names(table, self.classes)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each score's `mean`, `median`, `sd` and least value over the `n` cases that have it."""
        groups = self.scores.astype({"value": float}).groupby(_SCORE_KEYS, dropna=False, sort=False)
        figures = groups["value"].agg(n="count", mean="mean", median="median", sd="std", min="min")
        table = pd.DataFrame(figures).reset_index()
        sort_keys = pd.DataFrame({"label": table["label"]})
        sort_keys["metric"] = table["metric"].map(list(SCORE_TITLES).index)
        order = sort_keys.sort_values(["label", "metric"], kind="stable", na_position="first").index
        return without_repeats(with_names(table.loc[order].reset_index(drop=True), self.classes))

    @cached_property
    def measurements(self) -> list[Measurements]:
        """The size of all that was marked, of each class, and the number of objects."""
        cases = [each for each in self.scored if each.pixel_counts]
        if not cases:
            return []
        # Sizes in different units cannot be compared, but pixels can be counted in any file.
        has_one_unit = len({each.unit for each in cases}) == 1
        unit = cases[0].unit if has_one_unit else "pixels"
        labels = {label for each in cases for own in each.pixel_counts.values() for label in own}

        def by_case(rows: list[dict[str, Any]]) -> pd.DataFrame:
            names = pd.Index([each.name for each in cases], name="case")
            return pd.DataFrame(rows, names, self.annotators, dtype=float)

        found = []
        # None stands for all classes together. A single class would only repeat that.
        measured_labels = [None, *sorted(labels)] if len(labels) > 1 else [None]
        for label in measured_labels:
            rows = []
            for case in cases:
                pixel_size = case.pixel_size if has_one_unit else 1
                row = {}
                for annotator, counts in case.pixel_counts.items():
                    count = sum(counts.values()) if label is None else counts.get(label, 0)
                    row[annotator] = count * pixel_size
                rows.append(row)
            found.append(Measurements("size", label, unit, by_case(rows)))
        if self.rule.kind == "objects":
            counts_by_case = by_case([each.object_counts for each in cases])
            found.append(Measurements("objects", None, "objects", counts_by_case))
        return found

    @cached_property
    def volumes(self) -> pd.DataFrame:
        """A row for each measurement of each annotator in each case."""
        rows = []
        for each in self.measurements:
            for case, values in each.values.iterrows():
                for annotator, value in values.dropna().items():
                    rows.append((case, annotator, each.measure, each.label, value, each.unit))
        return self._table(rows, ["case", "annotator", "measure", "label", "value", "unit"])

    @cached_property
    def volume_agreement(self) -> pd.DataFrame:
        """The ICC of all annotators, and each pair's bias and limits, with 95% intervals."""
        rows: list[tuple[Any, ...]] = []
        for each in self.measurements:
            about = each.measure, each.label
            complete = each.values.dropna()
            icc = intraclass_correlation(complete.to_numpy())
            rows.append(("icc_2_1", None, None, *icc, len(complete), None, *about))
            for first, second, both in each.pairs():
                estimates = bland_altman(*both.to_numpy().T)
                for statistic, estimate in estimates._asdict().items():
                    rows.append((statistic, first, second, *estimate, len(both), each.unit, *about))
        columns = ["statistic", "annotator", "other", "value", "low", "high", "n", "unit"]
        return self._table(rows, [*columns, "measure", "label"])

    @property
    def sentence(self) -> str:
        """A summary of the run, for the user."""
        title = SCORE_TITLES[main_score_of(self.rule.kind)]
        parts = [
            f"Compared {len(self.annotators)} annotators on {len(self.scored)} of "
            f"{len(self.results)} cases, with the labels taken as {self.rule.kind}."
        ]
        if self.scored:
            mean = np.mean([each.mean_score for each in self.scored])
            parts.append(f"{title} between two of them is {mean:.3f} on average.")
        n_written = sum(bool(each.output) for each in self.results)
        if n_written:
            parts.append(f"Wrote the consensus of {n_written}.")
        n_warned = sum(bool(each.warnings) for each in self.results)
        if n_warned:
            parts.append(f"There are warnings for {n_warned}.")
        return " ".join([*parts, *self.remarks])

    def _table(self, rows: list[tuple[Any, ...]], columns: list[str]) -> pd.DataFrame:
        table = pd.DataFrame(rows, columns=columns).astype({"label": "Int64"})
        if table["label"].isna().all():
            return table.drop(columns="label")
        return with_names(table, self.classes)


def _pixel_size(grid: io.Scan) -> tuple[float, str]:
    """Return the area or the volume of a pixel, with the unit that suits the image."""
    if grid.unit is None:
        return 1.0, "pixels"
    size = float(np.prod(grid.spacing))
    n_axes = len(grid.spacing)
    if min(grid.spacing) < _COARSEST_MICROGRAPH_MM:
        return size * _MICROMETRES_PER_MM**n_axes, "µm³" if n_axes == 3 else "µm²"
    return (millilitres(size), "mL") if n_axes == 3 else (size, "mm²")
