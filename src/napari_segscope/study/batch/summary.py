"""A batch's tables, and its page of thumbnails with the outliers first."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from napari_segscope import io
from napari_segscope.core.declare import __version__
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.text import heading_text, number_text
from napari_segscope.io.recipes import format_1_text, recipe_text
from napari_segscope.study.batch.job import Outcome
from napari_segscope.study.batch.records import (
    Record,
    Records,
    digest_of_files,
    digest_of_labels,
    digest_of_text,
)
from napari_segscope.study.batch.rows import (
    objects_table,
    objects_without_image,
    rows_without_image,
)

OUTLIER = 3.5
"""The robust z-score from which a scan is flagged (Iglewicz and Hoaglin's rule)."""

_WHOLE_NUMBERS = ("frame", "label", "reference_label", "count", "regions")
_MARKS = ("edited", "recipe")
_SIZES = ("volume_ml", "volume", "area", "count")


class Summary:
    """All the labels that batches have made in the output folder, as they are now."""

    def __init__(self, records: Records, recipe: io.Recipe, outcomes: Sequence[Outcome]) -> None:
        self._records, self._recipe, self.outcomes = records, recipe, list(outcomes)
        self.failures = [each for each in outcomes if each.status == "failed"]
        self.table_path = records.out / "segscope_table.csv"
        self.objects_path = records.out / "segscope_objects.csv"
        self.report_path = records.out / "segscope_report.html"
        texts = filter(None, (recipe_text(recipe), format_1_text(recipe)))
        self._own_recipe = set(map(digest_of_text, texts))
        failed = {each.name for each in self.failures}
        finished = {
            name: record
            for name in records.names()
            if name not in failed and (record := records.read(name))
            if record.recipe and (records.out / record.output).exists()
        }
        self.has_other_recipes = any(r.recipe not in self._own_recipe for r in finished.values())
        rows = [row for name, record in finished.items() for row in self._rows(name, record)]
        table = pd.DataFrame(rows, columns=None if rows else ["input", "output"])
        table = table[sorted(table, key=lambda column: column in _MARKS)]
        self.table = table.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in table})
        """A row for each class of each input."""
        self._objects = {name: each.objects for name, each in finished.items() if each.objects}

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each object of each input, frame by frame."""
        tables = {name: objects_table(text) for name, text in self._objects.items()}
        filled = {name: table for name, table in tables.items() if len(table)} or tables
        if not filled:
            return pd.DataFrame(columns=["input", "label"])
        table = pd.concat(filled, names=["input"]).reset_index("input").reset_index(drop=True)
        table = table[sorted(table, key=lambda column: column == "unit")]
        return table.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in table})

    def _rows(self, name: str, record: Record) -> list[dict[str, Any]]:
        output = self._records.out / record.output
        if not self._records.is_current(record):  # corrected, and no input of this run
            record.measured, record.is_partial = digest_of_labels(output), True
            record.thumbnail = ""
            try:
                labels = io.read(output)
                record.rows = rows_without_image(labels, record.rows)
                record.objects = record.objects and objects_without_image(labels, record.objects)
            except SegscopeError:
                record.objects = ""
                return [{"input": name, "output": record.output, "edited": True}]
            self._records.write(name, record)
        marks: dict[str, Any] = {"edited": record.written != digest_of_files([output])}
        if self.has_other_recipes:
            is_own = record.recipe in self._own_recipe
            digest = digest_of_text(recipe_text(self._recipe)) if is_own else record.recipe
            marks["recipe"] = (
                f"{self._recipe.method if is_own else record.method or 'recipe'} {digest[:6]}"
            )
        return [
            {"input": name, "output": record.output, **row, **marks} for row in record.rows or [{}]
        ]

    def ranking(self) -> pd.DataFrame:
        """A row an input, the most unusual first: `input`, `unusual` (a robust z-score), `why`."""
        if self.table.empty:
            return pd.DataFrame(columns=["input", "unusual", "why"])
        measures = self._measures()
        offsets = measures - measures.median()
        # A floor on the spread keeps a trifling difference among near-equal scans from counting.
        spread = (1.4826 * offsets.abs().median()).clip(lower=0.02 * measures.median().abs())
        scores = (offsets / spread.where(spread > 0, offsets.abs().mean())).fillna(0)
        if "Dice" in scores:
            scores["Dice"] = scores["Dice"].clip(upper=0)
        worst = scores.abs().idxmax(axis=1)
        signed = np.array([scores.at[name, measure] for name, measure in worst.items()], float)
        why = [f"{'low' if z < 0 else 'high'} {m}" for z, m in zip(signed, worst, strict=True)]
        ranking = pd.DataFrame({"input": scores.index, "unusual": np.abs(signed), "why": why})
        return ranking.sort_values("unusual", ascending=False, kind="stable", ignore_index=True)

    def _measures(self) -> pd.DataFrame:
        table = self.table
        size = (
            table[[name for name in _SIZES if name in table]].astype(float).bfill(axis=1).iloc[:, 0]
        )
        measures = pd.DataFrame({"total size": size.groupby(table["input"]).sum()})
        if "label" in table:
            sizes = size.groupby([table["input"], table["label"]]).sum().unstack(fill_value=0)
            shares = sizes.div(sizes.sum(axis=1), axis=0)
            measures = measures.join(shares.add_prefix("share of class "))
        for column, title in (("regions", "number of regions"), ("dice", "Dice")):
            if column in table:
                measures[title] = table[column].astype(float).groupby(table["input"]).mean()
        return measures

    @property
    def sentence(self) -> str:
        """How the run went."""
        statuses = [each.status for each in self.outcomes]
        words = {"done": "segmented", "skipped": "already up to date", "failed": "failed"}
        counts = [f"{statuses.count(key)} {word}" for key, word in words.items() if key in statuses]
        return f"{', '.join(counts)}."

    def write(self) -> None:
        """Write the tables and the HTML page."""
        io.write_table(self.table_path, self.table)
        if self._objects or self.objects_path.exists():
            io.write_table(self.objects_path, self.objects)
        by_input = self.table.groupby("input")
        notes = {each.name: each.message for each in self.outcomes}
        cards = (
            {
                **ranked,
                "record": self._records.read(ranked["input"]),
                "note": notes.get(ranked["input"])
                or "Edited." * bool(by_input.get_group(ranked["input"])["edited"].any()),
                "table": _card_table(by_input.get_group(ranked["input"])),
            }
            for ranked in self.ranking().to_dict("records")
        )
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."), autoescape=True
        )
        environment.filters |= {"number": number_text, "heading": heading_text}
        page = environment.get_template("report.html").stream(
            summary=self,
            recipe=self._recipe,
            recipe_text=recipe_text(self._recipe),
            version=__version__,
            cards=cards,
            outlier=OUTLIER,
        )
        with io.atomic_path(self.report_path) as draft:
            page.dump(str(draft), encoding="utf-8", errors="replace")


def _card_table(rows: pd.DataFrame) -> pd.DataFrame:
    """The few rows and columns that fit under a thumbnail."""
    rows = rows.head(12).dropna(axis=1, how="all")
    size = next((name for name in _SIZES if name in rows), "")
    return rows[
        [c for c in ("frame", "label", "name", "regions", size, "dice", "recipe") if c in rows]
    ]
