"""Whether a fit of the atlas can be believed. It will settle on anything, a knee as well."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.anatomy import GREY, INSIDE, PARENCHYMA, WHITE, Matter
from napari_segscope.segment.brain.atlas import Atlas
from napari_segscope.segment.brain.overview import Overview
from napari_segscope.segment.brain.sequence import SequenceSigns, contrast_of
from napari_segscope.segment.brain.voxels import Voxels
from napari_segscope.segment.brain.warp import Warp

_LEAST_EXTENTS_MM = (20, 90, 90)
_MOST_EXTENT_MM = 700
_POINTS = 200_000
_FEWEST_POINTS = 30
_REACH_MM = 14
_SURE = {
    "brain": (PARENCHYMA, 0.8),
    "grey": (GREY, 0.7),
    "white": (WHITE, 0.85),
    "cortex": (slice(Matter.CORTEX, Matter.CEREBELLAR_CORTEX), 0.6),
    "cerebellum": (slice(Matter.CEREBELLAR_CORTEX, Matter.LIMBIC), 0.8),
    "limbic": (slice(Matter.LIMBIC, Matter.CAUDATE), 0.7),
    "bone": (slice(Matter.BONE, Matter.MARROW), 0.5),
    "scalp": (slice(Matter.SOFT_TISSUE, Matter.SKIN), 0.6),
    "inside": (INSIDE, 0.9),
}
"""The atlas is sure of a region where its matters have at least this chance."""
_SIZES = (0.78, 1.28)
"""How far a head may be stretched against the atlas, along any axis."""
_LEAST_INFORMATION = 0.11
"""Real heads give 0.16 to 0.45. A knee, or a head with its axes mixed up, gives under 0.06."""
USUAL_INFORMATION = {"T1": 0.2, "T2": 0.2, "PD": 0.14, "FLAIR": 0.13}
"""A fit that foretells less than this is poor for its contrast."""
_FLAT = 0.1
_MOST_UNEVENNESS = 0.35
_LEAST_SKULL = 0.6
_UNLIKE = 0.3
"""A voxel that differs from the brain's brightness by this share of it is no brain."""
_LEAST_GREY_WHITE = 0.07
_LEAST_SEPARATION = {"T1": 0.95, "T2": 1.1, "PD": 1.1, "FLAIR": 1.1}
"""In standard deviations. A T1 of a shrunken brain scatters widely, but is still clear."""
_LEAST_CSF = 0.04
_EMPTY = 0.04
_LEAST_EMPTY_SKULL = 0.05
"""However generously a brain was stripped, at least twice this share of its skull is empty."""
_MOST_UNSEEN = 0.01
_IQR_PER_SD = 1.35


def could_hold_a_head(shape: tuple[int, ...], affine: Array) -> bool:
    """Whether a grid is as large as a slab through a head, and far smaller than a body."""
    extents = np.sort(np.linalg.norm(affine[:3, :3], axis=0) * shape)
    return bool((extents >= _LEAST_EXTENTS_MM).all() and extents[-1] <= _MOST_EXTENT_MM)


