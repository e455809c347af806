"""Measures of a scan's quality. Some need only the image, and others also need its tissues.

The entropy focus criterion (EFC) is from Atkinson et al. (1997). CJV is the coefficient of joint
variation of grey and white matter.

A ghost is a faint, shifted copy of the image. A dip is the fraction by which one slice is darker or
brighter than its neighbours. The field is the bias field, a smooth drift in brightness.
"""

from contextlib import suppress
from itertools import product

import numpy as np
import scipy
from skimage.filters import threshold_otsu

from napari_segscope.core import lazy, pool, progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import channels_first
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import brightness
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.histogram import quantiles
from napari_segscope.ndimage.label_kinds import middle_box
from napari_segscope.segment.brain.tissue import tissue

Figures = dict[str, float]
"""Quality measures, by their names in `TITLES`."""

TITLES = {
    "noise": "Noise, SD",
    "noise_percent": "Noise, % of the signal",
    "ghosting_percent": "Ghosting, %",
    "slice_dip_percent": "Most uneven slice, %",
    "efc": "EFC",
    "cnr": "Contrast to noise",
    "cjv": "CJV",
    "field_percent": "Bias field, %",
}
"""The title of each measure, by its column in a study's table."""

# In an image with more pixels than this, only a box in the middle is measured.
_MAX_PIXELS = 2**24
# A slide gets a smaller box. That is enough in 2D, and labelling a slide leaves little memory.
_MAX_PIXELS_OF_SLIDES = 2**22
# Intensities are clipped at this quantile, so that a few bright pixels do not set the
# foreground's threshold.
_BRIGHTEST_QUANTILE = 0.99
# The histogram for that threshold has as many bins as in scikit-image.
_OTSU_BINS = 256
# Noise is measured in this fraction of the foreground, where the gradient is lowest. Chosen by
# hand.
_FLATTEST_FRACTION = 0.3
# This fraction of the wavelet coefficients, the largest, is clipped because it may hold edges.
_CLIPPED_FRACTION = 0.05
# Clipping the largest 5% of normal noise leaves this fraction of its variance.
_CLIPPED_VARIANCE = 0.913
# A peak in the autocorrelation is compared with the values this many pixels to each side.
_PEAK_RADIUS = 3
# A ghost is shifted by at least this fraction of the field of view. At smaller shifts the anatomy
# resembles itself. Chosen by hand.
_MIN_GHOST_SHIFT = 0.1
# A ghost is also shifted by at least this many pixels. Chosen by hand.
_MIN_GHOST_PIXELS = 6
# Divisors are at least this large.
_TINY = np.finfo(np.float32).tiny ** 0.5
# To see whether a dip covers a whole slice, the slice is cut into this many parts along each side.
_PARTS_PER_SIDE = 5
# This fraction of the parts must show at least a quarter of the dip. Chosen by hand.
_MIN_FRACTION_OF_PARTS = 0.85
# A slice is checked only if it has this fraction of the fullest slice's foreground. Chosen by hand.
_MIN_RELATIVE_FOREGROUND = 0.3


def _first_frame(scan: Scan, labels: Array | None = None) -> Array:
    """Return the brightness of a scan's first frame, cropped if large, or that part of `labels`."""
    if labels is None:
        channels, is_colour = channels_first(scan.data, scan.channel_axis)
    else:
        channels = labels[None]
        is_colour = False
    if scan.stack_axis is not None:
        channels = channels[:, 0]
    max_pixels = _MAX_PIXELS_OF_SLIDES if lazy.is_slide(scan.shape) else _MAX_PIXELS
    middle = middle_box(channels.shape[1:], max_pixels)
    n_channels = 3 if is_colour else 1
    return brightness(np.asarray(channels[:n_channels, *middle]), is_colour).squeeze()


