"""The distances between pixels and centres that SLICO, LSC and the adaptive method use."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows
from napari_segscope.superpixels.clustering import Fit, Similarity
from napari_segscope.superpixels.complexity import TEXTURE_UNIT, texture
from napari_segscope.superpixels.lattice import Lattice
from napari_segscope.superpixels.sweeps import FIRST_LABEL, UNREACHED

f32 = np.float32

# The paper correlates (L, a, b, x, y). Here +50 and -50 stand in for x and y, so that the result
# does not depend on the origin.
_ANCHOR = 50.0
# LSC maps lightness onto a circle of this radius, and a and b onto circles 2.55 times as large.
_LIGHTNESS_RADIUS = 20.0
_HUE_RADIUS = 51.0


class SlicoSimilarity(Similarity):
    """SLICO: each centre's compactness is the largest colour distance among its pixels so far."""

    def adapt(self, fit: Fit) -> None:
        """Raise each centre's compactness to the largest colour distance among its points."""
        scales = fit.centres.scales
        max_distances = 1 / scales
        _raise_to_max_distance(fit.features, fit.labels, fit.centres.means, max_distances)
        scales[:] = 1 / max_distances


class LscSimilarity(Similarity):
    """LSC: colour and position are mapped onto circles (Li and Chen, 2015).

    Weighted k-means on the mapped points approximates a normalised cut.
    """

    compares_colours = False
    closeness = 0.0

    def __init__(self, compactness: float, colour: bool) -> None:
        super().__init__(1.0)
        self._place_radius = _LIGHTNESS_RADIUS * min(max(compactness, 1e-6), 1e6)
        self._colour = colour

    def prepare(self, lattice: Lattice) -> None:
        """Find the mean of the mapping, and so each point's summed similarity to all others."""
        shape = lattice.inside.shape
        self._axes = [axis for axis in range(3) if shape[axis] > 1]
        inside = lattice.inside.reshape(-1, shape[2])

        def add_up(start: int, stop: int) -> Array:
            mapped = self._mapped(lattice, start, stop)
            return np.asarray(mapped.sum(axis=(1, 2), where=inside[start:stop], dtype=float))

        self._mean = (sum(run_rows(add_up, shape)) / inside.sum()).astype(f32)
        parts = run_rows(lambda a, b: self._weight(self._mapped(lattice, a, b)), shape)
        self.weights = np.concatenate(parts).reshape(-1)

    def features(self, lattice: Lattice, start: int, stop: int) -> Array:
        """Return the mapped points, divided by their weights."""
        mapped = self._mapped(lattice, start, stop)
        mapped /= self._weight(mapped)
        return mapped

    def _weight(self, mapped: Array) -> Array:
        weight = np.einsum("f,frx->rx", self._mean / (self._mean @ self._mean), mapped)
        return np.asarray(np.maximum(weight, f32(0.01)))

    def _mapped(self, lattice: Lattice, start: int, stop: int) -> Array:
        """Return a cosine and a sine for each channel and axis. A channel spans a quarter turn."""
        colours = super().features(lattice, start, stop)
        places = lattice.places(start, stop)
        if self._colour:
            circles = [(_LIGHTNESS_RADIUS, colours[0] / 100)]
            circles += [(_HUE_RADIUS, (hue + 128) / 255) for hue in colours[1:]]
        else:
            circles = [(_LIGHTNESS_RADIUS, channel / 100) for channel in colours]
        for axis in self._axes:
            circles.append((self._place_radius, places[axis] * lattice.unit[axis] % 4))
        mapped = np.empty((2 * len(circles), *colours.shape[1:]), f32)
        for i, (radius, quarters) in enumerate(circles):
            angle = quarters.astype(f32) * f32(np.pi / 2)
            mapped[2 * i] = radius * np.cos(angle)
            mapped[2 * i + 1] = radius * np.sin(angle)
        return mapped


class AdaptiveSimilarity(Similarity):
    """The Pearson similarity and the texture filter of `adaptive_slic`. Either may be off."""

    def __init__(
        self, compactness: float, pearson: bool, levels: Array | None, inside: Array, limit: float
    ) -> None:
        super().__init__(compactness)
        self.compares_colours = not pearson
        self._levels = levels
        self._inside = inside
        self._limit = limit

    def prepare(self, lattice: Lattice) -> None:
        """Measure the texture at each point."""
        if self._levels is not None:
            self._texture = texture(self._levels, self._inside, lattice)

    def features(self, lattice: Lattice, start: int, stop: int) -> Array:
        """Return standardised vectors. Their squared distance grows with 1 - correlation."""
        colours = super().features(lattice, start, stop)
        if self.compares_colours:
            return colours
        # After centring, the n channels and two anchors lie in a space of n + 1 dimensions. The
        # vectors are the coordinates in that space.
        n = len(colours)
        vectors = np.empty((n + 1, *colours.shape[1:]), f32)
        np.subtract(colours, colours.mean(axis=0) * f32(1 - (2 / (n + 2)) ** 0.5), out=vectors[:n])
        vectors[n] = _ANCHOR * 2**0.5
        vectors *= f32(_ANCHOR * 2**0.5) / np.sqrt(np.einsum("frx,frx->rx", vectors, vectors))
        return vectors

    def review(self, fit: Fit) -> None:
        """Unassign the points whose texture differs from their centre's, unless all of them do."""
        if self._levels is not None:
            at = fit.lattice.nearest(fit.centres.places)
            scratch = np.zeros(len(at), bool), np.empty(len(fit.labels), bool)
            _unassign_other_textures(
                self._texture, fit.labels, at, float(self._limit * TEXTURE_UNIT) ** 2, *scratch
            )


@kernel
def _raise_to_max_distance(
    features: Array, labels: Array, means: Array, max_distances: Array
) -> None:
    """Raise each centre's `max_distances` to the largest squared distance among its points."""
    for i in range(len(labels)):
        k = int(labels[i]) - FIRST_LABEL
        if k >= 0:
            distance = f32(0)
            for c in range(len(features)):
                apart = features[c, i] - means[k, c]
                distance += apart * apart
            max_distances[k] = max(max_distances[k], distance)


@kernel
def _unassign_other_textures(
    texture: Array,
    labels: Array,
    centres: Array,
    limit: float,
    has_similar: Array,
    is_different: Array,
) -> None:
    """Mark as `UNREACHED` each point whose texture is unlike that at its centre.

    `centres` holds each centre's flat index, and `limit` is a squared distance. A centre without
    any similar point keeps all its points. The last two arrays are scratch space.
    """
    for i in range(len(labels)):
        k = max(int(labels[i]) - FIRST_LABEL, 0)
        homogeneity_gap = texture[0, i] - texture[0, centres[k]]
        correlation_gap = texture[1, i] - texture[1, centres[k]]
        distance = homogeneity_gap * homogeneity_gap + correlation_gap * correlation_gap
        is_different[i] = distance > limit
        has_similar[k] |= (distance <= limit) & (labels[i] >= FIRST_LABEL)
    for i in range(len(labels)):
        left_out = is_different[i] & has_similar[max(int(labels[i]) - FIRST_LABEL, 0)]
        labels[i] = f32(UNREACHED) if left_out else labels[i]
