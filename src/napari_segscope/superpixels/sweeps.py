"""The kernels for the two steps of k-means: assigning points, and updating the centres.

Labels are float32, so that the same vector comparison selects both the costs and the labels.

The points are those of a `Lattice`, a regular subsample of the pixels. A "row" counts through all
planes, so its index is z * height + y. A "cell" is the box that a superpixel of average size would
fill. `places` holds the centres' z, y and x in pixels.

Here `frame` is not an image of a series, but the lattice's geometry. Its rows give, along z, y and
x, the first point, the step between points, the cell's side, and a pixel's length in the cost.
"""

import math

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, if_less, load, ramp, repeat, store

f32 = np.float32
# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64

# This is the label of a pixel in no centre's search window. Pixels outside the mask have 0.
UNREACHED = 1
# Centre k has the label FIRST_LABEL + k.
FIRST_LABEL = 2

# These are the rows of the array from `Lattice.frame`.
CORNER, STRIDE, REACH, UNIT = range(4)

# A centre's row of sums holds z, y, x and the size, and then the features from `N_SUMS` on.
_SIZE = 3
N_SUMS = 4


@kernel
def find_windows(
    shape: Array, frame: Array, windows: Array, places: Array, start: int, stop: int
) -> None:
    """Write the range of lattice points within one cell of each centre in `start:stop`."""
    for k in range(start, stop):
        for axis in range(3):
            at = places[k, axis] - frame[CORNER, axis]
            reach = frame[REACH, axis]
            low = math.ceil((at - reach) / frame[STRIDE, axis])
            high = math.floor((at + reach) / frame[STRIDE, axis]) + 1
            windows[k, axis, 0] = low if low > 0 else 0
            windows[k, axis, 1] = high if high < shape[axis] else shape[axis]


@kernel
def assign_rows(
    features: Array,
    skipped: int,
    inside: Array,
    shape: Array,
    frame: Array,
    windows: Array,
    places: Array,
    means: Array,
    scales: Array,
    start: int,
    best: Array,
    labels: Array,
) -> None:
    """Write the nearest centre of each point in the flat mask `inside` to `labels`.

    The points begin at row `start` of the lattice, and at index `skipped` of `features`. `best` is
    scratch for each point's lowest cost and its label.
    """
    # The explicit vectors save `lsc` 0.3 s on a volume of 256 cubed, though `slic` next to nothing.
    height = shape[1]
    width = shape[2]
    stop = start + len(inside) // width
    for i in range(len(inside)):
        best[0, i] = f32(np.inf) if inside[i] else f32(-np.inf)
        best[1, i] = f32(UNREACHED) if inside[i] else f32(0)
    # Grey and colour, the usual cases, are unrolled; the loop over any further features is slow.
    n_unrolled = 3 if len(features) >= 3 else 1
    y_step = frame[STRIDE, 1] * frame[UNIT, 1]
    first_plane = start // height
    for k in range(len(places)):
        z0 = windows[k, 0, 0]
        z1 = windows[k, 0, 1]
        y0 = windows[k, 1, 0]
        y1 = windows[k, 1, 1]
        if z0 * height + y0 >= stop or (z1 - 1) * height + y1 <= start:
            continue
        x0 = windows[k, 2, 0]
        x1 = windows[k, 2, 1]
        label = repeat(k + FIRST_LABEL)
        scale = scales[k]
        mean_0 = means[k, 0]
        mean_1 = means[k, n_unrolled // 2]
        mean_2 = means[k, n_unrolled - 1]
        for z in range(z0 if z0 > first_plane else first_plane, z1):
            top = y0 if z * height + y0 > start else start - z * height
            bottom = y1 if z * height + y1 < stop else stop - z * height
            if bottom <= 0:
                break
            dz = (frame[CORNER, 0] + f32(z) * frame[STRIDE, 0] - places[k, 0]) * frame[UNIT, 0]
            dy0 = (frame[CORNER, 1] + f32(top) * frame[STRIDE, 1] - places[k, 1]) * frame[UNIT, 1]
            for x in range(x0, x1, WIDTH):
                dx = (ramp() + x) * frame[STRIDE, 2] + (frame[CORNER, 2] - places[k, 2])
                dx *= frame[UNIT, 2]
                base = if_less(ramp(), x1 - x, dx * dx + dz * dz, np.inf)
                at = (z * height + top - start) * width + x
                dy = repeat(dy0)
                for _ in range(bottom - top):
                    apart = load(features, 0, at + skipped) - mean_0
                    distance = apart * apart
                    if n_unrolled == 3:
                        second = load(features, 1, at + skipped) - mean_1
                        third = load(features, 2, at + skipped) - mean_2
                        distance = distance + second * second + third * third
                    for c in range(n_unrolled, len(features)):
                        apart = load(features, c, at + skipped) - means[k, c]
                        distance += apart * apart
                    cost = distance * scale + (dy * dy + base)
                    lowest = load(best, 0, at)
                    store(best, 1, at, if_less(cost, lowest, label, load(best, 1, at)))
                    store(best, 0, at, if_less(cost, lowest, cost, lowest))
                    at += width
                    dy += y_step
    for i in range(len(inside)):
        labels[i] = best[1, i]


@kernel
def update_centres(
    features: Array,
    labels: Array,
    weights: Array,
    shape: Array,
    frame: Array,
    windows: Array,
    places: Array,
    means: Array,
    start: int,
    sums: Array,
) -> float:
    """Move the centres from `start` on to the means of their points, and update their windows.

    `sums` holds a row of zeros for each of these centres. Only the lattice rows in their windows
    are read. Returns the sum of the moves, in cells.
    """
    height = shape[1]
    width = shape[2]
    stop = start + len(sums)
    first = shape[0] * height
    last = 0
    for k in range(start, stop):
        first = min(first, windows[k, 0, 0] * height + windows[k, 1, 0])
        last = max(last, (windows[k, 0, 1] - 1) * height + windows[k, 1, 1])
    for row in range(first, last):
        z = row // height
        y = row % height
        for x in range(width):
            at = u64(row * width + x)
            centre = u64(int(labels[at]) - FIRST_LABEL - start)
            # A label below the range wraps around, so one comparison checks both ends.
            if centre < u64(len(sums)):
                weight = weights[at] if len(weights) else f32(1)
                sums[centre, 0] += weight * z
                sums[centre, 1] += weight * y
                sums[centre, 2] += weight * x
                sums[centre, _SIZE] += weight
                # Colour is unrolled, because a loop costs more than its three additions.
                if len(features) == 3:
                    sums[centre, N_SUMS] += weight * features[0, at]
                    sums[centre, N_SUMS + 1] += weight * features[1, at]
                    sums[centre, N_SUMS + 2] += weight * features[2, at]
                else:
                    for c in range(len(features)):
                        sums[centre, N_SUMS + c] += weight * features[c, at]
    moved = 0.0
    for k in range(start, stop):
        size = sums[k - start, _SIZE]
        if size > 0:
            for axis in range(3):
                new = frame[CORNER, axis] + frame[STRIDE, axis] * sums[k - start, axis] / size
                moved += abs(new - places[k, axis]) / frame[REACH, axis]
                places[k, axis] = new
            for c in range(len(features)):
                means[k, c] = sums[k - start, N_SUMS + c] / size
    find_windows(shape, frame, windows, places, start, stop)
    return moved
