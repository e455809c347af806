"""SLIC and its relatives, which make a given number of superpixels."""

from typing import Annotated

from annotated_types import Ge, Gt, Le
from typing_extensions import Doc

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import (
    Basic,
    ChannelAxis,
    Image,
    Mask,
    MaxIterations,
    Spacing,
)
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.superpixels.clustering import Colours, Similarity
from napari_segscope.superpixels.complexity import count_from_entropy, quantise_colours
from napari_segscope.superpixels.pipeline import make_superpixels
from napari_segscope.superpixels.result import Superpixels
from napari_segscope.superpixels.similarity import (
    AdaptiveSimilarity,
    LscSimilarity,
    SlicoSimilarity,
)

# SLICO starts every centre with this compactness, which is SLIC's default.
_FIRST_COMPACTNESS = 10.0

SegmentCount = Annotated[
    int, Ge(1), Basic(), Doc("How many superpixels to make; in a stack or series, for each frame.")
]
Compactness = Annotated[
    float,
    Gt(0),
    Basic(),
    Doc(
        "Higher gives squarer superpixels, lower follows fainter edges. It is the colour "
        "difference that counts as much as a superpixel's width; black and white differ by 100."
    ),
]
Smoothing = Annotated[
    int,
    Ge(0),
    Le(20),
    Doc("Rounds of edge-keeping smoothing beforehand. Raise it for a very noisy image."),
]
SliceAxis = Annotated[
    int | None,
    Doc(
        "Divide each slice along this axis by itself, in place of making supervoxels. The first "
        "axis of a 4D image is always treated so."
    ),
]


@declared
def slic(
    image: Image,
    n_segments: SegmentCount = 300,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: SliceAxis = None,
    compactness: Compactness = 10.0,
    smoothing: Smoothing = 1,
    max_iterations: MaxIterations = 10,
) -> Superpixels:
    """Cut the image into compact regions of like colour.

    k-means on Lab colour and position, in which each centre looks only one cell's side S around
    it. A pixel's cost is (colour distance / compactness)^2 + (distance in space / S)^2.

    Departures: the image is lightly smoothed first; the centres are fitted on a lattice of some
    dozens of pixels a cell, and only the last pass assigns every pixel; and the `n_segments`
    largest connected pieces are kept, each other piece joining the neighbour nearest in colour.

    References
    ----------
    Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods", 2012.

    Examples
    --------
    >>> slic([[0, 0, 9, 9, 9], [0, 0, 0, 9, 9]], n_segments=2).labels.tolist()
    [[1, 1, 2, 2, 2], [1, 1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis)
    similarity = Similarity(compactness)
    return make_superpixels(prepared, n_segments, lambda *_: similarity, smoothing, max_iterations)


@declared
def slico(
    image: Image,
    n_segments: SegmentCount = 300,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: SliceAxis = None,
    smoothing: Smoothing = 1,
    max_iterations: MaxIterations = 10,
) -> Superpixels:
    """Cut the image into regions that are as regular in texture as on flat ground.

    `slic` with no compactness to choose: each centre's starts at 10, and grows to the largest
    colour distance that it has met among its pixels. The departures are those of `slic`.

    References
    ----------
    Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods", 2012.

    Examples
    --------
    >>> slico([[0, 0, 9, 9, 9], [0, 0, 0, 9, 9]], n_segments=2).labels.tolist()
    [[1, 1, 2, 2, 2], [1, 1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis)
    similarity = SlicoSimilarity(_FIRST_COMPACTNESS)
    return make_superpixels(prepared, n_segments, lambda *_: similarity, smoothing, max_iterations)


@declared
def lsc(
    image: Image,
    n_segments: SegmentCount = 300,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: SliceAxis = None,
    compactness: Compactness = 0.075,
    smoothing: Smoothing = 1,
    max_iterations: MaxIterations = 10,
) -> Superpixels:
    """Cut the image into regions that approximate a normalised cut.

    Linear spectral clustering maps each colour channel and each coordinate onto a circle, and runs
    weighted k-means there. A channel that is not a colour is treated as lightness is. The
    departures are those of `slic`.

    Parameters
    ----------
    compactness
        The weight of position against that of lightness. Higher gives squarer superpixels.

    References
    ----------
    Li and Chen, "Superpixel segmentation using linear spectral clustering", 2015.

    Examples
    --------
    >>> lsc([[0, 0, 9, 9, 9], [0, 0, 0, 9, 9]], n_segments=2).labels.tolist()
    [[1, 1, 2, 2, 2], [1, 1, 1, 2, 2]]
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis)
    similarity = LscSimilarity(compactness, prepared.colour)
    return make_superpixels(
        prepared, n_segments, lambda *_: similarity, smoothing, max_iterations, keep_colours=False
    )


@declared
def adaptive_slic(
    image: Image,
    n_segments: Annotated[Annotated[int, Ge(1)] | None, Basic()] = None,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: SliceAxis = None,
    compactness: Compactness = 4.0,
    uneven_levels: bool = True,
    pearson: bool = True,
    texture_filter: bool = True,
    texture_limit: Annotated[float, Ge(0), Le(3)] = 0.1,
    colour_merge: bool = True,
    smoothing: Smoothing = 1,
    max_iterations: MaxIterations = 10,
) -> Superpixels:
    """Cut the image into regions that follow its edges closely, as many as it needs.

    Colours are quantised unevenly, and their entropy sets the count. A pixel joins the centre
    that it correlates with best, and moves that centre only if their textures agree.

    Departures, besides those of `slic`: the paper correlates (L, a, b, x, y), which depends on
    where the origin is. Here (L, a, b, 50, -50) is correlated, which works for grey too, and
    position is weighed as in `slic`. The colour merge is our addition, and brings most of the
    gain. The levels' edges and the formula for the count are our reading.

    Parameters
    ----------
    n_segments
        How many superpixels to make. By default it follows the image's size and complexity.
    uneven_levels
        Quantise most finely where most colours lie, for the count and the texture.
    pearson
        Compare colours by correlation, which forgives shading, in place of distance.
    texture_filter
        Leave pixels of another texture out when a centre is moved.
    texture_limit
        How far a pixel's homogeneity and correlation may lie from those at its centre.
    colour_merge
        Start with three times as many, and merge neighbours by colour, size and shared border.

    References
    ----------
    Liang, Wang and Cui, "Adaptive SLIC superpixel segmentation algorithm based on Pearson
    correlation coefficient", 2024.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> adaptive_slic(astronaut(), n_segments=200).count
    200
    """
    prepared = PreparedImage(image, mask, spacing, channel_axis, stack_axis)
    count = n_segments or count_from_entropy(prepared, uneven_levels)

    def similarity_of(colours: Colours, block: Block) -> Similarity:
        levels = (
            quantise_colours(colours(), block.colour, uneven_levels) if texture_filter else None
        )
        return AdaptiveSimilarity(compactness, pearson, levels, block.inside, texture_limit)

    result = make_superpixels(
        prepared, count, similarity_of, smoothing, max_iterations, colour_merge=colour_merge
    )
    result.report["parameters"] = {"n_segments": count}
    return result
