"""Tracking a structure from its section on one slice through the slices beyond.

Each section is searched for around the previous one, so a structure may be of any length, and may
drift, narrow and widen. Tracking goes on while the structure stands out from its surroundings on
its own slice. The image is read a stretch of slices at a time, and the appearance is learnt again
for each stretch. Lengths are in radii of the first section.

The constants come from a search on the tuning halves of `benchmarks/bench_outline.py`.

A cell is a block of pixels, as `Window` pools them, and its evidence says how much it looks like
the structure, from -1 to 1. The trust in a track starts at 1 and falls on each slice of low
contrast. The result is a guide (see `Stretch.guide`), which `growth` turns into a term of its
score.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.annotation.appearance import Appearance
from napari_segscope.annotation.rings import box_of
from napari_segscope.annotation.window import Window
from napari_segscope.core.grid import Box, bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.progress import checkpoint
from napari_segscope.ndimage.geodesic import geodesic_distance
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.separable import Steps

# A stretch is this many radii long.
STRETCH_LENGTH = 1.0
# A stretch reaches this many radii beyond the sides of its first section.
STRETCH_MARGIN = 0.7
# A stretch is pooled to this many cells. With fewer, the fat between two organs is lost.
STRETCH_CELLS = 30_000
# Following ends after this many stretches each way, which bounds the time that an update takes.
MAX_STRETCHES = 60
# The surroundings of a section are a band of this width, in radii.
BAND_WIDTH = 0.34
# What lies beyond the band counts this much as an example of the outside, against the band's 1.
FAR_WEIGHT = 0.22
# An outline usually moves by one slice's thickness and this many radii from a slice to the next.
USUAL_MOVE = 0.15
# A cell loses this much score for each usual move that it lies outside the section before.
MOVE_COST = 1.09
# A cell gains up to this much score for lying inside the section before.
STAY_GAIN = 0.56
# A cell loses up to this much score if it looked like the structure on the slice before and yet
# was outside it, since it then belongs to a neighbour.
NEIGHBOUR_COST = 1.8
# A piece beside the section may be a lobe of it if it has up to this share of its area.
MAX_LOBE = 0.25
# Scores are blurred by a Gaussian of this many radii.
BLUR = 0.12
# The blur does not bridge a cell whose evidence is lower than minus this.
GAP_EVIDENCE = 0.2
# A piece goes on from the section before if they share this much of the smaller of the two.
MIN_OVERLAP = 0.34
# A further piece is a branch if its overlap is at least this share of the main piece's. A smaller
# one is more often the tip of a neighbour.
MIN_BRANCH = 0.3
# The structure has ended when its section has less than this share of its first area.
MIN_AREA = 0.04
# Contrast is the mean evidence in a section minus that in its band, so it is at most 2. Tracking
# ends below this contrast.
MIN_CONTRAST = 0.59
# Tracking loses trust on each slice whose contrast is less than this far above the minimum.
CONTRAST_RANGE = 0.18
# Following ends when the trust, which starts at 1, has fallen to this.
MIN_TRUST = 0.1
# The guide falls to its lowest within this many radii outside a section.
GUIDE_FALL = 0.19
# A background stroke covers what is within this many of a section's own radii.
CROSSING_REACH = 0.45
# A stroke crosses a section out if it leaves no piece with this share of the area. One from side
# to side through the middle of a round section leaves two pieces of under a quarter.
MAX_LEFTOVER = 0.3
# To cross a section out, a stroke must also reach this fraction of the section's greatest depth.
CROSSING_DEPTH = 0.7


class Stretch(NamedTuple):
    """Some slices through which a structure was followed."""

    window: Window
    axis: int
    """The axis that is perpendicular to the slices."""
    guide: Array
    """A value for each cell, from -1 (surely beside the structure) to 1 (surely inside). It is 0
    where nothing is known."""

    @property
    def box(self) -> Box:
        """Return the part of the image in which the structure lies."""
        return self.window.pixels_in(bounding_box(self.guide > 0))


class Track:
    """Tracks a structure in one direction along an axis of a (channels, Z, Y, X) image."""

    def __init__(
        self, image: Array, steps: Steps, outside: Array, axis: int, direction: int
    ) -> None:
        """`outside` holds the (N, 3) pixels of background strokes. `direction` is 1 or -1."""
        self._image = image
        self._steps = steps
        self._outside = outside
        self._axis = axis
        self._direction = direction

    def stretches(self, section: Array, radius: float, last: int) -> Iterator[Stretch]:
        """Follow the (N, 3) pixels of a section, at most as far as the slice `last`."""
        trust = 1.0
        for _ in range(MAX_STRETCHES):
            checkpoint()
            box = self._box_ahead(section, radius, last)
            window = Window(self._image, box, self._steps, STRETCH_CELLS)
            if window.shape[self._axis] < 2:
                return
            guide = np.zeros(window.shape, np.float32)
            trust = self._follow(window, section, radius, trust, self._in_tracking_order(guide))
            if (guide > 0).any():
                yield Stretch(window, self._axis, guide)
            end = window.pixels_of(self._only_slice(guide > 0, -1))
            if not len(end):
                return
            places = self._direction * end[:, self._axis]
            section = end[places == places.max()]

    def _box_ahead(self, section: Array, radius: float, last: int) -> Box:
        """Return the box of the next stretch, which starts on the slice of `section`."""
        margin = STRETCH_MARGIN * radius + min(self._steps)
        box = list(expand_box(box_of(section), margin, self._steps, self._image.shape[1:]))
        first = int(section[0, self._axis])
        length = math.ceil(STRETCH_LENGTH * radius / self._steps[self._axis]) + 1
        end = first + self._direction * min(length, abs(last - first))
        box[self._axis] = slice(min(first, end), max(first, end) + 1)
        return tuple(box)

    def _in_tracking_order(self, cells: Array) -> Array:
        """Return a view of a window's cells with the slices first, in tracking order."""
        return np.moveaxis(cells, self._axis, 0)[:: self._direction]

    def _only_slice(self, cells: Array, index: int) -> Array:
        """Return a copy of a window's mask in which all slices but one are cleared."""
        kept = np.zeros_like(cells)
        self._in_tracking_order(kept)[index] = self._in_tracking_order(cells)[index]
        return kept

    def _follow(
        self, window: Window, pixels: Array, radius: float, trust: float, guide: Array
    ) -> float:
        """Fill in the guide slice by slice, and return the trust that is left."""
        thickness = window.steps[self._axis]
        steps = window.steps[: self._axis] + window.steps[self._axis + 1 :]
        first = window.covered(pixels)
        section = _Section(self._in_tracking_order(first)[0], steps, radius)
        evidence = self._in_tracking_order(self._evidence(window, first, section))
        outside = self._in_tracking_order(window.marked(self._outside))
        for index in range(1, len(guide)):
            cells = section.successor(evidence[index - 1], evidence[index], thickness)
            if cells.sum() * math.prod(steps) < MIN_AREA * math.pi * radius**2 or cells.all():
                break
            section = _Section(cells, steps, radius)
            clarity = (section.contrast(evidence[index]) - MIN_CONTRAST) / CONTRAST_RANGE
            trust *= min(max(clarity, 0.0), 1.0) ** (thickness / radius)
            if trust < MIN_TRUST or section.is_crossed_out(outside[index]):
                break
            guide[index] = trust * section.guide()
        return trust

    def _evidence(self, window: Window, first: Array, section: "_Section") -> Array:
        """Return how much each cell looks like the first section rather than its surroundings."""
        band, far = np.zeros((2, *window.shape), bool)
        self._in_tracking_order(band)[0] = section.band
        self._in_tracking_order(far)[:] = ~(section.cells | section.band)
        appearance = Appearance(window.pooled(), window.steps, first | band)
        return appearance.learn([(first, 1.0)], [(band, 1.0), (far, FAR_WEIGHT)])


