"""Ranking the inputs of a study by how unusual they are, with a reason for each.

A score is a robust z-score: the distance from the median of the study, divided by a "spread" that
estimates the standard deviation. A `Head` is a head scan with its measurements.
"""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pandas as pd

from napari_segscope.core.label_table import SIZES
from napari_segscope.segment.brain.fit_quality import USUAL_INFORMATION
from napari_segscope.segment.brain.unexplained import NOTABLE_REGION_ML
from napari_segscope.study.batch.heads import Head
from napari_segscope.study.batch.record_fields import HeadFacts

OUTLIER_Z_SCORE = 3.5
"""The robust z-score from which a scan is flagged (Iglewicz and Hoaglin's rule)."""

# For normal data, the standard deviation is this multiple of the median absolute deviation.
_MAD_TO_SD = 1.4826
# For each quality measure, this gives the reason to show when the measure is high, and the smallest
# spread to assume, in percentage points. The spreads were chosen by hand.
_QUALITY_CHECKS = {
    "noise_percent": ("high noise", 0.2),
    "ghosting_percent": ("ghosting", 0.5),
    "slice_dip_percent": ("a dim or bright slice", 1.5),
}
# The spread of a size is at least this fraction of the median size. Chosen by hand.
_MIN_RELATIVE_SPREAD = 0.02
# The spread of a quality measure is at least this fraction of its median. Chosen by hand.
_MIN_RELATIVE_SPREAD_OF_QUALITY = 0.2
# The spread of the logarithm of a volume is at least this, because healthy heads differ even if a
# few of them happen to be alike. Chosen by hand.
_MIN_LOG_SPREAD = 0.12
# The fluid spaces of healthy heads vary much more, with age, so their spread is at least this.
_MIN_LOG_SPREAD_OF_FLUID = 0.4
_FLUID_NAMES = "CSF|Vent(?:ricle|$)"
# This fraction of the head is added to each class, so that a few voxels do not make a tiny class an
# outlier. Chosen by hand.
_ADDED_FRACTION = 0.0005
# The score of a poor atlas fit rises by 1 for each step of this many nats per voxel below the usual
# fit. Chosen by hand.
_FIT_STEP = 0.03


def ranking(
    table: pd.DataFrame, quality: pd.DataFrame, heads: Mapping[str, Head] = MappingProxyType({})
) -> pd.DataFrame:
    """Return a row for each input, the most unusual first.

    The columns are `input`, `unusual` (a robust z-score) and `why`. A damaged scan, or a head that
    the atlas does not fit, comes before an unusual size, because the size may be true of the
    subject. A head is compared only with heads of the same contrast.
    """
    names = list(dict.fromkeys([*quality.index, *table["input"]]))
    if not names:
        return pd.DataFrame({"input": [], "unusual": [], "why": []})
    defects = []
    sizes = []
    for group in _comparable_groups(names, heads):
        rows = table[table["input"].isin(group)]
        defects.append(_quality_scores(quality.reindex(group)))
        sizes.append(_size_scores(rows, heads.get(group[0])).reindex(group))
    ranked = _highest_scores(pd.concat(defects).reindex(names))
    for name in heads.keys() & names:
        misfit = _misfit(heads[name].facts)
        if misfit and misfit[0] > ranked["unusual"][name]:
            ranked.loc[name] = misfit
    is_damaged = ranked["unusual"] >= OUTLIER_Z_SCORE
    by_size = _highest_scores(pd.concat(sizes).reindex(names))
    keeps_reason = is_damaged | (ranked["unusual"] >= by_size["unusual"])
    ranked = ranked.where(keeps_reason, by_size, axis=0)
    order = np.lexsort((-ranked["unusual"], ~is_damaged))
    ranked = ranked.iloc[order]
    return ranked.rename_axis("input").reset_index()


def _comparable_groups(names: list[str], heads: Mapping[str, Head]) -> list[list[str]]:
    """Group the inputs: heads by method and contrast, and all other inputs together."""
    kinds = {
        name: (head.method, head.contrast, head.has_merged_tissues)
        for name, head in heads.items()
        if head.record
    }
    # A head without labels joins the largest group that fits the contrast in its name.
    commonest = [kind for kind, _ in Counter(kinds.values()).most_common()]
    for name in heads.keys() - kinds.keys():
        fitting = (kind for kind in commonest if heads[name].contrast in ("", kind[1]))
        kinds[name] = next(fitting, ("", heads[name].contrast, False))
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(kinds.get(name), []).append(name)
    return list(groups.values())


