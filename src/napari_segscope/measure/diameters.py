"""Measures each label's Feret diameter, and its two diameters in the axial plane.

RECIST 1.1 measures a lesion by its longest diameter in the axial plane. RANO adds the longest
diameter at right angles to that, in the same slice. All the pixels of a label count together.

A run is a stretch of one label's pixels within a row. A section is one label within one slice.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.grid import Grid, bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure import calipers
from napari_segscope.ndimage.label_runs import LabelRuns

# This many chords are tried per pixel width. The longest chord is then found to about a tenth of a
# pixel, which is well below the error of any outline.
_CHORDS_PER_PIXEL = 8
# One call of a kernel takes about this many runs or points: a few milliseconds of work.
_ITEMS_AT_ONCE = 2**14
# Voxel sizes that differ by less than this fraction count as equal, so that rounding errors do not
# choose the axial plane.
_SAME_STEP = 1e-3


class Slicing(NamedTuple):
    """The directions of a frame's (z, y, x) axes in space, and the axis that crosses the slices."""

    steps: Array
    """A row for each axis: the vector from a voxel to the next, or zeros for z in 2D."""
    axis: int

    @classmethod
    def of(cls, grid: Grid, scan: Scan | None) -> Self:
        """Choose the voxel planes nearest to the patient's axial plane.

        Without an orientation, the slices are taken across the axis with the largest spacing.
        """
        spacing = np.array(grid.spacing)
        steps = np.diag(spacing)
        axis = int(np.argmax(spacing >= spacing.max() * (1 - _SAME_STEP)))
        directions = None if scan is None else _directions(grid, scan)
        if directions is not None:
            steps = directions * spacing[:, None]
            normals = np.cross(directions[[1, 2, 0]], directions[[2, 0, 1]])
            lengths = np.linalg.norm(normals, axis=1)
            # The axial plane is the one whose normal is nearest to the patient's superior axis.
            axis = int(np.argmax(np.abs(normals[:, 2]) / np.where(lengths, lengths, 1)))
        # A 2D image has no z axis.
        if grid.axes[1] is None:
            steps[0] = 0
            axis = 0
        return cls(steps, axis)


def _directions(grid: Grid, scan: Scan) -> Array | None:
    """Return the directions of z, y and x in the patient, or None if they are not known."""
    n_leading = len(grid.shape) - len(scan.spacing)
    space = [axis - n_leading for axis in grid.axes[1:] if axis is not None]
    if scan.kind != "scan" or len(space) < 2 or min(space) < 0:
        return None
    directions = np.zeros((3, 3))
    directions[-len(space) :] = (scan.affine[:3, space] / np.take(scan.spacing, space)).T
    return directions


class AxialDiameters(NamedTuple):
    """Both diameters of each label, in the order of their ids."""

    longest: Array
    perpendicular: Array
    ends: Array
    """(labels, 2, 2, 3): for each of the two diameters, the (z, y, x) index of either end."""


def diameter_columns(frame: Array, runs: LabelRuns, slicing: Slicing) -> dict[str, Array]:
    """Return the three diameters of (Z, Y, X) labels, reusing their `runs`."""
    sections = Sections.of(frame, slicing, runs)
    axial = sections.axial_diameters()
    return {
        "longest_axial_diameter": axial.longest,
        "perpendicular_diameter": axial.perpendicular,
        "feret_diameter": sections.feret_diameters(),
    }


class AxialLines(NamedTuple):
    """The lengths and positions of one label's longest and perpendicular diameters."""

    lengths: Array
    ends: Array
    """(2, 2, axes): for each of the two, the index of either end in the labels."""
    n_pieces: int
    """How many separate pieces the label has in that slice."""


def axial_lines(labels: Scan, label: int, frame: int = 0) -> AxialLines | None:
    """Return a label's two axial diameters as `regions` finds them, or None if it is absent."""
    # scipy.ndimage is slow to import, and a table does not need it.
    from scipy import ndimage

    grid = Grid.of(labels.shape, labels.layout["spacing"], labels.stack_axis)
    inside = np.asarray(grid.fold(np.asarray(labels.data))[frame] == label)
    if not inside.any():
        return None
    slicing = Slicing.of(grid, labels)
    found = Sections.of(inside, slicing).axial_diameters()
    ends = np.zeros((2, 2, len(grid.shape)))
    for axis, places in zip(grid.axes, [frame, *np.moveaxis(found.ends[0], -1, 0)], strict=True):
        if axis is not None:
            ends[..., axis] = places
    plane = np.moveaxis(inside, slicing.axis, 0)[int(found.ends[0, 0, 0, slicing.axis])]
    n_pieces = ndimage.label(plane[bounding_box(plane)], np.ones((3, 3)))[1]
    return AxialLines(np.concatenate([found.longest, found.perpendicular]), ends, n_pieces)