def image_quality(scan: Scan) -> Figures:
    """Return the measures that need no labels. A blank image has none."""
    progress.report("Judging the image")
    image = _first_frame(scan).astype(np.float32, order="C")
    image[~np.isfinite(image)] = 0
    if image.ndim < 2 or min(image.shape) < 4 or np.ptp(image) == 0:
        return {}
    # In an image with negative values, the darkest value is taken as zero.
    image -= min(image.min(), 0)
    smooth = gaussian_blur(image.copy(), (1,) * image.ndim, 1)
    # About 100,000 pixels are sampled. The step is odd, so that it does not follow a column.
    step = (smooth.size // 100_000) | 1
    foreground = smooth >= _foreground_threshold(smooth.ravel()[::step])
    noise = _noise(image, smooth, foreground)
    signal = float(quantiles(smooth[foreground], 0.5)[0])
    figures = {"noise": noise, "noise_percent": 100 * noise / (signal or np.inf)}
    if scan.kind == "scan" or image.ndim == 3:
        figures |= {
            "efc": entropy_focus(image),
            "ghosting_percent": 100 * _ghosting(image - smooth),
        }
    if image.ndim == 3:
        figures["slice_dip_percent"] = 100 * _slice_dip(image, foreground)
    return figures


def class_quality(image: Scan, labels: Scan, noise: float) -> Figures:
    """Return the contrast-to-noise ratio and the CJV of grey and white matter, if both are named.

    Objects and masks get only a contrast-to-noise ratio, against their background.
    """
    ids = {each.name.casefold(): label for label, each in labels.classes.items()}
    is_brain = {"grey matter", "white matter"} <= ids.keys()
    if not is_brain and labels.label_kind not in (Kind.OBJECTS, Kind.MASK):
        return {}
    pixels = _first_frame(image)
    found = _first_frame(image, labels.data)
    if is_brain:
        classes = (found == ids["grey matter"], found == ids["white matter"])
    else:
        classes = (found == 0, found != 0)
    one, other = (pixels[each & np.isfinite(pixels)] for each in classes)
    if not (one.size and other.size):
        return {}
    contrast = float(abs(one.mean(dtype=float) - other.mean(dtype=float)))
    figures = {"cnr": contrast / noise} if contrast and noise else {}
    if contrast and is_brain:
        figures["cjv"] = float(one.std(dtype=float) + other.std(dtype=float)) / contrast
    return figures


def field_quality(result: Result) -> Figures:
    """Return the range of the bias field in the first frame, if the method estimated a field."""
    fields = np.ravel(result.report.get("field_percent", ()))
    return {"field_percent": float(fields[0])} if fields.size else {}


def scan_quality(scan: Scan) -> Figures:
    """Return every measure of an unlabelled image, using labels from `tissue` where possible."""
    figures = image_quality(scan)
    if figures and not lazy.is_large(scan.data):
        # `tissue` fails, for example, if there are fewer distinct values than classes.
        with suppress(SegscopeError):
            result = tissue(scan, 3 if scan.kind == "scan" else 2)
            labels = as_scan(result)
            if scan.kind == "picture":
                labels = scan.with_labels(labels.data == result.classes[-1], Kind.MASK)
            figures |= class_quality(scan, labels, figures["noise"]) | field_quality(result)
    return figures


def entropy_focus(image: Array) -> float:
    """Return the entropy focus criterion, scaled as in MRIQC. Blur and ghosts raise it."""
    normalised = image[image > 0] / np.sqrt(np.square(image).sum(dtype=float))
    max_entropy = np.sqrt(image.size) * np.log(np.sqrt(image.size))
    return float(-(normalised * np.log(normalised)).sum() / max_entropy)


def _foreground_threshold(sample: Array) -> float:
    """Return Otsu's threshold of some pixels, after clipping the brightest."""
    ordered = np.sort(sample)
    brightest = ordered[round(_BRIGHTEST_QUANTILE * (len(ordered) - 1))]
    if ordered[0] == brightest:
        return float(brightest)
    edges = np.linspace(ordered[0], brightest, _OTSU_BINS + 1, dtype=float)
    # Sorted values are counted by a search. The last bin takes all the clipped ones too.
    counts = np.diff(np.searchsorted(ordered, edges[:-1].astype(np.float32)), append=len(ordered))
    return float(threshold_otsu(hist=(counts, (edges[:-1] + edges[1:]) / 2)))


def _noise(image: Array, smooth: Array, foreground: Array) -> float:
    """Estimate the noise's standard deviation from the finest Haar wavelet in flat foreground."""
    # A block has two pixels along each axis. It is addressed by the flat index of its first pixel.
    inside = foreground.copy()
    for axis in range(image.ndim):
        planes = np.moveaxis(inside, axis, 0)
        planes[:-1] &= planes[1:]
        planes[-1] = False
    blocks = np.flatnonzero(inside)
    if not blocks.size:
        return 0.0
    strides = np.array(inside.strides)
    first = smooth.take(blocks)
    slope = sum(np.square(smooth.take(blocks + stride) - first) for stride in strides)
    flattest = blocks[slope <= quantiles(np.asarray(slope), _FLATTEST_FRACTION)]
    # The wavelet adds up a block's pixels with alternating signs.
    detail = np.zeros(len(flattest), np.float32)
    for corner in product((0, 1), repeat=image.ndim):
        detail += (-1) ** sum(corner) * image.take(flattest + strides @ corner)
    # A clipped mean is used, because the median would move in coarse steps in an 8-bit image.
    squares = np.square(detail) / 2**image.ndim
    clipped = squares.clip(max=quantiles(squares, 1 - _CLIPPED_FRACTION))
    return float(np.sqrt(clipped.mean(dtype=float) / _CLIPPED_VARIANCE))


def _ghosting(detail: Array) -> float:
    """Return the strongest distant peak in the autocorrelation of fine detail, along any axis.

    A ghost is a faint, shifted copy of the image. This finds it also where the air around the head
    has been blanked, or the ghost falls on the head.
    """
    peaks = [0.0]
    for axis, length in enumerate(detail.shape):
        progress.checkpoint()
        spectrum = scipy.fft.rfft(detail, axis=axis, workers=pool.thread_count())
        power = np.abs(spectrum) ** 2
        total_power = np.moveaxis(power, axis, 0).reshape(power.shape[axis], -1).sum(axis=1)
        autocorrelation = scipy.fft.irfft(total_power, length)
        lags = np.arange(max(round(_MIN_GHOST_SHIFT * length), _MIN_GHOST_PIXELS), length // 2 + 1)
        if lags.size:
            around = (
                autocorrelation[lags - _PEAK_RADIUS],
                autocorrelation[(lags + _PEAK_RADIUS) % length],
            )
            # A ghost may be subtracted as well as added, so a trough counts like a peak.
            rise = np.maximum(
                autocorrelation[lags] - np.maximum(*around),
                np.minimum(*around) - autocorrelation[lags],
            )
            peaks.append(float(rise.max() / autocorrelation[0]))
    return max(peaks)


def _slice_dip(image: Array, foreground: Array) -> float:
    """Return the largest fraction by which a slice is darker or brighter than both neighbours."""
    worst = 0.0
    for axis in range(3):
        planes = np.moveaxis(image, axis, 0)
        inside = np.moveaxis(foreground, axis, 0)
        progress.checkpoint()
        fullest = inside.sum(axis=(1, 2)).max()
        # A dim slice may have a dim neighbour, so the slices two steps away are compared too.
        for distance in (1, 2):
            for index in _uneven_slices(planes, inside, distance):
                both = inside[index - distance] & inside[index + distance]
                if both.sum() < _MIN_RELATIVE_FOREGROUND * fullest:
                    continue
                before = planes[index - distance][both]
                plane = planes[index][both]
                after = planes[index + distance][both]
                darker = np.median(plane / np.minimum(before, after).clip(min=_TINY))
                brighter = np.median(plane / np.maximum(before, after).clip(min=_TINY))
                dip = float(max(1 - darker, brighter - 1))
                if dip > worst and _covers_whole_slice(plane, (before + after) / 2, both):
                    worst = dip
    return worst


def _uneven_slices(planes: Array, inside: Array, distance: int) -> Array:
    """List the slices in which half the foreground is darker, or brighter, than both neighbours.

    No other slice can have a dip in its median, and counting is far quicker than a median.
    """
    before = planes[: -2 * distance]
    own = planes[distance:-distance]
    after = planes[2 * distance :]
    both = inside[: -2 * distance] & inside[2 * distance :]
    n_darker = ((own < before) & (own < after) & both).sum(axis=(1, 2), dtype=np.int32)
    n_brighter = ((own > before) & (own > after) & both).sum(axis=(1, 2), dtype=np.int32)
    n_inside = both.sum(axis=(1, 2), dtype=np.int32)
    is_uneven = (2 * np.maximum(n_darker, n_brighter) >= n_inside) & (n_inside > 0)
    return np.flatnonzero(is_uneven) + distance


def _covers_whole_slice(plane: Array, expected: Array, inside: Array) -> bool:
    """Return whether all parts of a slice show its dip.

    A scanner's fault affects the whole slice. The fissure between the hemispheres is dark too, but
    ends where they join.
    """
    rows, columns = (
        _PARTS_PER_SIDE * (indices - indices.min()) // (np.ptp(indices) + 1)
        for indices in np.nonzero(inside)
    )
    parts = rows * _PARTS_PER_SIDE + columns
    changes = plane / expected.clip(min=_TINY) - 1
    # Parts with less than half the average number of pixels are ignored.
    filled = np.flatnonzero(np.bincount(parts) >= len(plane) / _PARTS_PER_SIDE**2 / 2)
    median_change = np.median(changes)
    local = [np.median(changes[parts == each]) for each in filled]
    shows_dip = np.multiply(local, median_change) > median_change**2 / 4
    return bool(np.mean(shows_dip) >= _MIN_FRACTION_OF_PARTS)
