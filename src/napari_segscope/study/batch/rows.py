"""Measuring an input's labels, for its record and its rows in the batch's tables.

Classes get one row each. Objects are pooled: one row holds their number, in the column `regions`,
and their summed sizes. A frame is one moment of a time series, or one slice that was segmented by
itself. A slide is a 2D image that is so large that it is measured in parts.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope import catalog, io
from napari_segscope.core import lazy
from napari_segscope.core.grid import Grid
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.core.label_table import with_millilitres, with_names
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import kind_of
from napari_segscope.measure import regions
from napari_segscope.measure.sizes import label_sizes
from napari_segscope.measure.slides import is_slide
from napari_segscope.measure.table import regions_in_parts
from napari_segscope.metrics.wording import length_unit
from napari_segscope.study.batch.record_fields import HeadFacts, Record
from napari_segscope.study.batch.slide_objects import write_parts
from napari_segscope.study.quality import Figures, class_quality, field_quality, image_quality
from napari_segscope.study.scores import Row, class_scores, whole_image_scores
from napari_segscope.study.thumbnails import png, thumbnail

HEAD_METHODS = frozenset({"tissue", *(each.name for each in catalog.HEAD_METHODS)})
"""The names of the methods that label head scans."""

# These values are copied from a head method's report into the record.
_HEAD_REPORT_KEYS = "intracranial_ml", "brain_ml", "lesion_ml", "atlas_fit", "unexplained_ml"
# These columns are summed when all objects are pooled into one row.
_SUMMED_SIZES = "count", "area", "volume"
# These quality measures depend on the labels, so a correction makes them invalid.
_LABEL_DEPENDENT_QUALITY = "cjv", "cnr"


@dataclass(frozen=True)
class Segmented:
    """An input with its result, and with the reference and mask on its grid."""

    scan: io.Scan
    image: io.Scan
    """The scan with all its channels, as the recipe saw it."""
    result: Result
    truth: Any
    mask: Any

    def rows(
        self, labels: Any, names: dict[int, str], *, match: bool, objects: pd.DataFrame | None
    ) -> list[Row]:
        """Return a row for each class or, for objects and superpixels, a row for each frame.

        `objects` is the table of objects, if they have been measured already.
        """
        scan = self.scan
        result = self.result
        truth = self.truth
        mask = self.mask
        if objects is not None:
            table = objects
        elif labels is result.labels and not lazy.is_lazy(labels):
            table = result.table
        else:
            table = result.table_of(labels)
        # Without a unit, the spacing gives only proportions, so a volume in millilitres is
        # meaningless.
        if scan.unit is None:
            table = table.drop(columns="volume_ml", errors="ignore")
        if result.kind in (Kind.CLASSES, Kind.MASK):
            named = with_names(table, {0: "Background"} | names) if names else table
            rows: list[Any] = list(named.to_dict("records"))
            if truth is not None:
                grid = Grid.of(scan.shape, None, scan.stack_axis)
                rows = class_scores(rows, labels, truth, mask, grid, match=match)
        else:
            axis = self._stack_axis
            if result.kind is Kind.OBJECTS and axis is not None:
                table = regions(scan.with_labels(labels), stack_axis=axis)
            n_frames = scan.shape[axis or 0] if "frame" in table else 0
            rows = pooled_rows(table, n_frames, with_ml="location" in table)
            rows = [row | self.scores(labels, row.get("frame")) for row in rows]
        return [row | {"unit": length_unit(scan.spacing, scan.unit)} for row in rows]

    @property
    def _method_report(self) -> Mapping[str, Any]:
        """The method's own report. Each later step nests the report before it under "after"."""
        report = self.result.report
        while "after" in report:
            report = report["after"]
        return report

    @property
    def _stack_axis(self) -> int | None:
        """The axis of the frames, or None if the image has no frames."""
        axis: int | None = self._method_report.get("parameters", {}).get("stack_axis")
        return self.scan.stack_axis if axis is None else axis

    def scores(self, labels: Any, frame: int | None = None) -> Row:
        """Score the objects of the image, or of one frame, against the reference if it has one."""
        if self.truth is None:
            return {}
        truth = self.truth
        mask = self.mask
        if frame is not None:
            axis = self._stack_axis or 0
            labels = np.take(labels, frame, axis)
            truth = np.take(truth, frame, axis)
            if mask is not None:
                mask = np.take(mask, frame, axis)
                if not mask.any():
                    return {}
        return whole_image_scores(self.result.kind, labels, truth, mask)

    def quality(self, labels: Any, classes: Mapping[int, LabelClass]) -> Figures:
        """Measure the image's quality, for a record's `quality`."""
        figures = image_quality(self.scan) | field_quality(self.result)
        labelled = self.scan.with_labels(labels, self.result.kind, classes)
        return figures | class_quality(self.scan, labelled, figures.get("noise", 0))

    def objects(self, labels: Any, stack_axis: int | None) -> pd.DataFrame | None:
        """Measure each object for a record's `objects`. Other kinds of labels give None."""
        if self.result.kind is not Kind.OBJECTS:
            return None
        return _measure_objects(self.scan.with_labels(labels), self.image, stack_axis)

    def head(self) -> HeadFacts:
        """Collect what the method found out about a head, for a record's `head`."""
        report = self._method_report
        figures = {name: report[name] for name in _HEAD_REPORT_KEYS if report.get(name) is not None}
        voxel_mm = self.scan.spacing if self.scan.unit else ()
        return HeadFacts(contrast=report.get("contrast"), voxel_mm=voxel_mm, figures=figures)


def with_locations(objects: str, lesions: pd.DataFrame) -> str:
    """Add the `location` column of a method's table of lesions to a record's `objects`."""
    if "location" not in lesions:
        return objects
    table = objects_table(objects)
    table.insert(1, "location", table["label"].map(lesions.set_index("label")["location"]))
    return table.to_csv(index=False)


