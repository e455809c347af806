"""Kernels for the diameters of labels: convex hulls, farthest pairs of points, and chords.

A label's outline joins the midpoints of its pixels' outer edges, as in marching squares. A run is a
stretch of one label's pixels within one row. A section is one label within one slice. `steps` has a
row for each of z, y and x, with the vector in space from one voxel to the next. Group k of a
`bounds` array holds the items from `bounds[k]` up to `bounds[k + 1]`.
"""

import math

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

# Lengths that differ by less than this fraction are equal. Headers hold about seven digits.
TIE = 1e-6
# A line that misses a corner of the outline by this fraction of the gap between two lines still
# touches it, so that rounding does not decide.
_TOUCH_TOLERANCE = 1e-3


@kernel
def mark_hull_side(rows: Array, ends: Array, bounds: Array, chain: Array, marks: Array) -> None:
    """Mark the runs whose `ends` are corners on the high side of their group's convex hull.

    This is Andrew's monotone chain. `chain` is scratch space with a place for each row.

    `ends` holds the last column of each run for the right side of the hull, or the negated first
    column for the left side.
    """
    for group in range(len(bounds) - 1):
        count = 0
        for run in range(bounds[group], bounds[group + 1]):
            if count and rows[chain[count - 1]] == rows[run]:
                if ends[run] < ends[chain[count - 1]]:
                    continue
                count -= 1
            while count > 1:
                first = chain[count - 2]
                middle = chain[count - 1]
                bulge = (ends[middle] - ends[first]) * (rows[run] - rows[first])
                if bulge > (ends[run] - ends[first]) * (rows[middle] - rows[first]):
                    break
                count -= 1
            chain[count] = run
            count += 1
        for place in range(count):
            marks[chain[place]] = True


@kernel
def farthest(points: Array, bounds: Array, steps: Array, candidates: Array, out: Array) -> None:
    """Write the greatest distance across each group of voxels to `out`.

    `points` are the voxel centres. `candidates` is scratch space, as long as the largest group.
    """
    longest_step = 0.0
    for axis in range(3):
        length = math.sqrt(steps[axis, 0] ** 2 + steps[axis, 1] ** 2 + steps[axis, 2] ** 2)
        longest_step = length if length > longest_step else longest_step
    for group in range(len(out)):
        start = bounds[group]
        stop = bounds[group + 1]
        # Two sweeps give a long pair, whose span is a lower bound. The midpoint of a point and
        # itself is that point.
        one_end = _farthest_from(points, start, start, start, stop)
        other_end = _farthest_from(points, one_end, one_end, start, stop)
        best = _squared_span(points, one_end, other_end, steps)
        # By the triangle inequality, no point near the middle of that pair can be in a longer one.
        outermost = _farthest_from(points, one_end, other_end, start, stop)
        radius = math.sqrt(_squared_gap(points, outermost, one_end, other_end))
        least_radius = math.sqrt(best) - radius - longest_step
        least_square = least_radius**2 * (1 - TIE) if least_radius > 0 else 0.0
        count = 0
        for point in range(start, stop):
            if _squared_gap(points, point, one_end, other_end) >= least_square:
                candidates[count] = point
                count += 1
        for first in range(count):
            least_gap = math.sqrt(best) - longest_step
            least_square = least_gap**2 if least_gap > 0 else 0.0
            for second in range(first + 1, count):
                one = candidates[first]
                other = candidates[second]
                if _squared_gap(points, one, other, other) >= least_square:
                    span = _squared_span(points, one, other, steps)
                    best = span if span > best else best
        out[group] = math.sqrt(best)


@kernel
def _squared_gap(points: Array, point: int, first: int, second: int) -> float:
    """Return the squared distance from a point to the midpoint of `first` and `second`."""
    total = 0.0
    for axis in range(3):
        total += (points[point, axis] - (points[first, axis] + points[second, axis]) / 2) ** 2
    return total


