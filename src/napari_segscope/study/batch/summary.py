"""A study's tables, from the records of its folder."""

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
from napari_segscope.core.label_table import SIZES
from napari_segscope.io import bids, formats, migrations
from napari_segscope.io.digests import digest_of_files, digest_of_text
from napari_segscope.io.label_store import digest_with_classes
from napari_segscope.io.recipes import recipe_text
from napari_segscope.io.tables import write_table_in_parts
from napari_segscope.measure.columns import with_micrometres
from napari_segscope.measure.counts import SCORES
from napari_segscope.study.batch.changes import Changes
from napari_segscope.study.batch.derivatives import describe_labels, method_of
from napari_segscope.study.batch.extra_results import cells_table, kept_warnings
from napari_segscope.study.batch.heads import Head, with_heads
from napari_segscope.study.batch.job import Outcome
from napari_segscope.study.batch.naming import new_file_name
from napari_segscope.study.batch.object_rows import ObjectRows, with_absent_classes
from napari_segscope.study.batch.partners import outdated_lesions
from napari_segscope.study.batch.ranking import OUTLIER_Z_SCORE, ranking
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.batch.report import Card, write_report
from napari_segscope.study.batch.rows import HEAD_METHODS, measure_again
from napari_segscope.study.batch.state import InputState, content_in_place, state_or_broken
from napari_segscope.study.quality import TITLES

SUBJECTS = "segscope_subjects.csv"
STATUS_COLUMNS = ("edited", "recipe", "status", "note")
"""The last columns of the table, which tell of an output and measure nothing."""

_WHOLE_NUMBERS = ("frame", "label", "reference_label", "count", "regions", "positive")
_OF_OBJECTS = ("regions", *SCORES)


