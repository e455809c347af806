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

_SIGMA = 1.5
_RADIUS = 5
_BELL = np.exp(-0.5 * (np.arange(-_RADIUS, _RADIUS + 1) / _SIGMA) ** 2)
_BELL /= _BELL.sum()
_C1 = (0.01 * 255) ** 2
_C2 = (0.03 * 255) ** 2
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

    It compares the same two pictures as `snr`, with Wang's settings: a Gaussian window of sigma 1.5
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
        gaps = found.means[:, table.rows] - true.means[:, table.columns]
        noise = (table.counts * gaps**2).sum()
        signal = (true.sizes * true.means**2).sum()
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf


def _ssim(intensities: Intensities, true: Regions | None, gain: float) -> float:
    inside = intensities.inside[0]
    found = intensities.classes
    whole = bounding_box(intensities.inside)[1:]
    margins = [_RADIUS * (length > 2 * _RADIUS) for length in box_shape(whole)]
    scored = _grown(whole, [-margin for margin in margins])
    if not inside[scored].any():  # a mask like a frame
        scored = whole
    halo = [_RADIUS * (length > 1) for length in box_shape(whole)]
    side = round(_TILE_PIXELS ** (1 / max(sum(map(bool, halo)), 1)))
    cuts = [[slice(a, min(a + side, s.stop)) for a in range(s.start, s.stop, side)] for s in scored]
    tiles = [tile for tile in itertools.product(*cuts) if inside[tile].any()]

    def summed(tile: Box) -> float:
        padded = _grown(tile, halo)
        box = overlap(padded, whole)
        shape = box_shape(padded)
        fields = np.zeros((5, *shape))
        keep = inside[box]
        total = 0.0
        filled = fields[:, *relative(box, padded)]
        flat = fields.reshape(5, -1)
        strides = [math.prod(shape[axis + 1 :]) for axis in np.flatnonzero(halo)]
        # A window's sum lands on its first corner.
        counted = np.zeros(shape, bool)
        counted[relative(tile, tile)] = inside[tile]
        filled[4] = keep
        weights = flat[4]
        if box != padded or not keep.all():
            weights = _blurred(weights, strides)
        for c, channel in enumerate(intensities.channels):
            given = channel[0][box] if true is None else true.means[c].take(true.index[0][box])
            filled[0] = np.where(keep, given, 0)
            filled[1] = found.means[c].take(found.index[0][box])
            _products(flat, float(gain))
            f, g, products, gaps = (_blurred(field, strides) for field in flat[:4])
            total += _summed_similarity(weights, f, g, products, gaps, counted.reshape(-1))
        return total

    total = sum(run_each(summed, tiles))
    count = np.count_nonzero(inside[scored]) * len(intensities.channels)
    return float(np.clip(total / count, -1, 1))


def _grown(box: Box, margins: list[int]) -> Box:
    return tuple(slice(s.start - m, s.stop + m) for s, m in zip(box, margins, strict=True))


def _blurred(field: Array, strides: list[int]) -> Array:
    """A flat tile under the window. It gets shorter, as the last pixels begin no whole one."""
    for stride in strides:
        field, unblurred = np.empty(len(field) - 2 * _RADIUS * stride), field
        _blur(unblurred, stride, field)
    return field


@kernel
def _blur(line: Array, stride: int, blurred: Array) -> None:
    """The taps are known to the compiler, which unrolls them; `ndimage.blur` has to loop."""
    for i in range(len(blurred)):
        total = 0.0
        for tap in range(2 * _RADIUS + 1):
            total += _BELL[tap] * line[np.uint64(i + tap * stride)]
        blurred[i] = total


@kernel
def _products(fields: Array, gain: float) -> None:
    """Turn the rows f, g, any, any and mask into scaled f, g, f g and (f - g)^2."""
    for i in range(fields.shape[1]):
        f = fields[0, i] * gain
        g = fields[1, i] * gain * fields[4, i]
        fields[0, i] = f
        fields[1, i] = g
        fields[2, i] = f * g
        fields[3, i] = (f - g) * (f - g)


@kernel
def _summed_similarity(
    weights: Array, firsts: Array, seconds: Array, products: Array, gaps: Array, counted: Array
) -> float:
    """From each window's sums of 1, f, g, f g and (f - g)^2."""
    total = 0.0
    for i in range(len(firsts)):
        if counted[i]:
            f = firsts[i] / weights[i]
            g = seconds[i] / weights[i]
            covariance = products[i] / weights[i] - f * g
            shift = (f - g) * (f - g)
            # Each factor is written as 1 - a loss, so that equal pictures give exactly 1.
            unshared = gaps[i] / weights[i] - shift
            luminance = 1 - shift / (f * f + g * g + _C1)
            total += luminance * (1 - unshared / (unshared + 2 * covariance + _C2))
    return total