@dataclass(frozen=True, eq=False)
class Sections:
    """The labels of one frame, cut into a section for each label in each slice."""

    runs: Array
    """The row, first column and last column of each run, section by section in reading order."""
    run_bounds: Array
    """Section number k has the runs `run_bounds[k]:run_bounds[k + 1]`."""
    corners: Array
    """The slice, row and column of each corner of the sections' convex hulls."""
    corner_bounds: Array
    """Section number k has the corners `corner_bounds[k]:corner_bounds[k + 1]`."""
    label_bounds: Array
    """Label number k has the sections `label_bounds[k]:label_bounds[k + 1]`."""
    order: list[int]
    """The frame's axes that serve as slice, row and column."""
    steps: Array
    """The steps of the `Slicing`, in the order of `order`."""

    @classmethod
    def of(cls, frame: Array, slicing: Slicing, runs: LabelRuns | None = None) -> Self:
        """Cut (Z, Y, X) labels into sections. Given `runs` are reused if they lie within slices."""
        order = [0, 1, 2]
        if slicing.axis:
            order.remove(slicing.axis)
            # Runs are found fastest along the axis that is contiguous in memory.
            order = [slicing.axis, *sorted(order, key=lambda axis: -abs(frame.strides[axis]))]
        if runs is None or slicing.axis:
            runs = LabelRuns.of(frame.transpose(order))
        slices, rows, lefts = runs.corners
        rights = lefts + runs.lengths - 1
        opens_section = np.diff(slices, prepend=-1) != 0
        opens_section[runs.bounds[:-1]] = True
        run_bounds = np.append(np.flatnonzero(opens_section), len(slices))
        corner_runs, columns = _hull_corners(rows, lefts, rights, run_bounds)
        corners = np.column_stack([slices[corner_runs], rows[corner_runs], columns])
        return cls(
            runs=np.column_stack([rows, lefts, rights]),
            run_bounds=run_bounds,
            corners=corners.astype(float),
            corner_bounds=np.searchsorted(corner_runs, run_bounds),
            label_bounds=np.searchsorted(run_bounds, runs.bounds),
            order=order,
            steps=slicing.steps[order],
        )

    def feret_diameters(self) -> Array:
        """Return the greatest distance between any two points of each label's outline."""
        return _farthest(self.corners, self.corner_bounds[self.label_bounds], self.steps)

    def axial_diameters(self) -> AxialDiameters:
        """Return the two diameters of each label's longest section."""
        n_labels = len(self.label_bounds) - 1
        label_of_section = np.repeat(np.arange(n_labels), np.diff(self.label_bounds))
        # The step between slices is set to zero, so that each section is measured in its plane.
        lengths = _farthest(self.corners, self.corner_bounds, self.steps * [[0], [1], [1]])
        longest = np.maximum.reduceat(lengths, self.label_bounds[:-1])

        # Of equally long diameters the one with the longest perpendicular counts, so that the
        # result does not depend on the order or the direction of the file's axes.
        tied = np.flatnonzero(lengths >= longest[label_of_section] * (1 - calipers.TIE))
        widths, ends_in_plane = self._widest_crossings(tied, lengths[tied])
        ranking = np.lexsort((-widths, label_of_section[tied]))
        best = ranking[np.searchsorted(label_of_section[tied], np.arange(n_labels))]

        ends = np.empty((n_labels, 2, 2, 3))
        ends[..., self.order[0]] = self.corners[self.corner_bounds[tied[best]], 0, None, None]
        ends[..., self.order[1:]] = ends_in_plane[best].reshape(-1, 2, 2, 2)
        return AxialDiameters(longest, widths[best], ends)

    def _widest_crossings(self, chosen: Array, longest: Array) -> tuple[Array, Array]:
        """Return the chosen sections' perpendicular diameters, and the ends of both diameters."""
        corners = np.ascontiguousarray(self.corners[:, 1:])
        run_spans = self.run_bounds[chosen[:, None] + [0, 1]]
        corner_spans = self.corner_bounds[chosen[:, None] + [0, 1]]
        metric = self.steps[1:] @ self.steps[1:].T
        line_gap = float(np.sqrt(metric.diagonal().min())) / _CHORDS_PER_PIXEL
        widths = np.empty(len(chosen))
        ends = np.empty((len(chosen), 4, 2))

        def measure(start: int, stop: int) -> None:
            part = slice(start, stop)
            chord_ends = np.empty((int(longest[part].max() / line_gap) + 4, 2))
            outlines = (self.runs, run_spans[part], corners, corner_spans[part], longest[part])
            calipers.widest_crossings(
                *outlines, metric, line_gap, chord_ends, widths[part], ends[part]
            )

        run_chunks(measure, len(chosen), _groups_at_once(np.diff(run_spans)))
        return widths, ends


def _groups_at_once(sizes: Array) -> int:
    """Return how many groups of these sizes one call of a kernel should process."""
    return _ITEMS_AT_ONCE * len(sizes) // max(int(sizes.sum()), 1)


def _hull_corners(rows: Array, lefts: Array, rights: Array, bounds: Array) -> tuple[Array, Array]:
    """Return the run and the column of each corner of the convex hull of each group of runs."""
    marks = np.zeros((2, len(rows)), bool)
    sides = (-lefts, rights)
    height = rows.max(initial=0) + 1

    def mark(start: int, stop: int) -> None:
        chain = np.empty(height, np.int64)
        for ends, own_marks in zip(sides, marks, strict=True):
            calipers.mark_hull_side(rows, ends, bounds[start : stop + 1], chain, own_marks)

    run_chunks(mark, len(bounds) - 1, _groups_at_once(np.diff(bounds)))
    # A run of one pixel may be a corner on both sides, and must be listed only once.
    marks[1] &= ~(marks[0] & (lefts == rights))
    runs, is_right = np.divmod(np.flatnonzero(marks.T), 2)
    return runs, np.where(is_right, rights[runs], lefts[runs])


def _farthest(corners: Array, bounds: Array, steps: Array) -> Array:
    """Return the greatest distance across each group of corners that `bounds` delimits."""
    points = corners @ steps
    lengths = np.empty(len(bounds) - 1)

    def measure(start: int, stop: int) -> None:
        kept = np.empty(bounds[stop] - bounds[start], np.int64)
        calipers.farthest(points, bounds[start : stop + 1], steps, kept, lengths[start:stop])

    run_chunks(measure, len(lengths), _groups_at_once(np.diff(bounds)))
    return lengths
