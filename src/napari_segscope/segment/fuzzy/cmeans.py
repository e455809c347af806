"""The iteration that all variants of fuzzy c-means share (Bezdek 1981).

In a conditional variant, each membership is multiplied by a "condition value" before the centres
are updated. Lower values for large classes keep those from pulling in the centres of small ones.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.core.result import stop_report
from napari_segscope.segment.kmeans import constrain_to_scribbles, nearest_centre, starting_centres
from napari_segscope.segment.model import PointModel
from napari_segscope.segment.points import Points

# This is added to divisors that may be 0.
_TINY = 1e-30


@dataclass(frozen=True)
class Partition:
    """The classes at the start of one pass."""

    points: Points
    centres: Array
    """The (K, channels) centres."""
    squared_distances: Array
    """The (K, N) squared distance from each centre to each point."""
    classes: Array
    """The (N,) index of each point's nearest centre."""
    sizes: Array
    """The (K,) fraction of the pixels that each class has."""

    def class_means(self, values: Array) -> Array:
        """Return the mean of (N,) `values` over each class's pixels; 0 for an empty class."""
        weights = self.points.weights
        sums = np.bincount(self.classes, weights * values, len(self.sizes))
        return np.asarray(sums / np.maximum(self.sizes * weights.sum(), _TINY))


Condition = Callable[[Partition], Array]
"""A function that returns the (N,) or (K, N) condition values, which scale the memberships in a
pass."""


def by_size(floor: float, partition: Partition) -> Array:
    """Return Noordam's condition values: 1 for the smallest class, and less for larger ones."""
    others = 1 - partition.sizes
    return np.asarray(np.maximum(others / others.max(), floor)[partition.classes])


def by_integrity(floor: float, partition: Partition) -> Array:
    """Return Lin's condition values.

    They are the values of `by_size`, raised for pixels that clearly belong to a class of low
    integrity. Integrity is the mean of a class's compactness and its purity.
    """
    distances = np.sqrt(partition.squared_distances)
    gaps = cdist(partition.centres, partition.centres)
    np.fill_diagonal(gaps, np.inf)
    gap = np.maximum(gaps.min(axis=1, keepdims=True), _TINY)
    # A point's purity for a class is the difference between its distances to that centre and to the
    # centre nearest to that one, as a share of the gap between the two.
    purities = np.abs(distances - distances[gaps.argmin(axis=1)]) / gap

    own = partition.classes, np.arange(len(partition.classes))
    mean = partition.class_means
    variance = np.maximum(mean(distances[own] ** 2) - mean(distances[own]) ** 2, 0)
    integrity = (1 - np.sqrt(variance) + mean(purities[own])) / 2
    integrity = (integrity - integrity.min()) / max(np.ptp(integrity), 1e-9)
    return np.asarray(by_size(floor, partition) * np.exp((1 - integrity)[:, None] * purities))


