"""One input of a batch, from its files to its labels and its record. It can run on any worker."""

import base64
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.declare import __version__
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.masks import non_zero
from napari_segscope.core.text import sentence
from napari_segscope.io import formats
from napari_segscope.io.classes import classes_path
from napari_segscope.study.ledger import Ledger, Record, digest_of_files, digest_of_text
from napari_segscope.study.scores import class_scores, whole_image_scores
from napari_segscope.study.thumbnails import png, thumbnail

KEPT = "kept"
"""The subfolder to which labels that somebody edited are moved before they are made anew."""


@dataclass(frozen=True)
class Outcome:
    """What became of one input."""

    name: str
    """The NAME of its output, which is its own name unless another input has that too."""
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    message: str = ""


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
    def is_large(self) -> bool:
        """Whether it is read and written block by block."""
        return formats.suffix_of(self.source.path) in formats.ZARR

    def run(self) -> Outcome:
        """Make the labels unless they are up to date. Any fault is told in the outcome."""
        try:
            return self._run()
        except progress.Cancelled:
            raise
        except Exception as error:
            # The message goes into the report, and a folder may be named after a patient.
            message = sentence(error).replace(f"{self.source.path.parent}{os.sep}", "")
            return Outcome(self.name, "failed", message=message)

    def _run(self) -> Outcome:
        ledger, job = Ledger(self.out), self._digest()
        before = ledger.read(self.name)
        earlier = None
        edited = False
        if before and (self.out / before.output).exists():
            earlier = self.out / before.output
            edited = before.written not in ("", digest_of_files([earlier]))
            if before.written and before.job == job and (not edited or _opens(earlier)):
                note = "Edited since; kept as it is. Its figures are from before." * edited
                return Outcome(self.name, "skipped", earlier, note)

        scan = self.source.read()
        result, truth, mask = self._segment(scan)
        output = self.out / f"{self.name}_labels{'.zarr' if self.is_large else scan.labels_suffix}"
        record = Record(source=ledger.identity(self.source), output=output.name)
        lazy = is_lazy(result.labels)
        if not lazy:  # first, so that a reference that cannot be scored leaves no output
            record.rows = self._rows(result.table, result.labels, truth, mask)

        progress.report("Saving")
        note = _set_aside(earlier) if earlier and edited else ""
        ledger.write(self.name, record)  # claims the file, should we be killed while writing it
        names = {row["label"]: row["name"] for row in record.rows if row.get("name")}
        io.write_labels(output, result.labels, like=scan, classes=names)
        labels = io.read(output).data if lazy else result.labels  # not to label it all twice
        if lazy:
            record.rows = self._rows(result.table_of(labels), labels, truth, mask)
        record.thumbnail = base64.b64encode(png(thumbnail(scan, labels))).decode()
        record.recipe, record.job = digest_of_text(self.recipe.to_toml()), job
        record.written = digest_of_files([output])
        ledger.write(self.name, record)
        return Outcome(self.name, "done", output, note)

    def _segment(self, scan: io.Scan) -> tuple[Any, Any, Any]:
        """The result, the reference and the mask."""
        given = {role: io.read_aligned(each.path, scan) for role, each in self.companions.items()}
        truth = given.pop("truth", None)
        image = self._with_channels(scan)
        if self.recipe.non_zero_mask and "mask" not in given:
            given["mask"] = non_zero(image.data, image.channel_axis)
        return self.recipe.run(image, **given), truth, given.get("mask")

    def _digest(self) -> str:
        sources = [self.source, *self.companions.values(), *self.channels]
        contents = (digest_of_files(each.files) for each in sources)
        settings = (__version__, self.recipe.to_toml(), str(self.match), *self.companions)
        return digest_of_text(*settings, *contents)

    def _with_channels(self, scan: io.Scan) -> io.Scan:
        if not self.channels:
            return scan
        if scan.channel_axis is not None:
            raise SegscopeError("It has channels of its own, so it cannot be joined with others.")
        data = np.stack([scan.data, *(io.read_aligned(each.path, scan) for each in self.channels)])
        return replace(scan, data=data, channel_axis=0)

    def _rows(self, table: Any, labels: Any, truth: Any, mask: Any) -> list[dict[str, Any]]:
        """A row a class; for objects and superpixels, which may be thousands, one row in all."""
        entry = self.recipe.entry
        if entry.has_classes:
            rows: list[dict[str, Any]] = table.to_dict("records")
            if truth is None:
                return rows
            return class_scores(rows, labels, truth, mask, match=self.match)
        sizes = {
            name: table[name].sum().item() for name in ("count", "area", "volume") if name in table
        }
        row = {"regions": len(table), **sizes}
        if truth is not None:
            row |= whole_image_scores(entry, labels, truth, mask, match=self.match)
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
    return f"Its earlier labels had been edited, and are now {KEPT}/{kept.name}."
