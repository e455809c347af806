"""Sorts the slices of a DICOM series into volumes, and refuses slices that form no even stack.

The constants were chosen by hand.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, StoredPlane
from napari_segscope.io.formats import natural_order

# Slices that are closer than this many millimetres are at the same position.
SAME_PLACE_MM = 0.01
# A slice may be this fraction of a step away from its position in an evenly spaced stack.
STEP_SLACK = 0.05
# Slices are parallel if their direction cosines differ by at most this much.
_PARALLEL_TOLERANCE = 1e-2
# A gap is nearer to two steps than to one from this many steps on, so a slice is missing there.
_LONG_GAP_STEPS = 1.5


@dataclass(frozen=True, eq=False)
class Slice:
    """One plane of pixels. Positions and directions are in DICOM's LPS millimetres."""

    pixels: Array
    position: Array | None
    directions: Array | None
    """(2, 3): the direction of increasing row index, and that of increasing column index."""
    pixel_size: tuple[float, ...] | None
    thickness: float | None
    sort_key: tuple[float, ...]
    """This key orders the slices that share a position."""
    is_time_point: bool = False
    """Whether the plane is a frame of a cine loop, and not a slice of a volume."""
    file: Path = Path()
    instance_number: int | None = None
    frame: int = 0
    """The index of the frame that holds the slice, within its file."""
    corner: tuple[int, int] = (0, 0)
    """The row and column at which the slice starts in a mosaic."""


def stack(slices: list[Slice], name: str) -> tuple[list[list[Slice]], Array]:
    """Sort slices into volumes by their positions. Return the volumes and their common affine."""
    directions = np.array([each.directions for each in slices])
    first = slices[0]
    if np.ptp(directions, axis=0).max() > _PARALLEL_TOLERANCE:
        raise SegscopeError(
            f"The slices of {name} are not parallel, as in a localizer; choose another series."
        )
    normal = np.cross(directions[0, 1], directions[0, 0])
    positions = np.array([each.position for each in slices])
    heights = positions @ normal
    rising = np.argsort(heights)
    by_position = np.split(rising, np.flatnonzero(np.diff(heights[rising]) > SAME_PLACE_MM) + 1)
    counts = [len(same_position) for same_position in by_position]
    if min(counts) != max(counts):
        raise SegscopeError(
            f"Slices are missing from {name}: some positions have {max(counts)} images and others "
            f"{min(counts)}; copy the whole series again."
        )
    # `order` has a row for each volume, and a column for each position.
    order = np.array(
        [sorted(same_position, key=lambda i: slices[i].sort_key) for same_position in by_position]
    ).T
    places = positions[order[0]]
    affine = np.eye(4)
    if len(places) > 1:
        affine[:3, 0] = _even_step(places, name)
    else:
        affine[:3, 0] = normal * (first.thickness or 1)
    affine[:3, 1:3] = directions[0].T * np.array(first.pixel_size)
    affine[:3, 3] = places[0]
    return [[slices[index] for index in volume] for volume in order], LPS_TO_RAS @ affine


def stored_planes(slices: list[Slice]) -> tuple[StoredPlane, ...]:
    """Return each slice's place in ImageJ's stack, which is sorted by instance number or name."""
    numbers = {each.file: each.instance_number for each in slices}
    files = natural_order(numbers)
    if None not in numbers.values():
        files.sort(key=lambda file: numbers[file] or 0)
    ranks = {file: rank for rank, file in enumerate(files)}
    images = sorted({(ranks[each.file], each.frame) for each in slices})
    places = {image: place for place, image in enumerate(images)}
    return tuple(StoredPlane(places[ranks[each.file], each.frame], *each.corner) for each in slices)


def _even_step(places: Array, name: str) -> Array:
    """Return the vector from one slice to the next, or raise if the spacing is uneven."""
    step = (places[-1] - places[0]) / (len(places) - 1)
    even = np.linspace(places[0], places[-1], len(places))
    if np.linalg.norm(places - even, axis=1).max() <= STEP_SLACK * np.linalg.norm(step):
        return np.asarray(step)
    gaps = np.linalg.norm(np.diff(places, axis=0), axis=1)
    # The usual step is the median of the short gaps. Missing slices leave whole multiples of it.
    multiples = gaps / np.median(gaps[gaps < _LONG_GAP_STEPS * gaps.min()])
    missing = int((multiples.round() - 1).sum())
    if missing and np.abs(multiples - multiples.round()).max() < 2 * STEP_SLACK:
        first = np.argmax(multiples > _LONG_GAP_STEPS) + 1
        raise SegscopeError(
            f"{missing} {'slice is' if missing == 1 else 'slices are'} missing from {name}, "
            f"the first after slice {first} of {len(places) + missing}; "
            "copy the whole series again."
        )
    raise SegscopeError(
        f"The slices of {name} have uneven spacing, from {gaps.min():.3g} to {gaps.max():.3g} mm; "
        "export an evenly spaced series, or resample it."
    )