class _Section:
    """The cells of a structure on one slice."""

    def __init__(self, cells: Array, steps: Steps, radius: float) -> None:
        self.cells = cells
        self._steps = steps
        self._radius = radius
        self._cell = min(steps)
        self._distance = self._distance_to(cells)
        self._depth = self._distance_to(~cells)
        # The band is always at least one cell wide. The factor 1.01 allows for rounding.
        self.band = ~cells & (self._distance <= max(BAND_WIDTH * radius, 1.01 * self._cell))

    def _distance_to(self, cells: Array) -> Array:
        return np.asarray(geodesic_distance(cells[None], np.float32(1), (1, *self._steps))[0])

    def contrast(self, evidence: Array) -> float:
        """Return how much more the section looks like the structure than its band does."""
        if not self.band.any():
            return 0.0
        return float(evidence[self.cells].mean() - evidence[self.band].mean())

    def guide(self) -> Array:
        """Return 1 in the section, and values that fall to -1 outside it."""
        fall = np.minimum(self._distance / (self._cell + GUIDE_FALL * self._radius), 1)
        return np.asarray(self.cells - fall)

    def successor(self, own_evidence: Array, evidence: Array, thickness: float) -> Array:
        """Return the cells of the structure on the next slice, which has this `evidence`."""
        move = thickness + USUAL_MOVE * self._radius
        score = evidence + STAY_GAIN * np.minimum(self._depth / move, 1)
        score -= MOVE_COST / move * np.maximum(self._distance - self._cell / 2, 0)
        score -= NEIGHBOUR_COST * own_evidence * self._neighbours(own_evidence)
        sigmas = [BLUR * self._radius / step for step in self._steps]
        score = ndimage.gaussian_filter(np.maximum(score, -1), sigmas, mode="nearest")
        pieces, count = ndimage.label((score > 0) & (evidence > -GAP_EVIDENCE))
        overlaps = np.bincount(pieces[self.cells], minlength=count + 1)
        overlaps[0] = 0
        smaller_areas = np.minimum(np.bincount(pieces.ravel()), self.cells.sum())
        continues = overlaps > MIN_OVERLAP * smaller_areas
        continues &= overlaps >= MIN_BRANCH * overlaps.max()
        return np.asarray(continues[pieces])

    def _neighbours(self, evidence: Array) -> Array:
        """Return the cells of other structures on this slice that look like the section.

        A small piece that ends within the window is left out, as it may be a lobe that was missed.
        """
        pieces, _ = ndimage.label((evidence > 0) & ~self.cells)
        is_neighbour = np.bincount(pieces.ravel()) > MAX_LOBE * self.cells.sum()
        is_neighbour[pieces[[0, -1]]] = True
        is_neighbour[pieces[:, [0, -1]]] = True
        is_neighbour[0] = False
        return np.asarray(is_neighbour[pieces])

    def is_crossed_out(self, strokes: Array) -> bool:
        """Return whether background strokes cross out the whole section, and not just a part."""
        crossing = strokes & self.cells
        if not crossing.any():
            return False
        # A stroke along the rim only trims the section, however long it is.
        if self._depth[crossing].max() < CROSSING_DEPTH * self._depth.max():
            return False
        own_radius = math.sqrt(self.cells.sum() * math.prod(self._steps) / math.pi)
        left = self.cells & (self._distance_to(crossing) > CROSSING_REACH * own_radius)
        largest = np.bincount(ndimage.label(left)[0][left], minlength=1).max()
        return bool(largest < MAX_LEFTOVER * self.cells.sum())
