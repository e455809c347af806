"""Following the predicted flows to their sinks, and drawing the basins on the image's grid.

The idea of grouping pixels by the sink that they flow to is from Stringer et al. 2021.

A sink is a place where flows end, and its basin is the set of pixels that flow to it.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_rows
from napari_segscope.ndimage.connectivity import number_pieces

# Each pixel follows the flow for this many steps, which gives its target pixel.
_STEPS = 8
# Each pixel then jumps from target to target, at most this many times.
_JUMPS = 10
# A thread takes rows with about this many pixels at a time.
_CHUNK_PIXELS = CHUNK_PIXELS // 4


def basins(
    flows: Array, is_inside: Array, min_arrivals: int, *, has_line_sinks: bool = False
) -> tuple[Array, int]:
    """Label the pixels inside by the sink that they flow to, and return the number of sinks too.

    A sink is a connected region in which each pixel is reached by at least `min_arrivals` pixels.
    If the sinks are lines, pixels make no jumps, since those would break a line into dots.
    """
    if is_inside.size > np.iinfo(np.int32).max:
        raise SegscopeError("The image is too large to follow its flows; work on a region of it.")
    shape = is_inside.shape
    targets = np.empty(is_inside.size, np.int32)
    run_rows(partial(_follow, flows, is_inside, targets), shape, _CHUNK_PIXELS)
    ends = targets.copy()
    if not has_line_sinks:
        run_rows(partial(_jump, targets, shape[2], ends), shape)
    arrivals = targets
    arrivals[:] = 0
    sinks = np.zeros(shape, np.uint32)
    _mark_sinks(ends, min_arrivals, arrivals, sinks)
    numbered, count = number_pieces(sinks)
    labels = np.empty(shape, np.int32)
    _look_up(ends, numbered.reshape(-1), labels.reshape(-1))
    return labels, count


def measure_basins(flows: Array, log_odds: Array, labels: Array, count: int, share: float) -> Array:
    """Return (3, count + 1) measures, with a column for each basin.

    The rows are the log odds at the outline, the number of pixels within the outline, and the mean
    length of their flows. At the outline, the probability is `share` of the basin's highest.
    """
    peaks = np.full(count + 1, -np.inf, np.float32)
    _find_peaks(labels.reshape(-1), log_odds.reshape(-1), peaks)
    probabilities = share * expit(peaks.clip(-30, 30))
    measures = np.zeros((3, count + 1))
    measures[0] = logit(probabilities)
    _add_up(labels.reshape(-1), log_odds.reshape(-1), flows.reshape(3, -1), measures)
    measures[2] /= measures[1].clip(1)
    return measures


def paint(
    flows: Array, log_odds: Array, labels: Array, outline_odds: Array, ids: Array, inside: Array
) -> Array:
    """Draw each basin's id on the grid of `inside`, where its log odds reach `outline_odds`.

    The background's entry in `outline_odds` is the lowest value at which a pixel has a basin.
    """
    painted = np.zeros(inside.shape, np.int32)
    inside = np.ascontiguousarray(inside)
    work = partial(_paint, flows, log_odds, labels, outline_odds, ids, inside, painted)
    run_rows(work, inside.shape, _CHUNK_PIXELS)
    return painted


@inline
def _interpolate(values: Array, z: float, y: float, x: float) -> float:
    """Interpolate linearly at a position within the array."""
    plane = int(z)
    near = _interpolate_in_plane(values, plane, y, x)
    if z == plane:
        return near
    return near + (z - plane) * (_interpolate_in_plane(values, plane + 1, y, x) - near)


@inline
def _interpolate_in_plane(values: Array, plane: int, y: float, x: float) -> float:
    top = np.uint64(y)
    left = np.uint64(x)
    bottom = np.uint64(min(int(y) + 1, values.shape[1] - 1))
    right = np.uint64(min(int(x) + 1, values.shape[2] - 1))
    z = np.uint64(plane)
    upper = values[z, top, left] + (x - left) * (values[z, top, right] - values[z, top, left])
    lower = values[z, bottom, left]
    lower += (x - left) * (values[z, bottom, right] - lower)
    return upper + (y - top) * (lower - upper)  # type: ignore[no-any-return]


@inline
def _clamp(place: float, length: int) -> float:
    return min(max(place, 0.0), length - 1.0)


@kernel
def _follow(flows: Array, is_inside: Array, targets: Array, start: int, stop: int) -> None:
    """Write the flat index that each pixel reaches after a few steps, or -1 outside."""
    depth, height, width = is_inside.shape
    along_z = flows[0]
    along_y = flows[1]
    along_x = flows[2]
    for row in range(start, stop):
        for column in range(width):
            target = -1
            if is_inside[row // height, row % height, column]:
                target = row * width + column
                z = float(row // height)
                y = float(row % height)
                x = float(column)
                for _ in range(_STEPS):
                    step_z = _interpolate(along_z, z, y, x) if depth > 1 else 0.0
                    step_y = _interpolate(along_y, z, y, x)
                    step_x = _interpolate(along_x, z, y, x)
                    z = _clamp(z + step_z, depth)
                    y = _clamp(y + step_y, height)
                    x = _clamp(x + step_x, width)
                    if not is_inside[int(z + 0.5), int(y + 0.5), int(x + 0.5)]:
                        break
                    target = (int(z + 0.5) * height + int(y + 0.5)) * width + int(x + 0.5)
            targets[row * width + column] = target


@kernel
def _jump(targets: Array, width: int, ends: Array, start: int, stop: int) -> None:
    """Follow each pixel's chain of targets, and write its last pixel to `ends`."""
    for pixel in range(start * width, stop * width):
        end = targets[pixel]
        for _ in range(_JUMPS):
            if end < 0 or targets[end] == end:
                break
            end = targets[end]
        ends[pixel] = end