@kernel
def _farthest_from(points: Array, first: int, second: int, start: int, stop: int) -> int:
    """Return the point that lies farthest from the midpoint of `first` and `second`."""
    found = start
    best = 0.0
    for point in range(start, stop):
        gap = _squared_gap(points, point, first, second)
        if gap > best:
            best = gap
            found = point
    return found


@kernel
def _squared_span(points: Array, first: int, second: int, steps: Array) -> float:
    """Return the squared distance between the farthest faces of two voxels.

    Those two faces always point in opposite directions along one axis.
    """
    best = 0.0
    for axis in range(3):
        along = 0.0
        square = 0.0
        for k in range(3):
            gap = points[first, k] - points[second, k]
            along += gap * steps[axis, k]
            square += gap**2 + steps[axis, k] ** 2
        span = square + 2 * abs(along)
        best = span if span > best else best
    return best


@kernel
def widest_crossings(
    runs: Array,
    run_spans: Array,
    corners: Array,
    corner_spans: Array,
    longest: Array,
    metric: Array,
    line_gap: float,
    chord_ends: Array,
    widths: Array,
    ends: Array,
) -> None:
    """Find each section's longest chord that is perpendicular to one of its longest diameters.

    `runs` holds (row, left, right) and `corners` holds (row, column). The spans give each section's
    start and stop in those arrays. `metric` holds the dot products of the steps along y and x. The
    chords are tried at most `line_gap` apart, and `chord_ends` is scratch space for their ends.
    `ends` receives (row, column) for both ends of the diameter, and then for both ends of the
    chord.
    """
    # This is the area of one pixel.
    area = math.sqrt(metric[0, 0] * metric[1, 1] - metric[0, 1] ** 2)
    for section in range(len(widths)):
        section_runs = runs[run_spans[section, 0] : run_spans[section, 1]]
        # An even number of gaps puts a line through the middle, and mirrors onto itself.
        n_gaps = 2 * math.ceil(longest[section] / line_gap / 2 - _TOUCH_TOLERANCE)
        least_square = (longest[section] * (1 - TIE)) ** 2
        widths[section] = -1.0
        for first in range(corner_spans[section, 0], corner_spans[section, 1]):
            for second in range(first, corner_spans[section, 1]):
                for side in range(4):
                    # A diameter ends on one of a pixel's four sides, which faces (out_y, out_x).
                    out_y = (side == 0) - (side == 1)
                    out_x = (side == 2) - (side == 3)
                    dy = corners[second, 0] - corners[first, 0] + out_y
                    dx = corners[second, 1] - corners[first, 1] + out_x
                    along_y = metric[0, 0] * dy + metric[0, 1] * dx
                    along_x = metric[0, 1] * dy + metric[1, 1] * dx
                    square = along_y * dy + along_x * dx
                    if square < least_square:
                        continue
                    y = corners[first, 0] - out_y / 2
                    x = corners[first, 1] - out_x / 2
                    # The chords lie on parallel lines, numbered 0 to `n_gaps` along the diameter.
                    to_line = (n_gaps * along_y / square, n_gaps * along_x / square)
                    to_side = (-dx / square, dy / square)
                    line = _widest_line(section_runs, (y, x), to_line, to_side, n_gaps, chord_ends)
                    width = (chord_ends[line, 1] - chord_ends[line, 0]) * area * math.sqrt(square)
                    if width > widths[section]:
                        widths[section] = width
                        for end in range(2):
                            ends[section, end, 0] = y + end * dy
                            ends[section, end, 1] = x + end * dx
                            sideways = chord_ends[line, end]
                            ends[section, 2 + end, 0] = y + dy * line / n_gaps - sideways * along_x
                            ends[section, 2 + end, 1] = x + dx * line / n_gaps + sideways * along_y


