"""A histogram model of a structure and its background, learnt from examples of both.

A cell is a small block of pixels, as `Window` pools them.

The constants were chosen by hand. Outline as a whole was tuned on every second case in
`docs/figures/volumes.md`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.separable import Steps

Examples = Sequence[tuple[Array, float]]
"""Boolean masks of cells, each with the total weight of all its cells."""

# The histogram has this many bins along each of its axes.
_BINS = 32
# The histogram has at most this many axes.
_MAX_FEATURES = 3
# The bins span this multiple of the range of the examples.
_HEADROOM = 1.6
# A cell's own value is blurred by a Gaussian of this sigma, in cells.
_FINE_BLUR = 0.35
# The value of a cell's neighbourhood is blurred by a Gaussian of this sigma, in cells.
_COARSE_BLUR = 0.9
# These matrices smooth a histogram along one axis, by a narrow and by a wide Gaussian. The sigmas
# are in bins.
_NARROW_KERNEL = gaussian_filter1d(np.eye(_BINS), 1.1)
_WIDE_KERNEL = gaussian_filter1d(np.eye(_BINS), _BINS / 6)
# The wide kernel has this weight, against the narrow kernel's 1. It gives a value that no example
# has to the class with the nearer values.
_WIDE_KERNEL_WEIGHT = 0.03
# This fraction of the background is assumed to look like no example.
_UNSEEN_BACKGROUND = 0.13
# The range of the examples lies between these percentiles, so that outliers do not stretch it.
_LOW_PERCENTILE = 1
_HIGH_PERCENTILE = 99


class Appearance:
    """Joint histograms of the value of a cell and the value of its neighbourhood.

    An image with several channels is reduced to its first principal components.
    """

    def __init__(self, cells: Array, steps: Steps, examples: Array) -> None:
        """Fit the bins to the (channels, Z, Y, X) `cells` where the mask `examples` is true."""
        is_known = np.isfinite(cells).all(axis=0)
        sample = cells[:, examples & is_known].T.astype(np.float64)
        sample = sample if len(sample) else np.zeros((1, len(cells)))
        low, centre, high = np.percentile(sample, (_LOW_PERCENTILE, 50, _HIGH_PERCENTILE), axis=0)
        spans = np.where(high > low, high - low, np.ptp(sample, axis=0))
        scale = 1 / np.where(spans > 0, spans, np.inf)
        sample = (np.clip(sample, low - spans, high + spans) - centre) * scale
        axes = np.linalg.eigh(sample.T @ sample)[1].T[::-1][:_MAX_FEATURES]
        low, high = np.percentile(sample @ axes.T, (_LOW_PERCENTILE, _HIGH_PERCENTILE), axis=0)
        span = _HEADROOM * (float((high - low).max()) or 1)
        self._centre = centre.astype(np.float32)[:, None]
        self._axes = (axes * scale / span).astype(np.float32)
        self._offsets = (0.5 - (low + high) / 2 / span).astype(np.float32)[:, None]

        values = self._projected(cells.reshape(len(cells), -1)).reshape(-1, *cells.shape[1:])
        self.values = gaussian_blur(values, steps, _FINE_BLUR * min(steps))
        """The (components, Z, Y, X) principal components of the cells, from 0 to 1."""
        around = gaussian_blur(values[0].copy(), steps, _COARSE_BLUR * min(steps))
        self._shape = (_BINS,) * min(len(values) + 1, _MAX_FEATURES)
        self._bins = self._bin_indices([*values, around])
        self._evidence_by_bin = np.zeros(np.prod(self._shape), np.float32)
        # Cells with a value that is not finite go to one extra bin, whose evidence is always -1.
        self._bins[~is_known] = len(self._evidence_by_bin)

    def learn(self, inside: Examples, outside: Examples) -> Array:
        """Fit the histograms, and return each cell's evidence, from -1 (outside) to 1 (inside)."""
        inside_density = self._density(inside)
        outside_density = self._density(outside) + _UNSEEN_BACKGROUND / len(self._evidence_by_bin)
        self._evidence_by_bin[:] = (inside_density - outside_density) / (
            inside_density + outside_density
        )
        return np.append(self._evidence_by_bin, np.float32(-1)).take(self._bins)

    def evidence_of(self, pixels: Array) -> Array:
        """Return the evidence of (channels, N) single pixels, by the last fitted histograms."""
        values = self._projected(pixels)
        return np.asarray(self._evidence_by_bin[self._bin_indices([*values, values[0]])])

    def _projected(self, pixels: Array) -> Array:
        """Return the principal components of (channels, N) pixels, scaled from 0 to 1."""
        centred = np.where(np.isfinite(pixels), pixels - self._centre, np.float32(0))
        values = np.einsum("kc,cn->kn", self._axes, centred, order="C") + self._offsets
        return np.asarray(np.clip(values, 0, 1, out=values))

    def _bin_indices(self, features: list[Array]) -> Array:
        """Return the flat index of the histogram bin of each cell."""
        codes = np.zeros(features[0].shape, np.uint16)
        for each in features[: len(self._shape)]:
            codes = codes * _BINS + np.minimum(each * _BINS, _BINS - 1).astype(np.uint16)
        return codes.astype(np.intp)

    def _density(self, examples: Examples) -> Array:
        """Return the smoothed and normalised histogram of the examples, as a flat array."""
        shares = np.zeros(len(self._evidence_by_bin))
        for cells, weight in examples:
            counts = np.bincount(self._bins[cells], minlength=len(shares) + 1)[:-1]
            shares += counts * (weight / max(counts.sum(), 1))
        shares = shares.reshape(self._shape) / (shares.sum() or 1)
        narrow = _smoothed(shares, _NARROW_KERNEL)
        wide = _smoothed(shares, _WIDE_KERNEL)
        return np.asarray((narrow + _WIDE_KERNEL_WEIGHT * wide).ravel())


def _smoothed(shares: Array, blur: Array) -> Array:
    # Each product smooths the first axis and moves it to the end.
    for _ in range(shares.ndim):
        shares = (shares.reshape(_BINS, -1).T @ blur).reshape(shares.shape)
    return shares
