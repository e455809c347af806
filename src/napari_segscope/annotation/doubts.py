"""The uncertainty of each pixel's class, and a tour of the most uncertain places.

The constants were chosen by hand.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array

# Doubt is averaged over a box of this many pixels per side.
_WINDOW = 3
# A place with a lower mean doubt than this is never visited.
_MIN_DOUBT = 0.05
# A visit counts as showing at least this many pixels on each side of the visited pixel.
_MIN_VIEW_RADIUS = 16
# Pixels with this fraction of the highest doubt in a place form its peak, whose middle is visited.
_PEAK_FRACTION = 0.99
# In a large image, a visit shows the longest side divided by this on each side of the pixel.
_VIEW_RADII_PER_SIDE = 8


def doubt(memberships: Array) -> Array:
    """Return 1 minus the gap between the two highest of (K, ...) memberships; 0 outside the mask.

    Parameters
    ----------
    memberships
        A result's memberships, with one row per class.

    Returns
    -------
    ndarray
        From 0, sure, to 1, a tie.
    """
    first, second = np.zeros((2, *memberships.shape[1:]), np.float32)
    for plane in memberships:
        np.maximum(second, np.minimum(first, plane), out=second)
        np.maximum(first, plane, out=first)
    return np.where(first > 0, 1 - first + second, np.float32(0))


class Tour:
    """Visits the doubtful places of a map from `doubt`, largest first.

    A place is a connected region whose locally averaged doubt is at least half the highest. A place
    that is too long for one view is visited part by part. Pass the `seen` of an earlier tour to
    skip the places that the earlier tour showed.
    """

    def __init__(self, doubts: Array, seen: Array | None = None) -> None:
        self.seen = np.zeros(doubts.shape, bool) if seen is None else seen
        level = ndimage.uniform_filter(doubts, _WINDOW, axes=range(doubts.ndim)[-3:])
        doubtful = (level >= max(level.max() / 2, _MIN_DOUBT)) & (doubts > 0)
        self._pixels = np.flatnonzero(doubtful)
        self._levels = level[doubtful]
        self._places = ndimage.label(doubtful, np.ones((3,) * doubts.ndim))[0][doubtful]
        self._view_radius = max(_MIN_VIEW_RADIUS, max(doubts.shape) // _VIEW_RADII_PER_SIDE)

    def next_place(self) -> tuple[int, ...] | None:
        """Return the most doubtful pixel of the largest unseen place, or None at the end."""
        unseen = ~self.seen.reshape(-1)[self._pixels]
        if not unseen.any():
            return None
        members = unseen & (self._places == np.bincount(self._places[unseen]).argmax())
        pixels = np.transpose(np.unravel_index(self._pixels[members], self.seen.shape))
        levels = self._levels[members]
        peaks = pixels[levels >= _PEAK_FRACTION * levels.max()]
        point = peaks[np.square(peaks - peaks.mean(axis=0)).sum(axis=1).argmin()]
        self.seen[*pixels[np.abs(pixels - point).max(axis=1) <= self._view_radius].T] = True
        return tuple(point.tolist())
