"""Finding the slices on which background strokes go around a structure.

`steps` is the size of a pixel along each axis, in units of the smallest spacing. That unit is
called a finest pixel.

The constants were chosen by hand. Outline as a whole was tuned on every second case in
`docs/figures/volumes.md`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.separable import Steps

# The directions around a stroke are divided into this many sectors.
_SECTORS = 16
# Background strokes form a closed ring if they lie in this fraction of the sectors.
_MIN_CLOSURE = 0.7
# The box of a ring that lies in every sector is widened by this fraction of the ring's radius. Any
# other ring's box is widened by a whole radius.
_FULL_RING_MARGIN = 0.2
# Pixels touch by a face, an edge or a corner.
_ALL_NEIGHBOURS = np.ones((3, 3, 3))


class Ring(NamedTuple):
    """Strokes of both kinds on one slice."""

    axis: int
    """The axis that is perpendicular to the slice."""
    box: Box
    """The part of the slice that holds the structure."""
    radius: float
    """The median distance from the inside stroke's centre to the ring, in finest pixels."""
    closure: float
    """The share of all directions in which there is a background stroke."""

    @property
    def is_closed(self) -> bool:
        """Return whether the strokes go around the place."""
        return self.closure >= _MIN_CLOSURE


def box_of(points: Array) -> Box:
    """Return the smallest box around (N, 3) pixel indices."""
    return tuple(map(slice, points.min(axis=0).tolist(), (points.max(axis=0) + 1).tolist()))


def find_rings(inside: Array, outside: Array, steps: Steps, shape: tuple[int, ...]) -> list[Ring]:
    """Return every closed ring around inside strokes or, if there is none, the most closed one.

    Strokes are (N, 3) pixel indices. The list is empty if no slice has strokes of both kinds.
    """
    found: list[Ring] = []
    for axis, index in _drawn_slices(outside):
        if axis == 0 or shape[0] > 1:
            within = inside[inside[:, axis] == index]
            without = outside[outside[:, axis] == index]
            if len(within):
                found += _rings_on(axis, within, without, steps, shape)
    closed = [each for each in found if each.is_closed]
    return closed or sorted(found, key=lambda each: -each.closure)[:1]


def _drawn_slices(points: Array) -> Iterator[tuple[int, int]]:
    """Yield the axis and index of each slice that strokes run along, and do not merely cross."""
    counts = [np.bincount(indices) for indices in points.T]
    # Each pixel votes for the axis whose slice through that pixel holds the most stroke pixels.
    slice_counts = np.array([each[indices] for each, indices in zip(counts, points.T, strict=True)])
    for axis, is_fullest in enumerate(slice_counts == slice_counts.max(axis=0)):
        along = np.bincount(points[:, axis], is_fullest)
        yield from ((axis, int(index)) for index in np.flatnonzero(2 * along > counts[axis]))


def _rings_on(
    axis: int, inside: Array, outside: Array, steps: Steps, shape: tuple[int, ...]
) -> Iterator[Ring]:
    """Yield a ring for each inside stroke on one slice, longest first.

    Strokes that lie within an earlier closed ring get no ring of their own.
    """
    in_plane = [each for each in range(3) if each != axis]
    strokes = _stroke_numbers(inside)
    lines = _stroke_numbers(outside)
    is_pending = np.ones(len(inside), bool)
    while is_pending.any():
        is_longest = strokes == np.bincount(strokes[is_pending]).argmax()
        stroke = inside[is_longest]
        is_pending = is_pending & ~is_longest
        centre = stroke.mean(axis=0)
        offsets = ((outside - centre) * steps)[:, in_plane].T
        order = np.argsort(np.hypot(*offsets), kind="stable")
        sectors = np.floor(np.arctan2(*offsets) / (2 * np.pi) * _SECTORS) % _SECTORS
        # The ring consists of the nearest background pixel in each sector.
        nearest = order[np.unique(sectors[order], return_index=True)[1]]
        radius = float(np.median(np.hypot(*offsets[:, nearest])))
        closure = len(nearest) / _SECTORS
        radius = max(radius, *steps[1:], *np.ptp(stroke, axis=0) * steps / 4)
        tight = box_of(np.vstack([stroke, outside[np.isin(lines, lines[nearest])]]))
        margin = radius * _FULL_RING_MARGIN if closure == 1 else radius
        box = list(expand_box(tight, margin, steps, shape))
        box[axis] = tight[axis]
        ring = Ring(axis, tuple(box), radius, closure)
        yield ring
        if ring.is_closed:
            starts, stops = np.array([(side.start, side.stop) for side in tight]).T
            is_pending &= ((inside < starts) | (inside >= stops)).any(axis=1)


def _stroke_numbers(points: Array) -> Array:
    """Return the number of the connected stroke that each pixel lies in."""
    local = points - points.min(axis=0)
    drawn = np.zeros(local.max(axis=0) + 1, bool)
    drawn[*local.T] = True
    return np.asarray(ndimage.label(drawn, _ALL_NEIGHBOURS)[0][*local.T])
