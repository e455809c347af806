"""Scores of how well the labels, painted with their class means, reproduce the image."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box, bounding_box, box_shape, overlap, relative
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array, ChannelAxis, Image, Labels, Mask
from napari_segscope.core.pool import run_each
from napari_segscope.metrics.inputs import DataRange, OptionalTruth, Value
from napari_segscope.metrics.intensities import Intensities, Regions
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.contingency import Contingency

# The Gaussian window, in pixels, and the two constants of SSIM are those of Wang et al. (2004).
_SIGMA = 1.5
_RADIUS = 5
_GAUSSIAN = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2)
_GAUSSIAN /= _GAUSSIAN.sum()
_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
# SSIM works on tiles of about this many pixels, whose five fields stay in the processor's cache.
_TILE_PIXELS = 40_000


@declared
def snr(
    labels: Labels,
    image: Image,
    truth: OptionalTruth = None,
    *,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """How far, in decibels, the image stands above what the class means leave unexplained.

    10 log10(sum f^2 / sum (f - g)^2), where g is the labels painted with their means in the image,
    0 too, and f is the image or the reference painted so. This form is our reading of the mixture
    paper. A perfect fit is infinite.

    Examples
    --------
    >>> snr([[1, 1, 2, 2]], [[1, 3, 1, 3]])  # doctest: +ELLIPSIS
    6.98...
    """
    scoring = Scoring.of(labels, truth, image=image, mask=mask, channel_axis=channel_axis)
    return _against_image_or_truth(scoring, _snr)


@declared
def ssim(
    labels: Labels,
    image: Image,
    truth: OptionalTruth = None,
    *,
    data_range: DataRange = None,
    mask: Mask = None,
    channel_axis: ChannelAxis = "auto",
) -> Value:
    """The structural similarity of the image and the labels painted with their class means.

    It compares the same two images as `snr`, with Wang's settings: a Gaussian window of sigma 1.5
    pixels, and a margin of 5 left out. That is scikit-image's value. Unlike there, a window sees
    only what is inside the mask, and an axis shorter than 11 pixels keeps its margin.

    References
    ----------
    Wang, Bovik, Sheikh and Simoncelli, "Image quality assessment: from error visibility to
    structural similarity", 2004.

    Examples
    --------
    >>> ssim([[1, 1, 2, 2]], [[10, 10, 90, 90]])
    1.0
    """
    scoring = Scoring.of(labels, truth, image=image, mask=mask, channel_axis=channel_axis)
    scoring.window.require_one_frame()
    gain = scoring.intensities.gain(data_range)
    return _against_image_or_truth(scoring, lambda image, true: _ssim(image, true, gain))


def _against_image_or_truth(
    scoring: Scoring, score: Callable[[Intensities, Regions | None], float]
) -> float:
    """Score against the image or, where there are references, against each painted reference."""
    intensities = scoring.intensities
    if not scoring.comparisons:
        return score(intensities, None)
    return scoring.mean(lambda each: score(intensities, intensities.regions_of(each.truth)))


def _snr(intensities: Intensities, true: Regions | None) -> float:
    found = intensities.classes
    if true is None:
        noise = found.errors.sum()
        signal = noise + (found.sizes * found.means**2).sum()
    else:
        table = Contingency.of(found.index, true.index, intensities.inside)
        differences = found.means[:, table.rows] - true.means[:, table.columns]
        noise = (table.counts * differences**2).sum()
        signal = (true.sizes * true.means**2).sum()
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf


def _ssim(intensities: Intensities, true: Regions | None, gain: float) -> float:
    """Average SSIM over the scored pixels and the channels, tile by tile."""
    inside = intensities.inside[0]
    whole = bounding_box(intensities.inside)[1:]
    margins = [_RADIUS if length > 2 * _RADIUS else 0 for length in box_shape(whole)]
    scored = _grown(whole, [-margin for margin in margins])
    if not inside[scored].any():
        # A mask that is shaped like a frame lies wholly in the margin.
        scored = whole
    n_axes = sum(length > 1 for length in box_shape(whole))
    side = round(_TILE_PIXELS ** (1 / max(n_axes, 1)))
    cuts = []
    for axis in scored:
        starts = range(axis.start, axis.stop, side)
        cuts.append([slice(start, min(start + side, axis.stop)) for start in starts])
    tiles = [tile for tile in itertools.product(*cuts) if inside[tile].any()]
    total = sum(run_each(lambda tile: _ssim_of_tile(intensities, true, gain, tile, whole), tiles))
    count = np.count_nonzero(inside[scored]) * len(intensities.channels)
    return float(np.clip(total / count, -1, 1))


def _ssim_of_tile(
    intensities: Intensities, true: Regions | None, gain: float, tile: Box, whole: Box
) -> float:
    """Sum SSIM over the pixels of one tile. Windows see nothing outside the box `whole`."""
    inside = intensities.inside[0]
    found = intensities.classes
    halo = [_RADIUS if length > 1 else 0 for length in box_shape(whole)]
    padded = _grown(tile, halo)
    box = overlap(padded, whole)
    shape = box_shape(padded)
    strides = [math.prod(shape[axis + 1 :]) for axis in np.flatnonzero(halo)]
    # `_products` says what the five fields hold.
    fields = np.zeros((5, *shape))
    flat = fields.reshape(5, -1)
    filled = fields[:, *relative(box, padded)]
    # The sum of a window is stored at its first corner, so the counted pixels move there too.
    counted = np.zeros(shape, bool)
    counted[relative(tile, tile)] = inside[tile]
    mask = inside[box]
    filled[4] = mask
    weights = flat[4]
    if box != padded or not mask.all():
        weights = _blurred(weights, strides)
    total = 0.0
    for index, channel in enumerate(intensities.channels):
        given = channel[0][box] if true is None else true.means[index].take(true.index[0][box])
        filled[0] = np.where(mask, given, 0)
        filled[1] = found.means[index].take(found.index[0][box])
        _products(flat, float(gain))
        f, g, products, squared_errors = (_blurred(field, strides) for field in flat[:4])
        total += _summed_similarity(weights, f, g, products, squared_errors, counted.reshape(-1))
    return total


def _grown(box: Box, margins: list[int]) -> Box:
    pairs = zip(box, margins, strict=True)
    return tuple(slice(side.start - margin, side.stop + margin) for side, margin in pairs)


def _blurred(field: Array, strides: list[int]) -> Array:
    """Filter a flattened tile with the Gaussian window, along the axis of each stride.

    The sum of a window is stored at its first corner, so the result is shorter than the tile.
    """
    for stride in strides:
        blurred = np.empty(len(field) - 2 * _RADIUS * stride)
        _blur(field, stride, blurred)
        field = blurred
    return field


@kernel
def _blur(line: Array, stride: int, blurred: Array) -> None:
    """Filter along one axis. Unlike in `ndimage.blur`, the compiler can unroll these taps."""
    for i in range(len(blurred)):
        total = 0.0
        for tap in range(2 * _RADIUS + 1):
            total += _GAUSSIAN[tap] * line[np.uint64(i + tap * stride)]
        blurred[i] = total


@kernel
def _products(fields: Array, gain: float) -> None:
    """Scale the two images f and g in rows 0 and 1, and fill rows 2 and 3 with f g and (f - g)^2.

    Row 4 is the mask.
    """
    for i in range(fields.shape[1]):
        f = fields[0, i] * gain
        g = fields[1, i] * gain * fields[4, i]
        fields[0, i] = f
        fields[1, i] = g
        fields[2, i] = f * g
        fields[3, i] = (f - g) * (f - g)


@kernel
def _summed_similarity(
    weights: Array,
    f_sums: Array,
    g_sums: Array,
    products: Array,
    squared_errors: Array,
    counted: Array,
) -> float:
    """Sum SSIM over the counted windows, from their sums of 1, f, g, f g and (f - g)^2."""
    total = 0.0
    for i in range(len(f_sums)):
        if counted[i]:
            f = f_sums[i] / weights[i]
            g = g_sums[i] / weights[i]
            covariance = products[i] / weights[i] - f * g
            shift = (f - g) * (f - g)
            # Each factor is written as 1 - a loss, so that equal images give exactly 1.
            error_variance = squared_errors[i] / weights[i] - shift
            luminance = 1 - shift / (f * f + g * g + _C1)
            total += luminance * (1 - error_variance / (error_variance + 2 * covariance + _C2))
    return total
