"""White-matter lesions, from a FLAIR as it comes from the scanner."""

import math
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import ArrayLike

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory, require_shape
from napari_segscope.core.grid import Grid
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import (
    Affine,
    Basic,
    ChannelAxis,
    Image,
    Mask,
    Pixels,
    SpacingInMm,
)
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.segment.brain.head import first_volume
from napari_segscope.segment.brain.lesions.analysis import analysis_of
from napari_segscope.segment.brain.lesions.outlining import DEFAULT_SENSITIVITY
from napari_segscope.segment.brain.lesions.result import Lesions
from napari_segscope.segment.brain.locating import require_head

# About this much memory is needed for each voxel of the scan.
_BYTES_PER_VOXEL = 32


@declared
def lesions(
    image: Image,
    *,
    t1: Annotated[ArrayLike | None, Pixels("image", placed=True)] = None,
    sensitivity: Annotated[float, Ge(0), Le(1), Basic()] = DEFAULT_SENSITIVITY,
    mask: Mask = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    affine: Affine = None,
) -> Lesions:
    """Find and number the white-matter lesions in a FLAIR of a head, raw or stripped.

    The largest is number 1, and each is periventricular, juxtacortical, deep or infratentorial. The
    FLAIR is the first channel, and must know its orientation.

    Parameters
    ----------
    t1
        A T1 of the same session, on any grid. Its cortex and ventricles then give the locations.
        It does not change the lesions themselves.
    sensitivity
        Higher finds fainter lesions and draws them wider, with more false alarms.
    mask
        The brain. Without one, it is found.

    References
    ----------
    Van Leemput, Maes, Vandermeulen, Colchester and Suetens, "Automated segmentation of multiple
    sclerosis lesions by model outlier detection", 2001, for lesions as what a fitted atlas does not
    explain. Here two logistic regressions judge the bright spots.

    Examples
    --------
    >>> from napari_segscope.samples import lesion_phantom
    >>> found = lesions(lesion_phantom(2).scan)
    >>> found.table["location"].mode().tolist()
    ['periventricular']
    """
    volume = first_volume(image, channel_axis)
    if volume is None or affine is None:
        require_head(image, mask, spacing, channel_axis, affine)  # This names what is missing.
    assert volume is not None
    require_memory(_BYTES_PER_VOXEL * math.prod(volume.shape))
    flair = Scan.placed(np.asarray(volume), np.array(affine), name="the FLAIR")
    spacing = flair.spacing if spacing is None else spacing
    Grid.of(flair.shape, spacing, None)  # This refuses a spacing that does not suit the scan.
    is_masked_in = None if mask is None else np.abs(rounded_if_ids(np.asarray(mask))) > 0
    analysis = analysis_of(flair, is_masked_in, _placed(t1, flair))
    return Lesions(analysis, sensitivity, image, spacing, channel_axis)


def _placed(t1: Any, flair: Scan) -> Scan | None:
    """The T1 as a scan. One that does not know where it lies must have the FLAIR's grid."""
    if t1 is None:
        return None
    scan = as_scan(t1, None)
    volume = first_volume(scan.data, scan.channel_axis)
    if volume is None:
        raise SegscopeError("The T1 must be one volume of a head; choose another, or none.")
    affine = scan.layout.get("affine")
    if affine is None:
        require_shape("T1", volume.shape, flair.shape)
        affine = flair.affine
    return Scan.placed(np.asarray(volume), affine, name="The T1")