@kernel
def _mark_sinks(ends: Array, min_arrivals: int, arrivals: Array, sinks: Array) -> None:
    """Mark the pixels at which enough others end.

    The next pixel along each axis is marked too, so that nearby marks become connected.
    """
    depth, height, width = sinks.shape
    for end in ends:
        if end >= 0:
            arrivals[end] += 1
            if arrivals[end] == min_arrivals:
                row, left = divmod(end, width)
                plane, top = divmod(row, height)
                for z in range(plane, min(plane + 2, depth)):
                    for y in range(top, min(top + 2, height)):
                        for x in range(left, min(left + 2, width)):
                            sinks[z, y, x] = 1


@kernel
def _look_up(ends: Array, sinks: Array, labels: Array) -> None:
    for pixel in range(len(ends)):
        labels[pixel] = sinks[ends[pixel]] if ends[pixel] >= 0 else 0


@kernel
def _find_peaks(labels: Array, log_odds: Array, peaks: Array) -> None:
    for pixel in range(len(labels)):
        if labels[pixel]:
            peaks[labels[pixel]] = max(peaks[labels[pixel]], log_odds[pixel])


@kernel
def _add_up(labels: Array, log_odds: Array, flows: Array, measures: Array) -> None:
    for pixel in range(len(labels)):
        label = labels[pixel]
        if label and log_odds[pixel] >= measures[0, label]:
            squares = flows[0, pixel] ** 2 + flows[1, pixel] ** 2 + flows[2, pixel] ** 2
            measures[1, label] += 1
            measures[2, label] += np.sqrt(squares)


@kernel
def _paint(
    flows: Array,
    log_odds: Array,
    labels: Array,
    outline_odds: Array,
    ids: Array,
    inside: Array,
    painted: Array,
    start: int,
    stop: int,
) -> None:
    depth, height, width = labels.shape
    n_rows = painted.shape[1]
    along_z = flows[0]
    along_y = flows[1]
    along_x = flows[2]
    for line in range(start, stop):
        plane, row = divmod(line, n_rows)
        z = _clamp((plane + 0.5) * depth / len(painted) - 0.5, depth)
        y = _clamp((row + 0.5) * height / n_rows - 0.5, height)
        for column in range(painted.shape[2]):
            x = _clamp((column + 0.5) * width / painted.shape[2] - 0.5, width)
            label = labels[int(z + 0.5), int(y + 0.5), int(x + 0.5)]
            if not inside[plane, row, column] or (label == 0 and painted.size <= labels.size):
                continue
            own_odds = _interpolate(log_odds, z, y, x)
            if painted.size > labels.size and own_odds >= outline_odds[0]:
                # One step along the flow draws the borders finer than the field's pixels.
                to_z = _clamp(z + _interpolate(along_z, z, y, x), depth)
                to_y = _clamp(y + _interpolate(along_y, z, y, x), height)
                to_x = _clamp(x + _interpolate(along_x, z, y, x), width)
                label = labels[int(to_z + 0.5), int(to_y + 0.5), int(to_x + 0.5)] or label
            if label and own_odds >= outline_odds[label]:
                painted[plane, row, column] = ids[label]