@dataclass(frozen=True)
class CMeans:
    """Fuzzy c-means on weighted points, plain or with condition values."""

    n_classes: int
    centres: tuple[float, ...] | None
    """The starting centres in the image's units, one class after another."""
    fuzziness: float
    tolerance: float
    max_iterations: int
    condition: Condition | None = None

    def fit(self, prepared: PreparedImage, points: Points) -> tuple[PointModel, dict[str, Any]]:
        """Return the fitted model, and a report that lists every pass."""
        low, span = _units(prepared, len(points.values))
        centres = self._start(points, low, span)
        history = []
        for iteration in range(1, self.max_iterations + 1):
            progress.report("Fitting the centres", iteration / self.max_iterations)
            partition = _partition(points, centres)
            # The first pass weights all pixels equally, because its classes come only from the
            # start.
            conditions = None
            if self.condition and iteration > 1:
                conditions = self.condition(partition)
            centres = self._updated_centres(partition, conditions)
            history.append((centres, partition.sizes, self._mean_conditions(partition, conditions)))
            settled = np.abs(centres - partition.centres).max() <= self.tolerance
            converged = bool(settled) and (self.condition is None or iteration > 1)
            if converged:
                break
        model = PointModel(points, centres, partial(memberships, centres, self.fuzziness))
        colour = prepared.colour and len(points.values) == 3
        order = np.argsort(brightness(model.centres.T, colour), kind="stable")
        centres_by_pass, sizes, values = (
            np.array(each)[:, order] for each in zip(*history, strict=True)
        )
        centres_by_pass = centres_by_pass * span + low
        if len(span) == 1:
            centres_by_pass = centres_by_pass[..., 0]
        passes = {
            "centres": centres_by_pass.tolist(),
            "sizes": sizes.tolist(),
            "conditions": values.tolist(),
        }
        report = {"centres": centres_by_pass[-1].tolist(), "passes": passes}
        return model, stop_report(iteration, converged) | report

    def _start(self, points: Points, low: Array, span: Array) -> Array:
        if self.centres is not None:
            # The centres are clipped so that their squared distances stay finite.
            return np.asarray((self._given_centres(points) - low) / span).clip(-1e9, 1e9)
        if self.condition is None or len(points.painted) or len(points.values) > 1:
            return starting_centres(points, self.n_classes)
        # A start that follows the pixel counts would put several centres into the large class.
        centres = np.linspace(points.values.min(), points.values.max(), self.n_classes)[:, None]
        # A first fuzzy pass from centres far from any pixel would do the same, so two hard passes
        # come first.
        for _ in range(2):
            centres, _ = points.class_means(nearest_centre(points.values, centres)[0], centres)
        return centres

    def _given_centres(self, points: Points) -> Array:
        given = np.array(self.centres)
        n_channels = len(points.values)
        if len(points.painted):
            raise SegscopeError("Scribbles and centres both start the classes; give only one.")
        if given.size != self.n_classes * n_channels:
            channels = f" in each of {n_channels} channels" if n_channels > 1 else ""
            raise SegscopeError(
                f"centres has {given.size} values; give one for each of the {self.n_classes} "
                f"classes{channels}, or change n_classes."
            )
        given = given.reshape(self.n_classes, n_channels)
        if len(np.unique(given, axis=0)) < self.n_classes:
            raise SegscopeError("Two centres are equal and could never part; give distinct ones.")
        return given

    def _updated_centres(self, partition: Partition, conditions: Array | None) -> Array:
        """Return the centres after one pass."""
        points = partition.points
        weights_in_class = _memberships_from_distances(partition.squared_distances, self.fuzziness)
        if conditions is not None:
            weights_in_class *= conditions
        # Only ratios within a class matter, and this scaling keeps the power from underflowing.
        weights_in_class /= np.maximum(weights_in_class.max(axis=1, keepdims=True), _TINY)
        weights_in_class **= self.fuzziness
        weights_in_class *= points.weights
        totals = weights_in_class.sum(axis=1, keepdims=True)
        sums = np.einsum("kn,cn->kc", weights_in_class, points.values)
        moved = np.divide(sums, totals, out=partition.centres.copy(), where=totals > 0)
        return constrain_to_scribbles(moved, points.painted)

    def _mean_conditions(self, partition: Partition, conditions: Array | None) -> Array:
        """Return the mean condition value of each class, for the report."""
        if conditions is None:
            return np.full(self.n_classes, 1 / self.n_classes if self.condition else 1.0)
        if conditions.ndim == 2:
            conditions = conditions[partition.classes, np.arange(conditions.shape[1])]
        return np.where(partition.sizes > 0, partition.class_means(conditions), 1.0)


def memberships(centres: Array, fuzziness: float, values: Array) -> Array:
    """Return the (K, N) memberships of (channels, N) values."""
    return _memberships_from_distances(cdist(centres, values.T, "sqeuclidean"), fuzziness)


def _memberships_from_distances(squared_distances: Array, fuzziness: float) -> Array:
    # Relative to the nearest centre nothing overflows, and a value on a centre belongs to it alone.
    shares = squared_distances + _TINY
    np.divide(shares.min(axis=0), shares, out=shares)
    if fuzziness != 2:
        shares **= 1 / (fuzziness - 1)
    shares /= shares.sum(axis=0)
    return shares


def _partition(points: Points, centres: Array) -> Partition:
    classes = nearest_centre(points.values, centres)[0]
    sizes = np.bincount(classes, points.weights, len(centres))
    distances = cdist(centres, points.values.T, "sqeuclidean")
    return Partition(points, centres, distances, classes, sizes / sizes.sum())


def _units(prepared: PreparedImage, n_channels: int) -> tuple[Array, Array]:
    """Return the input value that is scaled to 0, and the input range that is scaled to 1.

    A brightness uses the values of the first channel.
    """
    return prepared.low[:n_channels], prepared.span[:n_channels]
