"""The range of values that a scan is shown with, from black to white."""

from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.parameters import Array

_SAMPLE_SIZE = 200_000
# A FLAIR is white at this multiple of its usual tissue's brightness, which few lesions reach.
_FLAIR_WHITE = 2.0
# These percentiles leave out a few bright vessels, and a few voxels far below the rest.
_LOW_PERCENTILE = 0.5
_HIGH_PERCENTILE = 99.8
# In Hounsfield units. A scan is taken for a CT if each range holds the share of voxels below.
_CT_AIR = (-1100, -850)
_CT_SOFT_TISSUE = (-150, 100)
_MIN_CT_SHARE = 0.01
# A header's window that shows less than this share of the voxels in grey is a scanner's mistake.
_MIN_SHARE_IN_WINDOW = 0.01


class Window(NamedTuple):
    """The values that are shown as black and as white."""

    low: float
    high: float

    @classmethod
    def around(cls, level: float, width: float) -> Self:
        """The window of that middle and width, as radiologists give it."""
        return cls(level - width / 2, level + width / 2)

    @property
    def level(self) -> float:
        """The value that is shown as middle grey."""
        return (self.low + self.high) / 2

    @property
    def width(self) -> float:
        """The difference between white and black."""
        return self.high - self.low


CT_PRESETS = {
    "CT brain": Window.around(level=40, width=80),
    "CT soft tissue": Window.around(level=40, width=400),
    "CT lung": Window.around(level=-600, width=1500),
    "CT bone": Window.around(level=400, width=1800),
}


def sample_of(data: Array) -> Array:
    """Evenly spread finite values of an array."""
    # An odd stride cannot stay in one column of an image of even width.
    stride = data.size // _SAMPLE_SIZE | 1
    sample = np.asarray(data.reshape(-1)[::stride], float)
    return sample.compress(np.isfinite(sample))


def looks_like_ct(sample: Array) -> bool:
    """Whether the values are Hounsfield units, which a NIfTI file does not say."""
    if not sample.size:
        return False
    has_air = _share_within(sample, *_CT_AIR) >= _MIN_CT_SHARE
    has_tissue = _share_within(sample, *_CT_SOFT_TISSUE) >= _MIN_CT_SHARE
    # A phase map or a difference image also has values there, but as many on either side of air.
    between = _share_within(sample, -650, -400)
    return has_air and has_tissue and _share_within(sample, *_CT_AIR) > 2 * between


def opening_window(sample: Array, stated: Window | None, *, is_flair: bool) -> Window | None:
    """The window that the file states if it is usable, or else a robust one."""
    if stated is not None and sample.size:
        not_padding = sample[sample > sample.min()]
        if not not_padding.size or _share_within(not_padding, *stated) >= _MIN_SHARE_IN_WINDOW:
            return stated
    return robust_window(sample, is_flair=is_flair)


def robust_window(sample: Array, *, is_flair: bool) -> Window | None:
    """A window that neither padding nor a few extreme voxels spoil; None for a constant image."""
    if not sample.size or sample.min() == sample.max():
        return None
    if looks_like_ct(sample):
        return CT_PRESETS["CT soft tissue"]
    if is_flair:
        tissue = np.median(sample[sample > sample.mean()])
        air = np.median(sample[sample <= sample.mean()])
        return Window(float(air), float(air + _FLAIR_WHITE * (tissue - air)))
    lowest = float(sample.min())
    low, high = np.percentile(sample[sample > lowest], [_LOW_PERCENTILE, _HIGH_PERCENTILE])
    # The lowest value is black unless it lies far below all others, as padding does.
    is_outlier = low - lowest > high - low > 0
    return Window(float(low) if is_outlier else lowest, float(high))


def _share_within(sample: Array, low: float, high: float) -> float:
    return float(np.mean((sample >= low) & (sample <= high)))
