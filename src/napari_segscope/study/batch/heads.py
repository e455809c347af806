"""What a study's table says of each head: whose it is, its totals, and their shares."""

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
from napari_segscope.study.batch.records import HeadFacts, Record
from napari_segscope.study.batch.rows import objects_table
from napari_segscope.study.batch.state import InputState

LESION_COLUMNS = (
    "lesion_count",
    "lesion_ml",
    *(f"{location}_{measure}" for location in LOCATIONS for measure in ("count", "ml")),
)
OF_THE_FIT = ("atlas_fit", "unexplained_ml")

_IDENTITY = ("input", "subject", "session", "method", "contrast", "voxel_size_mm", "status")
_LAST = ("edited", "unit", "reviewer", "note", "warnings")
_SHARE = "percent_icv"
# A thousandth of a millilitre is one voxel of 1 mm.
_DECIMALS = 3
# The smallest structures are a few hundredths of a percent of the intracranial volume.
_SHARE_DECIMALS = 4


@dataclass(frozen=True)
class Head:
    """One scan of a head, with what is known of it now."""

    name: str
    bids: BidsName
    path: Path | None
    """None if the scan is not at hand."""
    state: InputState
    record: Record | None
    """None unless its labels count."""
    method: str

    @property
    def facts(self) -> HeadFacts:
        """What the method found, as far as that was recorded."""
        return (self.record and self.record.head) or HeadFacts()

    @property
    def contrast(self) -> str:
        """The one that was found, or else the one that its name tells."""
        return self.facts.contrast or contrast_named(self.bids.suffix)

    @property
    def voxel_size(self) -> str:
        """As in `0.94 x 0.94 x 3`."""
        return " x ".join(f"{step:.3g}" for step in self.facts.voxel_mm)

    @property
    def classes(self) -> dict[str, float]:
        """The millilitres of each class of the labels as they are now, by its name."""
        volumes: dict[str, float] = defaultdict(float)
        for row in self._rows():
            volumes[row.get("name") or f"label {row['label']}"] += row["volume_ml"]
        return dict(volumes)

    @property
    def has_merged_tissues(self) -> bool:
        """Whether its labels do not tell grey from white matter."""
        return has_merged_tissues(self.classes)

    def totals(self) -> dict[str, float]:
        """Those of `TOTALS` and of `LESION_COLUMNS` that are known of it."""
        if self.record is None:
            return {}
        reported = {k: v for k, v in self.facts.figures.items() if k not in OF_THE_FIT}
        if self.method == "lesions":
            return reported | _lesion_totals(self.record.objects)
        methods_names = self.record.named
        # A class that was erased has no row, and a volume of 0.
        volumes = dict.fromkeys(methods_names.values() if self._rows() else (), 0.0)
        for row in self._rows():
            # A class that a person calls by a name of their own is still what it was.
            name = row.get("name")
            name = name if name in CLASS_NAMES else methods_names.get(row["label"], "")
            volumes[name] = volumes.get(name, 0) + row["volume_ml"]
        given_lesions = {k: v for k, v in reported.items() if k == "lesion_ml"}
        return head_totals(volumes) | given_lesions

    def _rows(self) -> list[dict[str, Any]]:
        """Those of the classes of one volume. The frames of a series have no one total."""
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
    for location in LOCATIONS if "location" in table else ():
        volumes = table.loc[table["location"] == location, "volume_ml"]
        totals |= {f"{location}_count": len(volumes), f"{location}_ml": volumes.sum()}
    return totals


def with_heads(
    subjects: pd.DataFrame, heads: Mapping[str, Head], changes: pd.DataFrame
) -> pd.DataFrame:
    """A table with a row an input, completed and arranged for a paper.

    Its rows take the order of `heads`. `changes` has further columns, by input.
    """
    order = list(dict.fromkeys([*heads, *subjects["input"]]))
    table = subjects.set_index("input").loc[order]
    own = pd.DataFrame([_row(head) for head in heads.values()], index=list(heads))
    # These two are there also where no scan has them, so that a program may count on them.
    own = own.reindex(columns=list(dict.fromkeys([*own, "intracranial_ml", "brain_ml"])))
    if len({head.method for head in heads.values()}) > 1:
        own["method"] = [head.method for head in heads.values()]
    table = table.join([own, changes]).rename_axis("input").reset_index()

    if len(heads) == len(table) and all(head.method == "lesions" for head in heads.values()):
        # These say again what `lesion_count` and `lesion_ml` do.
        table = table.drop(columns=["regions", "volume_ml"], errors="ignore")

    totals = [name for name in (*TOTALS, *LESION_COLUMNS) if name in table]
    known = [f"{name} volume_ml" for name in CLASS_NAMES]
    found = [name for name in subjects.columns if name.endswith(" volume_ml")]
    classes = [name for name in dict.fromkeys([*known, *found]) if name in found]
    if all(head.method == "brain_mask" for head in heads.values()):
        shared = []
    else:
        shared = [name for name in (*TOTALS[1:], "lesion_ml", *classes) if name in table]
    shares = 100 * table[shared].div(table["intracranial_ml"], axis=0)
    shares.columns = [name.removesuffix("ml").removesuffix("volume_") + _SHARE for name in shared]
    table = table.join(shares.round(_SHARE_DECIMALS))

    total_shares = [name for name in shares.columns if " " not in name]
    first = [*_IDENTITY, *totals, *total_shares, *changes, *classes, *shares, *OF_THE_FIT]
    others = [name for name in table if name not in _LAST]
    table = table[[name for name in dict.fromkeys([*first, *others, *_LAST]) if name in table]]
    counts = [name for name in LESION_COLUMNS if name.endswith("_count") and name in table]
    if "noise" in table:
        # Noise is in the scanner's units, which may be of any size.
        table["noise"] = table["noise"].map(lambda noise: float(f"{noise:.4g}"))
    unrounded = ["noise", *shares]
    table = table.round({name: _DECIMALS for name in table if name not in unrounded})
    return table.astype(dict.fromkeys(counts, "Int64"))


def _row(head: Head) -> dict[str, Any]:
    identity = {
        "subject": head.bids.subject,
        "session": head.bids.session,
        "contrast": head.facts.contrast,
        "voxel_size_mm": head.voxel_size,
    }
    fit = {name: value for name, value in head.facts.figures.items() if name in OF_THE_FIT}
    return identity | head.totals() | fit
