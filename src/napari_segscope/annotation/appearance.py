"""What a structure and its surroundings look like, learnt from examples of both."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.separable import Steps

Examples = Sequence[tuple[Array, float]]
"""Masks of cells, each with the weight that all its cells have together."""

_BINS = 32
_MOST_COLOURS = 3
_HEADROOM = 1.6
"""The bins span so many times the range of the examples."""
_FINE_BLUR = 0.35
_COARSE_BLUR = 0.9
"""In cells."""
_NEAR, _FAR = (gaussian_filter1d(np.eye(_BINS), bins) for bins in (1.1, _BINS / 6))
"""The narrow and the wide kernel that smooth a histogram, as matrices."""
_TAIL = 0.03
"""The weight of the wide kernel, by which an unseen value goes to the class that it is nearer."""
_UNSEEN = 0.13
"""The share of the surroundings that looks like no example."""


class Appearance:
    """Joint histograms of the value of a cell and that of its neighbourhood.

    Of several channels, the first principal components are taken.
    """

    def __init__(self, cells: Array, steps: Steps, examples: Array) -> None:
        """The `examples` among (channels, Z, Y, X) cells set the range that is told apart."""
        is_known = np.isfinite(cells).all(axis=0)
        seen = cells[:, examples & is_known].T.astype(np.float64)
        seen = seen if len(seen) else np.zeros((1, len(cells)))
        low, centre, high = np.percentile(seen, (1, 50, 99), axis=0)
        spans = np.where(high > low, high - low, np.ptp(seen, axis=0))
        scale = 1 / np.where(spans > 0, spans, np.inf)
        seen = (np.clip(seen, low - spans, high + spans) - centre) * scale
        axes = np.linalg.eigh(seen.T @ seen)[1].T[::-1][:_MOST_COLOURS]
        low, high = np.percentile(seen @ axes.T, (1, 99), axis=0)
        span = _HEADROOM * (float((high - low).max()) or 1)
        self._centre = centre.astype(np.float32)[:, None]
        self._axes = (axes * scale / span).astype(np.float32)
        self._offsets = (0.5 - (low + high) / 2 / span).astype(np.float32)[:, None]

        values = self._projected(cells.reshape(len(cells), -1)).reshape(-1, *cells.shape[1:])
        self.values = gaussian_blur(values, steps, _FINE_BLUR * min(steps))
        """(components, Z, Y, X), from 0 to 1."""
        around = gaussian_blur(values[0].copy(), steps, _COARSE_BLUR * min(steps))
        self._shape = (_BINS,) * min(len(values) + 1, _MOST_COLOURS)
        self._codes = self._coded([*values, around])
        self._table = np.zeros(np.prod(self._shape), np.float32)
        self._codes[~is_known] = len(self._table)

    def learn(self, inside: Examples, outside: Examples) -> Array:
        """Each cell's evidence: from -1 if it looks like the outside to 1 if like the inside."""
        like = self._density(inside)
        unlike = self._density(outside) + _UNSEEN / len(self._table)
        self._table[:] = (like - unlike) / (like + unlike)
        return np.append(self._table, np.float32(-1)).take(self._codes)

    def evidence_of(self, pixels: Array) -> Array:
        """That of (channels, N) single pixels, by what was learnt last."""
        values = self._projected(pixels)
        return np.asarray(self._table[self._coded([*values, values[0]])])

    def _projected(self, pixels: Array) -> Array:
        centred = np.where(np.isfinite(pixels), pixels - self._centre, np.float32(0))
        values = np.einsum("kc,cn->kn", self._axes, centred, order="C") + self._offsets
        return np.asarray(np.clip(values, 0, 1, out=values))

    def _coded(self, features: list[Array]) -> Array:
        codes = np.zeros(features[0].shape, np.uint16)
        for each in features[: len(self._shape)]:
            codes = codes * _BINS + np.minimum(each * _BINS, _BINS - 1).astype(np.uint16)
        return codes.astype(np.intp)

    def _density(self, examples: Examples) -> Array:
        shares = np.zeros(len(self._table))
        for cells, weight in examples:
            counts = np.bincount(self._codes[cells], minlength=len(shares) + 1)[:-1]
            shares += counts * (weight / max(counts.sum(), 1))
        shares = shares.reshape(self._shape) / (shares.sum() or 1)
        near, far = (_smoothed(shares, each) for each in (_NEAR, _FAR))
        return np.asarray((near + _TAIL * far).ravel())


def _smoothed(shares: Array, blur: Array) -> Array:
    for _ in range(shares.ndim):  # each product moves the first axis to the end
        shares = (shares.reshape(_BINS, -1).T @ blur).reshape(shares.shape)
    return shares
