"""The superpixel methods that are asked for a count."""

from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt
from skimage import segmentation

from napari_segscope.core.colour import lab
from napari_segscope.core.connectivity import connected_pieces
from napari_segscope.core.declare import declared
from napari_segscope.core.graph import region_graph
from napari_segscope.core.merging import merge
from napari_segscope.core.parameters import Basic, ChannelAxis, Image, Mask, Spacing
from napari_segscope.core.picture import Picture
from napari_segscope.core.regions import region_sums
from napari_segscope.core.result import stop_report
from napari_segscope.superpixels.result import Superpixels


@declared
def slic(
    image: Image,
    n_segments: Annotated[int, Ge(1), Basic()] = 300,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    compactness: Annotated[float, Gt(0)] = 10.0,
) -> Superpixels:
    """Cut the image into compact regions of like colour.

    Parameters
    ----------
    n_segments
        How many superpixels to make.
    compactness
        Higher gives squarer superpixels.
    """
    picture = Picture(image, mask, spacing, channel_axis)
    parts, counts = [], []
    for block in picture.blocks:
        colours = lab(block)
        clusters = segmentation.slic(
            colours,
            int(n_segments * block.inside.size / max(block.inside.sum(), 1)),
            compactness / max(np.ptp(colours), 1),
            channel_axis=0,
            convert2lab=False,
            enforce_connectivity=False,
        )
        pieces, count = connected_pieces(clusters, block.inside)
        merges = merge(region_graph(pieces, count), region_sums(pieces, count, colours), n_segments)
        parts.append(merges.cut()[pieces])
        counts.append(merges.fewest)
    return Superpixels(picture, parts, counts, stop_report(10, False))
