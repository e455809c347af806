"""Measuring a file of labels, or a whole folder of them into one table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.measure import regions
from napari_segscope.measure.columns import with_micrometres
from napari_segscope.metrics.wording import length_unit
from napari_segscope.study.batch.inputs import without_folders
from napari_segscope.study.cases import (
    case_names,
    images_for,
    images_of,
    labels_in,
    listed,
    read_labels,
    remarks_on_history,
)


@dataclass(frozen=True)
class MeasuredFolder:
    """The measurements of a folder of labels."""

    table: pd.DataFrame
    notes: list[str]
    faults: list[str]
    """A sentence for each case that could not be measured."""


def measure_labels(
    labels: io.Scan, images: Sequence[io.Scan], **options: Any
) -> tuple[io.Scan, pd.DataFrame]:
    """Return the labels as they were measured, with the table of `measure.regions`."""
    if not images:
        return labels, regions(labels, **options)
    image = images[0]
    labels = labels.drawn_on(image)
    if image.unit and not labels.unit:
        # A PNG has no pixel size of its own, so it takes that of its image.
        labels = image.with_labels(labels_on(labels, image), labels.label_kind, labels.classes)
    return labels, regions(labels, list(images) if len(images) > 1 else image, **options)


def with_unit(table: pd.DataFrame, labels: io.Scan) -> pd.DataFrame:
    """Add the columns that a saved table needs to be read without its image."""
    return with_micrometres(table.assign(unit=length_unit(labels.spacing, labels.unit)))


def measure_folder(folder: Path, image_folders: Sequence[Path], **options: Any) -> MeasuredFolder:
    """Measure each file of labels, with its image from each of `image_folders` as a channel."""
    files = labels_in(folder)
    channels = [images_of(files, images_for(each, files)) for each in image_folders]
    tables = []
    faults = []
    empty = []
    with noting() as notes:
        for index, name in enumerate(case_names(files)):
            images = [channel[index] for channel in channels]
            found = [image for image in images if image is not None]
            try:
                if len(found) < len(images):
                    raise SegscopeError("No image has a name that fits.")
                with progress.one_of(name, index, len(files)):
                    scans = [image.read() for image in found]
                    labels, table = measure_labels(read_labels(files[index]), scans, **options)
            except SegscopeError as error:
                faults.append(f"{name}: {without_folders(str(error), [files[index], *found])}")
                continue
            table = with_unit(table, labels)
            table.insert(0, "case", name)
            tables.append(table)
            if table.empty:
                empty.append(name)
        if empty:
            note(f"These hold no labels, and so have no row: {listed(empty)}.")
    if not tables:
        raise SegscopeError(f"Nothing in {folder.name} could be measured. {faults[0]}")
    notes += remarks_on_history(folder.resolve().name, files)
    filled = [table for table in tables if not table.empty]
    return MeasuredFolder(pd.concat(filled or tables, ignore_index=True), notes, faults)
