"""Which inputs of a study are the most suspect, and why."""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pandas as pd

from napari_segscope.core.label_table import SIZES
from napari_segscope.segment.brain.fit_quality import USUAL_INFORMATION
from napari_segscope.segment.brain.unexplained import NOTABLE_REGION_ML
from napari_segscope.study.batch.heads import Head
from napari_segscope.study.batch.records import HeadFacts

OUTLIER_Z_SCORE = 3.5
"""The robust z-score from which a scan is flagged (Iglewicz and Hoaglin's rule)."""

_MAD_TO_SD = 1.4826
_FAULTS = {
    "noise_percent": ("high noise", 0.2),
    "ghosting_percent": ("ghosting", 0.5),
    "slice_dip_percent": ("a dim or bright slice", 1.5),
}
"""What too much of each figure means, and the least difference in it that is worth a look."""
# The spread of a size counts as at least this share of its median.
_LEAST_SHARE = 0.02
_LEAST_SHARE_OF_FAULT = 0.2
# Healthy heads differ by this much in the logarithm of a volume, however alike a few of them are.
_LEAST_LOG_SPREAD = 0.12
# The fluid spaces of healthy heads differ far more, with age.
_LEAST_LOG_SPREAD_OF_FLUID = 0.4
_FLUID = "CSF|Vent(?:ricle|$)"
# This share of the head is added to each class's, so that a few voxels do not make a tiny one odd.
_TRIFLING_SHARE = 0.0005
# A poor fit's score rises by 1 for each step of this many nats a voxel below the usual.
_FIT_STEP = 0.03


def ranking(
    table: pd.DataFrame, quality: pd.DataFrame, heads: Mapping[str, Head] = MappingProxyType({})
) -> pd.DataFrame:
    """A row an input, the most suspect first: `input`, `unusual` (a robust z-score), `why`.

    A damaged scan, or a head that the model does not fit, comes before an unusual size, which may
    be the subject's own. A head is compared only with those of its contrast.
    """
    names = list(dict.fromkeys([*quality.index, *table["input"]]))
    if not names:
        return pd.DataFrame({"input": [], "unusual": [], "why": []})
    faults = []
    sizes = []
    for group in _comparable(names, heads):
        rows = table[table["input"].isin(group)]
        faults.append(_fault_scores(quality.reindex(group)))
        sizes.append(_size_scores(rows, heads.get(group[0])).reindex(group))
    ranked = _worst(pd.concat(faults).reindex(names))
    for name in heads.keys() & names:
        misfit = _misfit(heads[name].facts)
        if misfit and misfit[0] > ranked["unusual"][name]:
            ranked.loc[name] = misfit
    is_damaged = ranked["unusual"] >= OUTLIER_Z_SCORE
    by_size = _worst(pd.concat(sizes).reindex(names))
    ranked = ranked.where(is_damaged | (ranked["unusual"] >= by_size["unusual"]), by_size, axis=0)
    ranked = ranked.iloc[np.lexsort((-ranked["unusual"], ~is_damaged))]
    return ranked.rename_axis("input").reset_index()


def _comparable(names: list[str], heads: Mapping[str, Head]) -> list[list[str]]:
    """The inputs in groups: heads by method and contrast, and all others together."""
    kinds = {
        name: (head.method, head.contrast, head.has_merged_tissues)
        for name, head in heads.items()
        if head.record
    }
    # A head without labels is compared with the most heads that its name allows.
    commonest = [kind for kind, _ in Counter(kinds.values()).most_common()]
    for name in heads.keys() - kinds.keys():
        fitting = (kind for kind in commonest if heads[name].contrast in ("", kind[1]))
        kinds[name] = next(fitting, ("", heads[name].contrast, False))
    groups: dict[object, list[str]] = {}
    for name in names:
        groups.setdefault(kinds.get(name), []).append(name)
    return list(groups.values())


def _worst(scores: pd.DataFrame) -> pd.DataFrame:
    """Each row's highest score, and the heading of its column unless that score is 0."""
    scores = pd.concat([pd.Series(0.0, scores.index, name=""), scores], axis=1).fillna(0)
    return pd.DataFrame({"unusual": scores.max(axis=1), "why": scores.idxmax(axis=1)})


def _misfit(facts: HeadFacts) -> tuple[float, str] | None:
    """The score and the reason of a head that is suspect by itself, whatever the others are."""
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


def _fault_scores(quality: pd.DataFrame) -> pd.DataFrame:
    faults = quality.reindex(columns=list(_FAULTS)).astype(float)
    floors = np.array([floor for _, floor in _FAULTS.values()])
    scores = _scores(faults, (_LEAST_SHARE_OF_FAULT * faults.median()).clip(lower=floors))
    return scores.clip(lower=0).rename(columns=lambda name: _FAULTS[name][0])


def _size_scores(table: pd.DataFrame, head: Head | None) -> pd.DataFrame:
    """A column for each way of being too high or too low. `head` is any one of the inputs."""
    sizes = _sizes(table)
    if head is None:
        if "regions" in table:
            sizes["number of regions"] = _mean_by_input(table, "regions")
        scores = _scores(sizes, _LEAST_SHARE * sizes.median().abs())
    elif head.method == "lesions":
        # Many lesions, or none, are the subject's disease and no fault of the scan.
        scores = sizes[[]]
    else:
        is_fluid = sizes.columns.str.contains(_FLUID)
        least = np.where(is_fluid, _LEAST_LOG_SPREAD_OF_FLUID, _LEAST_LOG_SPREAD)
        logarithms = (sizes + _TRIFLING_SHARE).apply(np.log)
        scores = _scores(logarithms, pd.Series(least, sizes.columns))
    high = scores.clip(lower=0).add_prefix("high ")
    if "dice" in table:
        dice = _mean_by_input(table, "dice").to_frame("Dice")
        scores = scores.join(_scores(dice, _LEAST_SHARE * dice.median()))
    return high.join(-scores.clip(upper=0).add_prefix("low "))


def _scores(measures: pd.DataFrame, least: "pd.Series[float]") -> pd.DataFrame:
    offsets = measures - measures.median()
    # A floor on the spread keeps a trifling difference among near-equal scans from counting.
    spread = (_MAD_TO_SD * offsets.abs().median()).clip(lower=least)
    return (offsets / spread.where(spread > 0, offsets.abs().mean())).fillna(0)


def _sizes(table: pd.DataFrame) -> pd.DataFrame:
    """Each input's total size, and each class's share of it. A class goes by its name if any."""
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
