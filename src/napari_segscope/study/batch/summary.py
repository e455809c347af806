"""A study's tables, from the records of its folder.

A record holds the stored measurements of one input. Inputs are listed by the NAME in their output,
`NAME_labels`. A `Head` is an input that is a head scan.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import bids, formats, migrations
from napari_segscope.io.digests import digest_of_files, digest_of_text
from napari_segscope.io.label_store import digest_with_classes
from napari_segscope.io.recipes import recipe_text
from napari_segscope.io.tables import write_table_in_parts
from napari_segscope.measure.columns import with_micrometres
from napari_segscope.study.batch.changes import Changes
from napari_segscope.study.batch.derivatives import describe_labels, method_of
from napari_segscope.study.batch.extra_results import cells_table, extra_result_warnings
from napari_segscope.study.batch.heads import Head, with_heads
from napari_segscope.study.batch.naming import new_file_name
from napari_segscope.study.batch.object_rows import ObjectRows, with_absent_classes
from napari_segscope.study.batch.outcomes import Outcome
from napari_segscope.study.batch.partners import outdated_lesions
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE, ranking
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.report import Card, write_report
from napari_segscope.study.batch.rows import HEAD_METHODS, measure_again
from napari_segscope.study.batch.state import states_of
from napari_segscope.study.batch.subjects import one_row_per_input, with_subjects
from napari_segscope.study.quality import TITLES

SUBJECTS = "segscope_subjects.csv"
STATUS_COLUMNS = ("edited", "recipe", "status", "note")
"""The last columns of the table. They describe an output, and are not measurements."""

_INTEGER_COLUMNS = ("frame", "label", "reference_label", "count", "regions", "positive")


class Summary:
    """The tables of all the labels that batches have made in a folder, as the labels are now.

    `sources` are the inputs that the caller has listed. `faults` gives the error of each input that
    cannot be read.
    """

    def __init__(
        self,
        records: Records,
        recipe: io.Recipe | None,
        outcomes: Sequence[Outcome],
        sources: Mapping[str, io.Source],
        faults: Mapping[str, str] | None = None,
    ) -> None:
        self._records = records
        self._sources = sources
        self._object_rows = ObjectRows(records)
        self.outcomes = list(outcomes)
        self.failures = [each for each in outcomes if each.status == "failed"]
        self.table_path = records.out / "segscope_table.csv"
        self.subjects_path = records.out / SUBJECTS
        self.objects_path = records.out / "segscope_objects.csv"
        self.cells_path = records.out / "segscope_cells.csv"
        self.changes_path = records.out / "segscope_changes.csv"
        self.report_path = records.out / "segscope_report.html"
        stored = records.without_thumbnails()
        failures = {each.name: each.public_message for each in self.failures}
        self.states = states_of(records, stored, sources, failures, faults or {})
        """The state of each input, including the inputs without labels."""
        counted = {name: record for name, record in stored.items() if self._is_counted(name)}
        labelled = {
            name: record for name, record in counted.items() if self._has_rows(name, record)
        }

        # The tables describe one recipe: the caller's, or else the one that made the most labels.
        recipes = Counter(record.recipe for record in labelled.values() if record.recipe)
        commonest = recipes.most_common(1)[0][0] if recipes else ""
        recipe = recipe or records.read_recipe(commonest)
        self._recipe = recipe
        texts = migrations.recipe_spellings(recipe_text(recipe)) if recipe else []
        # One recipe has several digests, because earlier releases wrote it differently.
        self._recipe_digests = set(map(digest_of_text, texts)) or {commonest}
        self._has_lost_recipe = bool(commonest) and recipe is None
        self.has_other_recipes = not self._recipe_digests.issuperset(recipes)

        rows = [row for name, record in labelled.items() for row in self._rows(name, record)]
        table = pd.DataFrame(rows, columns=None if rows else ["input", "output"])
        table = with_micrometres(with_absent_classes(table))
        # The stable sort moves the status columns to the end.
        table = table[sorted(table, key=lambda column: column in STATUS_COLUMNS)]
        self.table = table.astype({name: "Int64" for name in _INTEGER_COLUMNS if name in table})
        """The main table, with a row for each class of each input."""
        self._labelled = labelled
        self._outdated_lesions = outdated_lesions(records, labelled)
        self._heads = self._heads_among(stored)
        self._objects = {name: each for name, each in labelled.items() if each.objects}
        qualities = {name: each.quality or {} for name, each in counted.items()}
        qualities |= {each.name: each.quality for each in self.failures if each.quality}
        figures = pd.DataFrame(list(qualities.values()), index=list(qualities))
        self._quality = figures[[name for name in TITLES if name in figures]]

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """A table of status, sizes and quality, with a row for every input, even without labels."""
        names = list(self.states)
        verdicts = pd.DataFrame(
            map(self._verdict_columns, names), index=names, columns=["status", "note"]
        )
        reviewers = [self.states[name].verdict.reviewer for name in names]
        if any(reviewers):
            verdicts.insert(1, "reviewer", reviewers)
        ranked = self.ranking().set_index("input")
        ranked["why"] = ranked["why"].where(ranked["unusual"] >= OUTLIER_Z_SCORE)
        warnings = pd.Series(
            list(map(self.warnings_of, names)), names, name="warnings", dtype=object
        )
        parts = [
            verdicts,
            one_row_per_input(self.table),
            self._quality,
            ranked,
            warnings.to_frame(),
        ]
        table = pd.concat(parts, axis=1).rename_axis("input").reset_index()
        if not self._heads:
            return with_subjects(table, {name: self._bids_name(name) for name in names})
        heads = {head.name: head for head in self._changes.heads}
        return with_heads(table, heads, self._changes.by_input())

    @property
    def changes(self) -> pd.DataFrame:
        """A table of the change in each volume of a head since the subject's first session."""
        return self._changes.table

    @cached_property
    def _changes(self) -> Changes:
        return Changes(self._heads.values())

    def _heads_among(self, stored: dict[str, Record]) -> dict[str, Head]:
        """Return the inputs that a method for heads has labelled, or was meant to label."""
        usual_method = self._recipe.method if self._recipe else ""
        heads = {}
        for name, state in self.states.items():
            method = usual_method
            if name in stored and stored[name].method:
                method = stored[name].method
            record = self._labelled.get(name)
            # `tissue` also segments other images, but it names its classes only in a head.
            is_head = method != "tissue" or record is None or bool(record.named)
            if method in HEAD_METHODS and is_head:
                path = self._path_of(name)
                heads[name] = Head(name, self._bids_name(name), path, state, record, method)
        has_labelled_head = any(name in self._labelled for name in heads)
        if self._labelled and not has_labelled_head:
            # The study is not of heads, and these inputs are only its failures.
            return {}
        return heads

    def _path_of(self, name: str) -> Path | None:
        """Return the path of an input, even if it is not an input of this run."""
        if name in self._sources:
            return self._sources[name].path
        record = self._labelled.get(name)
        with suppress(OSError):
            return self._records.find_input(record) if record else None
        return None

    def _bids_name(self, name: str) -> bids.BidsName:
        """Return the BIDS name of an input's file, or else parse the input's NAME."""
        if name in self._sources:
            return bids.name_of(self._sources[name])
        path = self._path_of(name)
        # The folders above a DICOM file may tell a date.
        is_plain_file = path and formats.suffix_of(path) not in ("", *formats.DICOM)
        found = bids.name_of_file(path) if path and is_plain_file else None
        # A record points to the target of a link, and DataLad names the target after its content.
        return found if found and found.subject else bids.parse_name(name)

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A table with a row for each object of each input, and the input's status."""
        return self._join_objects(list(self._object_rows.parts(self._objects)))

    def _objects_in_parts(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of `objects` in parts, because several slides do not fit in memory."""
        rows = self._object_rows
        if not any(record.objects_file for record in self._objects.values()):
            yield self.objects
            return
        first_parts = (next(rows.parts({name: each})) for name, each in self._objects.items())
        columns = self._join_objects([part.head(1) for part in first_parts]).columns
        for part in rows.parts(self._objects):
            progress.report("Saving the table of objects")
            yield self._join_objects([part]).reindex(columns=columns)

    def _join_objects(self, parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """Join tables of objects, with the column `input` first and `unit` and `status` last."""
        filled = [part for part in parts if len(part)] or parts
        if not filled:
            return pd.DataFrame(columns=["input", "label"])
        table = pd.concat(filled, ignore_index=True)
        positions = {"input": -1, "unit": 1}
        table = with_micrometres(table[sorted(table, key=lambda name: positions.get(str(name), 0))])
        table["status"] = table["input"].map(
            {name: self.states[name].status for name in self._objects}
        )
        # In this table `positive` is true or false, and not a count.
        integer_columns = [
            name for name in _INTEGER_COLUMNS if name in table and name != "positive"
        ]
        return table.astype(dict.fromkeys(integer_columns, "Int64"))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A table with a row for each cell of the inputs whose recipe kept nuclei or spots."""
        table = with_micrometres(cells_table(self._records, self._labelled, self._sources))
        table["status"] = [self.states[name].status for name in table["input"]]
        return table

    def warnings_of(self, name: str) -> str:
        """Return every warning about an input, such as why it has no result, as one text."""
        warnings = list(self.states[name].warnings)
        file = new_file_name(name, self._sources.get(name))
        if file:
            warnings.append(f"Its image is now {file}.")
        if name in self._labelled:
            warnings += extra_result_warnings(self._records, self._labelled[name])
        for remarks in (self._outdated_lesions, self._changes.remarks):
            if remarks.get(name):
                warnings.append(remarks[name])
        return " ".join(warnings)

    def _is_counted(self, name: str) -> bool:
        """Return whether an input's measurements belong in the tables.

        A user may remove a batch's inputs once they are done. In a review, however, an input counts
        only while its image is unchanged.
        """
        has_gone = self.states[name].problem in ("missing", "changed")
        return not (has_gone and self._records.review_folder.exists())

    def _has_rows(self, name: str, record: Record) -> bool:
        """Return whether an input has labels to list in the main table."""
        if self.states[name].problem == "failed" or not (record.recipe or record.is_by_hand):
            return False
        if (self._records.out / record.output).exists():
            return True
        # Review has measured another program's labels, which lie elsewhere.
        return bool(record.rows) and self._records.is_measured(record)

    def _verdict_columns(self, name: str) -> dict[str, str]:
        state = self.states[name]
        return {"status": state.status, "note": state.verdict.note}

    def _rows(self, name: str, record: Record) -> list[dict[str, Any]]:
        """Return an input's rows in the main table. Corrected labels are measured again first."""
        output = self._records.out / record.output
        is_named = output.exists() and not record.is_private
        identity: dict[str, Any] = {"input": name, "output": record.output if is_named else None}
        # The labels have been corrected since they were measured.
        if not self._records.is_measured(record):
            record.measured = digest_with_classes(output)
            record.thumbnail = ""
            try:
                self._measure_again(name, record, io.read(output))
            except SegscopeError:
                record.rows = []
                record.objects = ""
                record.objects_file = ""
                return [identity | {"edited": True} | self._verdict_columns(name)]
            self._records.write(name, record)
        flags: dict[str, Any] = {"edited": self.states[name].verdict.is_edited}
        if not record.is_by_hand:
            flags["edited"] = record.written != digest_of_files([output])
        if self.has_other_recipes and record.recipe:
            method = record.method or "recipe"
            digest = record.recipe
            if self._recipe and digest in self._recipe_digests:
                method = self._recipe.method
                digest = digest_of_text(recipe_text(self._recipe))
            flags["recipe"] = f"{method} {digest[:6]}"
        rows = self._object_rows.totals(record)
        return [identity | row | flags | self._verdict_columns(name) for row in rows or [{}]]

    def _measure_again(self, name: str, record: Record, labels: io.Scan) -> None:
        """Measure corrected labels. The image is read only if a stain is scored."""
        image = None
        is_scored = self._object_rows.dab_threshold(record) is not None
        if is_scored and self.states[name].problem is None:
            source = self._sources.get(name) or self._records.find_source(record)
            with suppress(SegscopeError):
                image = source.read() if source else None
        measure_again(self._records.out, record, labels, image)

    def ranking(self) -> pd.DataFrame:
        """Return the inputs, the most unusual first, with a robust z-score and a reason."""
        return self._ranking.copy()

    @cached_property
    def _ranking(self) -> pd.DataFrame:
        return ranking(self.table, self._quality, self._heads)

    @property
    def sentence(self) -> str:
        """A sentence that counts the inputs by their outcome."""
        statuses = ["kept" if each.is_left_to_review else each.status for each in self.outcomes]
        words = {
            "done": "segmented",
            "skipped": "already up to date",
            "kept": "left to Review",
            "failed": "failed",
        }
        counts = [f"{statuses.count(key)} {word}" for key, word in words.items() if key in statuses]
        return f"{', '.join(counts)}." if counts else ""

    def write(self) -> None:
        """Write the tables and the HTML page."""
        io.write_table(self.table_path, self.table)
        if self._objects or self.objects_path.exists():
            write_table_in_parts(self.objects_path, self._objects_in_parts())
        if len(self.cells) or self.cells_path.exists():
            io.write_table(self.cells_path, self.cells)
        io.write_table(self.subjects_path, self.subjects)
        if len(self.changes) or self.changes_path.exists():
            io.write_table(self.changes_path, self.changes)
        if method_of(self._records.out):
            describe_labels(self._records.out, self._labelled, self.states, self._sources)
        # The page may hold the only copy of a recipe that the folder lacks.
        if not self._has_lost_recipe:
            write_report(self.report_path, self, self._recipe, self._cards())

    def _cards(self) -> Iterator[Card]:
        """Yield the report's cards one by one, so that only one thumbnail is in memory."""
        by_input: dict[str, list[Any]] = {}
        for row in self.table.to_dict("records"):
            by_input.setdefault(row["input"], []).append(row)
        notes = {each.name: each.public_message for each in self.outcomes}
        for name, unusual, why in self.ranking().itertuples(index=False):
            rows = by_input.get(name, [])
            record = self._records.read(name)
            edited = "Edited." if any(row["edited"] for row in rows) else ""
            yield Card(
                name,
                why if unusual >= OUTLIER_Z_SCORE else "",
                record.thumbnail if record else "",
                notes.get(name) or f"{self.warnings_of(name)} {edited}".strip(),
                self._verdict_columns(name) | {"reviewer": self.states[name].verdict.reviewer},
                rows,
            )
