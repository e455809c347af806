"""Describing in words what was scored, and reading the pairings that people type."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import has_too_many_ids, is_soft_mask
from napari_segscope.metrics.object_matching import OBJECT_COUNTS, OBJECT_SCORES
from napari_segscope.metrics.scoring import Comparison, Scoring
from napari_segscope.ndimage.contingency import Contingency

LENGTHS = {"hausdorff", "hausdorff_95", "average_surface_distance", "boundary_displacement_error"}
"""The scores that are in the units of the spacing."""

_PAIR = re.compile(r"(-?\d{1,18})\s*(?:→|->|[=:>])\s*(-?\d{1,18})")
# A sentence lists this many pairs, and counts the rest.
_PAIRS_LISTED = 8


def pairs_text(pairs: Mapping[int, int]) -> str:
    """Write a pairing as "1→0, 2→255"."""
    return ", ".join(f"{label}→{true}" for label, true in pairs.items())


def parse_pairs(text: str) -> dict[int, int]:
    """Read a pairing such as `pairs_text` writes. An equals sign serves as the arrow."""
    pairs = [(int(label), int(true)) for label, true in _PAIR.findall(text)]
    if _PAIR.sub("", text).strip(",; \t\n") or len(set(pairs)) > len(dict(pairs)):
        raise SegscopeError("Write each label once, with its id in the reference: 1=0, 2=255.")
    return dict(pairs)


def length_unit(spacing: tuple[float, ...] | None, unit: str | None) -> str:
    """Name the unit of distances: the physical `unit` if there is one, or else pixels."""
    return unit or ("pixels" if spacing is None or set(spacing) == {1} else "scaled units")


def describe(scoring: Scoring, names: Collection[str], mask_name: str | None, unit: str) -> str:
    """Describe the pixels, units and references behind the scores `names`."""
    inside = scoring.intensities.inside if scoring.has_image else scoring.window.inside
    in_mask = scoring.window.inside
    count = scoring.labels.size if in_mask is None else np.count_nonzero(in_mask)
    where = f"inside {mask_name}" if mask_name else "the whole image"
    sentences = [f"Scored {where}, {count:,} pixels."]
    lost = 0 if inside is None else count - np.count_nonzero(inside)
    if lost:
        sentences.append(f"Scores from the image leave out {lost:,} that are NaN or infinite.")
    if not LENGTHS.isdisjoint(names) or "surface_dice" in names:
        sentences.append(f"Distances are in {unit}.")
    if len(scoring.comparisons) > 1:
        sentences.append(f"Scores are the mean over {len(scoring.comparisons)} references.")
        if not set(OBJECT_COUNTS).isdisjoint(names):
            sentences.append("Objects are counted against each reference by itself.")
    painted = [name.upper() for name in ("ssim", "snr") if name in names]
    if scoring.comparisons and painted:
        sentences.append(f"For {' and '.join(painted)} the reference stands in for the image.")
    if "objects_found" in names:
        sentences.append("Objects match at an IoU of 0.5 or more, unless a score names another.")
    if set(names) <= set(OBJECT_SCORES):
        return " ".join(sentences)
    warnings = (_reference_warning(each.table) for each in scoring.comparisons)
    return " ".join([*sentences, *dict.fromkeys(filter(None, warnings))])


def _reference_warning(table: Contingency) -> str:
    """Return a warning if the reference's ids do not seem to be classes, and else nothing."""
    if is_soft_mask(table.column_ids, table.column_sizes):
        return (
            "The reference looks like a mask with soft edges, and each of its greys counts as a "
            "class; threshold it first."
        )
    if has_too_many_ids(table.column_ids, max(len(table.row_ids), 4)):
        return (
            "The reference has far more ids than the labels, and each counts as a class; if they "
            "number objects, make it a mask first."
        )
    return ""


def describe_pairing(comparisons: list[Comparison]) -> str:
    """Say in a sentence how labels were paired with the reference's ids."""
    first = comparisons[0]
    if any(each.renumbered != first.renumbered for each in comparisons):
        return f"Labels were paired with each reference; with the first, {_list_pairs(first)}."
    if first.renumbered:
        return f"Labels were paired with the reference: {_list_pairs(first)}."
    if first.match is True:
        return "The best pairing leaves every id as it is."
    return "Labels were compared id by id."


def _list_pairs(comparison: Comparison) -> str:
    pairs = list(comparison.renumbered.items())
    rest = f" and {len(pairs) - _PAIRS_LISTED:,} more" if len(pairs) > _PAIRS_LISTED else ""
    return (pairs_text(dict(pairs[:_PAIRS_LISTED])) or "id by id") + rest
