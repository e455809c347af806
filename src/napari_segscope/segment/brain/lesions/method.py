"""White-matter lesions, from a FLAIR as it comes from the scanner."""

from functools import partial
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
from annotated_types import Ge, Le
from numpy.typing import ArrayLike

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import (
    Affine,
    Basic,
    ChannelAxis,
    Image,
    Mask,
    Pixels,
    SpacingInMm,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.head import first_volume
from napari_segscope.segment.brain.lesions.analysis import Analysis
from napari_segscope.segment.brain.lesions.normalising import NormalisedScan
from napari_segscope.segment.brain.lesions.result import Lesions
from napari_segscope.segment.brain.locating import require_head

_analyses: WeakKeyDictionary[Alignment, Analysis] = WeakKeyDictionary()


@declared
def lesions(
    image: Image,
    *,
    t1: Annotated[ArrayLike | None, Pixels("image", placed=True)] = None,
    sensitivity: Annotated[float, Ge(0), Le(1), Basic()] = 0.5,
    mask: Mask = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    affine: Affine = None,
) -> Lesions:
    """Find and number the white-matter lesions in a FLAIR of a head, raw or stripped.

    Each is periventricular, juxtacortical, deep or infratentorial. The FLAIR is the first channel,
    and must know its orientation.

    Parameters
    ----------
    t1
        A T1 of the same session, on any grid.
    sensitivity
        Higher finds fainter lesions and draws them wider, with more false alarms.
    mask
        The brain. Without one, it is found.

    Examples
    --------
    >>> from napari_segscope.samples import lesion_phantom
    >>> found = lesions(lesion_phantom(2).scan)
    >>> found.table["location"].mode().tolist()
    ['periventricular']
    """
    found, head = require_head(image, mask, spacing, channel_axis, affine)
    if head.verdict.contrast != "FLAIR":
        raise SegscopeError(
            f"Lesions are found on a FLAIR, and this scan looks like a {head.verdict.contrast}; "
            "choose the FLAIR of the same session."
        )
    if head.alignment not in _analyses:
        volume = np.asarray(first_volume(image, channel_axis))
        scan = NormalisedScan.of(volume, np.asarray(found.mask) != 0, np.array(affine), head)
        _analyses[head.alignment] = Analysis(scan)
    analysis = _analyses[head.alignment]
    scan = analysis.scan
    report = {
        "contrast": "FLAIR",
        "intracranial_ml": millilitres(np.count_nonzero(scan.inside) * scan.box.voxel_mm3),
        "brain_ml": millilitres(np.count_nonzero(scan.brightness > 0.6) * scan.box.voxel_mm3),
        "atlas_fit": head.verdict.information,
    }
    labels = scan.box.restore(analysis.lesions(sensitivity))
    prepare = partial(PreparedImage, image, found.mask, found.spacing, channel_axis)
    return Lesions(analysis, labels, report, prepare)
