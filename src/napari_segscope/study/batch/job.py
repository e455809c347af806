"""One input of a batch, from its files to its labels and its record, on any worker."""

import base64
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.declare import __version__, add_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Grid
from napari_segscope.core.kinds import Kind
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import noting
from napari_segscope.core.result import Result
from napari_segscope.core.text import sentence
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.recipes import format_1_text, recipe_text
from napari_segscope.metrics.wording import length_unit
from napari_segscope.pipeline.runner import Run
from napari_segscope.study.batch.records import (
    KEPT,
    Record,
    Records,
    digest_of_files,
    digest_of_text,
)
from napari_segscope.study.scores import class_scores, whole_image_scores
from napari_segscope.study.thumbnails import png, thumbnail


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    name: str
    """The NAME of its output, which is its own name unless another input has that too."""
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    message: str = ""
    private: bool = False
    """The message is for the screen alone: it may name a file that is named after a patient."""

    @classmethod
    def failed(cls, name: str, message: str, sources: Iterable[io.Source]) -> Self:
        """A failure that has to do with these files."""
        return cls(name, "failed", None, message, any(isinstance(s, Series) for s in sources))


@dataclass(frozen=True)
class Job:
    """An input with all that it needs."""

    name: str
    source: io.Source
    recipe: io.Recipe
    out: Path
    companions: Mapping[str, io.Source]
    """By parameter name, and "truth"."""
    channels: tuple[io.Source, ...] = ()
    match: bool = False

    @property
    def is_zarr(self) -> bool:
        """Whether it is read and written block by block."""
        return formats.suffix_of(self.source.path) in formats.ZARR

    def run(self) -> Outcome:
        """Make the labels unless they are up to date. Any fault is told in the outcome."""
        try:
            return self._run()
        except progress.Cancelled:
            raise
        except Exception as error:
            return self.failure(sentence(error))

    def failure(self, message: str) -> Outcome:
        """The outcome of a fault."""
        sources = (self.source, *self.companions.values(), *self.channels)
        for folder in sorted({f"{each.path.parent}{os.sep}" for each in sources}, reverse=True):
            message = message.replace(folder, "")
        return Outcome.failed(self.name, message, sources)

    def _run(self) -> Outcome:
        records, jobs = Records(self.out), self._digests()
        before = records.read(self.name)
        if before and not before.job:
            records.sweep_drafts(before)
        earlier = None
        edited = False
        if before and (self.out / before.output).exists():
            earlier = self.out / before.output
            edited = before.written != digest_of_files([earlier])
            if before.job in jobs and (not edited or _opens(earlier)):
                note = "Edited since; kept as it is. Its figures are from before." * edited
                return Outcome(self.name, "skipped", earlier, note)

        scan = self.source.read()
        result, truth, mask = self._segment(scan)
        output = self.out / f"{self.name}_labels{'.zarr' if self.is_zarr else scan.labels_suffix}"
        record = Record(source=records.identity(self.source), output=output.name)
        record.written = before.written if before else ""

        def measure(labels: Any) -> None:
            unit = {"unit": length_unit(scan.spacing, scan.unit)}
            record.rows = [row | unit for row in self._rows(scan, result, labels, truth, mask)]
            for row in record.rows if scan.unit is None else ():
                row.pop("volume_ml", None)  # the file gives proportions at most
            record.thumbnail = base64.b64encode(png(thumbnail(scan, labels))).decode()

        lazy = is_lazy(result.labels)
        if not lazy:  # first, so that a reference that cannot be scored leaves no output
            measure(result.labels)
        progress.report("Saving")
        note = _set_aside(earlier) if earlier and edited else ""
        records.write(self.name, record)  # claims the file, should we be killed while writing it
        io.write_labels(output, result.labels, scan, result.named_classes, result.kind)
        record.written = digest_of_files([output])
        if lazy:
            records.write(self.name, record)
            measure(io.read(output).data)  # not to label it all twice
        record.recipe, record.job = digest_of_text(recipe_text(self.recipe)), jobs[0]
        records.write(self.name, record)
        said = " ".join([*result.report.get("notes", ()), note]).strip()
        return Outcome(self.name, "done", output, said)

    def _segment(self, scan: io.Scan) -> tuple[Result, Any, Any]:
        """The result, the reference and the mask."""
        given = {role: each.read() for role, each in self.companions.items()}
        run = Run(scan, [each.read() for each in self.channels], given)
        result = run.through(self.recipe.steps)
        with noting() as notes:
            truth, mask = (run.given.get(role) for role in ("truth", "mask"))
            truth, mask = (each and labels_on(each, scan) for each in (truth, mask))
        add_notes(result, notes)
        if mask is None and self.recipe.non_zero_mask:
            seen = (
                run.image.channels(self.recipe.main.channels)
                if self.recipe.main.channels
                else run.image
            )
            mask = seen.non_zero
        return result, truth, mask

    def _digests(self) -> list[str]:
        """Of the recipe, the version and the inputs; then as a record of release 0.1.0 has it."""
        sources = [self.source, *self.companions.values(), *self.channels]
        rest = str(self.match), *self.companions, *(digest_of_files(each.files) for each in sources)
        texts = recipe_text(self.recipe), format_1_text(self.recipe)
        return [digest_of_text(__version__, text, *rest) for text in texts if text]

    def _rows(
        self, scan: io.Scan, result: Result, labels: Any, truth: Any, mask: Any
    ) -> list[dict[str, Any]]:
        """A row a class; for objects and superpixels, which may be thousands, one row in all."""
        table = result.table_of(labels) if is_lazy(labels) else result.table
        if result.kind is Kind.CLASSES:
            rows: list[Any] = table.to_dict("records")
            if truth is None:
                return rows
            grid = Grid.of(scan.shape, None, scan.stack_axis)
            return class_scores(rows, labels, truth, mask, grid, match=self.match)
        sizes = {
            name: table[name].sum().item() for name in ("count", "area", "volume") if name in table
        }
        row = {"regions": len(table), **sizes}
        if truth is not None:
            row |= whole_image_scores(result.kind, labels, truth, mask)
        return [row]


def _opens(path: Path) -> bool:
    try:
        io.read(path)
    except SegscopeError:
        return False
    return True


def _set_aside(path: Path) -> str:
    stamp = digest_of_files([path])[:8]
    kept = path.parent / KEPT / f"{formats.stem_of(path)}_{stamp}{formats.suffix_of(path)}"
    kept.parent.mkdir(exist_ok=True)
    if classes_path(path).exists():
        classes_path(path).replace(classes_path(kept))
    path.replace(kept)
    return f"Its earlier labels may have been edited, and are now {KEPT}/{kept.name}."
