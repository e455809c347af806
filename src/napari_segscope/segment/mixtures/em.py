"""The EM loop that the mixtures share. They differ in their components and in their prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import stop_report
from napari_segscope.segment.kmeans import constrain_to_scribbles, fit_centres, nearest_centre
from napari_segscope.segment.mixtures.components import Components
from napari_segscope.segment.points import Points

Prior = Callable[[Array], Array]
"""A function from (K, N) memberships to the logarithm of the next prior, (K, N) or (K, 1)."""


@dataclass(frozen=True)
class EMState:
    """The state of expectation-maximisation after some passes."""

    history: list[Components]
    """The components at the start and after each pass."""
    log_prior: Array
    report: dict[str, Any]

    @property
    def components(self) -> Components:
        """Return the latest components."""
        return self.history[-1]


def start_from_kmeans(
    points: Points, n_classes: int, per_class: int = 1, freedom: float = math.inf
) -> EMState:
    """Return components and class priors from k-means, which groups a class's components."""
    centres, _ = fit_centres(points, n_classes)
    classes, _ = nearest_centre(points.values, centres)
    components = Components.around(points, classes, centres, per_class, freedom)
    return EMState([components], _log_shares(points, points.class_means(classes, centres)[1]), {})


def class_prior(points: Points) -> Prior:
    """Return the prior that gives each class its fraction of the pixels."""
    return lambda memberships: _log_shares(
        points, np.einsum("kn,n->k", memberships, points.weights)
    )


def _log_shares(points: Points, sizes: Array) -> Array:
    shares = np.maximum(sizes / sizes.sum(), 1e-12)
    # A painted class never counts as rare, or a large neighbour would take the painted values.
    painted = slice(len(points.painted))
    shares[painted] = np.maximum(shares[painted], 1 / len(shares))
    return np.asarray(np.log(shares / shares.sum())[:, None])


def run_em(
    start: EMState,
    points: Points,
    prior: Prior,
    tolerance: float,
    max_iterations: int,
    min_weight: float = 1e-3,
) -> EMState:
    """Iterate until the log-likelihood per pixel changes by no more than `tolerance`.

    A component that holds fewer than `min_weight` pixels is not refitted.
    """
    values, weights = (each.astype(np.float32) for each in (points.values, points.weights))
    history = list(start.history)
    log_prior = start.log_prior
    likelihood = math.inf
    for iteration in range(1, max_iterations + 1):
        progress.report("Fitting the mixture", iteration / max_iterations)
        previous = likelihood
        components, memberships, likelihood = history[-1].step(
            values, weights, log_prior, min_weight
        )
        if len(points.painted):
            components = components.moved_to(
                constrain_to_scribbles(components.centres, points.painted)
            )
        history.append(components)
        log_prior = prior(memberships)
        converged = abs(likelihood - previous) <= tolerance
        if converged:
            break
    return EMState(history, log_prior, stop_report(iteration, converged))
