"""Which inputs of a study are the most suspect, and why."""

import numpy as np
import pandas as pd

from napari_segscope.core.label_table import SIZES

OUTLIER = 3.5
"""The robust z-score from which a scan is flagged (Iglewicz and Hoaglin's rule)."""

_MAD_TO_SD = 1.4826
_FAULTS = {
    "noise_percent": ("high noise", 0.2),
    "ghosting_percent": ("ghosting", 0.5),
    "slice_dip_percent": ("a dim or bright slice", 1.5),
}
"""What too much of each figure means, and the least difference in it that is worth a look."""
_LEAST_SHARE = 0.02
_LEAST_SHARE_OF_FAULT = 0.2


def ranking(table: pd.DataFrame, quality: pd.DataFrame) -> pd.DataFrame:
    """A row an input, the most suspect first: `input`, `unusual` (a robust z-score), `why`.

    A damaged scan comes before an unusual size, which may be the subject's own.
    """
    faults = quality.reindex(columns=list(_FAULTS)).astype(float)
    floors = np.array([floor for _, floor in _FAULTS.values()])
    faults = _scores(faults, (_LEAST_SHARE_OF_FAULT * faults.median()).clip(lower=floors))
    faults = faults.clip(lower=0).rename(columns=lambda name: _FAULTS[name][0])
    measures = _measures(table)
    sizes = _scores(measures, _LEAST_SHARE * measures.median().abs())
    if "Dice" in sizes:
        sizes["Dice"] = sizes["Dice"].clip(upper=0)
    high, low = sizes.clip(lower=0).add_prefix("high "), -sizes.clip(upper=0).add_prefix("low ")
    scores = pd.concat([faults, high, low], axis=1).fillna(0)
    is_damaged = scores[faults.columns].max(axis=1) >= OUTLIER
    scores.loc[is_damaged, scores.columns.difference(faults.columns)] = 0
    worst = scores.max(axis=1)
    why = scores.idxmax(axis=1).where(worst > 0, "")
    ranked = pd.DataFrame({"input": scores.index, "unusual": worst, "why": why})
    return ranked.iloc[np.lexsort((-worst, ~is_damaged))].reset_index(drop=True)


def _scores(measures: pd.DataFrame, least: "pd.Series[float]") -> pd.DataFrame:
    offsets = measures - measures.median()
    # A floor on the spread keeps a trifling difference among near-equal scans from counting.
    spread = (_MAD_TO_SD * offsets.abs().median()).clip(lower=least)
    return (offsets / spread.where(spread > 0, offsets.abs().mean())).fillna(0)


def _measures(table: pd.DataFrame) -> pd.DataFrame:
    size = table.reindex(columns=SIZES).astype(float).bfill(axis=1).iloc[:, 0]
    measures = pd.DataFrame({"total size": size.groupby(table["input"]).sum()})
    if "label" in table:
        sizes = size.groupby([table["input"], table["label"]]).sum().unstack(fill_value=0)
        shares = sizes.div(sizes.sum(axis=1), axis=0)
        measures = measures.join(shares.add_prefix("share of class "))
    for column, title in (("regions", "number of regions"), ("dice", "Dice")):
        if column in table:
            measures[title] = table[column].astype(float).groupby(table["input"]).mean()
    return measures
