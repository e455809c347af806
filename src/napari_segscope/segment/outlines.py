"""From a frame's relief to its objects, and from those to the sizes that suit the frame."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.segment import lines
from napari_segscope.segment.relief import Frame, Relief
from napari_segscope.segment.splitting import hills

_SPECK = 2.75
"""In pixels. Impulses that fall side by side seldom make anything wider."""
_WIDEST_SPECK = 6.0
_NARROWEST_LIGHTING = 25.0
_SIZE_ROUNDS = 6

_OUTLINE = 0.43
"""The share of an object's peak at which it ends: about half its usual height."""
_FAINTEST = 0.25
"""The share of the typical object's height under which a thing is debris."""
_RIVAL = 0.8
"""A doubtful object counts if it scores this share of the best score in its frame."""


@dataclass(frozen=True)
class Sizes:
    """Widths in finest pixels."""

    typical: float
    smallest: float
    largest: float

    @classmethod
    def around(cls, typical: float, widest: float = 0.0) -> Self:
        """The limits that go with a typical width, and with that of the widest object."""
        largest = max(3 * typical, 1.5 * widest, _NARROWEST_LIGHTING)
        return cls(typical, float(np.clip(typical / 4, _SPECK, _WIDEST_SPECK)), largest)


class Outlines:
    """The things that stand out from a frame's ground, not yet split.

    Arrays of one axis have an entry for each piece, or for each pixel of the pieces.
    """

    def __init__(self, frame: Frame, sizes: Sizes, significance: float) -> None:
        self.frame, self.sizes = frame, sizes
        relief = Relief.of(frame, sizes.largest)
        self.height = relief.height

        # Texture has longer tails than noise, so a score under twice the significance is doubtful.
        best = relief.score.max(where=frame.inside, initial=0)
        needed = float(np.clip(_RIVAL * best, significance, 2 * significance))
        marked = (relief.score > needed / 2) & frame.inside
        marked &= self.height > self._outline_level()
        labels, self._count = lines.pieces(marked)
        self._at = np.flatnonzero(marked)
        self._piece = labels.take(self._at) - 1

        self._areas = self._sums(None)
        self._means = self._sums(self.height.take(self._at)) / self._areas
        scores = self._maxima(relief.score.take(self._at))
        self._clear = scores > 2 * significance
        kept = (scores > needed) & self._solid(significance)
        self._steep = self._steep_shares(marked)
        sharp = self._steep > 0.5
        self.mostly_lighting = self._areas[kept & sharp].sum() <= self._areas[kept].sum() / 2
        """Whether nothing stands out, or mostly soft-edged patches of light."""
        kept &= sharp
        if kept.any():
            typical = _median(self._means[kept], self._areas[kept])
            kept &= self._means > _FAINTEST * typical
        self._kept = kept

    def _unblurred(self, at: Array) -> Array:
        """The height of the pixels at flat indices, as the image has it."""
        frame = self.frame
        return np.asarray(self.height.take(at) + frame.values.take(at) - frame.smooth.take(at))

    def _outline_level(self) -> Array:
        """It follows the nearest peak, so that dim and bright objects are outlined alike."""
        steps, size = self.frame.steps, self.sizes.typical
        soft = lines.blur(self.height, steps, min(0.15 * size, 4))
        return _OUTLINE * lines.box_maximum(soft, steps, max(0.7 * size, 7))

    def _solid(self, significance: float) -> Array:
        """The blur makes a blob of every impulse; an object has many pixels that speak for it."""
        heights, noise = self._unblurred(self._at), self.frame.noise
        high = self._sums(heights > self._means[self._piece] / 2)
        votes = self._sums(np.minimum(heights, 2.5 * noise))
        carried = self._clear | (votes >= significance * noise * np.sqrt(self._areas))
        return np.asarray(carried & (high >= self.frame.ball(min(self.sizes.smallest, _SPECK))))

    def _steep_shares(self, marked: Array) -> Array:
        """How much of each rim is an edge. A patch of light is wide, and rises slowly."""
        rim = lines.box_maximum(~marked, self.frame.steps, 2).take(self._at)
        rims = np.maximum(self._sums(rim), 1)
        run = max(12, self.frame.extent / 20)
        steep = self.frame.slope.take(self._at) * run > self._means[self._piece]
        return np.where(self._areas < 2 * rims, 1.0, self._sums(rim & steep) / rims)

    def _sums(self, values: Array | None) -> Array:
        checkpoint()
        return np.bincount(self._piece, values, self._count)

    def _maxima(self, values: Array) -> Array:
        maxima = np.zeros(self._count, values.dtype)
        np.maximum.at(maxima, self._piece, values)
        return maxima

    @cached_property
    def _depths(self) -> Array:
        """How deep each pixel lies within the kept pieces, once their small holes are closed."""
        bare = np.ones(self.height.shape, bool)
        bare.put(self._at[self._kept[self._piece]], False)
        gaps, _ = lines.pieces(bare)
        counts = np.bincount(gaps.reshape(-1))
        closed = counts < min(self.frame.ball(self.sizes.typical / 2), counts[1:].max(initial=0))
        return lines.depths((closed[gaps] | ~bare), self.frame.steps)

    def measured_sizes(self) -> Sizes:
        """The sizes that suit what was found."""
        widths, kept = 2 * self._maxima(self._depths.take(self._at)), self._kept
        typical = _median(widths[kept], np.sqrt(self._areas[kept]))
        certain = kept & self._clear & (self._steep > 0.9)
        return Sizes.around(typical, float(widths[certain].max(initial=0)))

    def labels(self, *, split: bool) -> Array:
        """The objects, numbered from 1 in the order they are met."""
        marked = self._depths > 0
        labels = self._split(marked) if split else lines.pieces(marked)[0]
        checkpoint()
        at = np.flatnonzero(marked)
        found = labels.take(at)

        # The blur has widened thin things: give back what is plainly ground along the rim.
        heights = self._unblurred(at)
        above = heights.clip(0)
        means = np.bincount(found, above**2) / np.maximum(np.bincount(found, above), 1e-9)
        spilt = (self._depths.take(at) < 2) & (heights + 3 * self.frame.noise < means[found] / 3)
        found[spilt | ~self.frame.inside.take(at)] = 0

        checkpoint()
        kept = np.bincount(found, minlength=len(means)) >= self.frame.ball(self.sizes.smallest)
        met = pd.unique(found)
        met = met[kept[met] & (met > 0)]
        numbers = np.zeros(len(means), np.int32)
        numbers[met] = np.arange(1, len(met) + 1)
        labels.put(at, numbers[found])
        return labels

    def grounds(self, labels: Array) -> Array:
        """The mean level of the ground beneath each object."""
        at = np.flatnonzero(labels)
        rows, ground = labels.take(at) - 1, self.frame.smooth.take(at) - self.height.take(at)
        return np.asarray(np.bincount(rows, ground) / np.bincount(rows))

    def _split(self, marked: Array) -> Array:
        """Objects part where their outline narrows, and sooner where the image dims too."""
        steps, size = self.frame.steps, self.sizes.typical
        soft = lines.blur(self.height, steps, float(np.clip(size / 10, 1, 4)))
        soft = soft / np.maximum(lines.box_maximum(soft, steps, size), np.float32(1e-6))
        landscape = lines.blur(self._depths, steps, 1) * (1 + soft.clip(0)) / 2
        return hills(landscape, marked, lowest=2.5, rise=0.25, share=0.08)


def estimate_sizes(frame: Frame, significance: float) -> Sizes | None:
    """The sizes of a frame's objects, or None if it has none.

    It starts as wide as the frame, and narrows to the width of what it finds until that holds.
    """
    sizes, measured = Sizes.around(frame.extent / 3), None
    for _ in range(_SIZE_ROUNDS):
        outlines = Outlines(frame, sizes, significance)
        if outlines.mostly_lighting:
            narrower = Sizes.around(sizes.largest / 9)
        else:
            narrower = measured = outlines.measured_sizes()
        if narrower.largest > 0.7 * sizes.largest and (
            narrower is measured or narrower.largest == sizes.largest
        ):
            break
        sizes = narrower
    return measured


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
