"""Outlining one structure, in 2D or 3D, from a stroke inside it and a ring around it.

A frame is one 2D image or one 3D volume. A series has several frames. `growth` finds the structure
in each frame. This module converts between the axes of the image and (frame, Z, Y, X), and joins
the results.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import PositiveInt

from napari_segscope.annotation.growth import grow
from napari_segscope.annotation.open_ends import OpenEnd
from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core import lazy, progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.grid import Grid, channels_first
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, ChannelAxis, Image, Pixels, Spacing, StackAxis
from napari_segscope.core.result import Result
from napari_segscope.measure import regions
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array

# The scribbles are searched for painted pixels in chunks of this many pixels.
_SCAN_CHUNK = 2**17


class Stroke(NamedTuple):
    """One drag of the mouse."""

    path: Array
    """The (N, axes) positions of the mouse."""
    is_outside: bool


class Structure(NamedTuple):
    """The pixels that some strokes outline, and the places where the outline may continue."""

    pixels: Indices
    open_ends: tuple[OpenEnd, ...] = ()


class Outliner:
    """Outlines structures on an image, reading only the part of the image around each."""

    def __init__(
        self,
        image: Any,
        spacing: tuple[float, ...] | None = None,
        channel_axis: int | str | None = "auto",
        stack_axis: int | None = None,
    ) -> None:
        pixels = lazy.as_array(image) if lazy.is_large(image) else as_numeric_array("image", image)
        self.channels = channels_first(pixels, channel_axis)[0]
        self.grid = Grid.of(self.channels.shape[1:], spacing, stack_axis)
        self.frames = self.grid.fold(self.channels)
        """The image with the axes (channels, frames, Z, Y, X)."""
        self.steps = tuple(step / min(self.grid.spacing) for step in self.grid.spacing)

    def folded(self, pixels: Indices) -> Array:
        """Convert pixels of the image to (N, 4) indices of frame, z, y and x."""
        columns = [0 * pixels[0] if axis is None else pixels[axis] for axis in self.grid.axes]
        return np.stack(columns, axis=1).astype(np.intp)

    def unfolded(self, frame: int, points: Array) -> Indices:
        """Convert (N, 3) indices in one frame to pixels of the image."""
        columns = dict(zip(self.grid.axes, [np.full(len(points), frame), *points.T], strict=True))
        return tuple(columns.get(a, 0 * points[:, 0]) for a in range(len(self.grid.shape)))

    def outline(self, inside: Indices, outside: Indices) -> tuple[Indices, Array]:
        """Return the pixels of the structure that these strokes mark, and their positive scores."""
        structure, scores = self.scored(inside, outside)
        return structure.pixels, scores

    def scored(self, inside: Indices, outside: Indices) -> tuple[Structure, Array]:
        """Return the same as `outline`, with the places where the structure may continue."""
        inside_points = self.folded(inside)
        outside_points = self.folded(outside)
        parts = []
        scores = []
        ends = []
        for frame in np.intersect1d(inside_points[:, 0], outside_points[:, 0]).tolist():
            strokes = (each[each[:, 0] == frame, 1:] for each in (inside_points, outside_points))
            for grown in grow(self.frames[:, frame], self.steps, *strokes):
                parts.append(self.unfolded(frame, grown.pixels))
                scores.append(grown.scores)
                ends += [self._unfolded_end(frame, end) for end in grown.open_ends]
        if not parts:
            raise SegscopeError("Draw the stroke inside and the ring around it in the same frame.")
        pixels = tuple(map(np.concatenate, zip(*parts, strict=True)))
        # The part from another ring may have taken over where one part stops.
        still_open = tuple(end for end in ends if not _contains(pixels, end.pixel))
        return Structure(pixels, still_open), np.concatenate(scores)

    def _unfolded_end(self, frame: int, end: OpenEnd) -> OpenEnd:
        pixel = self.unfolded(frame, np.array([end.pixel]))
        axis = self.grid.axes[1 + end.axis]
        assert axis is not None
        return OpenEnd(tuple(int(each[0]) for each in pixel), axis)

    def structure_of(self, strokes: Sequence[Stroke]) -> Structure:
        """Return the structure that some mouse drags outline.

        Until there are strokes of both kinds, the structure is only the pixels of the inside
        strokes. Where strokes cross, the later stroke wins.
        """
        shape = self.grid.shape
        lines = [np.ravel_multi_index(trace(each.path, shape), shape) for each in strokes]
        kinds = np.repeat([each.is_outside for each in strokes], list(map(len, lines)))
        # `np.unique` finds the first occurrence, so the reversal finds the last stroke on each
        # pixel.
        flat, latest = np.unique(np.concatenate(lines)[::-1], return_index=True)
        is_outside = kinds[::-1][latest]
        inside = np.unravel_index(flat[~is_outside], shape)
        outside = np.unravel_index(flat[is_outside], shape)
        if is_outside.all() or not is_outside.any():
            return Structure(inside)
        structure, _ = self.scored(inside, outside)
        found = np.ravel_multi_index(structure.pixels, shape)
        kept = np.setdiff1d(union(found, flat), flat[is_outside], assume_unique=True)
        return Structure(np.unravel_index(kept, shape), structure.open_ends)


def union(*parts: Array) -> Array:
    """Return the sorted distinct values of some arrays of flat indices.

    `np.unique` hashes them, which takes ten times as long and would hold up every stroke.
    """
    values = np.sort(np.concatenate(parts))
    return np.asarray(values[np.diff(values, prepend=-1) > 0])


def _contains(pixels: Indices, pixel: tuple[int, ...]) -> bool:
    matches = [indices == index for indices, index in zip(pixels, pixel, strict=True)]
    return bool(np.all(matches, axis=0).any())


class Outline(Result):
    """The `labels` of the outlined structures, on a background of 0, with their `table`."""

    kind = Kind.CLASSES

    def __init__(
        self, labels: Array, image: Any, channel_axis: Any, open_ends: dict[int, list[OpenEnd]]
    ) -> None:
        self.open_ends = open_ends
        """For each label, the places where its structure may continue beyond the outline."""
        self._labels = labels
        self.report = {}
        self._image = image
        self._channel_axis = channel_axis

    @property
    def labels(self) -> Array:
        """Return the ids of the strokes, in the image's spatial shape."""
        return self._labels

    @cached_property
    def outcome(self) -> str:
        """Return a sentence that says how many pixels were outlined."""
        return f"Outlined {np.count_nonzero(self._labels):,} pixels."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return the table of `measure.regions` for these labels."""
        layout = {name: self.report["parameters"][name] for name in ("spacing", "stack_axis")}
        placed = labels if self.like is None else self.like.with_labels(np.asarray(labels))
        return regions(placed, self._image, channel_axis=self._channel_axis, **layout)


@declared
def outline(
    image: Image,
    scribbles: Annotated[ArrayLike, Pixels("labels")],
    background: PositiveInt = 1,
    *,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
) -> Outline:
    """Outline a structure in 3D from a stroke inside it and a ring around it on one slice.

    Draw on a slice where the structure is wide, in any plane. Further strokes and rings, on any
    slice, correct the result. The structure is followed from slice to slice for as long as it
    stands out, and only that part of the image is read. Where it stops although the image shows no
    end, the result's `summary` and `open_ends` say where to draw next.

    Parameters
    ----------
    scribbles
        The strokes, 0 elsewhere. Each id but the background's is a structure, and keeps its id.
    background
        The id of the strokes outside. It comes out as 0.
    stack_axis
        Keep each structure to the slices or frames along this axis that have strokes of both
        kinds. The first axis of a 4D image is always treated so.

    Examples
    --------
    >>> z, y, x = np.indices((30, 40, 40))
    >>> ball = np.sqrt((z - 15) ** 2 + (y - 20) ** 2 + (x - 20) ** 2) < 9
    >>> scribbles = np.zeros(ball.shape, int)
    >>> scribbles[15, 20, 16:24] = 2
    >>> scribbles[15][np.hypot(y[0] - 20, x[0] - 20).round() == 14] = 1
    >>> outline(ball * 100, scribbles, background=1).labels[[2, 8, 22, 28], 20, 20].tolist()
    [0, 2, 2, 0]
    """
    outliner = Outliner(image, spacing, channel_axis, stack_axis)
    drawn = rounded_if_ids(as_numeric_array("scribbles", scribbles))
    require_shape("scribbles", drawn.shape, outliner.grid.shape)
    pixels, ids = _strokes_of(drawn)
    structures = np.setdiff1d(ids, [background]).tolist()
    if not structures or background not in ids:
        missing_stroke = (
            f"a ring of label {background} around it" if structures else "a stroke inside"
        )
        raise SegscopeError(
            "Outline needs a stroke inside the structure and a ring of background around it; "
            f"draw {missing_stroke if len(ids) else 'both'}."
        )
    labels = np.zeros(drawn.shape, np.min_scalar_type(structures[-1]))
    found = []
    open_ends = {}
    for index, each in enumerate(structures):
        progress.report("Outlining", index / len(structures))
        strokes = (tuple(pixels[:, chosen]) for chosen in (ids == each, ids != each))
        structure, scores = outliner.scored(*strokes)
        found.append((structure.pixels, scores))
        open_ends[each] = list(structure.open_ends)
        for end in structure.open_ends:
            note(
                f"Label {each} may go on at {end.pixel}, on slice {end.pixel[end.axis]} of axis "
                f"{end.axis}; draw it there if it does, and the background if it does not."
            )
    _paint(labels, structures, found)
    labels[*pixels] = np.where(ids == background, 0, ids)
    return Outline(labels, image, channel_axis, open_ends)


def _strokes_of(scribbles: Array) -> tuple[Array, Array]:
    """Return the (axes, N) pixels that are painted, and their ids."""
    order: Any = "F" if scribbles.flags.f_contiguous else "C"
    line = scribbles.ravel(order)
    # The search goes chunk by chunk, since a mask of the whole scan takes longer to make than the
    # outline.
    painted = [np.empty(0, np.intp)]
    for start in range(0, line.size, _SCAN_CHUNK):
        chunk = line[start : start + _SCAN_CHUNK]
        if np.count_nonzero(chunk):
            painted.append(start + np.flatnonzero(chunk != 0))
    flat = np.concatenate(painted)
    pixels = np.array(np.unravel_index(flat, scribbles.shape, order))
    # Sorting makes the result independent of the memory order of the scribbles.
    pixels = pixels[:, np.lexsort(pixels[::-1])]
    ids = as_label_array("scribbles", scribbles[*pixels]) if len(flat) else flat
    if (ids < 0).any():
        raise SegscopeError("The scribbles must not be negative; use 0 where nothing is painted.")
    return pixels, ids


def _paint(labels: Array, ids: list[int], found: list[tuple[Indices, Array]]) -> None:
    """Write the structures into the labels. Where they overlap, the higher score wins."""
    if len(ids) == 1:
        labels[found[0][0]] = ids[0]
        return
    flat = np.concatenate([np.ravel_multi_index(pixels, labels.shape) for pixels, _ in found])
    owners = np.repeat(ids, [len(scores) for _, scores in found])
    order = np.argsort(-np.concatenate([scores for _, scores in found]), kind="stable")
    places, surest = np.unique(flat[order], return_index=True)
    labels.flat[places] = owners[order[surest]]
