"""Computes the shape measurements of each label from its run-length encoding.

A run is a stretch of one label along x. `runs.corners` holds the (z, y, x) of each run's first
pixel, and label number k has the runs `runs.bounds[k]:runs.bounds[k + 1]`, in raster order.
"""

import math
from itertools import product

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.label_runs import LabelRuns

# One call of a kernel processes this many labels.
_LABELS_AT_ONCE = 2048


def shape_columns(runs: LabelRuns, steps: tuple[float, ...]) -> dict[str, Array]:
    """Return the shape columns of (Z, Y, X) labels, with one value for each of `runs.ids`.

    `steps` is the spacing of the last two or three axes, and gives the columns their unit.
    """
    n_axes = len(steps)
    scale = np.array(steps)
    size = runs.counts * scale.prod()
    index_to_space = np.eye(3)[-n_axes:] * scale[:, None]
    variances = np.linalg.eigvalsh(index_to_space @ runs.covariances @ index_to_space.T)
    # A solid ellipse or ellipsoid with these variances has these axes.
    axes = 2 * np.sqrt((n_axes + 2) * np.maximum(variances, 0))
    outline = _outline_size(runs, scale)
    columns = {
        # This is the diameter of the disc or ball of the same size.
        "diameter": (2 * n_axes * size / math.pi) ** (1 / n_axes),
        # This is the extent along the major axis, and not the Feret diameter.
        "length": runs.long_extents(index_to_space),
        "major_axis": axes[:, -1],
        "minor_axis": axes[:, 0],
    }
    if n_axes == 3:
        sphere_area = math.pi * columns["diameter"] ** 2
        return columns | {
            "surface_area": outline,
            "sphericity": np.minimum(sphere_area / outline, 1),
        }
    axis_ratio = np.divide(axes[:, 0], axes[:, 1], out=np.ones(len(axes)), where=axes[:, 1] > 0)
    return columns | {
        "perimeter": outline,
        "circularity": np.minimum(4 * math.pi * size / outline**2, 1),
        "eccentricity": np.sqrt(1 - axis_ratio**2),
        "solidity": runs.counts / _convex_counts(runs),
    }


def _outline_size(runs: LabelRuns, scale: Array) -> Array:
    """Estimate the perimeter or surface area by Crofton's formula.

    The formula counts how often lines in several directions enter the label.
    """
    n_axes = len(scale)
    # Of each two opposite neighbours of a pixel, only one is needed.
    neighbours = product((-1, 0, 1), repeat=n_axes)
    moves = np.array([move for move in neighbours if move > (0,) * n_axes])
    vectors = moves * scale
    distances = np.linalg.norm(vectors, axis=1)
    weights = _direction_weights(vectors / distances[:, None]) * scale.prod() / distances
    # With a margin on each row and slice, a move is a constant step that never wraps around.
    _, height, width = runs.shape
    strides = np.array([(height + 1) * (width + 1), width + 1, 1])
    starts = strides @ runs.corners
    shifts = moves @ strides[-n_axes:]
    stops = starts + runs.lengths
    n_neighbours = np.zeros((len(runs.ids), len(moves)), np.int64)

    def count(start: int, stop: int) -> None:
        bounds = runs.bounds[start : stop + 1]
        _count_neighbours(starts, stops, bounds, shifts, n_neighbours[start:stop])

    run_chunks(count, len(runs.ids), _LABELS_AT_ONCE)
    # A line enters the label once for each pixel that has no neighbour in its direction.
    entries = runs.counts[:, None] - n_neighbours
    # A perimeter is pi times the mean projected width, and a surface is 4 times the mean projected
    # area. A line counts in the projection each time that it enters.
    crofton_factor = math.pi if n_axes == 2 else 4
    return np.asarray(crofton_factor * (entries * weights).sum(axis=1))


def _direction_weights(units: Array) -> Array:
    """Return the fraction of all directions that is nearest to each vector or to its opposite."""
    # scipy.spatial is slow to import, and only shapes need it.
    from scipy.spatial import SphericalVoronoi

    # SciPy refuses directions closer than `threshold`, and very unequal spacing brings them close.
    cells = SphericalVoronoi(np.vstack([units, -units]), threshold=1e-12).calculate_areas()
    return np.asarray(2 * cells[: len(units)] / cells.sum())


@kernel
def _count_neighbours(
    starts: Array, stops: Array, bounds: Array, shifts: Array, out: Array
) -> None:
    """Count, for each label and shift, the pixels whose shifted neighbour has the same label."""
    for label in range(len(out)):
        end = bounds[label + 1]
        for move in range(len(shifts)):
            shift = shifts[move]
            total = 0
            # `here` walks through the shifted runs, and `there` through the unshifted ones.
            here = bounds[label]
            there = bounds[label]
            while here < end and there < end:
                stop = stops[here] + shift
                start = starts[here] + shift
                is_behind = stop < stops[there]
                first = start if start > starts[there] else starts[there]
                shared = (stop if is_behind else stops[there]) - first
                total += shared if shared > 0 else 0
                here += is_behind
                there += not is_behind
            out[label, move] = total


def _convex_counts(runs: LabelRuns) -> Array:
    """Count the pixel centres within the convex hull of the midpoints of a label's pixel edges."""
    _, ys, xs = runs.corners
    opens_row = np.diff(ys, prepend=-1) != 0
    opens_row[runs.bounds[:-1]] = True
    firsts = np.flatnonzero(opens_row)
    lasts = np.append(firsts, len(ys))[1:] - 1
    ys = ys[firsts]
    bounds = np.searchsorted(firsts, runs.bounds)
    counts = ys[bounds[1:] - 1] - ys[bounds[:-1]] + 1
    # A row has right - left + 1 pixels. `counts` starts with the 1 of each row, and each side of
    # the hull then adds its term.
    for ends in (-xs[firsts], xs[lasts] + runs.lengths[lasts] - 1):
        _add_hull_side(ys, ends, bounds, np.empty((2, 3 * runs.shape[1]), np.int64), counts)
    return np.asarray(counts)


@kernel
def _add_hull_side(ys: Array, ends: Array, bounds: Array, hull: Array, out: Array) -> None:
    """Add to `out` the highest x within each label's hull, summed over the label's rows.

    The hull is found by Andrew's monotone chain, with coordinates in half pixels.
    """
    hull_y = hull[0]
    hull_x = hull[1]
    for label in range(len(out)):
        n = 0
        for row in range(bounds[label], bounds[label + 1]):
            for side in range(-1, 2):
                y = 2 * ys[row] + side
                x = 2 * ends[row] + (side == 0)
                if n and hull_y[n - 1] == y:
                    n -= 1
                    x = x if x > hull_x[n] else hull_x[n]
                while n > 1:
                    y0 = hull_y[n - 2]
                    x0 = hull_x[n - 2]
                    if (hull_x[n - 1] - x0) * (y - y0) > (x - x0) * (hull_y[n - 1] - y0):
                        break
                    n -= 1
                hull_y[n] = y
                hull_x[n] = x
                n += 1
        for edge in range(n - 1):
            y0 = hull_y[edge]
            x0 = hull_x[edge]
            y_change = hull_y[edge + 1] - y0
            x_change = hull_x[edge + 1] - x0
            for y in range(y0 + y0 % 2, y0 + y_change, 2):
                out[label] += (x0 * y_change + x_change * (y - y0)) // (2 * y_change)
