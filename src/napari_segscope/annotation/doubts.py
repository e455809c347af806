"""Where a result is least sure, and a tour of those places."""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array

_WINDOW = 3
_LEAST_DOUBT = 0.05
_SMALLEST_VIEW = 16


def doubt(memberships: Array) -> Array:
    """One less the lead of the likeliest of (K, ...) classes over the next; 0 outside the mask.

    Parameters
    ----------
    memberships
        A result's memberships, with a row a class.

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
    """The doubtful places of a map of `doubt`, largest first.

    A place is a connected stretch with at least half the highest doubt, once that is averaged
    over neighbours. One too long to take in at a glance is visited part by part. Pass the `seen`
    of an earlier tour to skip what that one showed.
    """

    def __init__(self, doubts: Array, seen: Array | None = None) -> None:
        self.seen = np.zeros(doubts.shape, bool) if seen is None else seen
        level = ndimage.uniform_filter(doubts, _WINDOW, axes=range(doubts.ndim)[-3:])
        doubtful = (level >= max(level.max() / 2, _LEAST_DOUBT)) & (doubts > 0)
        self._pixels = np.flatnonzero(doubtful)
        self._levels = level[doubtful]
        self._places = ndimage.label(doubtful, np.ones((3,) * doubts.ndim))[0][doubtful]
        self._reach = max(_SMALLEST_VIEW, max(doubts.shape) // 8)

    def next_place(self) -> tuple[int, ...] | None:
        """The most doubtful pixel of the largest place not yet seen; None if there is none."""
        unseen = ~self.seen.reshape(-1)[self._pixels]
        if not unseen.any():
            return None
        members = unseen & (self._places == np.bincount(self._places[unseen]).argmax())
        pixels = np.transpose(np.unravel_index(self._pixels[members], self.seen.shape))
        levels = self._levels[members]
        peaks = pixels[levels >= 0.99 * levels.max()]
        point = peaks[np.square(peaks - peaks.mean(axis=0)).sum(axis=1).argmin()]
        self.seen[*pixels[np.abs(pixels - point).max(axis=1) <= self._reach].T] = True
        return tuple(point.tolist())