def lacks_locations(record: Record) -> bool:
    """Return whether a record's lesions lack the locations that only the method can give."""
    headings = (record.objects or "").partition("\n")[0]
    return record.method == "lesions" and bool(headings) and "location" not in headings


def objects_text(labels: io.Scan, image: io.Scan | None, stack_axis: int | None) -> str:
    """Return CSV text with a row for each object. Without the image there are no intensities.

    The stains are measured in every image with three channels, in case a reviewer asks for them.
    """
    return _measure_objects(labels, image, stack_axis).to_csv(index=False)


def _measure_objects(
    labels: io.Scan, image: io.Scan | None, stack_axis: int | None
) -> pd.DataFrame:
    table = regions(labels, image, stains=_may_be_stained(image), stack_axis=stack_axis)
    return _as_stored(table, labels)


def _may_be_stained(image: io.Scan | None) -> bool:
    return image is not None and image.n_channels == 3


def _as_stored(table: pd.DataFrame, labels: io.Scan) -> pd.DataFrame:
    """Drop the columns that a reviewer can change without changing pixels, and add the unit."""
    table = table.drop(columns=["name", "positive"], errors="ignore")
    return table.assign(unit=length_unit(labels.spacing, labels.unit))


def measure_slide(out: Path, record: Record, labels: io.Scan, image: io.Scan | None) -> None:
    """Measure a slide's objects into its record, with only some in memory at a time."""
    measured = regions_in_parts(labels, image, stains=_may_be_stained(image))
    parts = write_parts(out, record, (_as_stored(each, labels) for each in measured))
    sums = pd.DataFrame([_pooled_row(part, with_ml=False) for part in parts])
    totals = {str(name): sums[name].sum().item() for name in sums}
    record.rows = [totals | {"unit": length_unit(labels.spacing, labels.unit)}]


def objects_table(text: str) -> pd.DataFrame:
    """Parse the CSV text that `objects_text` makes."""
    return pd.read_csv(StringIO(text))


def measure_again(out: Path, record: Record, labels: io.Scan, image: io.Scan | None = None) -> None:
    """Measure corrected labels into their record, as far as is possible without the method.

    The rows keep their earlier form, unless the labels file declares another kind of labels.
    """
    earlier_columns = {name for row in record.rows for name in row}
    if labels.label_kind or not earlier_columns or record.is_by_hand:
        kind = kind_of(labels)
    elif "regions" in earlier_columns:
        kind = Kind.OBJECTS if record.objects else Kind.SUPERPIXELS
    else:
        kind = Kind.CLASSES
    record.is_partial = True
    record.objects_file = ""
    if record.quality:
        record.quality = {
            name: value
            for name, value in record.quality.items()
            if name not in _LABEL_DEPENDENT_QUALITY
        }
    if "channel" in record.given:
        # The image's own file lacks some of the channels that the batch measured.
        image = None
    if kind is Kind.OBJECTS and is_slide(labels):
        measure_slide(out, record, labels, image)
        return
    if record.is_by_hand:
        by_frame = labels.stack_axis is not None
        has_millilitres = labels.unit is not None
    else:
        by_frame = "frame" in earlier_columns and kind is not Kind.OBJECTS
        has_millilitres = "volume_ml" in earlier_columns

    table = label_sizes(labels, by_frame=by_frame)
    if has_millilitres:
        table = with_millilitres(table)
    rows: list[Any] = table.to_dict("records")
    if kind in NUMBERING_KINDS:
        rows = pooled_rows(table, labels.shape[0], with_ml=record.method == "lesions")

    if kind is Kind.OBJECTS:
        stack_axis = _sliced_axis(labels, record.objects) if record.objects else None
        record.objects = objects_text(labels, image, stack_axis)
        if stack_axis is not None or labels.stack_axis is not None:
            rows = pooled_rows(objects_table(record.objects), labels.shape[stack_axis or 0])
    else:
        record.objects = ""
    record.rows = [row | {"unit": length_unit(labels.spacing, labels.unit)} for row in rows]


def _sliced_axis(labels: io.Scan, objects: str) -> int | None:
    """Return the axis whose slices were segmented one by one, if there is such an axis.

    Along that axis, the position of every object equals the number of its frame.
    """
    table = objects_table(objects)
    if "frame" not in table or labels.stack_axis is not None:
        return None
    for axis in range(len(labels.shape)):
        if (table[f"position_{axis}"] == table["frame"]).all():
            return axis
    return None


def pooled_rows(table: pd.DataFrame, n_frames: int = 0, *, with_ml: bool = False) -> list[Row]:
    """Sum all objects into one row or, in a series, into a row for every frame, even if empty."""
    if "frame" not in table:
        return [_pooled_row(table, with_ml=with_ml)]
    frames = range(max([n_frames, *(table["frame"] + 1)]))
    return [
        {"frame": frame} | _pooled_row(table[table["frame"] == frame], with_ml=with_ml)
        for frame in frames
    ]


def _pooled_row(table: pd.DataFrame, *, with_ml: bool) -> Row:
    """Count the objects and sum their sizes. Only lesions are also summed in millilitres."""
    sizes = ("volume_ml", *_SUMMED_SIZES) if with_ml else _SUMMED_SIZES
    sums = {name: np.asarray(table[name].sum()).item() for name in sizes if name in table}
    return {"regions": len(table), **sums}


def thumbnail_text(scan: io.Scan, labels: Any, classes: Mapping[int, LabelClass]) -> str:
    """Draw a thumbnail, and encode it for a record's `thumbnail`."""
    return base64.b64encode(png(thumbnail(scan, labels, classes=classes))).decode()
