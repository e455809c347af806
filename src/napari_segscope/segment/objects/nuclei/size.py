"""How wide the nuclei are: the network is tried at a few zooms, and the surest is believed."""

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

# The network does best on nuclei of this many pixels. It is assumed where none are found.
USUAL_WIDTH = 24.0
# The mean confidence of all candidates is over 0.5 in crowded tissue, and 0.3 in phase contrast.
MIN_MEAN_CONFIDENCE = 0.45

# Each zoom serves nuclei of 8 to 48 of its pixels, so these overlap and reach 750 pixels.
_ZOOMS = 1.0, 0.4, 0.16, 0.064
_LEAST_SIDE = 16
# Shrunk far enough, any clump looks like one nucleus. So each further zoom must be this much surer,
# and so many nuclei count only half as much each as a great many do.
_HANDICAP = 1.3
_FEW = 4
# At this power of its confidence, a doubtful nucleus counts for next to nothing.
_SURENESS = 6
# If the image as it is has so many nuclei of such a width and confidence, no zoom does better.
_MANY = 20
_PLAIN_WIDTHS = 14, 40
_PLAINLY_SURE = 0.6


@dataclass(frozen=True)
class SizeEstimate:
    """What the trial at the surest zoom found."""

    width: float = USUAL_WIDTH
    """Of a typical nucleus, in finest pixels."""
    evidence: float = 0.0
    """About the sum of the widths of the certain nuclei. Their areas would favour clumps."""
    confidence: float = 0.0
    """The mean over all that might be nuclei."""
    count: int = 0
    unzoomed: Sequence[Candidates] = ()
    """What was found in each plane as it is, which need not be looked for again."""

    @property
    def merit(self) -> float:
        """To compare channels by. The network takes cells and spots too, but less surely."""
        return self.evidence * self.confidence**_SURENESS

    @property
    def is_convincing(self) -> bool:
        """Whether the image plainly is one of nuclei."""
        return self.count > _FEW and self.confidence >= MIN_MEAN_CONFIDENCE


def estimate_size(network: Network, planes: Sequence[NetworkInput]) -> SizeEstimate:
    """Of the nuclei in some 2D images together."""
    best = SizeEstimate()
    unzoomed: list[Candidates] = []
    for turn, zoom in enumerate(_zooms_for(planes[0])):
        progress.report("Measuring the nuclei", turn / len(_ZOOMS))
        with progress.muted():
            found = [Candidates.of(predict_field(network, p, zoom, USUAL_WIDTH)) for p in planes]
        unzoomed = unzoomed or found
        widths = np.concatenate([each.widths[each.chosen()] for each in found])
        confidences = np.concatenate([each.confidences[each.chosen()] for each in found])
        sureness = confidences**_SURENESS
        evidence = float(widths @ sureness)
        evidence *= len(widths) / (len(widths) + _FEW) / _HANDICAP**turn
        if evidence > best.evidence:
            width = weighted_median(widths, widths * sureness)
            best = SizeEstimate(width, evidence, mean_confidence(found), len(widths))
        is_plain = len(widths) >= _MANY and _PLAIN_WIDTHS[0] <= best.width <= _PLAIN_WIDTHS[1]
        if turn == 0 and is_plain and np.average(confidences, weights=widths**2) >= _PLAINLY_SURE:
            break
    return replace(best, unzoomed=unzoomed)


def _zooms_for(plane: NetworkInput) -> Iterator[float]:
    side = np.multiply(plane.shape, plane.steps)[1:].min()
    return (zoom for zoom in _ZOOMS if zoom == 1 or side * zoom >= _LEAST_SIDE)
