"""Finding where an outline stops although the image shows no end to the structure.

The constants come from the tuning halves of `benchmarks/bench_outline.py`.

A radius is that of the widest section that was drawn. A cell is a block of pixels, as `Window`
pools them, and its evidence says how much it looks like the structure.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_segscope.annotation.window import Window
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps

# An end is the part of the structure within this many radii of its last slice.
END_DEPTH = 0.5
# The image is examined for this many radii ahead of an end.
LOOK_AHEAD = 0.4
# The image ahead looks like the structure if its evidence, from -1 to 1, stays above this. The
# value is below 0 because the part that was cut off has been learnt as background.
MIN_EVIDENCE = -0.3
# An end is open if the image ahead looks like the structure over this fraction of the drawn
# section's area.
MIN_OPEN_AREA = 0.15
# A background stroke within this many radii of an open end answers it: the person has confirmed
# that the structure ends there. The ring lies further away.
ANSWER_REACH = 0.8


class OpenEnd(NamedTuple):
    """A place where the structure may go on, and where a stroke would tell."""

    pixel: tuple[int, ...]
    """The index of a pixel just beyond the outline."""
    axis: int
    """The axis along which the outline stops. The slice to draw on is `pixel[axis]`."""


def open_ends(
    window: Window, found: Array, evidence: Array, axis: int, radius: float
) -> Iterator[OpenEnd]:
    """Yield each end of the `found` cells along an axis at which the image shows no edge.

    If the cells reach the end of the window, the end's pixel lies beyond the window.
    """
    thickness = window.steps[axis]
    cell_area = np.prod(window.steps) / thickness
    depth = max(round(END_DEPTH * radius / thickness), 1)
    ahead = max(round(LOOK_AHEAD * radius / thickness), 1)
    for direction in (-1, 1):
        inside = np.moveaxis(found, axis, 0)[::direction]
        ordered_evidence = np.moveaxis(evidence, axis, 0)[::direction]
        beyond = int(np.flatnonzero(inside.any(axis=(1, 2)))[-1]) + 1
        face = inside[max(beyond - depth, 0) : beyond].any(axis=0)
        is_open = face & (ordered_evidence[beyond - 1 : beyond + ahead] > MIN_EVIDENCE).all(axis=0)
        if is_open.sum() * cell_area >= MIN_OPEN_AREA * np.pi * radius**2:
            cell = list(deepest_pixel(np.asarray(is_open)))
            cell.insert(axis, beyond if direction == 1 else len(inside) - 1 - beyond)
            pixel = window.corner + cell * window.cell
            yield OpenEnd(tuple(pixel.tolist()), axis)


def is_answered(end: OpenEnd, outside: Array, steps: Steps, radius: float) -> bool:
    """Return whether any of the (N, 3) pixels of background strokes lies at this end."""
    away = np.linalg.norm((outside - end.pixel) * steps, axis=1)
    return bool(away.min() < ANSWER_REACH * radius)


def deepest_pixel(mask: Array) -> tuple[int, ...]:
    """Return the pixel of a mask that is farthest from its outline.

    Unlike the centroid, this pixel never lies in a hole.
    """
    depth = ndimage.distance_transform_edt(np.pad(mask, 1))
    deepest = np.argwhere(depth == depth.max())
    return tuple((deepest[len(deepest) // 2] - 1).tolist())
