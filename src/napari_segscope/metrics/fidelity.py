"""Scores of how well the labels, painted with their class means, reproduce the image."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box, bounding_box, box_shape, overlap, relative
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array, ChannelAxis, Image, Labels, Mask
from napari_segscope.core.pool import run_chunks
from napari_segscope.metrics.inputs import DataRange, OptionalTruth, Value
from napari_segscope.metrics.intensities import Intensities, Regions
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.blur import inner_blur
from napari_segscope.ndimage.contingency import Contingency

_SIGMA, _RADIUS = 1.5, 5
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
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
        noise, signal = (table.counts * gaps**2).sum(), (true.sizes * true.means**2).sum()
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal else -math.inf


def _ssim(intensities: Intensities, true: Regions | None, gain: float) -> float:
    inside, found = intensities.inside[0], intensities.classes
    whole = bounding_box(intensities.inside)[1:]
    margins = [_RADIUS * (length > 2 * _RADIUS) for length in box_shape(whole)]
    scored = _grown(whole, [-margin for margin in margins])
    if not inside[scored].any():  # a mask like a frame
        scored = whole
    halo = [_RADIUS * (length > 1) for length in box_shape(whole)]
    side = round(_TILE_PIXELS ** (1 / max(sum(map(bool, halo)), 1)))
    cuts = [[slice(a, min(a + side, s.stop)) for a in range(s.start, s.stop, side)] for s in scored]
    tiles = [tile for tile in itertools.product(*cuts) if inside[tile].any()]

    def summed(number: int, _: int) -> float:
        padded = _grown(tiles[number], halo)
        box = overlap(padded, whole)
        axes, fields = np.flatnonzero(halo) + 1, np.zeros((4, *box_shape(padded)))
        filled, keep, total = fields[:, *relative(box, padded)], inside[box], 0.0
        scored = inside[tiles[number]].flatten()
        weights = np.ones(scored.size)
        if box != padded or not keep.all():
            filled[0] = keep
            weights = inner_blur(fields[:1], axes, _SIGMA).flatten()
        for c, channel in enumerate(intensities.channels):
            given = channel[0][box] if true is None else true.means[c].take(true.index[0][box])
            f = np.multiply(np.where(keep, given, 0), gain, dtype=np.float64)
            g = found.means[c].take(found.index[0][box]) * (keep * gain)
            filled[0], filled[1], filled[2], filled[3] = f, g, f * g, (f - g) ** 2
            sums = inner_blur(fields, axes, _SIGMA).reshape(4, -1)
            total += _summed_similarity(weights, sums, scored)
        return total

    total = sum(run_chunks(summed, len(tiles), 1))
    count = np.count_nonzero(inside[scored]) * len(intensities.channels)
    return float(np.clip(total / count, -1, 1))


def _grown(box: Box, margins: list[int]) -> Box:
    return tuple(slice(s.start - m, s.stop + m) for s, m in zip(box, margins, strict=True))


@kernel
def _summed_similarity(weights: Array, sums: Array, inside: Array) -> float:
    """`sums` holds each window's sums of f, g, f g and (f - g)^2."""
    total = 0.0
    for i in range(len(inside)):
        if inside[i]:
            f, g = sums[0, i] / weights[i], sums[1, i] / weights[i]
            covariance = sums[2, i] / weights[i] - f * g
            # Each factor is written as 1 - a loss, so that equal pictures give exactly 1.
            unshared = sums[3, i] / weights[i] - (f - g) ** 2
            luminance = 1 - (f - g) ** 2 / (f * f + g * g + _C1)
            total += luminance * (1 - unshared / (unshared + 2 * covariance + _C2))
    return total