def _highest_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return each row's highest score, with the name of its column unless the score is 0."""
    scores = pd.concat([pd.Series(0.0, scores.index, name=""), scores], axis=1).fillna(0)
    return pd.DataFrame({"unusual": scores.max(axis=1), "why": scores.idxmax(axis=1)})


def _misfit(facts: HeadFacts) -> tuple[float, str] | None:
    """Return the score and the reason if a head is suspect regardless of the other heads."""
    misfits = []
    fit = facts.figures.get("atlas_fit", np.nan)
    usual = USUAL_INFORMATION.get(facts.contrast or "", min(USUAL_INFORMATION.values()))
    if fit < usual:
        score = OUTLIER_Z_SCORE + (usual - fit) / _FIT_STEP
        misfits.append((score, f"a poor fit of the atlas ({fit:.2f})"))
    volume = facts.figures.get("unexplained_ml", np.nan)
    if volume >= NOTABLE_REGION_ML:
        score = OUTLIER_Z_SCORE * volume / NOTABLE_REGION_ML
        misfits.append((score, f"an unexplained region of {volume:.0f} mL"))
    return max(misfits, default=None)


def _quality_scores(quality: pd.DataFrame) -> pd.DataFrame:
    """Return how far each quality measure lies above the median, with a column for each reason."""
    defects = quality.reindex(columns=list(_QUALITY_CHECKS)).astype(float)
    floors = np.array([floor for _, floor in _QUALITY_CHECKS.values()])
    scores = _robust_z_scores(
        defects, (_MIN_RELATIVE_SPREAD_OF_QUALITY * defects.median()).clip(lower=floors)
    )
    return scores.clip(lower=0).rename(columns=lambda name: _QUALITY_CHECKS[name][0])


def _size_scores(table: pd.DataFrame, head: Head | None) -> pd.DataFrame:
    """Return a column of scores for each size that can be too high or too low.

    `head` is any one of the compared inputs, or None if the inputs are not heads.
    """
    sizes = _sizes(table)
    if head is None:
        if "regions" in table:
            sizes["number of regions"] = _mean_by_input(table, "regions")
        scores = _robust_z_scores(sizes, _MIN_RELATIVE_SPREAD * sizes.median().abs())
    elif head.method == "lesions":
        # The number of lesions depends on the subject's disease, so it is never scored.
        scores = sizes[[]]
    else:
        is_fluid = sizes.columns.str.contains(_FLUID_NAMES)
        min_spread = np.where(is_fluid, _MIN_LOG_SPREAD_OF_FLUID, _MIN_LOG_SPREAD)
        logarithms = (sizes + _ADDED_FRACTION).apply(np.log)
        scores = _robust_z_scores(logarithms, pd.Series(min_spread, sizes.columns))
    high = scores.clip(lower=0).add_prefix("high ")
    if "dice" in table:
        dice = _mean_by_input(table, "dice").to_frame("Dice")
        scores = scores.join(_robust_z_scores(dice, _MIN_RELATIVE_SPREAD * dice.median()))
    return high.join(-scores.clip(upper=0).add_prefix("low "))


def _robust_z_scores(measures: pd.DataFrame, min_spread: "pd.Series[float]") -> pd.DataFrame:
    """Return robust z-scores, from the median and the median absolute deviation of each column."""
    offsets = measures - measures.median()
    # A minimum spread keeps a tiny difference among nearly equal scans from counting.
    spread = (_MAD_TO_SD * offsets.abs().median()).clip(lower=min_spread)
    return (offsets / spread.where(spread > 0, offsets.abs().mean())).fillna(0)


def _sizes(table: pd.DataFrame) -> pd.DataFrame:
    """Return each input's total size, and the fraction of that size in each class."""
    # Each row takes the first measure of size that it has.
    size = table.reindex(columns=SIZES).astype(float).bfill(axis=1).iloc[:, 0]
    total = pd.DataFrame({"total size": size.groupby(table["input"]).sum()})
    if "label" not in table:
        return total
    classes = "class " + table["label"].astype("string")
    if "name" in table:
        names = table["name"].astype("string").fillna("")
        classes = names.where(names != "", classes)
    sizes = size.groupby([table["input"], classes]).sum().unstack(fill_value=0)
    return total.join(sizes.div(sizes.sum(axis=1), axis=0).add_prefix("share of "))


def _mean_by_input(table: pd.DataFrame, column: str) -> "pd.Series[float]":
    return table[column].astype(float).groupby(table["input"]).mean()
