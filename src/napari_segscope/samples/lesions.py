"""A FLAIR of a generated head, with lesions in its white matter."""

from typing import Literal

import numpy as np
from scipy import ndimage

from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.samples.head import DrawnHead, HeadSample
from napari_segscope.segment.brain.anatomy import AtlasClass

# Each lesion is a ball that is cut to the white matter. Its entry gives its location, a point near
# it (right, anterior, superior), and its radius. Lengths are in millimetres.
LESIONS = (
    ("periventricular", (-22, -32, 18), 8.0),
    ("periventricular", (20, 22, 12), 7.0),
    ("periventricular", (20, -12, 24), 6.0),
    ("juxtacortical", (-38, 20, 20), 5.5),
    ("juxtacortical", (34, -48, 34), 5.5),
    ("deep", (-26, -8, 38), 4.0),
    ("infratentorial", (4, -14, -40), 5.0),
)
# A lesion's signal is this multiple of that of white matter.
_RELATIVE_SIGNAL = {"FLAIR": 1.7, "T1": 0.75}
# The centre of a lesion that touches a ventricle or the cortex lies this share of its radius away.
_TOUCHING = 0.5
# Any other lesion lies at least this far from what it must not touch.
_CLEARANCE_MM = 4.0
# A smaller piece of ventricle is a stray, and does not count.
_MIN_VENTRICLE_MM3 = 2000


def lesion_phantom(
    voxel_size: float = 1.5,
    contrast: Literal["FLAIR", "T1"] = "FLAIR",
    noise: float = 4.0,
    field: float = 20.0,
    seed: int = 0,
) -> HeadSample:
    """A raw FLAIR of a whole head with seven lesions, and a number for each as its truth.

    Lesions 1 to 3 are periventricular, 4 and 5 juxtacortical, 6 is deep and 7 infratentorial. The
    head is that of `head_phantom` with the same seed, and is easier than a real one.

    Parameters
    ----------
    voxel_size
        In millimetres.
    contrast
        "T1" gives the T1 of the same session, in which the lesions are dark.
    noise
        The standard deviation of the Rician noise, in percent of white matter's brightness.
    field
        The range of the bias field over the brain, in percent.
    seed
        Chooses the pose, the shape, the folds and the noise.

    Returns
    -------
    HeadSample
        The `image`, its `truth`, `spacing` and `affine`, and the image as a `scan`.

    Examples
    --------
    >>> int(lesion_phantom(3).truth.max())
    7
    """
    head = DrawnHead(voxel_size, seed)
    signal = head.brightness(contrast)
    truth = _drawn_lesions(head)
    signal[truth > 0] *= _RELATIVE_SIGNAL.get(contrast, _RELATIVE_SIGNAL["FLAIR"])
    image = head.scanned(signal, contrast, noise, field)
    return HeadSample(image, truth, head.spacing, affine=head.affine, kind=Kind.OBJECTS)


def _drawn_lesions(head: DrawnHead) -> Array:
    """Return the uint8 number of the lesion in each voxel."""
    voxels = np.nonzero(head.atlas_classes >= AtlasClass.BRAINSTEM)
    points = np.transpose(voxels) @ head.affine[:3, :3].T + head.affine[:3, 3]
    # Stray voxels of CSF lie around the ventricles, and touching one of those does not count.
    pieces, _ = ndimage.label(head.atlas_classes == AtlasClass.VENTRICLE)
    is_large = np.bincount(pieces.ravel()) * np.prod(head.spacing) > _MIN_VENTRICLE_MM3
    is_ventricle = (pieces > 0) & is_large[pieces]
    is_cortex = head.atlas_classes == AtlasClass.CORTEX
    to_ventricle = ndimage.distance_transform_edt(~is_ventricle, head.spacing)[voxels]
    to_cortex = ndimage.distance_transform_edt(~is_cortex, head.spacing)[voxels]
    truth = np.zeros(head.atlas_classes.shape, np.uint8)
    for number, (location, near, radius) in enumerate(LESIONS, 1):
        # The misfit is how many millimetres each voxel is from being a centre that suits the
        # location.
        misfit = np.zeros(len(points))
        for touched, distances in ("periventricular", to_ventricle), ("juxtacortical", to_cortex):
            if location == touched:
                misfit += np.abs(distances - _TOUCHING * radius)
            elif location != "periventricular":
                misfit += np.maximum(radius + _CLEARANCE_MM - distances, 0)
        centre = points[np.argmin(np.linalg.norm(points - near, axis=1) + 10 * misfit)]
        is_inside = np.linalg.norm(points - centre, axis=1) <= radius
        truth[tuple(axis[is_inside] for axis in voxels)] = number
    return truth
