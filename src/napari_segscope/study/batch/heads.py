"""The columns that a study's table has for head scans: subject, volumes and percentages."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from napari_segscope.io.bids import BidsName
from napari_segscope.io.inference import contrast_named
from napari_segscope.segment.brain.lesions.locations import LOCATIONS
from napari_segscope.segment.brain.volumes import (
    CLASS_NAMES,
    TOTALS,
    has_merged_tissues,
    head_totals,
)
from napari_segscope.study.batch.record_fields import HeadFacts, Record
from napari_segscope.study.batch.rows import objects_table
from napari_segscope.study.batch.state import InputState

LESION_COLUMNS = (
    "lesion_count",
    "lesion_ml",
    *(f"{location}_{measure}" for location in LOCATIONS for measure in ("count", "ml")),
)
# These columns describe how well the atlas fits.
_FIT_COLUMNS = ("atlas_fit", "unexplained_ml")

# These columns come first in the table.
_FIRST_COLUMNS = ("input", "subject", "session", "method", "contrast", "voxel_size_mm", "status")
# These columns come last in the table.
_LAST_COLUMNS = ("edited", "unit", "reviewer", "note", "warnings")
# A column with this suffix holds a percentage of the intracranial volume.
_PERCENT_SUFFIX = "percent_icv"
# Volumes are rounded to a thousandth of a millilitre, which is one voxel of 1 mm.
_DECIMALS = 3
# The smallest structures are a few hundredths of a percent of the intracranial volume.
_PERCENT_DECIMALS = 4


@dataclass(frozen=True)
class Head:
    """One head scan, with its current state and the record of its labels."""

    name: str
    bids: BidsName
    path: Path | None
    """The scan's file, or None if the scan is not available."""
    state: InputState
    record: Record | None
    """The record, or None if the labels do not belong in the tables."""
    method: str

    @property
    def facts(self) -> HeadFacts:
        """The method's findings about the head, as far as they were recorded."""
        if self.record is None or self.record.head is None:
            return HeadFacts()
        return self.record.head

    @property
    def contrast(self) -> str:
        """The contrast that the method found, or else the contrast in the file's name."""
        return self.facts.contrast or contrast_named(self.bids.suffix)

    @property
    def voxel_size(self) -> str:
        """The voxel size in millimetres, as text such as `0.94 x 0.94 x 3`."""
        return " x ".join(f"{step:.3g}" for step in self.facts.voxel_mm)

    @property
    def classes(self) -> dict[str, float]:
        """The current volume of each class in millilitres, by the name of the class."""
        volumes: dict[str, float] = defaultdict(float)
        for row in self._class_rows():
            volumes[row.get("name") or f"label {row['label']}"] += row["volume_ml"]
        return dict(volumes)

    @property
    def has_merged_tissues(self) -> bool:
        """Whether grey and white matter are one class in the labels."""
        return has_merged_tissues(self.classes)

    def totals(self) -> dict[str, float]:
        """Return the values of `TOTALS` and `LESION_COLUMNS` that are known for this head."""
        if self.record is None:
            return {}
        figures = self.facts.figures
        reported = {name: value for name, value in figures.items() if name not in _FIT_COLUMNS}
        if self.method == "lesions":
            return reported | _lesion_totals(self.record.objects)
        original_names = self.record.named
        # An erased class has no row, so every class that the method named starts at 0.
        volumes = dict.fromkeys(original_names.values() if self._class_rows() else (), 0.0)
        for row in self._class_rows():
            # A class that a user has renamed counts under the name that the method gave it.
            name = row.get("name")
            if name not in CLASS_NAMES:
                name = original_names.get(row["label"], "")
            volumes[name] = volumes.get(name, 0) + row["volume_ml"]
        totals = head_totals(volumes)
        if "lesion_ml" in reported:
            return totals | {"lesion_ml": reported["lesion_ml"]}
        return totals

    def _class_rows(self) -> list[dict[str, Any]]:
        """Return the row of each class. A time series has no single total, so it has no rows."""
        rows = self.record.rows if self.record else []
        return [
            row
            for row in rows
            if row.get("label") and pd.notna(row.get("volume_ml")) and "frame" not in row
        ]


