"""Scores of how even the image is within each region. They need no reference.

Label 0 is a region like any other, or leaving the hard pixels unlabelled would improve the score.
A mask is the way to leave pixels out.
"""

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.parameters import Array, ChannelAxis, Image, Labels, Mask
from napari_segscope.metrics.inputs import DataRange, Value
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency


@declared
def nonuniformity(
    labels: Labels,
    image: Image,
    *,
    count_ground: bool = False,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """The share of the image's variance that is left within the classes.

    With one label on a background of 0 it is the thresholding formula, which uses the foreground
    alone. Otherwise every class counts, 0 too. Channels are summed. A constant image scores 0.

    Parameters
    ----------
    count_ground
        Count the background of a single label too, as in results that number both classes.

    References
    ----------
    Levine and Nazif, "Dynamic measurement of computer generated image segmentations", 1985.

    Examples
    --------
    >>> nonuniformity([[1, 1, 2, 2]], [[0, 2, 4, 6]])
    0.2
    """
    intensities = Scoring.of(labels, image=image, mask=mask, channel_axis=channel_axis).intensities
    classes = intensities.classes
    ids = intensities.class_ids
    # Subtracting one mean first keeps the precision where the values are large and close together.
    offsets = classes.means - classes.means[:, :1]
    offsets -= np.average(offsets, axis=1, weights=classes.sizes, keepdims=True)
    total = classes.errors.sum() + (classes.sizes * offsets**2).sum()
    within = classes.errors[ids != 0] if len(ids) == 2 and not count_ground else classes.errors
    return float(within.sum() / total) if total else 0.0


@declared
def liu_yang_f(
    labels: Labels,
    image: Image,
    *,
    data_range: DataRange = None,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """The colour error within connected regions, with a penalty for their number.

    sqrt(R) / (1000 N) * sum(e^2 / sqrt(A)), over the R face-connected pieces of every label, 0
    too. A piece has A pixels and the summed squared error e^2, on a scale of 0 to 255.

    References
    ----------
    Liu and Yang, "Multiresolution color image segmentation", 1994.

    Examples
    --------
    >>> liu_yang_f([[1, 1, 1, 1]], [[0, 0, 20, 20]])
    0.05
    """
    scoring = Scoring.of(labels, image=image, mask=mask, channel_axis=channel_axis)
    areas, errors = _areas_and_errors(scoring, data_range)
    return float(np.sqrt(len(areas)) * (errors / np.sqrt(areas)).sum() / (1000 * areas.sum()))


@declared
def borsotti_q(
    labels: Labels,
    image: Image,
    *,
    data_range: DataRange = None,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """The colour error within connected regions, with a steep penalty for many small ones.

    sqrt(R) / (10000 N) * sum(e^2 / (1 + ln A) + (R(A) / A)^2), as for `liu_yang_f`, where R(A)
    pieces have the area A. That the logarithm is the natural one is our reading.

    References
    ----------
    Borsotti, Campadelli and Schettini, "Quantitative evaluation of color image segmentation
    results", 1998.

    Examples
    --------
    >>> borsotti_q([[1, 2, 1, 2]], [[0, 0, 20, 20]])
    0.0032
    """
    scoring = Scoring.of(labels, image=image, mask=mask, channel_axis=channel_axis)
    areas, errors = _areas_and_errors(scoring, data_range)
    distinct, repeats = np.unique(areas, return_counts=True)
    total = (errors / (1 + np.log(areas))).sum() + (repeats * (repeats / distinct) ** 2).sum()
    return float(np.sqrt(len(areas)) * total / (10_000 * areas.sum()))


@declared
def region_entropy(
    labels: Labels,
    image: Image,
    *,
    data_range: DataRange = None,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """The bits that it takes to name a pixel's region and then its grey level there.

    The entropy of the luminance, in 256 levels, within the face-connected pieces of every label,
    0 too, plus the entropy of their areas. Of channels that are not colours it takes the first.

    References
    ----------
    Zhang, Fritts and Goldman, "An entropy-based objective evaluation method for image
    segmentation", 2004.

    Examples
    --------
    >>> region_entropy([[1, 1, 2, 2]], [[5, 5, 6, 7]])
    1.5
    """
    intensities = Scoring.of(labels, image=image, mask=mask, channel_axis=channel_axis).intensities
    levels = intensities.grey_levels(data_range)
    table = Contingency.of(intensities.pieces.index, levels, intensities.inside)
    # The two terms add up to the joint entropy of region and level.
    return float((table.counts * np.log2(table.total / table.counts)).sum() / table.total)


def _areas_and_errors(scoring: Scoring, data_range: float | None) -> tuple[Array, Array]:
    """Return the area and the squared error, on a scale of 0 to 255, of each connected piece."""
    pieces = scoring.intensities.pieces
    return pieces.sizes, pieces.errors * scoring.intensities.gain(data_range) ** 2
