"""Candidate nuclei, which are the basins of the predicted flows, and choosing among them.

The field is the output of the network (see `field`). It gives each pixel a flow, which points to
the centre of its nucleus, and the log odds that it lies in a nucleus.

The thresholds were tuned on every second image of the benchmark's nuclei (see
`docs/figures/objects.md`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.objects.nuclei import flows
from napari_segscope.segment.objects.nuclei.field import Field
from napari_segscope.segment.objects.nuclei.model import InferenceSettings

# Flows are followed from pixels with at least these log odds, which is a probability of 12%.
_MIN_LOG_ODDS = -2.0
# A nucleus ends where the probability falls to this share of its peak, so faint ones stay whole.
_OUTLINE_SHARE = 0.38
# A basin with fewer of the field's pixels than this is a fragment, and never a nucleus.
_MIN_PIXELS = 12
# A nucleus needs this score.
_MIN_SCORE = 0.35
# In a volume the flows are means of several predictions, so they are shorter and score less.
_MIN_SCORE_IN_VOLUMES = 0.28
# A basin's score falls by this much for each factor of e that it is smaller than the typical one.
_WEIGHT_OF_SIZE = 0.06
# Only basins with more confidence than this are used to find the typical size.
_MIN_CONFIDENCE = 0.35


@dataclass(frozen=True, eq=False)
class Candidates:
    """The possible nuclei of a frame. Each is a basin: the pixels that flow to one place.

    The arrays have an entry for each basin, with the background first.
    """

    field: Field
    basins: Array
    """The number of each pixel's basin, on the field's grid."""
    outline_log_odds: Array
    """The log odds at each candidate's outline."""
    counts: Array
    """The number of the field's pixels within each outline."""
    confidences: Array
    """The mean length of each candidate's flows, from 0 to about 1. Where the network is unsure, it
    averages opposite flows, which shortens them."""
    leniency: float = 0.0
    """A trained model adds this to every score."""

    @classmethod
    def of(cls, field: Field, fit: InferenceSettings | None = None) -> Self:
        """Follow the flows of the shipped network, or of a trained one with its `fit`."""
        # In a volume, lone pixels that flow nowhere would bridge the sinks of two nuclei.
        min_arrivals = 2 if field.is_volume else 1
        basins, count = flows.basins(
            field.flows,
            field.log_odds > _MIN_LOG_ODDS,
            min_arrivals,
            has_line_sinks=fit is not None and fit.is_elongated,
        )
        outline_odds, counts, confidences = flows.measure_basins(
            field.flows, field.log_odds, basins, count, _OUTLINE_SHARE
        )
        outline_odds[0] = _MIN_LOG_ODDS
        return cls(field, basins, outline_odds, counts, confidences, fit.leniency if fit else 0.0)

    @cached_property
    def widths(self) -> Array:
        """Return each candidate's equivalent diameter, in the image's finest pixels."""
        diameters = equivalent_diameter(self.counts, is_volume=self.field.is_volume)
        return np.asarray(diameters * self.field.pixel_size)

    @cached_property
    def margins(self) -> Array:
        """Return each candidate's score minus the score that a nucleus needs.

        The score is the confidence, lowered for a candidate that is smaller than the others. The
        margin of a fragment is minus infinity.
        """
        scores = self.confidences + self.leniency
        is_fragment = self.counts < _MIN_PIXELS
        is_reliable = ~is_fragment & (self.confidences > _MIN_CONFIDENCE)
        if is_reliable.any():
            counts = self.counts[is_reliable]
            typical_count = weighted_median(counts, np.sqrt(counts))
            scores += _WEIGHT_OF_SIZE * np.log((self.counts / typical_count).clip(1e-3, 1))
        scores -= _MIN_SCORE_IN_VOLUMES if self.field.is_volume else _MIN_SCORE
        return np.where(is_fragment, -np.inf, scores)

    def chosen(self, sensitivity: float = 0.5) -> Array:
        """Return a mask of the nuclei. Sensitivity 1 takes nearly all, and 0 only the surest."""
        return np.asarray(self.margins > 0.5 - sensitivity)

    def paint(self, is_wanted: Array, inside: Array) -> Array:
        """Draw the wanted candidates on the image's grid, each labelled by its basin's number."""
        ids = (np.arange(len(is_wanted)) * is_wanted).astype(np.int32)
        field = self.field
        return flows.paint(
            field.flows, field.log_odds, self.basins, self.outline_log_odds, ids, inside
        )


def equivalent_diameter(size: Array | float, *, is_volume: bool) -> Array:
    """Return the diameter of a ball with this volume, or of a disc with this area."""
    return np.asarray(np.cbrt(6 / np.pi * size) if is_volume else np.sqrt(4 / np.pi * size))


def mean_confidence(found: Sequence[Candidates]) -> float:
    """Return the mean confidence over the pixels of all candidates, or 0 if there are none."""
    total = sum(each.counts @ each.confidences for each in found)
    return float(total / max(sum(each.counts.sum() for each in found), 1))


def weighted_median(values: Array, weights: Array) -> float:
    """Return the weighted median, which is always one of the values."""
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