class Summary:
    """All the labels that batches have made in the output folder, as they are now.

    `sources` are the inputs that the caller has listed, and `faults` says why any cannot be read.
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
        self.states = self._states(stored, sources, faults or {})
        """How each input stands, also one without labels."""
        counted = {name: record for name, record in stored.items() if self._counts(name)}
        labelled = {
            name: record for name, record in counted.items() if self._has_rows(name, record)
        }

        recipes = Counter(record.recipe for record in labelled.values() if record.recipe)
        commonest = max(recipes, key=recipes.__getitem__, default="")
        self._recipe = recipe = recipe or records.read_recipe(commonest)
        texts = migrations.recipe_spellings(recipe_text(recipe)) if recipe else []
        self._own_recipe = set(map(digest_of_text, texts)) or {commonest}
        self._has_lost_recipe = bool(commonest) and recipe is None
        self.has_other_recipes = not self._own_recipe.issuperset(recipes)

        rows = [row for name, record in labelled.items() for row in self._rows(name, record)]
        table = pd.DataFrame(rows, columns=None if rows else ["input", "output"])
        table = with_micrometres(with_absent_classes(table))
        table = table[sorted(table, key=lambda column: column in STATUS_COLUMNS)]
        self.table = table.astype({name: "Int64" for name in _WHOLE_NUMBERS if name in table})
        """A row for each class of each input."""
        self._labelled = labelled
        self._outdated_lesions = outdated_lesions(records, labelled)
        self._heads = self._heads_among(stored)
        self._objects = {name: each for name, each in labelled.items() if each.objects}
        known = {name: each.quality or {} for name, each in counted.items()}
        known |= {each.name: each.quality for each in self.failures if each.quality}
        figures = pd.DataFrame(list(known.values()), index=list(known))
        self._quality = figures[[name for name in TITLES if name in figures]]

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """A row for each input, also for one without labels: its status, sizes and quality."""
        names = list(self.states)
        judged = pd.DataFrame(map(self._judged, names), index=names, columns=["status", "note"])
        reviewers = [self.states[name].verdict.reviewer for name in names]
        if any(reviewers):
            judged.insert(1, "reviewer", reviewers)
        ranked = self.ranking().set_index("input")
        ranked["why"] = ranked["why"].where(ranked["unusual"] >= OUTLIER_Z_SCORE)
        warnings = pd.Series(
            list(map(self.warnings_of, names)), names, name="warnings", dtype=object
        )
        parts = [judged, _side_by_side(self.table), self._quality, ranked, warnings.to_frame()]
        table = pd.concat(parts, axis=1).rename_axis("input").reset_index()
        if not self._heads:
            return _with_subjects(table, {name: self._bids_name(name) for name in names})
        heads = {head.name: head for head in self._changes.heads}
        return with_heads(table, heads, self._changes.by_input())

    @property
    def changes(self) -> pd.DataFrame:
        """For heads, a row for each volume of each later session, against the subject's first."""
        return self._changes.table

    @cached_property
    def _changes(self) -> Changes:
        return Changes(self._heads.values())

    def _heads_among(self, stored: dict[str, Record]) -> dict[str, Head]:
        """The inputs that a method for heads has labelled, or was meant to."""
        usual_method = self._recipe.method if self._recipe else ""
        heads = {}
        for name, state in self.states.items():
            method = (stored[name].method if name in stored else "") or usual_method
            record = self._labelled.get(name)
            # `tissue` also takes pictures, and any volume if it need not name the classes.
            is_head = method != "tissue" or record is None or bool(record.named)
            if method in HEAD_METHODS and is_head:
                path = self._path_of(name)
                heads[name] = Head(name, self._bids_name(name), path, state, record, method)
        are_failures_among_others = self._labelled and not heads.keys() & self._labelled.keys()
        return {} if are_failures_among_others else heads

    def _path_of(self, name: str) -> Path | None:
        """Where an input lies, also if it is no input of this run."""
        if name in self._sources:
            return self._sources[name].path
        record = self._labelled.get(name)
        with suppress(OSError):
            return self._records.find_input(record) if record else None
        return None

    def _bids_name(self, name: str) -> bids.BidsName:
        """That of its file, which outranks its NAME if it has been renamed since."""
        if name in self._sources:
            return bids.name_of(self._sources[name])
        path = self._path_of(name)
        # The folders above a DICOM file may tell a date.
        is_plain_file = path and formats.suffix_of(path) not in ("", *formats.DICOM)
        found = bids.name_of_file(path) if path and is_plain_file else None
        # A record leads to the file behind a link, which DataLad names after its content.
        return found if found and found.subject else bids.parse_name(name)

    @cached_property
    def objects(self) -> pd.DataFrame:
        """A row for each object of each input, frame by frame, with the input's status."""
        tables = {name: self._object_rows.objects(each) for name, each in self._objects.items()}
        return self._joined(tables)

    def _objects_in_parts(self) -> Iterator[pd.DataFrame]:
        """The rows of `objects`, of which those of several slides would not fit in memory."""
        rows = self._object_rows
        if not any(record.objects_file for record in self._objects.values()):
            yield self.objects
            return
        firsts = {name: next(rows.parts(each)).head(1) for name, each in self._objects.items()}
        columns = self._joined(firsts).columns
        for name, record in self._objects.items():
            for part in rows.parts(record):
                progress.report("Saving the table of objects")
                yield self._joined({name: part}).reindex(columns=columns)

    def _joined(self, tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        filled = {name: table for name, table in tables.items() if len(table)} or tables
        if not filled:
            return pd.DataFrame(columns=["input", "label"])
        table = pd.concat(filled, names=["input"]).reset_index("input").reset_index(drop=True)
        table = with_micrometres(table[sorted(table, key=lambda column: column == "unit")])
        table["status"] = table["input"].map({name: self.states[name].status for name in filled})
        # Here `positive` is true or false, and no count.
        whole = [name for name in _WHOLE_NUMBERS if name in table and name != "positive"]
        return table.astype(dict.fromkeys(whole, "Int64"))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each cell of the inputs whose recipe kept its nuclei or its spots."""
        table = with_micrometres(cells_table(self._records, self._labelled, self._sources))
        table["status"] = [self.states[name].status for name in table["input"]]
        return table

    def warnings_of(self, name: str) -> str:
        """Why an input has no result, or else what its method had to say, and any new name."""
        file = new_file_name(name, self._sources.get(name))
        renamed = [f"Its image is now {file}."] if file else []
        remarks = self._outdated_lesions.get(name), self._changes.remarks.get(name)
        record = self._labelled.get(name)
        of_kept = kept_warnings(self._records, record) if record else []
        return " ".join([*self.states[name].warnings, *renamed, *of_kept, *filter(None, remarks)])

    def _states(
        self, stored: dict[str, Record], sources: Mapping[str, io.Source], faults: Mapping[str, str]
    ) -> dict[str, InputState]:
        records = self._records
        places = {records.identity(source) for source in sources.values()}
        failures = {each.name: each.public_message for each in self.failures}
        states = {}
        for name in sorted({*stored, *sources}):
            record = stored.get(name)
            if record is None:
                content = "" if sources[name].path.exists() else None
            elif name in sources:
                content = records.content_now(sources[name], record)
            else:
                content = content_in_place(records, record, places)
            state = state_or_broken(records, name, record, content)
            if name in failures and state.status != "accepted":
                state = InputState(state.verdict, "failed", (failures[name],))
            states[name] = state.with_fault(faults.get(name, ""))
        return states

    def _counts(self, name: str) -> bool:
        """Whether an input's figures belong in the tables.

        A batch's inputs may be taken away once they are done, but a review is of its images.
        """
        has_gone = self.states[name].problem in ("missing", "changed")
        return not (has_gone and self._records.review_folder.exists())

    def _has_rows(self, name: str, record: Record) -> bool:
        if self.states[name].problem == "failed" or not (record.recipe or record.is_by_hand):
            return False
        if (self._records.out / record.output).exists():
            return True
        # Review has measured another program's labels, which lie elsewhere.
        return bool(record.rows) and self._records.is_measured(record)

    def _judged(self, name: str) -> dict[str, str]:
        state = self.states[name]
        return {"status": state.status, "note": state.verdict.note}

    def _rows(self, name: str, record: Record) -> list[dict[str, Any]]:
        output = self._records.out / record.output
        is_named = output.exists() and not record.is_private
        head: dict[str, Any] = {"input": name, "output": record.output if is_named else None}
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
                return [head | {"edited": True} | self._judged(name)]
            self._records.write(name, record)
        marks: dict[str, Any] = {"edited": self.states[name].verdict.is_edited}
        if not record.is_by_hand:
            marks["edited"] = record.written != digest_of_files([output])
        if self.has_other_recipes and record.recipe:
            method = record.method or "recipe"
            digest = record.recipe
            if self._recipe and digest in self._own_recipe:
                method = self._recipe.method
                digest = digest_of_text(recipe_text(self._recipe))
            marks["recipe"] = f"{method} {digest[:6]}"
        rows = self._object_rows.totals(record)
        return [head | row | marks | self._judged(name) for row in rows or [{}]]

    def _measure_again(self, name: str, record: Record, labels: io.Scan) -> None:
        """The image is read only for a stain's scores, which the labels alone cannot give."""
        image = None
        is_scored = self._object_rows.dab_threshold(record) is not None
        if is_scored and self.states[name].problem is None:
            source = self._sources.get(name) or self._records.find_source(record)
            with suppress(SegscopeError):
                image = source.read() if source else None
        measure_again(self._records.out, record, labels, image)

    def ranking(self) -> pd.DataFrame:
        """A row an input, the most suspect first: `input`, `unusual` (a robust z-score), `why`."""
        return self._ranking.copy()

    @cached_property
    def _ranking(self) -> pd.DataFrame:
        return ranking(self.table, self._quality, self._heads)

    @property
    def sentence(self) -> str:
        """How the run went."""
        statuses = ["kept" if each.is_reviewers else each.status for each in self.outcomes]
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
        """One at a time, since thousands of thumbnails need not be in memory together."""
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
                self._judged(name) | {"reviewer": self.states[name].verdict.reviewer},
                rows,
            )


