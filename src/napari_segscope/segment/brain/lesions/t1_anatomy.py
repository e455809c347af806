"""The structures of a T1, brought onto the FLAIR of the same session."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.interpolation import resampled
from napari_segscope.geometry.registration import rigid_fit
from napari_segscope.geometry.scan import Scan
from napari_segscope.segment.brain.anatomy import STRUCTURES, UNPARTED_BRAIN_ID, Matter
from napari_segscope.segment.brain.lesions.normalising import NormalisedFlair
from napari_segscope.segment.brain.structures import structures

# The CSF of the two scans must overlap by this Dice coefficient. Scans of one person give 0.72 to
# 0.83, and those of two people at most 0.53.
_LEAST_CSF_OVERLAP = 0.6

_CSF_IDS = [
    label for each in STRUCTURES if each.matter < Matter.CORTEX for label in (each.left, each.right)
]


@dataclass(frozen=True, eq=False)
class T1Anatomy:
    """FreeSurfer's ids on the FLAIR's grid, or the reason that there are none."""

    labels: Array | None
    fault: str = ""

    @classmethod
    def of(cls, t1: Scan, flair: Scan) -> Self:
        """The T1 is registered rigidly, since heads move between scans."""
        try:
            with noting():  # What concerns the T1's volumes does not concern the lesions.
                found = structures(t1)
            if found.report["contrast"] != "T1":
                return cls(None, f"It looks like a {found.report['contrast']}.")
            if UNPARTED_BRAIN_ID in found.named_classes:
                return cls(None, "It does not part grey from white matter.")
            motion = rigid_fit(t1, flair)
            moved = replace(t1.with_data(found.labels), affine=np.linalg.solve(motion, t1.affine))
            return cls(resampled(moved, flair, blend=False).data)
        except SegscopeError as error:
            return cls(None, str(error))

    def within(self, flair: NormalisedFlair) -> Self:
        """Cut to the FLAIR's box, if it shows the same ventricles and sulci."""
        if self.labels is None:
            return self
        labels = np.ascontiguousarray(flair.box.crop(self.labels))
        in_both = flair.inside & (labels > 0)
        by_t1 = np.isin(labels[in_both], _CSF_IDS)
        by_flair = flair.is_dark[in_both]
        overlap = 2 * np.sum(by_t1 & by_flair) / max(by_t1.sum() + by_flair.sum(), 1)
        if overlap < _LEAST_CSF_OVERLAP:
            return type(self)(None, "Its ventricles and sulci are not those of the FLAIR.")
        return type(self)(labels)
