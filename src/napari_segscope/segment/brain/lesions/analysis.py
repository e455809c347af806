"""All that is worked out once for a scan, whatever the sensitivity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.lesions.locations import zones_of
from napari_segscope.segment.brain.lesions.normalising import NormalisedScan
from napari_segscope.segment.brain.lesions.probability import lesion_probability


@dataclass(frozen=True, eq=False)
class Analysis:
    """A FLAIR's lesions at every sensitivity."""

    scan: NormalisedScan

    @cached_property
    def probability(self) -> Array:
        """Each voxel's chance of being lesion."""
        return lesion_probability(self.scan)

    @cached_property
    def zones(self) -> Array:
        """The anatomy behind the locations."""
        return zones_of(self.scan)

    def lesions(self, sensitivity: float) -> Array:
        """The numbered lesions in the box."""
        seed = 1 - sensitivity
        pieces, count = ndimage.label(self.probability > 0.4 * seed, np.ones((3, 3, 3)))
        keep = np.bincount(pieces[self.probability > seed], minlength=count + 1) > 0
        keep &= np.bincount(pieces.ravel()) * self.scan.box.voxel_mm3 >= 8
        keep[0] = False
        return np.asarray((np.cumsum(keep) * keep).astype(np.int32)[pieces])

    def clicked(self, voxel: Array) -> Array:
        """The (3, N) voxels of the lesion around a voxel of the box."""
        reach = np.ceil(10 / np.array(self.scan.box.steps)).astype(int)
        low = np.maximum(voxel - reach, 0)
        values = self.scan.brightness[tuple(map(slice, low, voxel + reach + 1))]
        at = tuple(voxel - low)
        pieces, _ = ndimage.label(values >= min((values[at] + 1) / 2, values[at]))
        return np.asarray(np.nonzero(pieces == pieces[at]) + low[:, None])
