"""One input of a batch, from its files to its labels and its record, on any worker."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.declare import __version__, add_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import noting
from napari_segscope.core.text import sentence
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io import formats
from napari_segscope.io.classes import read_colours
from napari_segscope.io.recipes import format_1_text, recipe_text
from napari_segscope.pipeline.runner import Run
from napari_segscope.study.batch.naming import free_name
from napari_segscope.study.batch.records import (
    Record,
    Records,
    content_of,
    digest_of_files,
    digest_of_labels,
    digest_of_text,
)
from napari_segscope.study.batch.replacing import (
    move_classes,
    own_names,
    set_aside,
    with_users_classes,
)
from napari_segscope.study.batch.rows import Segmented, thumbnail_text
from napari_segscope.study.quality import Figures, image_quality

_FIRST_VERSION = "0.1.0"
"""Its records know their input's content only as part of the job's digest."""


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
    planned_name: str = ""
    """Set if another batch took the name that it was to have."""
    quality: Figures = field(default_factory=dict, compare=False)
    """Of an image that could be read but not labelled, perhaps because it is damaged."""

    @classmethod
    def failed(cls, name: str, message: str, sources: Iterable[io.Source]) -> Self:
        """A failure that has to do with these files."""
        return cls(name, "failed", None, message, any(each.is_private for each in sources))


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
        return formats.is_zarr(self.source.path)

    @property
    def _roles(self) -> list[str]:
        return [*self.companions, *["channel"] * len(self.channels)]

    def run(self) -> Outcome:
        """Make the labels unless they are up to date. Any fault is told in the outcome."""
        try:
            return self._run()
        except progress.Cancelled:
            raise
        except Exception as error:
            return replace(self.failure(sentence(error)), quality=self._quality())

    def _quality(self) -> Figures:
        try:
            with noting():
                return image_quality(self.source.read())
        except progress.Cancelled:
            raise
        except Exception:  # the outcome tells of the first fault
            return {}

    def failure(self, message: str) -> Outcome:
        """The outcome of a fault."""
        sources = (self.source, *self.companions.values(), *self.channels)
        for folder in sorted({f"{each.path.parent}{os.sep}" for each in sources}, reverse=True):
            message = message.replace(folder, "")
        return Outcome.failed(self.name, message, sources)

    def _run(self) -> Outcome:
        records, contents = Records(self.out), self._contents()
        before = records.read(self.name)
        if before is None or not self._owns(before, contents):
            return self._make(contents)
        output = self.out / before.output
        if before.is_by_hand and output.exists():
            return Outcome(self.name, "skipped", output, "Its labels came from Review; kept.")
        if not before.job:
            records.sweep_drafts(before)
        if not output.exists() or before.job not in self._digests(before.version, contents):
            return self._make(contents)
        is_edited = before.written != digest_of_files([output])
        # A new release is no reason to displace a correction.
        if not (_opens(output) if is_edited else before.version == __version__):
            return self._make(contents)
        record = before.model_copy(update=self._whereabouts(contents) | {"given": self._roles})
        record.recipe = records.keep_recipe(self.recipe)
        lacks_objects = before.objects is None and any("regions" in row for row in before.rows)
        if (
            before.is_partial
            or lacks_objects
            or before.quality is None
            or not records.is_current(before)
        ):
            self._measure_file(record, self._segment())
        if record != before:
            records.write(self.name, record)
        return Outcome(
            self.name, "skipped", output, "Edited since; kept, and measured." * is_edited
        )

    def _owns(self, record: Record, contents: list[str]) -> bool:
        """A record of this name may be another batch's, made since this one was planned."""
        records = Records(self.out)
        if record.source == records.identity(self.source):
            return True
        return self._recogniser(contents)(record) and records.has_lost_its_input(record)

    def _whereabouts(self, contents: list[str]) -> dict[str, Any]:
        return Records(self.out).whereabouts(self.source, contents[0])

    def _make(self, contents: list[str]) -> Outcome:
        records, made = Records(self.out), self._segment()
        labels, classes = made.result.labels, made.result.named_classes
        record = Record(
            output="", version=__version__, method=self.recipe.method, **self._whereabouts(contents)
        )
        record.given = self._roles
        if not is_lazy(labels):  # first, so that a reference that cannot be scored leaves no output
            self._measure(record, made, labels, classes)
        progress.report("Saving")
        name, before = self._claim(record, made.scan, contents)
        output = self.out / record.output
        classes = with_users_classes(classes, output, before)
        with io.atomic_path(output) as draft:
            io.write_labels(draft, labels, made.scan, classes, made.result.kind)
            written, measured = digest_of_files([draft]), digest_of_labels(draft)
            # Only now, since a correction may have been saved at any moment until now.
            note = set_aside(self.out / (before or record).output, before.written if before else "")
            move_classes(draft, output)
        record.written = written
        record.named = {label: each.name for label, each in made.result.named_classes.items()}
        if is_lazy(labels) or classes != made.result.named_classes:
            records.write(name, record)
            self._measure_file(record, made)  # not to label it all twice
        else:
            record.measured = measured
        record.recipe = records.keep_recipe(self.recipe)
        record.job = self._digests(__version__, contents)[0]
        records.write(name, record)
        said = " ".join([*made.result.report.get("notes", ()), note]).strip()
        return Outcome(name, "done", output, said, planned_name=self.name * (name != self.name))

    def _claim(
        self, record: Record, scan: io.Scan, contents: list[str]
    ) -> tuple[str, Record | None]:
        """Store the record unfinished, so that neither another batch nor a kill takes its name."""
        records, name = Records(self.out), self.name
        with records.locked():
            before = records.read(name)
            if before and not self._owns(before, contents):
                name, before = free_name(records, self.source, name), None
            record.output = f"{name}_labels{'.zarr' if self.is_zarr else scan.labels_suffix}"
            unfinished = record.model_copy(update={"rows": [], "objects": None})
            if before:
                unfinished.written, unfinished.named = before.written, own_names(before)
            records.write(name, unfinished)
        return name, before

    def _measure(
        self, record: Record, made: Segmented, labels: Any, classes: Mapping[int, LabelClass]
    ) -> None:
        names = {label: each.name for label, each in classes.items() if each.name}
        record.rows = made.rows(labels, names, match=self.match)
        record.objects = made.objects(labels, self.recipe.main.parameters.get("stack_axis"))
        record.quality = made.quality(labels, classes)
        record.thumbnail = thumbnail_text(made.scan, labels, classes)

    def _measure_file(self, record: Record, made: Segmented) -> None:
        output = self.out / record.output
        record.measured, record.is_partial = digest_of_labels(output), False
        saved = io.read(output)
        classes = {**read_colours(output), **saved.classes}
        self._measure(record, made, labels_on(saved, made.scan), classes)

    def _segment(self) -> Segmented:
        with noting() as of_reading:
            scan = self.source.read()
            given = {role: each.read() for role, each in self.companions.items()}
            run = Run(scan, [each.read() for each in self.channels], given)
        result = run.through(self.recipe.steps)
        with noting() as notes:
            truth, mask = (run.given.get(role) for role in ("truth", "mask"))
            truth, mask = (each and labels_on(each, scan) for each in (truth, mask))
        add_notes(result, of_reading + notes)
        if mask is None and self.recipe.non_zero_mask:
            channels = self.recipe.main.channels
            mask = (run.image.channels(channels) if channels else run.image).non_zero
        return Segmented(scan, run.image, result, truth, mask)

    def recogniser(self) -> Callable[[Record], bool]:
        """What tells whether a record was made from this input's content, wherever that lay."""
        try:
            return self._recogniser(self._contents())
        except OSError:  # which its own run will report
            return lambda _: False

    def _recogniser(self, contents: list[str]) -> Callable[[Record], bool]:
        jobs = self._digests(_FIRST_VERSION, contents)
        return lambda record: record.content == contents[0] or record.job in jobs

    def _contents(self) -> list[str]:
        sources = self.source, *self.companions.values(), *self.channels
        return list(map(content_of, sources))

    def _digests(self, version: str, contents: list[str]) -> list[str]:
        """Of the version, the recipe and the inputs; then as a record of release 0.1.0 has it."""
        rest = str(self.match), *self.companions, *contents
        texts = recipe_text(self.recipe), format_1_text(self.recipe)
        return [digest_of_text(version, text, *rest) for text in texts if text]


def _opens(path: Path) -> bool:
    try:
        io.read(path)
    except SegscopeError:
        return False
    return True
