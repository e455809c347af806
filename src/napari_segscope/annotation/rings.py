"""Finding the slices on which background strokes go around a structure."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.ndimage.separable import Steps

_SECTORS = 16
_AROUND = 0.7
"""Strokes go around a place if they lie in this share of the directions from it."""
_EIGHT_WAYS = np.ones((3, 3, 3))


class Ring(NamedTuple):
    """Strokes of both kinds on one slice."""

    axis: int
    """That across the slice."""
    box: Box
    """The part of the slice that holds the structure."""
    radius: float
    closure: float
    """The share of all directions in which there is a background stroke."""

    @property
    def is_closed(self) -> bool:
        """Whether the strokes go around the place."""
        return self.closure >= _AROUND


def box_of(points: Array) -> Box:
    """The smallest box around (N, 3) pixel indices."""
    return tuple(map(slice, points.min(axis=0).tolist(), (points.max(axis=0) + 1).tolist()))


def find_rings(inside: Array, outside: Array, steps: Steps, shape: tuple[int, ...]) -> list[Ring]:
    """Every ring around strokes or, if there is none, what comes nearest to one.

    Strokes are (N, 3) pixel indices. The list is empty if no slice has strokes of both kinds.
    """
    found: list[Ring] = []
    for axis, index in _drawn_slices(outside):
        if axis == 0 or shape[0] > 1:
            within, without = (each[each[:, axis] == index] for each in (inside, outside))
            found += _rings_on(axis, within, without, steps, shape) if len(within) else ()
    closed = [each for each in found if each.is_closed]
    return closed or sorted(found, key=lambda each: -each.closure)[:1]


def _drawn_slices(points: Array) -> Iterator[tuple[int, int]]:
    """The axis and index of each slice that strokes run along, and do not merely cross."""
    counts = [np.bincount(indices) for indices in points.T]
    company = np.array([each[indices] for each, indices in zip(counts, points.T, strict=True)])
    for axis, is_fullest in enumerate(company == company.max(axis=0)):
        along = np.bincount(points[:, axis], is_fullest)
        yield from ((axis, int(index)) for index in np.flatnonzero(2 * along > counts[axis]))


def _rings_on(
    axis: int, inside: Array, outside: Array, steps: Steps, shape: tuple[int, ...]
) -> Iterator[Ring]:
    in_plane = [each for each in range(3) if each != axis]
    strokes = _numbered(inside)
    lines = _numbered(outside)
    is_open = np.ones(len(inside), bool)
    while is_open.any():
        is_longest = strokes == np.bincount(strokes[is_open]).argmax()
        stroke = inside[is_longest]
        is_open = is_open & ~is_longest
        centre = stroke.mean(axis=0)
        ways = ((outside - centre) * steps)[:, in_plane].T
        order = np.argsort(np.hypot(*ways), kind="stable")
        sectors = np.floor(np.arctan2(*ways) / (2 * np.pi) * _SECTORS) % _SECTORS
        nearest = order[np.unique(sectors[order], return_index=True)[1]]
        radius = float(np.median(np.hypot(*ways[:, nearest])))
        closure = len(nearest) / _SECTORS
        radius = max(radius, *steps[1:], *np.ptp(stroke, axis=0) * steps / 4)
        tight = box_of(np.vstack([stroke, outside[np.isin(lines, lines[nearest])]]))
        box = list(expand_box(tight, radius * (0.2 if closure == 1 else 1), steps, shape))
        box[axis] = tight[axis]
        yield (ring := Ring(axis, tuple(box), radius, closure))
        if ring.is_closed:
            starts, stops = np.array([(side.start, side.stop) for side in tight]).T
            is_open &= ((inside < starts) | (inside >= stops)).any(axis=1)


def _numbered(points: Array) -> Array:
    """The number of the connected stroke that each pixel lies in."""
    local = points - points.min(axis=0)
    drawn = np.zeros(local.max(axis=0) + 1, bool)
    drawn[*local.T] = True
    return np.asarray(ndimage.label(drawn, _EIGHT_WAYS)[0][*local.T])