def _lesion_totals(objects: str | None) -> dict[str, float]:
    table = objects_table(objects) if objects else pd.DataFrame()
    if "volume_ml" not in table:
        return {}
    totals = {"lesion_count": len(table), "lesion_ml": table["volume_ml"].sum()}
    if "location" in table:
        for location in LOCATIONS:
            volumes = table.loc[table["location"] == location, "volume_ml"]
            totals[f"{location}_count"] = len(volumes)
            totals[f"{location}_ml"] = volumes.sum()
    return totals


def with_heads(
    subjects: pd.DataFrame, heads: Mapping[str, Head], changes: pd.DataFrame
) -> pd.DataFrame:
    """Add the columns for head scans to the table of subjects, and arrange it for a paper.

    The rows take the order of `heads`. `changes` holds further columns, indexed by input.
    """
    order = list(dict.fromkeys([*heads, *subjects["input"]]))
    table = subjects.set_index("input").loc[order]
    head_columns = pd.DataFrame([_head_row(head) for head in heads.values()], index=list(heads))
    # These two columns are always present, so that a program can rely on them.
    head_columns = head_columns.reindex(
        columns=list(dict.fromkeys([*head_columns, "intracranial_ml", "brain_ml"]))
    )
    if len({head.method for head in heads.values()}) > 1:
        head_columns["method"] = [head.method for head in heads.values()]
    table = table.join([head_columns, changes]).rename_axis("input").reset_index()

    if len(heads) == len(table) and all(head.method == "lesions" for head in heads.values()):
        # These columns repeat `lesion_count` and `lesion_ml`.
        table = table.drop(columns=["regions", "volume_ml"], errors="ignore")

    # Add the volumes of the totals and the classes as percentages of the intracranial volume.
    totals = [name for name in (*TOTALS, *LESION_COLUMNS) if name in table]
    known = [f"{name} volume_ml" for name in CLASS_NAMES]
    found = [name for name in subjects.columns if name.endswith(" volume_ml")]
    classes = [name for name in dict.fromkeys([*known, *found]) if name in found]
    # The first of `TOTALS` is the intracranial volume itself, which gets no percentage.
    if all(head.method == "brain_mask" for head in heads.values()):
        relative_columns = []
    else:
        relative_columns = [name for name in (*TOTALS[1:], "lesion_ml", *classes) if name in table]
    percentages = 100 * table[relative_columns].div(table["intracranial_ml"], axis=0)
    percentages.columns = [
        name.removesuffix("ml").removesuffix("volume_") + _PERCENT_SUFFIX
        for name in relative_columns
    ]
    table = table.join(percentages.round(_PERCENT_DECIMALS))

    # Put the columns in order, and round them.
    total_percentages = [name for name in percentages.columns if " " not in name]
    first = [
        *_FIRST_COLUMNS,
        *totals,
        *total_percentages,
        *changes,
        *classes,
        *percentages,
        *_FIT_COLUMNS,
    ]
    others = [name for name in table if name not in _LAST_COLUMNS]
    table = table[
        [name for name in dict.fromkeys([*first, *others, *_LAST_COLUMNS]) if name in table]
    ]
    counts = [name for name in LESION_COLUMNS if name.endswith("_count") and name in table]
    if "noise" in table:
        # Noise is in the scanner's units, which may be of any size.
        table["noise"] = table["noise"].map(lambda noise: float(f"{noise:.4g}"))
    unrounded = ["noise", *percentages]
    table = table.round({name: _DECIMALS for name in table if name not in unrounded})
    return table.astype(dict.fromkeys(counts, "Int64"))


def _head_row(head: Head) -> dict[str, Any]:
    identity = {
        "subject": head.bids.subject,
        "session": head.bids.session,
        "contrast": head.facts.contrast,
        "voxel_size_mm": head.voxel_size,
    }
    fit = {name: value for name, value in head.facts.figures.items() if name in _FIT_COLUMNS}
    return identity | head.totals() | fit