@dataclass(frozen=True)
class Verdict:
    """What a scan shows where the atlas is sure. Contrasts are shares of the brain's level."""

    information: float
    """In nats a voxel: how much better the atlas foretells the inside than even odds do."""
    signs: SequenceSigns
    is_grey_brighter: bool
    csf: float
    """How far CSF lies beyond grey and white matter, less what noise would give."""
    is_stripped: bool
    is_uniform: bool
    """Most of the brain has one and the same value."""
    unseen: float
    """The share of the brain that lies beyond the scan."""

    @classmethod
    def of(
        cls, overview: Overview, alignment: Alignment, atlas: Atlas, *, has_fine_detail: bool
    ) -> Self | None:
        """None if this is no head: neither its inside nor its skull is as the atlas expects."""
        seen = _sure_regions(overview, alignment, atlas)
        if min(len(seen[name]) for name in ("brain", "grey", "white", "bone")) < _FEWEST_POINTS:
            return None
        level, width = _middle(seen["brain"])
        information = _information(seen["priors"], seen["densities"])
        lacks_scalp = _empty_share(seen["scalp values"]) > 0.5
        empty_skull = _empty_share(seen["bone values"])
        # The atlas has taken the scalp for cortex, as it may in a slab through the top of a head.
        if lacks_scalp and empty_skull < _LEAST_EMPTY_SKULL:
            return None
        is_stripped = lacks_scalp and empty_skull > 0.5

        # In a CT or a PD scan the brain is too even to tell much, but it fills a skull.
        unevenness = width / level
        skull = np.mean(np.abs(seen["bone"] / level - 1) > _UNLIKE)
        # A stripped brain fills one any way round.
        most = _FLAT if lacks_scalp else _MOST_UNEVENNESS
        fills_a_skull = unevenness < most and skull - unevenness > _LEAST_SKULL
        stretches = alignment.warp.stretches
        has_size = _SIZES[0] < stretches.min() and stretches.max() < _SIZES[1]
        if not (has_size and (information > _LEAST_INFORMATION or fills_a_skull)):
            return None

        grey, grey_width = _middle(seen["grey"])
        white, white_width = _middle(seen["white"])
        csf = float(alignment.appearance.means[Matter.CSF])
        spread = np.hypot(grey_width, white_width) / np.sqrt(2) / _IQR_PER_SD
        brain_value = float(np.median(seen["brain values"])) + 1e-6
        bright_scalp = np.quantile(seen["scalp values"], 0.9) if len(seen["scalp"]) else 0
        signs = SequenceSigns(
            contrast=contrast_of(csf, _typical_grey(seen), white),
            grey_white=abs(white - grey) / level,
            separation=float(abs(white - grey) / spread),
            bone=float(np.median(seen["bone values"])) / brain_value,
            scalp=float(bright_scalp) / brain_value,
            has_fine_detail=has_fine_detail,
        )
        csf_beyond = max(min(grey, white) - csf, csf - max(grey, white))
        return cls(
            information=information,
            signs=signs,
            is_grey_brighter=grey > white,
            csf=(csf_beyond - white_width / _IQR_PER_SD) / level,
            is_stripped=is_stripped,
            is_uniform=not np.ptp(np.quantile(seen["brain values"], [0.25, 0.75])),
            unseen=_unseen(overview, alignment.warp, atlas),
        )

    @property
    def contrast(self) -> str | None:
        """T1, T2, PD or FLAIR, unless nothing can be measured in the scan."""
        return None if self.objection else self.signs.contrast

    @property
    def parts_grey_from_white(self) -> bool:
        """Whether brightness tells the two apart, and in the order that the contrast gives them."""
        return (
            self.signs.grey_white >= _LEAST_GREY_WHITE
            and self.signs.separation >= _LEAST_SEPARATION[self.signs.contrast]
            and self.information >= _LEAST_INFORMATION
            and self.is_grey_brighter == (self.signs.contrast != "T1")
        )

    @property
    def notes(self) -> list[str]:
        """What a reader of the volumes must know."""
        notes = []
        if self.unseen > _MOST_UNSEEN:
            notes.append(
                f"About {self.unseen:.0%} of the brain lies beyond the scan, and is not counted."
            )
        if self.contrast and self.information < USUAL_INFORMATION[self.contrast]:
            notes.append(
                "The atlas fits this head poorly, as it does with disease, motion or heavy noise; "
                "check the labels."
            )
        return notes

    @property
    def objection(self) -> str | None:
        """Why nothing but the brain's outline can be found in the scan, if that is so."""
        if self.is_uniform:
            return (
                "Most of the brain has one and the same value here, as in a mask or a saturated "
                "scan; give the scan as it was acquired."
            )
        if self.signs.objection is None and self.csf < _LEAST_CSF:
            return (
                "This scan's contrast cannot part CSF from brain, which are about as bright here; "
                "use a scan in which the ventricles stand out, or brain_mask for the outline alone."
            )
        return self.signs.objection

    def require_anatomy(self) -> None:
        """Refuse to measure what the scan does not show."""
        if self.objection:
            raise SegscopeError(self.objection)


def _sure_regions(overview: Overview, alignment: Alignment, atlas: Atlas) -> dict[str, Array]:
    """The grey levels in each region of `_SURE`, and its plain values under "NAME values".

    "priors" and "densities" have a row for each voxel inside the skull, and a column a matter.
    """

    def gather(part: Voxels) -> dict[str, Array]:
        places = alignment.warp(part.points)
        near = atlas.is_near(places, _REACH_MM)
        places = places[near]
        values = part.values[near]
        priors = atlas.matters.at(places)
        levels = alignment.levels(values, places)
        densities = alignment.appearance.densities[levels]
        # Large ventricles reach further than the warp follows, and say nothing of white matter.
        joint = priors * densities
        is_ventricle = 2 * joint[:, Matter.VENTRICLE] > np.einsum("nk->n", joint)
        seen = {}
        for name, (matters, least) in _SURE.items():
            is_sure = np.einsum("nk->n", priors[:, matters]) > least
            if name == "inside":
                seen["priors"] = priors[is_sure, INSIDE]
                seen["densities"] = densities[is_sure, INSIDE]
            else:
                is_sure &= ~is_ventricle
                seen[name] = levels[is_sure]
                seen[f"{name} values"] = values[is_sure]
        return seen

    parts = overview.drawn(_POINTS).map(gather)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _middle(levels: Array) -> tuple[float, float]:
    """The median, and the width of the middle half. Each is at least one level."""
    low, middle, high = np.quantile(levels, [0.25, 0.5, 0.75]).tolist()
    return max(middle, 1), max(high - low, 1)


def _empty_share(values: Array) -> float:
    return np.count_nonzero(values < _EMPTY) / max(len(values), 1)


def _typical_grey(seen: dict[str, Array]) -> float:
    """The middle one of three kinds of grey matter, since a shrunken cortex is mixed with CSF."""
    kinds = [seen[name] for name in ("cortex", "cerebellum", "limbic")]
    shown = [levels for levels in kinds if len(levels) >= _FEWEST_POINTS] or [seen["grey"]]
    return float(np.median([np.median(levels) for levels in shown]))


def _information(priors: Array, densities: Array) -> float:
    priors = priors / priors.sum(axis=1, keepdims=True) + 1e-3
    foretold = np.einsum("nk,nk->n", priors, densities)
    return float(np.log(foretold / np.einsum("k,nk->n", priors.mean(axis=0), densities)).mean())


def _unseen(overview: Overview, warp: Warp, atlas: Atlas) -> float:
    back = np.linalg.inv(np.vstack([warp.matrix, [0, 0, 0, 1]]) @ overview.affine)
    indices = np.einsum("ij,nj->ni", back[:3, :3], atlas.brain) + back[:3, 3] + 0.5
    return float(((indices < 0) | (indices > overview.values.shape)).any(axis=1).mean())
