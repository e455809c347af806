"""The kernels behind the diameters: hull corners, farthest points and chords.

A label's outline joins the middles of its pixels' outer edges, as marching squares draws it.
`steps` has a row for each of z, y and x: the vector in space from a voxel to the next.
"""

import math

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

# Lengths that differ by less than this fraction are equal. Headers hold about seven digits.
TIE = 1e-6
# A line that misses a corner of the outline by this fraction of the gap between two lines still
# touches it, so that rounding does not decide.
_GRAZE = 1e-3


@kernel
def mark_hull_side(rows: Array, ends: Array, bounds: Array, chain: Array, marks: Array) -> None:
    """Mark the runs whose `ends` are corners on the high side of their group's convex hull.

    This is Andrew's monotone chain. `chain` is scratch space with a place for each row.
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
def farthest(points: Array, bounds: Array, steps: Array, kept: Array, out: Array) -> None:
    """The greatest distance across each group of voxels, whose centres in space are `points`.

    `kept` is scratch space with a place for each point of the largest group.
    """
    longest_step = 0.0
    for axis in range(3):
        length = math.sqrt(steps[axis, 0] ** 2 + steps[axis, 1] ** 2 + steps[axis, 2] ** 2)
        longest_step = length if length > longest_step else longest_step
    for group in range(len(out)):
        start = bounds[group]
        stop = bounds[group + 1]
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
                kept[count] = point
                count += 1
        for first in range(count):
            least_gap = math.sqrt(best) - longest_step
            least_square = least_gap**2 if least_gap > 0 else 0.0
            for second in range(first + 1, count):
                if _squared_gap(points, kept[first], kept[second], kept[second]) >= least_square:
                    span = _squared_span(points, kept[first], kept[second], steps)
                    best = span if span > best else best
        out[group] = math.sqrt(best)


@kernel
def _squared_gap(points: Array, point: int, first: int, second: int) -> float:
    """From a point to the middle of two others, which may be one and the same."""
    total = 0.0
    for axis in range(3):
        total += (points[point, axis] - (points[first, axis] + points[second, axis]) / 2) ** 2
    return total


@kernel
def _farthest_from(points: Array, first: int, second: int, start: int, stop: int) -> int:
    """The point that lies farthest from the middle of two."""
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
    """Between the farthest faces of two voxels, which always look opposite ways along one axis."""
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
    reach: Array,
    widths: Array,
    ends: Array,
) -> None:
    """For each section, the longest chord at right angles to any of its longest diameters.

    `runs` holds (row, left, right) and `corners` (row, column); the spans give each section's start
    and stop in them. `metric` holds the dot products of the steps along y and x. The chords are
    tried at most `line_gap` apart, and `reach` is scratch space for the two ends of each. `ends`
    receives (row, column) for both ends of the diameter, and then for those of the chord.
    """
    area = math.sqrt(metric[0, 0] * metric[1, 1] - metric[0, 1] ** 2)
    for section in range(len(widths)):
        own = runs[run_spans[section, 0] : run_spans[section, 1]]
        # An even number of gaps puts a line through the middle, and mirrors onto itself.
        n_gaps = 2 * math.ceil(longest[section] / line_gap / 2 - _GRAZE)
        least_square = (longest[section] * (1 - TIE)) ** 2
        widths[section] = -1.0
        for first in range(corner_spans[section, 0], corner_spans[section, 1]):
            for second in range(first, corner_spans[section, 1]):
                for side in range(4):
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
                    to_line = (n_gaps * along_y / square, n_gaps * along_x / square)
                    to_side = (-dx / square, dy / square)
                    line = _widest_line(own, (y, x), to_line, to_side, n_gaps, reach)
                    width = (reach[line, 1] - reach[line, 0]) * area * math.sqrt(square)
                    if width > widths[section]:
                        widths[section] = width
                        for end in range(2):
                            ends[section, end, 0] = y + end * dy
                            ends[section, end, 1] = x + end * dx
                            sideways = reach[line, end]
                            ends[section, 2 + end, 0] = y + dy * line / n_gaps - sideways * along_x
                            ends[section, 2 + end, 1] = x + dx * line / n_gaps + sideways * along_y


@kernel
def _widest_line(
    runs: Array,
    origin: tuple[float, float],
    to_line: tuple[float, float],
    to_side: tuple[float, float],
    n_gaps: int,
    reach: Array,
) -> int:
    """Keep in `reach` where each of some parallel lines first enters a section and last leaves it.

    The dot product of an offset from `origin` with `to_line` is the number of the line that it
    lies on, and that with `to_side` is its place along the line.
    """
    for line in range(n_gaps + 1):
        reach[line, 0] = math.inf
        reach[line, 1] = -math.inf
    # Each walk starts at the left edge of a run and ends at the next such edge, so together they
    # go once round every piece and hole. A walk stands on a pixel, faces out and steps right.
    for run in range(len(runs)):
        y = runs[run, 0]
        x = runs[run, 1]
        out_y = 0
        out_x = -1
        last_line = last_side = 0.0
        has_moved = False
        while True:
            offset_y = y + out_y / 2 - origin[0]
            offset_x = x + out_x / 2 - origin[1]
            at_line = offset_y * to_line[0] + offset_x * to_line[1]
            at_side = offset_y * to_side[0] + offset_x * to_side[1]
            if has_moved:
                _cross_lines(last_line, last_side, at_line, at_side, n_gaps, reach)
                if out_x == -1:
                    break
            has_moved = True
            last_line = at_line
            last_side = at_side
            ahead_y = out_x
            ahead_x = -out_y
            if _holds(runs, y + ahead_y + out_y, x + ahead_x + out_x):
                y += ahead_y + out_y
                x += ahead_x + out_x
                out_y = -ahead_y
                out_x = -ahead_x
            elif _holds(runs, y + ahead_y, x + ahead_x):
                y += ahead_y
                x += ahead_x
            else:
                out_y = ahead_y
                out_x = ahead_x
    widest = 0
    width = -1.0
    # The lines are tried from the middle outwards, so that equal chords give the central one.
    for turn in range(n_gaps + 1):
        line = n_gaps // 2 + (turn // 2 if turn % 2 == 0 else -(turn + 1) // 2)
        if (reach[line, 1] - reach[line, 0]) * (1 - TIE) > width:
            width = reach[line, 1] - reach[line, 0]
            widest = line
    return widest


@kernel
def _cross_lines(
    from_line: float, from_side: float, to_line: float, to_side: float, n_gaps: int, reach: Array
) -> None:
    """Widen the `reach` of each line that one stretch of the outline crosses."""
    low = from_line if from_line < to_line else to_line
    high = from_line + to_line - low
    if high - low < _GRAZE:
        return
    per_line = 1 / (to_line - from_line)
    for line in range(math.ceil(low - _GRAZE), math.floor(high + _GRAZE) + 1):
        if 0 <= line <= n_gaps:
            share = (line - from_line) * per_line
            share = 0.0 if share < 0 else 1.0 if share > 1 else share
            side = from_side + share * (to_side - from_side)
            reach[line, 0] = side if side < reach[line, 0] else reach[line, 0]
            reach[line, 1] = side if side > reach[line, 1] else reach[line, 1]


@kernel
def _holds(runs: Array, y: int, x: int) -> bool:
    """Whether one of the runs, which are in reading order, holds a pixel."""
    low = 0
    high = len(runs)
    while high - low > 1:
        middle = (low + high) // 2
        if runs[middle, 0] < y or (runs[middle, 0] == y and runs[middle, 1] <= x):
            low = middle
        else:
            high = middle
    return bool(runs[low, 0] == y and runs[low, 1] <= x <= runs[low, 2])