@kernel
def _widest_line(
    runs: Array,
    origin: tuple[float, float],
    to_line: tuple[float, float],
    to_side: tuple[float, float],
    n_gaps: int,
    chord_ends: Array,
) -> int:
    """Return the index of the parallel line that has the longest chord through a section.

    `chord_ends` receives the positions at which each line first enters the section and last leaves
    it.

    The dot product of an offset from `origin` with `to_line` is the number of the line that it
    lies on, and that with `to_side` is its place along the line.
    """
    for line in range(n_gaps + 1):
        chord_ends[line, 0] = math.inf
        chord_ends[line, 1] = -math.inf
    # The outline is traced in pieces. Each piece starts at the left edge of a run and ends at the
    # next such edge, so together the pieces go once around every part and hole. The tracer stands
    # on a pixel, faces outwards along (out_y, out_x), and steps to its right.
    for run in range(len(runs)):
        y = runs[run, 0]
        x = runs[run, 1]
        out_y = 0
        out_x = -1
        last_line = 0.0
        last_side = 0.0
        has_moved = False
        while True:
            offset_y = y + out_y / 2 - origin[0]
            offset_x = x + out_x / 2 - origin[1]
            at_line = offset_y * to_line[0] + offset_x * to_line[1]
            at_side = offset_y * to_side[0] + offset_x * to_side[1]
            if has_moved:
                _cross_lines(last_line, last_side, at_line, at_side, n_gaps, chord_ends)
                if out_x == -1:
                    break
            has_moved = True
            last_line = at_line
            last_side = at_side
            ahead_y = out_x
            ahead_x = -out_y
            if _contains(runs, y + ahead_y + out_y, x + ahead_x + out_x):
                y += ahead_y + out_y
                x += ahead_x + out_x
                out_y = -ahead_y
                out_x = -ahead_x
            elif _contains(runs, y + ahead_y, x + ahead_x):
                y += ahead_y
                x += ahead_x
            else:
                out_y = ahead_y
                out_x = ahead_x
    widest = 0
    width = -1.0
    # The lines are tried from the middle outwards, so that equal chords give the central one.
    for attempt in range(n_gaps + 1):
        offset = attempt // 2 if attempt % 2 == 0 else -(attempt + 1) // 2
        line = n_gaps // 2 + offset
        if (chord_ends[line, 1] - chord_ends[line, 0]) * (1 - TIE) > width:
            width = chord_ends[line, 1] - chord_ends[line, 0]
            widest = line
    return widest


@kernel
def _cross_lines(
    from_line: float,
    from_side: float,
    to_line: float,
    to_side: float,
    n_gaps: int,
    chord_ends: Array,
) -> None:
    """Widen the `chord_ends` of each line that one stretch of the outline crosses.

    The stretch is straight. Each of its two ends is given as a fractional line number and a
    position along that line, which is called its side.
    """
    low = from_line if from_line < to_line else to_line
    high = from_line + to_line - low
    if high - low < _TOUCH_TOLERANCE:
        return
    per_line = 1 / (to_line - from_line)
    for line in range(math.ceil(low - _TOUCH_TOLERANCE), math.floor(high + _TOUCH_TOLERANCE) + 1):
        if 0 <= line <= n_gaps:
            fraction = (line - from_line) * per_line
            fraction = min(max(fraction, 0.0), 1.0)
            side = from_side + fraction * (to_side - from_side)
            chord_ends[line, 0] = side if side < chord_ends[line, 0] else chord_ends[line, 0]
            chord_ends[line, 1] = side if side > chord_ends[line, 1] else chord_ends[line, 1]


@kernel
def _contains(runs: Array, y: int, x: int) -> bool:
    """Return whether a pixel lies in one of the runs, by binary search. The runs are sorted."""
    low = 0
    high = len(runs)
    while high - low > 1:
        middle = (low + high) // 2
        if runs[middle, 0] < y or (runs[middle, 0] == y and runs[middle, 1] <= x):
            low = middle
        else:
            high = middle
    return bool(runs[low, 0] == y and runs[low, 1] <= x <= runs[low, 2])
