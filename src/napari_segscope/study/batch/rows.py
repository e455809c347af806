"""An input's rows in the batch's tables."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.grid import Grid, whole_box
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.core.result import Result
from napari_segscope.core.tasks import run_tasks
from napari_segscope.geometry.scan import kind_of
from napari_segscope.measure import regions
from napari_segscope.metrics.wording import length_unit
from napari_segscope.study.batch.records import Record
from napari_segscope.study.quality import Figures, class_quality, field_quality, image_quality
from napari_segscope.study.scores import Row, class_scores, whole_image_scores
from napari_segscope.study.thumbnails import png, thumbnail

_SIZES = "count", "area", "volume"


@dataclass(frozen=True)
class Segmented:
    """An input with its result, and with the reference and mask on its grid."""

    scan: io.Scan
    image: io.Scan
    """With all its channels, as the recipe saw it."""
    result: Result
    truth: Any
    mask: Any

    def rows(self, labels: Any, names: dict[int, str], *, match: bool) -> list[Row]:
        """A row a class; for objects and superpixels, which may be thousands, one row in all."""
        scan, result, truth, mask = self.scan, self.result, self.truth, self.mask
        is_own = labels is result.labels and not lazy.is_lazy(labels)
        table = result.table if is_own else result.table_of(labels)
        if scan.unit is None:  # the file gives proportions at most
            table = table.drop(columns="volume_ml", errors="ignore")
        if result.kind in (Kind.CLASSES, Kind.MASK):
            rows: list[Any] = list(_named(table, names).to_dict("records"))
            if truth is not None:
                grid = Grid.of(scan.shape, None, scan.stack_axis)
                rows = class_scores(rows, labels, truth, mask, grid, match=match)
        else:
            scores = {} if truth is None else whole_image_scores(result.kind, labels, truth, mask)
            rows = [_pooled(table) | scores]
        return [row | {"unit": length_unit(scan.spacing, scan.unit)} for row in rows]

    def quality(self, labels: Any, classes: Mapping[int, LabelClass]) -> Figures:
        """A record's `quality`."""
        figures = image_quality(self.scan) | field_quality(self.result)
        labelled = self.scan.with_labels(labels, self.result.kind, classes)
        return figures | class_quality(self.scan, labelled, figures.get("noise", 0))

    def objects(self, labels: Any, stack_axis: int | None) -> str:
        """A record's `objects`."""
        if self.result.kind is not Kind.OBJECTS:
            return ""
        return objects_text(self.scan.with_labels(labels), self.image, stack_axis)


def objects_text(labels: io.Scan, image: io.Scan | None, stack_axis: int | None) -> str:
    """A row an object, as CSV. Without the image it has no intensities."""
    table = regions(labels, image, stack_axis=stack_axis).drop(columns="name", errors="ignore")
    return table.assign(unit=length_unit(labels.spacing, labels.unit)).to_csv(index=False)


def objects_table(text: str) -> pd.DataFrame:
    """The reverse of `objects_text`."""
    return pd.read_csv(StringIO(text))


def measure_again(record: Record, labels: io.Scan, image: io.Scan | None = None) -> None:
    """Give a record the sizes of corrected labels, as far as that goes without its method."""
    earlier, objects = record.rows, record.objects
    if record.is_by_hand:
        kind = kind_of(labels)
        columns = ["regions"] if kind in NUMBERING_KINDS else ["label"]
        columns += ["frame"] * (labels.stack_axis is not None)
        columns += ["volume_ml"] * (labels.unit is not None and len(labels.spacing) == 3)
        earlier = [dict.fromkeys([*columns, *_SIZES])]
        record.objects = objects_text(labels, image, None) if kind is Kind.OBJECTS else ""
    elif objects:
        is_whole = "channel" not in record.given
        record.objects = objects_text(labels, image if is_whole else None, _sliced(labels, objects))
    record.rows, record.is_partial = _sizes(labels, earlier), True
    record.quality = record.quality and {
        name: value for name, value in record.quality.items() if name not in ("cjv", "cnr")
    }


def _sliced(labels: io.Scan, objects: str) -> int | None:
    """The axis whose slices were taken by themselves: they have their own number as a position."""
    table = objects_table(objects)
    axes = range(len(labels.shape)) if "frame" in table and labels.stack_axis is None else ()
    return next(
        (axis for axis in axes if (table[f"position_{axis}"] == table["frame"]).all()), None
    )


def _sizes(labels: io.Scan, earlier: list[Row]) -> list[Row]:
    """The sizes of corrected labels, in the form of their `earlier` rows. The rest stays blank."""
    data, grid = labels.data, Grid.of(labels.shape, labels.spacing, labels.stack_axis)
    columns = dict.fromkeys(name for row in earlier for name in row)
    frames = {None: data} if "frame" not in columns else dict(enumerate(data))
    counts = pd.concat(
        {at or 0: _counts(each) for at, each in frames.items()}, names=["frame", "label"]
    )
    table = counts.rename("count").reset_index()
    table[grid.size_name] = table["count"] * grid.pixel_size
    table["volume_ml"] = table[grid.size_name] / 1000
    names = {label: each.name for label, each in labels.classes.items()}
    rows: list[Any] = (
        [_pooled(table)] if "regions" in columns else _named(table, names).to_dict("records")
    )
    unit = {"unit": length_unit(labels.spacing, labels.unit)}
    return [
        {name: row[name] for name in row if name in columns or name == "name"} | unit
        for row in rows
    ]


def _counts(labels: Any) -> "pd.Series[int]":
    def count(box: Any) -> "pd.Series[int]":
        ids, sizes = np.unique(lazy.read_box(labels, box), return_counts=True)
        return pd.Series(sizes, ids.astype(np.int64))

    whole = whole_box(labels.shape)
    tiles = lazy.tiles_of(whole, lazy.chunk_shape(labels)) if lazy.is_lazy(labels) else [whole]
    counts = pd.concat(run_tasks("Measuring corrections", count, tiles)).groupby(level=0).sum()
    return counts.drop(0, errors="ignore")


def _named(table: pd.DataFrame, names: dict[int, str]) -> pd.DataFrame:
    if names:
        names = {0: "Background"} | names
        table = table.drop(columns="name", errors="ignore")
        table.insert(list(table).index("label") + 1, "name", table["label"].map(names))
    return table


def _pooled(table: pd.DataFrame) -> Row:
    return {"regions": len(table), **{n: table[n].sum().item() for n in _SIZES if n in table}}


def thumbnail_text(scan: io.Scan, labels: Any, classes: Mapping[int, LabelClass]) -> str:
    """A record's `thumbnail`."""
    return base64.b64encode(png(thumbnail(scan, labels, classes=classes))).decode()
