"""Objects on an unevenly lit ground."""

from typing import Annotated, Literal

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Basic, ChannelAxis, Image, Mask, Spacing, StackAxis
from napari_segscope.core.picture import Picture
from napari_segscope.segment.found import Objects


@declared
def objects(
    image: Image,
    *,
    polarity: Annotated[Literal["bright", "dark"], Basic()] = "bright",
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
) -> Objects:
    """Find and number bright or dark objects.

    Parameters
    ----------
    polarity
        Whether the objects are brighter or darker than their ground.
    """
    picture = Picture(image, mask, spacing, channel_axis, stack_axis)
    sign = 1 if polarity == "bright" else -1
    parts, grounds, count = [], [], 0
    for block in picture.blocks:
        progress.report("Finding objects")
        smooth = ndimage.gaussian_filter(sign * block.grey, 1)
        ground = ndimage.grey_opening(smooth, size=[min(n, 61) for n in smooth.shape])
        height = smooth - ground
        labels, found = ndimage.label((height > threshold_otsu(height.ravel())) & block.inside)
        grounds.append(sign * ndimage.mean(ground, labels, np.arange(1, found + 1)))
        parts.append(np.where(labels, labels + count, 0))
        count += found
    return Objects(picture, parts, np.hstack(grounds), {"iterations": 1, "stopped": "finished"})
