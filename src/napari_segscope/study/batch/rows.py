"""An input's rows in the batch's tables."""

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
from napari_segscope.study.batch.records import HeadFacts, Record
from napari_segscope.study.batch.slide_objects import write_parts
from napari_segscope.study.quality import Figures, class_quality, field_quality, image_quality
from napari_segscope.study.scores import Row, class_scores, whole_image_scores
from napari_segscope.study.thumbnails import png, thumbnail

HEAD_METHODS = frozenset({"tissue", *(each.name for each in catalog.HEAD_METHODS)})

_REPORTED = "intracranial_ml", "brain_ml", "lesion_ml", "atlas_fit", "unexplained_ml"
_SUMMED_SIZES = "count", "area", "volume"
# These figures of quality depend on the labels, and so do not outlast a correction.
_OF_THE_LABELS = "cjv", "cnr"


@dataclass(frozen=True)
class Segmented:
    """An input with its result, and with the reference and mask on its grid."""

    scan: io.Scan
    image: io.Scan
    """With all its channels, as the recipe saw it."""
    result: Result
    truth: Any
    mask: Any

    def rows(
        self, labels: Any, names: dict[int, str], *, match: bool, objects: pd.DataFrame | None
    ) -> list[Row]:
        """A row a class; for objects and superpixels, which may be thousands, a row a frame.

        If the `objects` have been measured already, they are not measured again.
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
        if scan.unit is None:  # the file gives proportions at most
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
    def _stack_axis(self) -> int | None:
        """The axis of the frames, if there are any. A step that refines labels keeps it."""
        report = self.result.report
        while "after" in report:
            report = report["after"]
        axis: int | None = report.get("parameters", {}).get("stack_axis")
        return self.scan.stack_axis if axis is None else axis

    def scores(self, labels: Any, frame: int | None = None) -> Row:
        """Of all the objects of the image or of a frame, against the reference if there is one."""
        if self.truth is None:
            return {}
        arrays = [labels, self.truth, self.mask]
        if frame is not None:
            axis = self._stack_axis or 0
            arrays = [each if each is None else np.take(each, frame, axis) for each in arrays]
        labels, truth, mask = arrays
        if frame is not None and mask is not None and not mask.any():
            return {}
        return whole_image_scores(self.result.kind, labels, truth, mask)

    def quality(self, labels: Any, classes: Mapping[int, LabelClass]) -> Figures:
        """A record's `quality`."""
        figures = image_quality(self.scan) | field_quality(self.result)
        labelled = self.scan.with_labels(labels, self.result.kind, classes)
        return figures | class_quality(self.scan, labelled, figures.get("noise", 0))

    def objects(self, labels: Any, stack_axis: int | None) -> pd.DataFrame | None:
        """Measure each object for a record's `objects`. Other kinds of labels give None."""
        if self.result.kind is not Kind.OBJECTS:
            return None
        return _measure_objects(self.scan.with_labels(labels), self.image, stack_axis)

    def head(self) -> HeadFacts:
        """A record's `head`."""
        report = self.result.report
        # A step that refines labels keeps the report of the step before it.
        while "after" in report:
            report = report["after"]
        figures = {name: report[name] for name in _REPORTED if report.get(name) is not None}
        voxel_mm = self.scan.spacing if self.scan.unit else ()
        return HeadFacts(contrast=report.get("contrast"), voxel_mm=voxel_mm, figures=figures)


def with_locations(objects: str, lesions: pd.DataFrame) -> str:
    """A record's `objects`, with each one's `location` from a method's table of the same labels."""
    if "location" not in lesions:
        return objects
    table = objects_table(objects)
    table.insert(1, "location", table["label"].map(lesions.set_index("label")["location"]))
    return table.to_csv(index=False)


def lacks_locations(record: Record) -> bool:
    """Whether a record's lesions were measured without their image, which alone can place them."""
    headings = (record.objects or "").partition("\n")[0]
    return record.method == "lesions" and bool(headings) and "location" not in headings


def objects_text(labels: io.Scan, image: io.Scan | None, stack_axis: int | None) -> str:
    """A row an object, as CSV. Without the image it has no intensities.

    It has the stains of any image with three channels, in case a reviewer asks for them.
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
    table = table.drop(columns=["name", "positive"], errors="ignore")
    return table.assign(unit=length_unit(labels.spacing, labels.unit))


def measure_slide(out: Path, record: Record, labels: io.Scan, image: io.Scan | None) -> None:
    """Give a record the rows and the objects of a slide, holding only some in memory at a time."""
    measured = regions_in_parts(labels, image, stains=_may_be_stained(image))
    parts = write_parts(out, record, (_as_stored(each, labels) for each in measured))
    sums = pd.DataFrame([_pooled(part, with_ml=False) for part in parts])
    totals = {str(name): sums[name].sum().item() for name in sums}
    record.rows = [totals | {"unit": length_unit(labels.spacing, labels.unit)}]


def objects_table(text: str) -> pd.DataFrame:
    """The reverse of `objects_text`."""
    return pd.read_csv(StringIO(text))


def measure_again(out: Path, record: Record, labels: io.Scan, image: io.Scan | None = None) -> None:
    """Give a record the sizes of corrected labels, as far as that goes without its method.

    The rows keep the form that they had, unless the labels' file says that they are another kind.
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
        record.quality = {k: v for k, v in record.quality.items() if k not in _OF_THE_LABELS}
    if kind is Kind.OBJECTS and is_slide(labels):
        measure_slide(out, record, labels, None if "channel" in record.given else image)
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
        stack_axis = _sliced(labels, record.objects) if record.objects else None
        has_all_channels = "channel" not in record.given
        record.objects = objects_text(labels, image if has_all_channels else None, stack_axis)
        if stack_axis is not None or labels.stack_axis is not None:
            rows = pooled_rows(objects_table(record.objects), labels.shape[stack_axis or 0])
    else:
        record.objects = ""
    record.rows = [row | {"unit": length_unit(labels.spacing, labels.unit)} for row in rows]


def _sliced(labels: io.Scan, objects: str) -> int | None:
    """The axis whose slices were taken by themselves: they have their own number as a position."""
    table = objects_table(objects)
    axes = range(len(labels.shape)) if "frame" in table and labels.stack_axis is None else ()
    return next(
        (axis for axis in axes if (table[f"position_{axis}"] == table["frame"]).all()), None
    )


def pooled_rows(table: pd.DataFrame, n_frames: int = 0, *, with_ml: bool = False) -> list[Row]:
    """One row for all objects or, in a series, for each frame, also for one without any."""
    if "frame" not in table:
        return [_pooled(table, with_ml=with_ml)]
    frames = range(max([n_frames, *(table["frame"] + 1)]))
    return [
        {"frame": frame} | _pooled(table[table["frame"] == frame], with_ml=with_ml)
        for frame in frames
    ]


def _pooled(table: pd.DataFrame, *, with_ml: bool) -> Row:
    """Only a load of lesions is told in millilitres."""
    sizes = ("volume_ml", *_SUMMED_SIZES) if with_ml else _SUMMED_SIZES
    sums = {name: np.asarray(table[name].sum()).item() for name in sizes if name in table}
    return {"regions": len(table), **sums}


def thumbnail_text(scan: io.Scan, labels: Any, classes: Mapping[int, LabelClass]) -> str:
    """A record's `thumbnail`."""
    return base64.b64encode(png(thumbnail(scan, labels, classes=classes))).decode()
