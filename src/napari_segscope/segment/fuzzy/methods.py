"""Fuzzy c-means, and its variants for noisy images and for classes of unequal size."""

from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Ge, Le
from pydantic import BeforeValidator
from typing_extensions import Doc

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import (
    Background,
    Basic,
    ChannelAxis,
    ClassCount,
    Fuzziness,
    Image,
    Mask,
    MaxIterations,
    Scribbles,
    Spacing,
    StackAxis,
    Tolerance,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.segment.fuzzy.cmeans import CMeans, by_integrity, by_size
from napari_segscope.segment.fuzzy.similarity_filter import FilteredModel, SimilarityFilter
from napari_segscope.segment.points import Points
from napari_segscope.segment.result import Segmentation

_prepare = partial(PreparedImage, blockwise=True, is_real_outlier=crack_like)


def _flat(centres: Any) -> Any:
    """Flatten a nested list of centres, and return anything else unchanged."""
    return np.hstack(centres).tolist() if isinstance(centres, list | tuple) and centres else centres


Centres = Annotated[
    tuple[float, ...] | None,
    BeforeValidator(_flat),
    Doc(
        "The centres to start from, in the image's units: a value for each class, or with several "
        "channels one class's values after another's. By default they are chosen from the image."
    ),
]
Window = Annotated[
    Literal[1, 3, 5, 7, 9, 11] | None,
    Basic(),
    Doc(
        "The filter's width in pixels along the finest axis; 1 is no filter. If automatic, it "
        "follows the image's noise."
    ),
]
SpatialScale = Annotated[
    float, Ge(0.1), Doc("The distance in pixels over which a neighbour's weight falls (lambda_s).")
]
GreyScale = Annotated[
    float, Ge(0.1), Doc("The larger, the more a neighbour of another grey counts (lambda_g).")
]
LeastCondition = Annotated[
    float,
    Ge(0),
    Le(1),
    Doc(
        "The lowest condition value that a large class gets. 0 is the published rule, under which "
        "the smaller of two classes can shrink to nothing; 1 ignores the sizes."
    ),
]


@declared
def fcm(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    centres: Centres = None,
    fuzziness: Fuzziness = 2.0,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 100,
) -> Segmentation:
    """Share each pixel between classes by its distance to their centres.

    A grey image is fitted on its histogram of 4,096 levels, any other on a fixed sample of about
    32,000 pixels. The start is that of `kmeans`, and the fit stops once no centre moves by more
    than `tolerance` of the image's range. The report holds the final `centres`, and under `passes`
    the centres, class sizes and condition values of every pass.

    References
    ----------
    Bezdek, "Pattern recognition with fuzzy objective function algorithms", 1981.

    Examples
    --------
    >>> result = fcm([[0, 1, 9], [1, 8, 9]], n_classes=2)
    >>> result.labels.tolist(), np.round(result.report["centres"], 1).tolist()
    ([[1, 1, 2], [1, 2, 2]], [0.7, 8.7])
    """
    prepared = _prepare(image, mask, spacing, channel_axis, stack_axis, scribbles)
    cmeans = CMeans(n_classes, centres, fuzziness, tolerance, max_iterations)
    return _segment(prepared, cmeans, background)


@declared
def fgfcm(
    image: Image,
    n_classes: ClassCount = 3,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    window: Window = 3,
    spatial_scale: SpatialScale = 3.0,
    grey_scale: GreyScale = 6.0,
    centres: Centres = None,
    fuzziness: Fuzziness = 2.0,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 100,
) -> Segmentation:
    """Smooth the noise away, then run fuzzy c-means on the grey levels.

    Each pixel becomes the mean of its neighbours, weighted by how near and how alike they are.
    Neighbours outside the image or the mask are left out. It uses the luminance of colours, and
    the first of other channels.

    References
    ----------
    Cai, Chen and Zhang, "Fast and robust fuzzy c-means clustering algorithms incorporating local
    information for image segmentation", 2007.

    Examples
    --------
    >>> speckled = np.repeat([[0, 9, 0, 0, 9, 9, 9]], 3, axis=0)
    >>> speckled[::2, 1] = 0
    >>> fgfcm(speckled, n_classes=2).labels[1].tolist()
    [1, 1, 1, 1, 2, 2, 2]
    """
    prepared = _prepare(image, mask, spacing, channel_axis, stack_axis, scribbles)
    cmeans = CMeans(n_classes, centres, fuzziness, tolerance, max_iterations)
    similarity = SimilarityFilter.of(prepared, n_classes, window, spatial_scale, grey_scale)
    return _segment_filtered(prepared, similarity, cmeans, background)


@declared
def csi_fcm(
    image: Image,
    n_classes: ClassCount = 2,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    least_condition: LeastCondition = 0.5,
    centres: Centres = None,
    fuzziness: Fuzziness = 2.0,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 100,
) -> Segmentation:
    """Fuzzy c-means in which the pixels of a large class count for less.

    In each pass, a pixel's memberships are scaled by a condition value that falls with the size
    of its class, so that a large class does not draw a small one's centre towards it. Unlike in
    the paper, that value has a floor. A grey image starts from evenly spread centres, moved to
    the means of their pixels. The memberships of the result are the unscaled ones, which sum to 1.

    References
    ----------
    Noordam, van den Broek and Buydens, "Multivariate image segmentation with cluster size
    insensitive fuzzy c-means", 2002.

    Examples
    --------
    >>> csi_fcm([[0, 1, 2, 3, 2], [1, 2, 9, 1, 0]]).labels.tolist()
    [[1, 1, 1, 1, 1], [1, 1, 2, 1, 1]]
    """
    prepared = _prepare(image, mask, spacing, channel_axis, stack_axis, scribbles)
    condition = partial(by_size, least_condition)
    cmeans = CMeans(n_classes, centres, fuzziness, tolerance, max_iterations, condition)
    return _segment(prepared, cmeans, background)


@declared
def siib_fcm(
    image: Image,
    n_classes: ClassCount = 2,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    least_condition: LeastCondition = 0.5,
    centres: Centres = None,
    fuzziness: Fuzziness = 2.0,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 100,
) -> Segmentation:
    """Size-insensitive fuzzy c-means that also weighs how compact and pure each class is.

    The condition values of `csi_fcm`, floor included, are raised for the pixels that clearly
    belong to a class of low integrity. Labels and memberships of the result are the unscaled ones.

    References
    ----------
    Lin, Huang, Kuo and Lai, "A size-insensitive integrity-based fuzzy c-means method for data
    clustering", 2014.

    Examples
    --------
    >>> siib_fcm([[0, 1, 2, 3, 2], [1, 2, 9, 1, 0]]).labels.tolist()
    [[1, 1, 1, 1, 1], [1, 1, 2, 1, 1]]
    """
    prepared = _prepare(image, mask, spacing, channel_axis, stack_axis, scribbles)
    condition = partial(by_integrity, least_condition)
    cmeans = CMeans(n_classes, centres, fuzziness, tolerance, max_iterations, condition)
    return _segment(prepared, cmeans, background)


@declared
def fast_fcm(
    image: Image,
    n_classes: ClassCount = 2,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    scribbles: Scribbles = None,
    background: Background = None,
    window: Window = None,
    spatial_scale: SpatialScale = 3.0,
    grey_scale: GreyScale = 6.0,
    least_condition: LeastCondition = 0.5,
    centres: Centres = None,
    fuzziness: Fuzziness = 2.0,
    tolerance: Tolerance = 1e-5,
    max_iterations: MaxIterations = 100,
) -> Segmentation:
    """Find classes of unequal size in a noisy image.

    The filter of `fgfcm`, then `csi_fcm` on the grey levels; that is our reading of the paper. It
    departs from it twice. The condition values have a floor. And the window follows the image's
    noise, down to no filter at all, so that a thin crack in a clean image survives. It uses the
    luminance of colours, and the first of other channels.

    References
    ----------
    Wang, Liu, Dong and Zhu, "A fast fuzzy c-means algorithm for segmenting non-destructive
    testing images" (in Chinese).

    Examples
    --------
    >>> from napari_segscope import samples
    >>> phantom = samples.four_class_phantom()
    >>> result = fast_fcm(samples.add_noise(phantom.image, "gaussian", 0.15), n_classes=4)
    >>> result.report["parameters"]["window"], bool((result.labels == phantom.truth).mean() > 0.98)
    (5, True)
    """
    prepared = _prepare(image, mask, spacing, channel_axis, stack_axis, scribbles)
    condition = partial(by_size, least_condition)
    cmeans = CMeans(n_classes, centres, fuzziness, tolerance, max_iterations, condition)
    similarity = SimilarityFilter.of(prepared, n_classes, window, spatial_scale, grey_scale)
    return _segment_filtered(prepared, similarity, cmeans, background)


def _segment(prepared: PreparedImage, cmeans: CMeans, background: str | int | None) -> Segmentation:
    model, report = cmeans.fit(prepared, Points.of(prepared, cmeans.n_classes))
    return Segmentation(prepared, model, background, report)


def _segment_filtered(
    prepared: PreparedImage,
    similarity: SimilarityFilter,
    cmeans: CMeans,
    background: str | int | None,
) -> Segmentation:
    model, report = cmeans.fit(prepared, similarity.points(prepared, cmeans.n_classes))
    report["parameters"] = {"window": similarity.window}
    return Segmentation(prepared, FilteredModel(similarity, model), background, report)
