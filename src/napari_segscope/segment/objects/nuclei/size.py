"""Estimating the width of the nuclei, by trying the network at a few zooms.

A candidate is a possible nucleus. Its confidence, from 0 to about 1, says how sure the network is
of it (see `Candidates`).

Unless a comment says otherwise, the constants were chosen by hand.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_segscope.core import progress
from napari_segscope.segment.objects.nuclei.candidates import (
    Candidates,
    mean_confidence,
    weighted_median,
)
from napari_segscope.segment.objects.nuclei.field import predict_field
from napari_segscope.segment.objects.nuclei.inputs import NetworkInput
from napari_segscope.segment.objects.nuclei.network import Network

# The network does best on nuclei of this width, in pixels. It is assumed if none are found. The
# value was measured on the first trained network.
USUAL_WIDTH = 24.0
# An image shows nuclei if the mean confidence of all its candidates reaches this. The mean is over
# 0.5 in crowded tissue, and 0.3 in phase contrast.
MIN_MEAN_CONFIDENCE = 0.45

# Each zoom suits nuclei that it makes 8 to 48 pixels wide, so these overlap and reach 750 pixels.
# That range was also measured on the first trained network.
_ZOOMS = 1.0, 0.4, 0.16, 0.064
# A zoom is skipped if it would shrink the image to fewer pixels per side than this.
_MIN_SIDE = 16
# Any clump looks like one nucleus if it is shrunk enough, so the evidence is divided by this factor
# for each further zoom.
_ZOOM_PENALTY = 1.3
# The evidence is halved if it comes from only this many nuclei.
_HALF_WEIGHT_COUNT = 4
# A nucleus is weighted by this power of its confidence, so that a doubtful one hardly counts.
_CONFIDENCE_POWER = 6
# No further zoom is tried if the unzoomed image has this many nuclei, with a width in the range
# below and at least the confidence below.
_CLEAR_COUNT = 20
_CLEAR_WIDTHS = 14, 40
_CLEAR_CONFIDENCE = 0.6


@dataclass(frozen=True)
class SizeEstimate:
    """The result of the trial at the zoom with the most evidence."""

    width: float = USUAL_WIDTH
    """The width of a typical nucleus, in units of the image's smallest spacing."""
    evidence: float = 0.0
    """Roughly the sum of the widths of the confident nuclei. A sum of areas would favour clumps."""
    confidence: float = 0.0
    """The mean confidence of all candidates."""
    count: int = 0
    """The number of nuclei that were found."""
    unzoomed: Sequence[Candidates] = ()
    """The candidates of each plane without zoom, which the caller may reuse."""

    @property
    def merit(self) -> float:
        """Return a score for comparing channels.

        The network also finds cells and spots, but with less confidence than nuclei.
        """
        return self.evidence * self.confidence**_CONFIDENCE_POWER

    @property
    def is_convincing(self) -> bool:
        """Return whether the image clearly shows nuclei."""
        return self.count > _HALF_WEIGHT_COUNT and self.confidence >= MIN_MEAN_CONFIDENCE


def estimate_size(network: Network, planes: Sequence[NetworkInput]) -> SizeEstimate:
    """Estimate the width of the nuclei in some 2D images together."""
    best = SizeEstimate()
    unzoomed: list[Candidates] = []
    for index, zoom in enumerate(_zooms_for(planes[0])):
        progress.report("Measuring the nuclei", index / len(_ZOOMS))
        with progress.muted():
            found = [Candidates.of(predict_field(network, p, zoom, USUAL_WIDTH)) for p in planes]
        unzoomed = unzoomed or found
        widths = np.concatenate([each.widths[each.chosen()] for each in found])
        confidences = np.concatenate([each.confidences[each.chosen()] for each in found])
        weights = confidences**_CONFIDENCE_POWER
        evidence = float(widths @ weights)
        evidence *= len(widths) / (len(widths) + _HALF_WEIGHT_COUNT) / _ZOOM_PENALTY**index
        if evidence > best.evidence:
            width = weighted_median(widths, widths * weights)
            best = SizeEstimate(width, evidence, mean_confidence(found), len(widths))
        has_usual_width = _CLEAR_WIDTHS[0] <= best.width <= _CLEAR_WIDTHS[1]
        if index == 0 and len(widths) >= _CLEAR_COUNT and has_usual_width:
            confidence_by_area = np.average(confidences, weights=widths**2)
            if confidence_by_area >= _CLEAR_CONFIDENCE:
                break
    return replace(best, unzoomed=unzoomed)


def _zooms_for(plane: NetworkInput) -> Iterator[float]:
    """Yield the zooms that leave the plane large enough along y and x."""
    side = np.multiply(plane.shape, plane.steps)[1:].min()
    return (zoom for zoom in _ZOOMS if zoom == 1 or side * zoom >= _MIN_SIDE)
