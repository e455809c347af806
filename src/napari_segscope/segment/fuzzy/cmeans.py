"""The iteration that the fuzzy c-means family shares."""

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

_TINY = 1e-30


@dataclass(frozen=True)
class Partition:
    """The classes at the start of one pass."""

    points: Points
    centres: Array
    """(K, channels)."""
    squared_distances: Array
    """(K, N)."""
    classes: Array
    """(N,): the index of each point's nearest centre."""
    sizes: Array
    """(K,): each class's share of the pixels."""

    def class_means(self, values: Array) -> Array:
        """(K,): the mean of (N,) `values` over each class's pixels; 0 for an empty class."""
        weights = self.points.weights
        sums = np.bincount(self.classes, weights * values, len(self.sizes))
        return np.asarray(sums / np.maximum(self.sizes * weights.sum(), _TINY))


Condition = Callable[[Partition], Array]
"""Gives the condition values, (N,) or (K, N), that scale the memberships in a pass."""


def by_size(least: float, partition: Partition) -> Array:
    """Noordam's condition values: 1 for the smallest class, and less the larger a class is."""
    others = 1 - partition.sizes
    return np.asarray(np.maximum(others / others.max(), least)[partition.classes])


def by_integrity(least: float, partition: Partition) -> Array:
    """Lin's condition values: those by size, raised where a ragged class is sure of a pixel."""
    distances = np.sqrt(partition.squared_distances)
    gaps = cdist(partition.centres, partition.centres)
    np.fill_diagonal(gaps, np.inf)
    gap = np.maximum(gaps.min(axis=1, keepdims=True), _TINY)
    purities = np.abs(distances - distances[gaps.argmin(axis=1)]) / gap

    own = partition.classes, np.arange(len(partition.classes))
    mean = partition.class_means
    variance = np.maximum(mean(distances[own] ** 2) - mean(distances[own]) ** 2, 0)
    integrity = (1 - np.sqrt(variance) + mean(purities[own])) / 2
    integrity = (integrity - integrity.min()) / max(np.ptp(integrity), 1e-9)
    return np.asarray(by_size(least, partition) * np.exp((1 - integrity)[:, None] * purities))


@dataclass(frozen=True)
class CMeans:
    """Fuzzy c-means on weighted points, plain or with condition values."""

    n_classes: int
    centres: tuple[float, ...] | None
    """Where to start, in the image's units and class after class."""
    fuzziness: float
    tolerance: float
    max_iterations: int
    condition: Condition | None = None

    def fit(self, prepared: PreparedImage, points: Points) -> tuple[PointModel, dict[str, Any]]:
        """The fitted model, and a report that lists every pass."""
        low, span = _units(prepared, len(points.values))
        centres = self._start(points, low, span)
        history = []
        for iteration in range(1, self.max_iterations + 1):
            progress.report("Fitting the centres", iteration / self.max_iterations)
            partition = _partition(points, centres)
            # The first pass weighs all pixels alike: its classes are only those of the start.
            conditions = self.condition(partition) if self.condition and iteration > 1 else None
            centres = self._moved(partition, conditions)
            history.append((centres, partition.sizes, self._mean_conditions(partition, conditions)))
            settled = np.abs(centres - partition.centres).max() <= self.tolerance
            if converged := bool(settled) and (self.condition is None or iteration > 1):
                break
        model = PointModel(points, centres, partial(memberships, centres, self.fuzziness))
        colour = prepared.colour and len(points.values) == 3
        order = np.argsort(brightness(model.centres.T, colour), kind="stable")
        trail, sizes, values = (np.array(each)[:, order] for each in zip(*history, strict=True))
        trail = (trail * span + low)[..., 0 if len(span) == 1 else slice(None)]
        passes = {"centres": trail.tolist(), "sizes": sizes.tolist(), "conditions": values.tolist()}
        report = {"centres": trail[-1].tolist(), "passes": passes}
        return model, stop_report(iteration, converged) | report

    def _start(self, points: Points, low: Array, span: Array) -> Array:
        if self.centres is not None:
            # Held to a distance whose square is still finite.
            return np.asarray((self._given_centres(points) - low) / span).clip(-1e9, 1e9)
        if self.condition is None or len(points.painted) or len(points.values) > 1:
            return starting_centres(points, self.n_classes)
        # A start that follows the pixel counts would put several centres into the large class.
        centres = np.linspace(points.values.min(), points.values.max(), self.n_classes)[:, None]
        # So would a first fuzzy pass from centres far off any pixels; hard passes do not.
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

    def _moved(self, partition: Partition, conditions: Array | None) -> Array:
        points = partition.points
        pull = _shares(partition.squared_distances, self.fuzziness)
        if conditions is not None:
            pull *= conditions
        # Only ratios within a class count, and these survive any power.
        pull /= np.maximum(pull.max(axis=1, keepdims=True), _TINY)
        pull **= self.fuzziness
        pull *= points.weights
        totals = pull.sum(axis=1, keepdims=True)
        sums = np.einsum("kn,cn->kc", pull, points.values)
        moved = np.divide(sums, totals, out=partition.centres.copy(), where=totals > 0)
        return constrain_to_scribbles(moved, points.painted)

    def _mean_conditions(self, partition: Partition, conditions: Array | None) -> Array:
        if conditions is None:
            return np.full(self.n_classes, 1 / self.n_classes if self.condition else 1.0)
        if conditions.ndim == 2:
            conditions = conditions[partition.classes, np.arange(conditions.shape[1])]
        return np.where(partition.sizes > 0, partition.class_means(conditions), 1.0)


def memberships(centres: Array, fuzziness: float, values: Array) -> Array:
    """(K, N): how far each of (channels, N) values belongs to each class."""
    return _shares(cdist(centres, values.T, "sqeuclidean"), fuzziness)


def _shares(squared_distances: Array, fuzziness: float) -> Array:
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
    """The input value of 0 and the step to 1; a brightness has those of the first channel."""
    return prepared.low[:n_channels], prepared.span[:n_channels]
