"""Where a lesion lies, by the McDonald criteria."""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.segment.brain.anatomy import Matter
from napari_segscope.segment.brain.lesions.normalising import NormalisedScan

LOCATIONS = ("periventricular", "juxtacortical", "deep", "infratentorial")


def zones_of(scan: NormalisedScan) -> Array:
    """(3, X, Y, Z) bool: beside a ventricle, beside the cortex, and below the tentorium."""
    ventricle = (scan.fine(scan.priors[..., Matter.VENTRICLE]) > 0.1) & (scan.brightness < 0.6)
    below = scan.priors[..., [Matter.BRAINSTEM, Matter.CEREBELLAR_CORTEX]].sum(axis=-1)
    return np.stack(
        [
            box_maximum(ventricle.astype(np.float32), scan.box.steps, 7) > 0,
            scan.fine(scan.priors[..., Matter.CORTEX]) > 0.5,
            scan.fine(below) > 0.3,
        ]
    )


def locations_of(zones: Array, voxels: Array, rows: Array, count: int) -> Array:
    """The location of each of `count` lesions, given (3, N) voxels and the lesion of each."""
    voxels = voxels.clip(0, np.array(zones.shape[1:])[:, None] - 1)
    ventricle, cortex, below = (np.bincount(rows, zone[*voxels], count) for zone in zones)
    is_below = 2 * below > np.bincount(rows, minlength=count)
    names = ["infratentorial", "periventricular", "juxtacortical"]
    return np.select([is_below, ventricle > 0, cortex > 0], names, "deep")
