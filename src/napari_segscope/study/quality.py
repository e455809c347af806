"""Figures of a scan's quality: those of the image alone, and those that need its tissues."""

from contextlib import suppress

import numpy as np
from scipy import fft
from skimage.filters import threshold_otsu

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import channels_first
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import brightness
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.label_kinds import middle_box
from napari_segscope.segment.brain.tissue import tissue

Figures = dict[str, float]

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
"""Every figure, by its column in a study's table."""

_MOST_PIXELS = 2**24
"""Of a larger image, the middle is judged."""
# A plane shows its noise and contrast in fewer pixels, and its labelling leaves little memory.
_MOST_PIXELS_OF_SLIDES = 2**22
_BRIGHTEST_PERCENTILE = 99.0
_FLATTEST_SHARE = 0.3
_CLIPPED_SHARE = 0.05
_CLIPPED_VARIANCE = 0.913
"""Of normal noise, clipping the largest 5% leaves this much of the variance."""
_NEAREST_GHOST = 0.1
"""As a share of the field of view. Any nearer copy is the anatomy's own likeness to itself."""
_TINY = np.finfo(np.float32).tiny ** 0.5
_PARTS = 5
_LEAST_SHOWING = 0.85
"""A slice is cut into so many parts each way, of which this share must show a quarter of
its dip."""
_FULL_SLICE = 0.3
"""The share of the fullest slice's foreground that a slice needs in order to be judged."""


def volume_of(scan: Scan, pixels: Array | None = None) -> Array:
    """The brightness of a scan, or labels on its grid, in the first frame and at a bounded size."""
    channels, is_colour = (
        channels_first(scan.data, scan.channel_axis) if pixels is None else (pixels[None], False)
    )
    channels = channels[:, 0] if scan.stack_axis is not None else channels
    most = _MOST_PIXELS_OF_SLIDES if lazy.is_slide(scan.shape) else _MOST_PIXELS
    middle = middle_box(channels.shape[1:], most)
    return brightness(np.asarray(channels[: 3 if is_colour else 1, *middle]), is_colour).squeeze()


