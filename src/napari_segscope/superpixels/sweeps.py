"""The two halves of a pass, each a sweep over every centre's window, `WIDTH` points at a time.

Labels are float32, so that they can be chosen between in the same lanes as costs.
"""

from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, if_less, load, ramp, repeat, store, total

f32 = np.float32

UNREACHED = 1
"""The label of a pixel in no centre's window. Outside is 0, and centre k is `FIRST` + k."""
FIRST = 2


@inline
def _square(lanes: Any) -> Any:
    return lanes * lanes


@kernel
def _window(frame: Array, axis: int, place: float, length: int) -> tuple[int, int]:
    """The range of lattice points within a cell's side of `place`."""
    at, reach = place - frame[0, axis], frame[2, axis]
    low, high = np.ceil((at - reach) / frame[1, axis]), np.floor((at + reach) / frame[1, axis])
    return max(int(low), 0), min(int(high) + 1, length)


@kernel
def assign_rows(
    features: Array,
    skipped: int,
    inside: Array,
    frame: Array,
    places: Array,
    means: Array,
    scales: Array,
    labels: Array,
    start: int,
    stop: int,
) -> None:
    """Label rows `start:stop`. `features` hold `skipped` points before those."""
    depth, height, width = inside.shape
    keep, out = inside.reshape(-1)[start * width : stop * width], labels[start * width :]
    best = np.empty((2, len(keep) + WIDTH), f32)
    for i in range(len(keep)):
        best[0, i] = f32(np.inf) if keep[i] else f32(-np.inf)
        best[1, i] = f32(UNREACHED) if keep[i] else f32(0)
    # Grey and colour, the usual cases, are unrolled; the loop over any further features is slow.
    n_unrolled = 3 if len(features) >= 3 else 1
    axis, rows = (0, height) if depth > 1 else (1, 1)
    nearest = frame[0, axis] + (start // rows - 1) * frame[1, axis] - frame[2, axis]
    furthest = frame[0, axis] + (stop // rows + 1) * frame[1, axis] + frame[2, axis]
    for k in range(len(places)):
        if not nearest <= places[k, axis] <= furthest:
            continue
        z0, z1 = _window(frame, 0, places[k, 0], depth)
        y0, y1 = _window(frame, 1, places[k, 1], height)
        x0, x1 = _window(frame, 2, places[k, 2], width)
        label, scale = repeat(k + FIRST), scales[k]
        mean_0, mean_1, mean_2 = means[k, 0], means[k, n_unrolled // 2], means[k, n_unrolled - 1]
        for z in range(z0, z1):
            dz = (frame[0, 0] + f32(z) * frame[1, 0] - places[k, 0]) * frame[3, 0]
            top, bottom = max(y0, start - z * height), min(y1, stop - z * height)
            for x in range(x0, x1, WIDTH):
                dx = ((ramp() + x) * frame[1, 2] + (frame[0, 2] - places[k, 2])) * frame[3, 2]
                base = if_less(ramp(), x1 - x, dx * dx + dz * dz, np.inf)
                dy = repeat((frame[0, 1] + f32(top) * frame[1, 1] - places[k, 1]) * frame[3, 1])
                at, y_step = (z * height + top - start) * width + x, frame[1, 1] * frame[3, 1]
                for _ in range(bottom - top):
                    distance = _square(load(features, 0, at + skipped) - mean_0)
                    if n_unrolled == 3:
                        distance += _square(load(features, 1, at + skipped) - mean_1)
                        distance += _square(load(features, 2, at + skipped) - mean_2)
                    for c in range(n_unrolled, len(features)):
                        distance += _square(load(features, c, at + skipped) - means[k, c])
                    cost, lowest = distance * scale + (dy * dy + base), load(best, 0, at)
                    store(best, 1, at, if_less(cost, lowest, label, load(best, 1, at)))
                    store(best, 0, at, if_less(cost, lowest, cost, lowest))
                    at += width
                    dy += y_step
    for i in range(len(keep)):
        out[i] = best[1, i]


@kernel
def update_centres(
    features: Array,
    labels: Array,
    weights: Array,
    inside: Array,
    frame: Array,
    places: Array,
    means: Array,
    start: int,
    stop: int,
) -> float:
    """Move centres `start:stop`. Each looks for its points in its own window, so none clash."""
    depth, height, width = inside.shape
    most = 1
    for axis in range(3):
        points = min(int(2 * frame[2, axis] / frame[1, axis]) + 2, inside.shape[axis])
        most *= points // WIDTH + 1 if axis == 2 else points
    members, found = np.empty((most, WIDTH), f32), np.empty(most, np.int64)
    moved = 0.0
    for k in range(start, stop):
        z0, z1 = _window(frame, 0, places[k, 0], depth)
        y0, y1 = _window(frame, 1, places[k, 1], height)
        x0, x1 = _window(frame, 2, places[k, 2], width)
        size = sum_z = sum_y = sum_x = repeat(0)
        n = 0
        for z in range(z0, z1):
            for x in range(x0, x1, WIDTH):
                within = if_less(ramp(), x1 - x, 1, 0)
                column = repeat(0)
                for y in range(y0, y1):
                    at = (z * height + y) * width + x
                    other = load(labels, 0, at) - (k + FIRST)
                    member = if_less(other * other, 0.5, within, 0)
                    if len(weights):
                        member *= load(weights, 0, at)
                    column += member
                    sum_y += member * (y - y0)
                    store(members, n, 0, member)
                    found[n] = at
                    n += 1
                size += column
                sum_z += column * (z - z0)
                sum_x += column * (ramp() + (x - x0))
        if total(size) <= 0:
            continue
        share = f32(1) / total(size)
        place = z0 + total(sum_z) * share, y0 + total(sum_y) * share, x0 + total(sum_x) * share
        for axis in range(3):
            new = frame[0, axis] + frame[1, axis] * place[axis]
            moved += abs(new - places[k, axis]) / frame[2, axis]
            places[k, axis] = new
        for c in range(len(features)):
            apart, mean = repeat(0), means[k, c]
            for i in range(n):
                apart += load(members, i, 0) * (load(features, c, found[i]) - mean)
            means[k, c] = mean + total(apart) * share
    return moved
