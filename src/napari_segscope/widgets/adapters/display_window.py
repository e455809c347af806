"""Choose the display window of a scan, which is the range from black to white."""

from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.parameters import Array

# A window is estimated from about this many voxels. The value was chosen by hand.
_SAMPLE_SIZE = 200_000
# A FLAIR is white at this multiple of the median tissue brightness, which few lesions reach.
_FLAIR_WHITE_FACTOR = 2.0
# These percentiles leave out a few bright vessels, and a few voxels far below the rest.
_LOW_PERCENTILE = 0.5
_HIGH_PERCENTILE = 99.8
# These are the ranges of air and of soft tissue in Hounsfield units.
_CT_AIR = (-1100, -850)
_CT_SOFT_TISSUE = (-150, 100)
# A CT has few voxels in this range, which lies between air and soft tissue.
_CT_GAP = (-650, -400)
# A scan is taken for a CT only if air and soft tissue each hold this fraction of the voxels.
_MIN_CT_FRACTION = 0.01
# A header's window that shows less than this fraction of the voxels in grey is a scanner's mistake.
_MIN_FRACTION_IN_WINDOW = 0.01


class Window(NamedTuple):
    """A window holds the values that are shown as black and as white."""

    low: float
    high: float

    @classmethod
    def around(cls, level: float, width: float) -> Self:
        """Return the window with this level (centre) and width, as radiologists give it."""
        return cls(level - width / 2, level + width / 2)

    @property
    def level(self) -> float:
        """Return the value that is shown as middle grey."""
        return (self.low + self.high) / 2

    @property
    def width(self) -> float:
        """Return the difference between white and black."""
        return self.high - self.low


CT_PRESETS = {
    "CT brain": Window.around(level=40, width=80),
    "CT soft tissue": Window.around(level=40, width=400),
    "CT lung": Window.around(level=-600, width=1500),
    "CT bone": Window.around(level=400, width=1800),
}


def sample_of(data: Array) -> Array:
    """Return an evenly spread sample of an array's finite values."""
    # An odd stride cannot stay in one column of an image of even width.
    stride = data.size // _SAMPLE_SIZE | 1
    sample = np.asarray(data.reshape(-1)[::stride], float)
    return sample.compress(np.isfinite(sample))


def looks_like_ct(sample: Array) -> bool:
    """Return whether the values are Hounsfield units, which a NIfTI file does not say."""
    if not sample.size:
        return False
    has_air = _fraction_within(sample, *_CT_AIR) >= _MIN_CT_FRACTION
    has_tissue = _fraction_within(sample, *_CT_SOFT_TISSUE) >= _MIN_CT_FRACTION
    # A phase map or a difference image also has values in both ranges, but has no gap between them.
    has_gap = _fraction_within(sample, *_CT_AIR) > 2 * _fraction_within(sample, *_CT_GAP)
    return has_air and has_tissue and has_gap


def opening_window(sample: Array, stated: Window | None, *, is_flair: bool) -> Window | None:
    """Return the window that the file states if it is usable, or else a robust window."""
    if stated is not None and sample.size:
        not_padding = sample[sample > sample.min()]
        if (
            not not_padding.size
            or _fraction_within(not_padding, *stated) >= _MIN_FRACTION_IN_WINDOW
        ):
            return stated
    return robust_window(sample, is_flair=is_flair)


def robust_window(sample: Array, *, is_flair: bool) -> Window | None:
    """Return a window that ignores padding and outliers, or None for a constant image."""
    if not sample.size or sample.min() == sample.max():
        return None
    if looks_like_ct(sample):
        return CT_PRESETS["CT soft tissue"]
    if is_flair:
        tissue = np.median(sample[sample > sample.mean()])
        air = np.median(sample[sample <= sample.mean()])
        return Window(float(air), float(air + _FLAIR_WHITE_FACTOR * (tissue - air)))
    lowest = float(sample.min())
    low, high = np.percentile(sample[sample > lowest], [_LOW_PERCENTILE, _HIGH_PERCENTILE])
    # The lowest value is black unless it lies far below all others, as padding does.
    is_outlier = low - lowest > high - low > 0
    return Window(float(low) if is_outlier else lowest, float(high))


def _fraction_within(sample: Array, low: float, high: float) -> float:
    return float(np.mean((sample >= low) & (sample <= high)))
