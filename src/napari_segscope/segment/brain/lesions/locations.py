"""Where a lesion lies, by the McDonald criteria."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import STRUCTURES
from napari_segscope.segment.brain.lesions.normalising import NormalisedFlair

LOCATIONS = ("periventricular", "juxtacortical", "deep", "infratentorial")

# A lesion touches what lies within so many millimetres of one of its voxels' centres. A FLAIR
# needs more: voxels that mix lesion and CSF look like neither, and its cortex comes out thin.
_TOUCH_MM = 2.05
_TOUCH_IN_FLAIR_MM = 3.05
# A FLAIR hardly shows the cortex's inner border. Cortex is where the atlas makes it likely, or
# makes it possible within the cortex's thickness, in millimetres, of a sulcus.
_LIKELY_CORTEX = 0.6
_POSSIBLE_CORTEX = 0.3
_CORTEX_MM = 3.0
# A voxel with this chance of being lesion is no landmark, whatever it looks like in a T1.
_POSSIBLE_LESION = 0.15

_IDS = {each.name: (each.left, each.right) for each in STRUCTURES}


@dataclass(frozen=True, eq=False)
class Zones:
    """Masks over the brain's box, of the voxels that give a lesion its location."""

    at_ventricle: Array
    at_cortex: Array
    infratentorial: Array

    @classmethod
    def of(cls, flair: NormalisedFlair) -> Self:
        """By the FLAIR and the atlas."""
        prior = flair.atlas["cortex"]
        lines_a_sulcus = (prior > _POSSIBLE_CORTEX) & (flair.to_sulcus < _CORTEX_MM)
        to_cortex = flair.distance_to(lines_a_sulcus | (prior > _LIKELY_CORTEX))
        return cls(
            _touches(flair, flair.to_ventricle, _TOUCH_IN_FLAIR_MM),
            _touches(flair, to_cortex, _TOUCH_IN_FLAIR_MM),
            flair.atlas["infratentorial"] > flair.atlas["supratentorial"],
        )

    def with_structures(self, flair: NormalisedFlair, labels: Array, probability: Array) -> Self:
        """With the ventricles and the cortex of a T1's `structures`, as far as those reach."""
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
        """The location of each lesion, given (3, N) voxels and the lesion of each, from 0.

        A lesion that lies mostly below the tentorium is infratentorial. One that touches both a
        ventricle and the cortex is periventricular.
        """
        # What is painted beyond the box counts as at its side.
        flat = np.ravel_multi_index(tuple(voxels), self.at_cortex.shape, "clip")
        ventricle, cortex, below = (
            np.bincount(rows, zone.take(flat))
            for zone in (self.at_ventricle, self.at_cortex, self.infratentorial)
        )
        conditions = [2 * below > np.bincount(rows), ventricle > 0, cortex > 0]
        return np.select(conditions, ["infratentorial", "periventricular", "juxtacortical"], "deep")


def _touches(flair: NormalisedFlair, distances: Array, reach_mm: float = _TOUCH_MM) -> Array:
    """Neighbours within a slice touch, however large the voxels are."""
    in_plane_mm = sorted(flair.box.steps)[1]
    return np.asarray(distances <= max(reach_mm, 1.01 * in_plane_mm))
