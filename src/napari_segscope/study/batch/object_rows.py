"""The rows of an input's objects, with their current classes and stain scores.

A record holds only measurements. The class names and the DAB threshold are read from the files
beside the labels, so that the tables match what a reviewer last saw.
"""

import csv
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from io import StringIO
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import with_names
from napari_segscope.core.object_names import class_of
from napari_segscope.io import formats
from napari_segscope.io.classes import read_classes
from napari_segscope.io.corrections import read_object_classes
from napari_segscope.measure.counts import counts_in_one_row
from napari_segscope.measure.stains import STAIN_COLUMNS, with_positive
from napari_segscope.pipeline.dab_scoring import dab_threshold_of
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.rows import pooled_rows
from napari_segscope.study.batch.slide_objects import read_parts
from napari_segscope.study.scores import Row

# The totals need only these columns, and a slide has millions of rows.
_COLUMNS_FOR_TOTALS = ("frame", "name", "dab", "positive", "count", "area", "volume")


class _Layout(NamedTuple):
    """Everything that decides how an input's stored measurements become its rows."""

    headings: list[str]
    class_names: dict[int, str]
    dab_threshold: float | None
    objects_file: str


class ObjectRows:
    """Builds the rows of a folder's objects. It caches recipes, so make a new one for each task."""

    def __init__(self, records: Records) -> None:
        self._out = records.out
        self._read_recipe = cache(records.read_recipe)

    def dab_threshold(self, record: Record) -> float | None:
        """Return the threshold saved with the labels, or else the threshold of their recipe."""
        with suppress(SegscopeError):
            saved = read_object_classes(self._out / record.output)
            if saved is not None:
                return saved.dab_threshold
            recipe = self._read_recipe(record.recipe) if record.recipe else None
            return dab_threshold_of(recipe.steps) if recipe else None
        return None

    def parts(self, records: Mapping[str, Record]) -> Iterator[pd.DataFrame]:
        """Yield a row for each object of these inputs, with the input's name in the column `input`.

        A slide comes some thousands of rows at a time. The stains have columns only if DAB is
        scored.
        """
        # Parsing a table costs a millisecond however short it is, so like inputs are parsed as one.
        for layout, names in groupby(records, key=lambda name: self._layout(records[name])):
            like_inputs = {name: records[name] for name in names}
            for part in self._stored_parts(like_inputs, layout):
                table = with_names(part, layout.class_names)
                if layout.dab_threshold is None or "dab" not in table:
                    table = table.drop(columns=list(STAIN_COLUMNS), errors="ignore")
                else:
                    table = with_positive(table, layout.dab_threshold)
                yield table

    def _layout(self, record: Record) -> _Layout:
        return _Layout(
            next(csv.reader(StringIO(record.objects))),
            _class_names(self._out / record.output),
            self.dab_threshold(record),
            record.objects_file,
        )

    def _stored_parts(
        self, records: Mapping[str, Record], layout: _Layout
    ) -> Iterator[pd.DataFrame]:
        """Yield the stored measurements of inputs that have one layout."""
        if layout.objects_file:
            for name, record in records.items():
                for part in read_parts(self._out, record):
                    yield part.assign(input=name)
            return
        inputs = []
        lines = []
        for name, record in records.items():
            text = StringIO(record.objects)
            # The headings take several lines if a channel's name does.
            next(csv.reader(text))
            own_lines = text.readlines()
            inputs += [name] * len(own_lines)
            lines += own_lines
        table = pd.read_csv(StringIO("".join(lines)), names=layout.headings)
        yield table.assign(input=inputs)

    def totals(self, record: Record) -> list[Row]:
        """Return the record's rows, with the count of each class and the scores of the stain."""
        if not record.objects or not record.rows:
            return record.rows
        headings = record.objects.partition("\n")[0].rstrip().split(",")
        # Earlier releases summed the frames of a series.
        is_summed = "frame" in headings and "frame" not in record.rows[0]
        threshold = self.dab_threshold(record)
        if not is_summed and threshold is None and not _class_names(self._out / record.output):
            return record.rows
        parts = self.parts({record.output: record})
        table = pd.concat(part.filter(_COLUMNS_FOR_TOTALS) for part in parts)
        rows = record.rows
        if is_summed:
            rows = [row | {"unit": rows[0].get("unit")} for row in pooled_rows(table)]
        completed = []
        for row in rows:
            objects = table[table["frame"] == row["frame"]] if "frame" in table else table
            scored = {} if threshold is None else {"dab_threshold": threshold}
            completed.append(row | counts_in_one_row(objects) | scored)
        return completed


def batch_threshold_of(labels_path: Path) -> float | None:
    """Return the DAB threshold of the batch that wrote these labels, if it scored them."""
    name = formats.stem_of(labels_path).removesuffix("_labels")
    records = Records(labels_path.parent)
    record = records.read(name)
    if record is None or record.output != labels_path.name:
        return None
    return ObjectRows(records).dab_threshold(record)


def with_absent_classes(table: pd.DataFrame) -> pd.DataFrame:
    """Fill in a count of 0 where an image has classes, but lacks a class of another image."""
    counts = [name for name in table if str(name).endswith(" regions")]
    positives = [name for name in table if str(name).endswith(" positive")]
    has_classes = table[counts].notna().any(axis=1).groupby(table["input"]).transform("any")
    table = table.astype(dict.fromkeys([*counts, *positives], "Int64"))
    table.loc[has_classes, counts] = table.loc[has_classes, counts].fillna(0)
    return table


def _class_names(output: Path) -> dict[int, str]:
    """Return each object's class, if any has one. The input's state reports a damaged file."""
    with suppress(SegscopeError):
        names = {label: class_of(each.name) for label, each in read_classes(output).items()}
        return names if any(names.values()) else {}
    return {}
