"""Each label's shape, from its runs."""

import math
from itertools import product

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.label_runs import LabelRuns

_LABELS_AT_ONCE = 2048


def shape_columns(runs: LabelRuns, steps: tuple[float, ...]) -> dict[str, Array]:
    """The measures of shape, for the last two or three axes, whose `steps` are given."""
    n_axes = len(steps)
    scale = np.array(steps)
    size = runs.counts * scale.prod()
    into_space = np.eye(3)[-n_axes:] * scale[:, None]
    variances = np.linalg.eigvalsh(into_space @ runs.covariances @ into_space.T)
    # A solid ellipse or ellipsoid with these variances has these axes.
    axes = 2 * np.sqrt((n_axes + 2) * np.maximum(variances, 0))
    outline = _outline_size(runs, scale)
    columns = {
        "diameter": (2 * n_axes * size / math.pi) ** (1 / n_axes),
        "length": runs.long_extents(into_space),
        "major_axis": axes[:, -1],
        "minor_axis": axes[:, 0],
    }
    if n_axes == 3:
        ball = math.pi * columns["diameter"] ** 2
        return columns | {"surface_area": outline, "sphericity": np.minimum(ball / outline, 1)}
    flatness = np.divide(axes[:, 0], axes[:, 1], out=np.ones(len(axes)), where=axes[:, 1] > 0)
    return columns | {
        "perimeter": outline,
        "circularity": np.minimum(4 * math.pi * size / outline**2, 1),
        "eccentricity": np.sqrt(1 - flatness**2),
        "solidity": runs.counts / _convex_counts(runs),
    }


def _outline_size(runs: LabelRuns, scale: Array) -> Array:
    """The perimeter or surface area by Crofton's formula: from how often lines enter a label."""
    n_axes = len(scale)
    moves = np.array([m for m in product((-1, 0, 1), repeat=n_axes) if m > (0,) * n_axes])
    vectors = moves * scale
    distances = np.linalg.norm(vectors, axis=1)
    weights = _direction_shares(vectors / distances[:, None]) * scale.prod() / distances
    # With a margin on each row and slice, a move is a constant step that never wraps around.
    _, height, width = runs.shape
    strides = np.array([(height + 1) * (width + 1), width + 1, 1])
    starts = strides @ runs.corners
    shifts = moves @ strides[-n_axes:]
    stops = starts + runs.lengths
    followed = np.zeros((len(runs.ids), len(moves)), np.int64)
    run_chunks(
        lambda a, b: _count_followed(starts, stops, runs.bounds[a : b + 1], shifts, followed[a:b]),
        len(runs.ids),
        _LABELS_AT_ONCE,
    )
    entries = runs.counts[:, None] - followed
    return np.asarray((math.pi if n_axes == 2 else 4) * (entries * weights).sum(axis=1))


def _direction_shares(units: Array) -> Array:
    """The share of all directions that lies nearest to each of these, or to its opposite."""
    from scipy.spatial import SphericalVoronoi  # which only shapes need, and is slow to load

    cells = SphericalVoronoi(np.vstack([units, -units]), threshold=1e-12).calculate_areas()
    return np.asarray(2 * cells[: len(units)] / cells.sum())


@kernel
def _count_followed(starts: Array, stops: Array, bounds: Array, shifts: Array, out: Array) -> None:
    """How many of each label's pixels have another of its pixels a shift further on."""
    for label in range(len(out)):
        end = bounds[label + 1]
        for move in range(len(shifts)):
            shift = shifts[move]
            total = 0
            here = there = bounds[label]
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
    """The pixels whose centres lie in the convex hull of the middles of a label's pixel edges."""
    _, ys, xs = runs.corners
    opens_row = np.diff(ys, prepend=-1) != 0
    opens_row[runs.bounds[:-1]] = True
    firsts = np.flatnonzero(opens_row)
    lasts = np.append(firsts, len(ys))[1:] - 1
    ys = ys[firsts]
    bounds = np.searchsorted(firsts, runs.bounds)
    counts = ys[bounds[1:] - 1] - ys[bounds[:-1]] + 1
    for ends in (-xs[firsts], xs[lasts] + runs.lengths[lasts] - 1):
        _add_hull_side(ys, ends, bounds, np.empty((2, 3 * runs.shape[1]), np.int64), counts)
    return np.asarray(counts)


@kernel
def _add_hull_side(ys: Array, ends: Array, bounds: Array, hull: Array, out: Array) -> None:
    """Add, for each row that a label spans, the highest x within its hull.

    Andrew's monotone chain, on points in half pixels.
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
            rise = hull_y[edge + 1] - y0
            lean = hull_x[edge + 1] - x0
            for y in range(y0 + y0 % 2, y0 + rise, 2):
                out[label] += (x0 * rise + lean * (y - y0)) // (2 * rise)
