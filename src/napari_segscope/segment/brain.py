"""Brain tissue from a noisy, unevenly lit MR scan."""

from typing import Annotated, Literal

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import (
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Image,
    Mask,
    Scribbles,
    SpacingInMm,
    StackAxis,
)
from napari_segscope.segment.nearest import kmeans
from napari_segscope.segment.result import Segmentation


@declared
def tissue(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    contrast: Annotated[Literal["T1", "T2", "PD"] | None, Basic()] = None,
    mask: Mask = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
) -> Segmentation:
    """Find CSF, grey and white matter in a skull-stripped MR scan.

    Parameters
    ----------
    contrast
        The kind of scan. It gives the classes their tissue names.
    """
    if mask is None:
        mask = (channels_first(np.asarray(image), channel_axis)[0] != 0).any(axis=0)
    return kmeans.__wrapped__(
        image,
        n_classes,
        mask=mask,
        spacing=spacing,
        channel_axis=channel_axis,
        stack_axis=stack_axis,
        scribbles=scribbles,
        background=background,
    )
