"""Names where a lesion lies, by the McDonald criteria, from the FLAIR and any T1 beside it.

The limits were chosen by hand. Where values were measured on scans, the comments give them.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.registration import rigid_fit
from napari_segscope.geometry.resampling import resample_scan
from napari_segscope.geometry.scan import Scan
from napari_segscope.segment.brain.anatomy import MERGED_BRAIN_ID, STRUCTURES, AtlasClass
from napari_segscope.segment.brain.lesions.normalised_flair import NormalisedFlair
from napari_segscope.segment.brain.structures import structures

LOCATIONS = ("periventricular", "juxtacortical", "deep", "infratentorial")

# A lesion touches a structure that lies within this distance of the centre of one of its voxels.
# The distance is larger for structures found in a FLAIR. There, voxels that mix lesion and CSF look
# like neither, and the cortex comes out thin.
_TOUCH_MM = 2.05
_TOUCH_IN_FLAIR_MM = 3.05
# A FLAIR hardly shows the cortex's inner border. So a voxel is cortex if its prior exceeds the
# first value, or if it exceeds the second and the voxel lies within `_CORTEX_MM` of a sulcus.
_LIKELY_CORTEX = 0.6
_POSSIBLE_CORTEX = 0.3
_CORTEX_MM = 3.0
# A voxel with this probability of being lesion never counts as a T1's cortex or ventricle.
_POSSIBLE_LESION = 0.15

_IDS = {each.name: (each.left, each.right) for each in STRUCTURES}


# The CSF of the two scans must overlap by this Dice coefficient. Scans of one person give 0.72 to
# 0.83, and those of two people at most 0.53.
_MIN_CSF_OVERLAP = 0.6

_CSF_IDS = [
    label
    for each in STRUCTURES
    if each.atlas_class < AtlasClass.CORTEX
    for label in (each.left, each.right)
]
# The size of a voxel is multiplied by this, so that rounding does not put a neighbour out of reach.
_ROUNDING = 1.01


@dataclass(frozen=True, eq=False)
class LocationZones:
    """Masks over the brain's box, of the voxels that give a lesion its location."""

    at_ventricle: Array
    at_cortex: Array
    infratentorial: Array

    @classmethod
    def of(cls, flair: NormalisedFlair) -> Self:
        """Find the zones from the FLAIR and the atlas."""
        prior = flair.atlas["cortex"]
        lines_a_sulcus = (prior > _POSSIBLE_CORTEX) & (flair.to_sulcus < _CORTEX_MM)
        to_cortex = flair.distance_to(lines_a_sulcus | (prior > _LIKELY_CORTEX))
        return cls(
            _touches(flair, flair.to_ventricle, _TOUCH_IN_FLAIR_MM),
            _touches(flair, to_cortex, _TOUCH_IN_FLAIR_MM),
            flair.atlas["infratentorial"] > flair.atlas["supratentorial"],
        )

    def with_structures(self, flair: NormalisedFlair, labels: Array, probability: Array) -> Self:
        """Return the zones with the ventricles and cortex of a T1's labels, where those reach."""
        landmarks = np.where(probability < _POSSIBLE_LESION, labels, 0)
        ventricles = np.isin(landmarks, [*_IDS["Lateral-Ventricle"], *_IDS["Inf-Lat-Vent"]])
        cortex = np.isin(landmarks, _IDS["Cerebral-Cortex"])
        at_cortex = _touches(flair, flair.distance_to(cortex))
        return replace(
            self,
            at_ventricle=self.at_ventricle | _touches(flair, flair.distance_to(ventricles)),
            at_cortex=np.where(labels > 0, at_cortex, self.at_cortex),
        )

    def locations(self, voxels: Array, rows: Array) -> Array:
        """Return each lesion's location. `rows` gives the lesion, from 0, of each (3, N) voxel.

        A lesion that lies mostly below the tentorium is infratentorial. One that touches both a
        ventricle and the cortex is periventricular.
        """
        # A voxel that was painted beyond the box counts as the nearest voxel of the box.
        flat = np.ravel_multi_index(tuple(voxels), self.at_cortex.shape, "clip")
        ventricle, cortex, below = (
            np.bincount(rows, zone.take(flat))
            for zone in (self.at_ventricle, self.at_cortex, self.infratentorial)
        )
        conditions = [2 * below > np.bincount(rows), ventricle > 0, cortex > 0]
        return np.select(conditions, ["infratentorial", "periventricular", "juxtacortical"], "deep")


def _touches(flair: NormalisedFlair, distances: Array, reach_mm: float = _TOUCH_MM) -> Array:
    """Return which distances are within reach. Neighbours in a slice always are."""
    in_plane_mm = sorted(flair.box.steps)[1]
    return np.asarray(distances <= max(reach_mm, _ROUNDING * in_plane_mm))


@dataclass(frozen=True, eq=False)
class T1Anatomy:
    """FreeSurfer's ids on the FLAIR's grid, or the reason that there are none."""

    labels: Array | None
    fault: str = ""

    @classmethod
    def of(cls, t1: Scan, flair: Scan) -> Self:
        """Label a T1's structures, and bring them onto the FLAIR.

        The T1 is registered rigidly, since heads move between scans.
        """
        try:
            # The notes on the T1's volumes are dropped, since they do not concern the lesions.
            with noting():
                found = structures(t1)
            if found.report["contrast"] != "T1":
                return cls(None, f"It looks like a {found.report['contrast']}.")
            if MERGED_BRAIN_ID in found.named_classes:
                return cls(None, "It does not part grey from white matter.")
            motion = rigid_fit(t1, flair)
            moved = replace(t1.with_data(found.labels), affine=np.linalg.solve(motion, t1.affine))
            return cls(resample_scan(moved, flair, blend=False).data)
        except SegscopeError as error:
            return cls(None, str(error))

    def within(self, flair: NormalisedFlair) -> Self:
        """Crop the labels to the FLAIR's box, or reject them if their CSF is not the FLAIR's."""
        if self.labels is None:
            return self
        labels = np.ascontiguousarray(flair.box.crop(self.labels))
        in_both = flair.inside & (labels > 0)
        by_t1 = np.isin(labels[in_both], _CSF_IDS)
        by_flair = flair.is_dark[in_both]
        overlap = 2 * np.sum(by_t1 & by_flair) / max(by_t1.sum() + by_flair.sum(), 1)
        if overlap < _MIN_CSF_OVERLAP:
            return type(self)(None, "Its ventricles and sulci are not those of the FLAIR.")
        return type(self)(labels)