def image_quality(scan: Scan) -> Figures:
    """The figures that need no labels. A blank image has none."""
    progress.report("Judging the image")
    image = np.nan_to_num(volume_of(scan).astype(np.float32, order="C"), posinf=0, neginf=0)
    if image.ndim < 2 or min(image.shape) < 4 or np.ptp(image) == 0:
        return {}
    # An image with negative values has lost its zero; its darkest value stands in.
    image -= min(image.min(), 0)
    smooth = gaussian_blur(image.copy(), (1,) * image.ndim, 1)
    sample = smooth.ravel()[:: smooth.size // 100_000 | 1]
    sample = sample.clip(max=np.percentile(sample, _BRIGHTEST_PERCENTILE))
    foreground = smooth >= threshold_otsu(sample)
    noise = _noise(image, smooth, foreground)
    signal = float(np.median(smooth[foreground]))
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
    """The contrast to noise and the CJV of grey and white matter, if the labels name them.

    Objects and masks have only a contrast to noise, which is to their ground.
    """
    ids = {each.name.casefold(): label for label, each in labels.classes.items()}
    is_brain = {"grey matter", "white matter"} <= ids.keys()
    if not is_brain and labels.label_kind not in (Kind.OBJECTS, Kind.MASK):
        return {}
    pixels = volume_of(image)
    found = volume_of(image, labels.data)
    classes = (
        (found == ids["grey matter"], found == ids["white matter"])
        if is_brain
        else (found == 0, found != 0)
    )
    one, other = (pixels[each & np.isfinite(pixels)] for each in classes)
    if not (one.size and other.size):
        return {}
    contrast = float(abs(one.mean(dtype=float) - other.mean(dtype=float)))
    figures = {"cnr": contrast / noise} if contrast and noise else {}
    if contrast and is_brain:
        figures["cjv"] = float(one.std(dtype=float) + other.std(dtype=float)) / contrast
    return figures


def field_quality(result: Result) -> Figures:
    """The bias field that a method found in the first frame, if it looks for one."""
    fields = np.ravel(result.report.get("field_percent", ()))
    return {"field_percent": float(fields[0])} if fields.size else {}


def scan_quality(scan: Scan) -> Figures:
    """Every figure of an image that has no labels. `tissue` stands in for them where it can."""
    figures = image_quality(scan)
    if figures and not lazy.is_large(scan.data):
        with suppress(SegscopeError):  # such as fewer values than classes
            result = tissue(scan, 3 if scan.kind == "scan" else 2)
            labels = as_scan(result)
            if scan.kind == "picture":
                labels = scan.with_labels(labels.data == result.classes[-1], Kind.MASK)
            figures |= class_quality(scan, labels, figures["noise"]) | field_quality(result)
    return figures


def entropy_focus(image: Array) -> float:
    """Atkinson's entropy focus criterion, scaled as MRIQC has it. Blur and ghosts raise it."""
    shares = image[image > 0] / np.sqrt(np.square(image).sum(dtype=float))
    most = np.sqrt(image.size) * np.log(np.sqrt(image.size))
    return float(-(shares * np.log(shares)).sum() / most)


def _noise(image: Array, smooth: Array, foreground: Array) -> float:
    """The spread of the finest Haar wavelet, where the foreground is flattest."""
    detail = image
    inside = foreground
    slope = np.zeros((), np.float32)
    corner = (slice(-1),) * image.ndim
    for axis in range(image.ndim):
        detail = np.diff(detail, axis=axis) / np.float32(np.sqrt(2))
        inside = np.delete(inside, 0, axis) & np.delete(inside, -1, axis)
        step = np.diff(smooth, axis=axis)
        slope = slope + step[(*corner[:axis], slice(None), *corner[axis + 1 :])] ** 2
    if not inside.any():
        return 0.0
    flat = slope[inside] <= np.quantile(slope[inside], _FLATTEST_SHARE)
    squares = np.square(detail[inside][flat])  # their median would move in steps on 8 bits
    clipped = squares.clip(max=np.quantile(squares, 1 - _CLIPPED_SHARE))
    return float(np.sqrt(clipped.mean(dtype=float) / _CLIPPED_VARIANCE))


def _ghosting(detail: Array) -> float:
    """The strongest far peak in the autocorrelation of the fine detail, along any axis.

    A ghost is a faint, shifted copy of the image. This finds it also where the air around the head
    has been blanked, or the ghost falls on the head.
    """
    peaks = [0.0]
    for axis, length in enumerate(detail.shape):
        progress.checkpoint()
        power = np.abs(fft.rfft(detail, axis=axis)) ** 2
        likeness = fft.irfft(
            np.moveaxis(power, axis, 0).reshape(power.shape[axis], -1).sum(axis=1), length
        )
        lags = np.arange(max(round(_NEAREST_GHOST * length), 6), length // 2 + 1)
        if lags.size:
            around = likeness[lags - 3], likeness[(lags + 3) % length]
            # A copy is as likely taken away as added.
            rise = np.maximum(
                likeness[lags] - np.maximum(*around), np.minimum(*around) - likeness[lags]
            )
            peaks.append(float(rise.max() / likeness[0]))
    return max(peaks)


def _slice_dip(image: Array, foreground: Array) -> float:
    """How much darker or brighter than both its neighbours the worst slice is, along any axis."""
    worst = 0.0
    for axis in range(3):
        planes = np.moveaxis(image, axis, 0)
        inside = np.moveaxis(foreground, axis, 0)
        progress.checkpoint()
        fullest = inside.sum(axis=(1, 2)).max()
        for reach in (1, 2):  # a dim slice may have a dim neighbour
            for at in range(reach, len(planes) - reach):
                both = inside[at - reach] & inside[at + reach]
                if both.sum() >= _FULL_SLICE * fullest:
                    before, own, after = (planes[at + n][both] for n in (-reach, 0, reach))
                    darker = np.median(own / np.minimum(before, after).clip(min=_TINY))
                    brighter = np.median(own / np.maximum(before, after).clip(min=_TINY))
                    dip = float(max(1 - darker, brighter - 1))
                    if dip > worst and _is_throughout(own, (before + after) / 2, both):
                        worst = dip
    return worst


def _is_throughout(own: Array, expected: Array, inside: Array) -> bool:
    """A scanner's fault shows in every part of a slice. A fissure ends where the halves join."""
    rows, columns = (_PARTS * (at - at.min()) // (np.ptp(at) + 1) for at in np.nonzero(inside))
    parts = rows * _PARTS + columns
    changes = own / expected.clip(min=_TINY) - 1
    filled = np.flatnonzero(np.bincount(parts) >= len(own) / _PARTS**2 / 2)
    usual = np.median(changes)
    local = [np.median(changes[parts == each]) for each in filled]
    return bool(np.mean(np.multiply(local, usual) > usual**2 / 4) >= _LEAST_SHOWING)
