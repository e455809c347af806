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
from napari_segscope.segment.brain.voxels import Voxels
from napari_segscope.segment.brain.warp import Warp

_LEAST_EXTENTS_MM, _MOST_EXTENT_MM = (20, 90, 90), 700
_POINTS, _FEWEST_POINTS = 200_000, 30
_SURE = (
    (PARENCHYMA, 0.8),
    (GREY, 0.7),
    (WHITE, 0.85),
    (slice(Matter.BONE, Matter.MARROW), 0.5),
    (slice(Matter.SOFT_TISSUE, Matter.SKIN), 0.6),
    (INSIDE, 0.9),
)
"""The atlas is sure of these matters where they have at least this chance."""
_SIZES = (0.78, 1.28)
"""How far a head may be stretched against the atlas, along any axis."""
_LEAST_INFORMATION = 0.11
"""Real heads give 0.2 to 0.45. A knee, or a head with its axes mixed up, gives under 0.06."""
_FLAT, _MOST_UNEVENNESS, _LEAST_SKULL = 0.1, 0.35, 0.6
_UNLIKE = 0.3
"""A voxel that differs from the brain's brightness by this share of it is no brain."""
_LEAST_GREY_WHITE, _LEAST_SEPARATION, _LEAST_CSF = 0.07, 1.1, 0.04
_EMPTY = 0.04
_T2_CSF = 1.3
"""CSF is at least this much brighter than grey matter in a T2 scan, and less so in a PD scan."""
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
    grey_white: float
    separation: float
    """The difference between grey and white matter, in their standard deviations."""
    csf: float
    """How far CSF lies beyond both, less what noise would give."""
    contrast: str
    is_stripped: bool
    unseen: float
    """The share of the brain that lies beyond the scan."""

    @classmethod
    def of(cls, overview: Overview, alignment: Alignment, atlas: Atlas) -> Self | None:
        """None if this is no head: neither its inside nor its skull is as the atlas expects."""
        stretches, look = alignment.warp.stretches, alignment.appearance

        def sort(part: Voxels) -> list[Array]:
            """What the scan shows of each of `_SURE`."""
            places = alignment.warp(part.points)
            near = atlas.is_near(places, 14)
            places, values = places[near], part.values[near]
            priors, levels = atlas.matters.at(places), alignment.levels(values, places)
            *sure, scalp, inside = (
                np.einsum("nk->n", priors[:, matters]) > least for matters, least in _SURE
            )
            pairs = priors[inside, INSIDE], look.densities[levels[inside], INSIDE]
            return [*(levels[each] for each in sure), values[scalp], *pairs]

        parts = zip(*overview.drawn(_POINTS).map(sort), strict=True)
        *sure, bone, scalp, priors, densities = map(np.concatenate, parts)
        if min(map(len, (*sure, bone))) < _FEWEST_POINTS:
            return None
        (level, width), (grey, grey_width), (white, white_width) = map(_middle, sure)
        information = _information(priors, densities)
        # In a CT or a PD scan the brain is too even to tell much, but it fills a skull.
        unevenness, skull = width / level, np.mean(np.abs(bone / level - 1) > _UNLIKE)
        is_stripped = bool(2 * np.count_nonzero(scalp < _EMPTY) > len(scalp))
        # A stripped brain fills one any way round.
        most = _FLAT if is_stripped else _MOST_UNEVENNESS
        fills_a_skull = unevenness < most and skull - unevenness > _LEAST_SKULL
        has_size = _SIZES[0] < stretches.min() and stretches.max() < _SIZES[1]
        if not (has_size and (information > _LEAST_INFORMATION or fills_a_skull)):
            return None

        csf = look.means[Matter.CSF]
        beyond = max(min(grey, white) - csf, csf - max(grey, white))
        spread = np.hypot(grey_width, white_width) / np.sqrt(2) / _IQR_PER_SD
        return cls(
            information,
            abs(white - grey) / level,
            float(abs(white - grey) / spread),
            float(beyond - white_width / _IQR_PER_SD) / level,
            _contrast(csf, grey, white),
            is_stripped,
            _unseen(overview, alignment.warp, atlas),
        )

    @property
    def notes(self) -> list[str]:
        """What a reader of the volumes must know."""
        sentence = f"About {self.unseen:.0%} of the brain lies beyond the scan, and is not counted."
        return [sentence] * (self.unseen > _MOST_UNSEEN)

    @property
    def fault(self) -> str | None:
        """Why the scan cannot part the tissues, if it cannot."""
        is_blurred = self.separation < _LEAST_SEPARATION or self.information < _LEAST_INFORMATION
        if self.grey_white < _LEAST_GREY_WHITE or is_blurred:
            lost = ", too little for its noise" * (self.grey_white >= _LEAST_GREY_WHITE)
            return f"grey from white matter, which differ by {self.grey_white:.0%} here{lost}"
        return "CSF from brain, which are about as bright here" if self.csf < _LEAST_CSF else None

    def require_contrast(self) -> None:
        """Refuse to measure tissues that the scan does not show."""
        if self.fault:
            raise SegscopeError(
                f"This scan's contrast cannot part {self.fault}; use a T1 or T2 scan, or "
                "brain_mask for the outline alone."
            )


def _middle(levels: Array) -> tuple[float, float]:
    """The median, and the width of the middle half. Each is at least one level."""
    low, middle, high = np.quantile(levels, [0.25, 0.5, 0.75]).tolist()
    return max(middle, 1), max(high - low, 1)


def _information(priors: Array, densities: Array) -> float:
    priors = priors / priors.sum(axis=1, keepdims=True) + 1e-3
    foretold = np.einsum("nk,nk->n", priors, densities)
    return float(np.log(foretold / np.einsum("k,nk->n", priors.mean(axis=0), densities)).mean())


def _contrast(csf: float, grey: float, white: float) -> str:
    if white > grey:
        return "T1"
    return "FLAIR" if csf < white else "T2" if csf > _T2_CSF * grey else "PD"


def _unseen(overview: Overview, warp: Warp, atlas: Atlas) -> float:
    back = np.linalg.inv(np.vstack([warp.matrix, [0, 0, 0, 1]]) @ overview.affine)
    indices = np.einsum("ij,nj->ni", back[:3, :3], atlas.brain) + back[:3, 3] + 0.5
    return float(((indices < 0) | (indices > overview.values.shape)).any(axis=1).mean())
