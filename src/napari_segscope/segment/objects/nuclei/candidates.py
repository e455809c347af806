"""The basins of a field, and which of them are nuclei."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.objects.nuclei import flows
from napari_segscope.segment.objects.nuclei.field import Field
from napari_segscope.segment.objects.nuclei.model import InferenceSettings

# Pixels are followed from these log odds on, which is a probability of 12%.
_LEAST_LOG_ODDS = -2.0
# A nucleus ends where the probability falls to this share of its peak, so faint ones stay whole.
_OUTLINE_SHARE = 0.38
# Fewer of the field's pixels are a crumb.
_LEAST_PIXELS = 12
# A nucleus needs this score. In a volume the flows are means of several, and so are shorter.
_LEAST_SCORE = 0.35
_LEAST_SCORE_IN_VOLUMES = 0.28
# A basin's score falls by this much for each factor of e that it is smaller than the typical one.
_WEIGHT_OF_SIZE = 0.06
# Basins with less confidence say nothing of what is typical.
_LEAST_CONFIDENCE = 0.35


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each is the pixels that flow to one place. Arrays are by basin, with the background first."""

    field: Field
    basins: Array
    """On the field's grid."""
    least_log_odds: Array
    """Those at its outline."""
    counts: Array
    """Of the field's pixels within its outline."""
    confidences: Array
    """Its mean flow, from 0 to about 1. Where the network hesitates, it averages opposite flows."""
    leniency: float = 0.0
    """A trained model adds this to every score."""

    @classmethod
    def of(cls, field: Field, fit: InferenceSettings | None = None) -> Self:
        """Follow the flows of the shipped network, or of a trained one with its `fit`."""
        # In a volume, lone pixels that flow nowhere would bridge the sinks of two nuclei.
        least_arrivals = 2 if field.is_volume else 1
        basins, count = flows.basins(
            field.flows,
            field.log_odds > _LEAST_LOG_ODDS,
            least_arrivals,
            has_line_sinks=fit is not None and fit.is_elongated,
        )
        least, counts, confidences = flows.measure_basins(
            field.flows, field.log_odds, basins, count, _OUTLINE_SHARE
        )
        least[0] = _LEAST_LOG_ODDS
        return cls(field, basins, least, counts, confidences, fit.leniency if fit else 0.0)

    @cached_property
    def widths(self) -> Array:
        """That of a disc or a ball of the same size, in the image's finest pixels."""
        if self.field.is_volume:
            return np.asarray(np.cbrt(6 / np.pi * self.counts) * self.field.pixel_size)
        return np.asarray(np.sqrt(4 / np.pi * self.counts) * self.field.pixel_size)

    @cached_property
    def margins(self) -> Array:
        """How far each one's score lies above what a nucleus needs. A crumb's is -infinity.

        The score is its confidence, lowered if it is smaller than the others.
        """
        scores = self.confidences + self.leniency
        is_crumb = self.counts < _LEAST_PIXELS
        is_telling = ~is_crumb & (self.confidences > _LEAST_CONFIDENCE)
        if is_telling.any():
            counts = self.counts[is_telling]
            typical_count = weighted_median(counts, np.sqrt(counts))
            scores += _WEIGHT_OF_SIZE * np.log((self.counts / typical_count).clip(1e-3, 1))
        scores -= _LEAST_SCORE_IN_VOLUMES if self.field.is_volume else _LEAST_SCORE
        return np.where(is_crumb, -np.inf, scores)

    def chosen(self, sensitivity: float = 0.5) -> Array:
        """Which are nuclei. Sensitivity 1 takes all but crumbs, and 0 only the surest."""
        return np.asarray(self.margins > 0.5 - sensitivity)

    def paint(self, is_wanted: Array, inside: Array) -> Array:
        """Some of them on the image's grid, each under the number of its basin."""
        ids = (np.arange(len(is_wanted)) * is_wanted).astype(np.int32)
        field = self.field
        return flows.paint(
            field.flows, field.log_odds, self.basins, self.least_log_odds, ids, inside
        )


def mean_confidence(found: Sequence[Candidates]) -> float:
    """Over the pixels of all the candidates, be they nuclei or not; 0 if there are none."""
    total = sum(each.counts @ each.confidences for each in found)
    return float(total / max(sum(each.counts.sum() for each in found), 1))


def weighted_median(values: Array, weights: Array) -> float:
    """One of the values."""
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