def _with_subjects(table: pd.DataFrame, names: Mapping[str, bids.BidsName]) -> pd.DataFrame:
    """The table with `subject` and `session` after `input`, if any input has a subject."""
    if any(each.subject for each in names.values()):
        table.insert(1, "subject", [names[name].subject for name in table["input"]])
        table.insert(2, "session", [names[name].session for name in table["input"]])
    return table


def _side_by_side(table: pd.DataFrame) -> pd.DataFrame:
    """Each input's rows as one, with a column for each measure of each class and frame."""
    size = next((name for name in SIZES if name in table and table[name].notna().all()), None)
    sizes = [size] if size else [name for name in SIZES if name in table]
    of_classes = [name for name in table.columns if name.rpartition(" ")[2] in _OF_OBJECTS]
    wanted = (*_OF_OBJECTS, *of_classes, "dab_threshold", *sizes, "area_um2", "volume_um3", "dice")
    measures = [name for name in dict.fromkeys(wanted) if name in table]
    wide: dict[str, dict[str, Any]] = {}
    for row in table.to_dict("records"):
        known = {key: value for key, value in row.items() if not pd.isna(value)}
        own = wide.setdefault(row["input"], {key: known.get(key) for key in ("edited", "unit")})
        title = known.get("name") or (f"label {known['label']}" if "label" in known else "")
        frame = f"frame {known['frame']}" if "frame" in known else ""
        for measure in (each for each in measures if each in known):
            column = " ".join(filter(None, (frame, title, measure)))
            # Two classes may share a name.
            own[f"{column} ({known.get('label')})" if column in own else column] = known[measure]
    subjects = pd.DataFrame.from_dict(wide, orient="index")
    counts = [
        name for name in subjects.columns if name.rpartition(" ")[2] in ("regions", "positive")
    ]
    return subjects.astype(dict.fromkeys(counts, "Int64"))
