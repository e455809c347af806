"""The step from one level of a Gaussian pyramid to the next: average pixels in pairs, and blur.

A pyramid has many small levels, so the indices and weights for each size are cached.

To "pool" by n is to average n pixels into one "cell". A "tap" is one weight of the blur.
"""

from functools import lru_cache, partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks

# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64
# A blur reaches this many standard deviations.
TRUNCATE = 3


def downsample_and_blur(
    values: Array, pools: tuple[int, ...], sigmas: tuple[float, ...], rim: int = 0
) -> Array:
    """Pool the last axes of float32 values by 1 or 2, and blur them.

    `values` must be C-contiguous. `pools` and `sigmas` have one entry for each of those axes, and
    `sigmas` are in pixels of the result. Edges are mirrored.

    The values have a border of `rim` pixels along those axes, which is ignored. Without it, each
    length must be a multiple of its pool. The result gets a mirrored border of the same width, so
    that the caller can take central differences at the edge.
    """
    for axis, (pool, sigma) in enumerate(zip(pools, sigmas, strict=True), values.ndim - len(pools)):
        before = values.shape[:axis]
        length = values.shape[axis]
        after = values.shape[axis + 1 :]
        sources, weights = _taps(length, pool, sigma, rim)
        if pool == len(weights) == 1:
            continue
        out = np.empty((*before, (length - 2 * rim) // pool + 2 * rim, *after), np.float32)
        lines: Array
        if after:
            width = values.strides[axis] // values.itemsize
            lines = values.reshape(-1, length, width)
            rows = out.reshape(-1, width)
            work = partial(_across_rows, lines, sources, weights, rows)
        else:
            lines = values.reshape(-1, length)
            rows = out.reshape(-1, out.shape[-1])
            work = partial(_along, lines, sources, weights, rows)
        run_chunks(work, len(rows), LIGHT_CHUNK_PIXELS // rows.shape[1])
        values = out
    return values


@lru_cache(256)
def _taps(length: int, pool: int, sigma: float, rim: int) -> tuple[Array, Array]:
    """Return the (pool, n) pixels of each cell along a mirrored line, and the blur's weights."""
    reach = int(TRUNCATE * sigma + 0.5)
    impulse = np.pad(np.ones(1, np.float32), reach)
    weights = gaussian_filter1d(impulse, sigma, mode="constant", radius=reach)
    cells = np.arange(rim, length - rim, dtype=np.uint32).reshape(-1, pool).T
    return np.pad(cells, [(0, 0), (reach + rim,) * 2], "symmetric").copy(), weights / pool


@kernel
def _across_rows(
    lines: Array, sources: Array, weights: Array, out: Array, start: int, stop: int
) -> None:
    """Pool and blur (outer, length, width) `lines` along their middle axis, for some rows."""
    length = u64(out.shape[0] // lines.shape[0])
    for row in range(u64(start), u64(stop)):
        outer = row // length
        cell = row % length
        for i in range(u64(out.shape[1])):
            out[row, i] = 0
        for tap in range(u64(weights.size)):
            for part in range(u64(sources.shape[0])):
                source = sources[part, cell + tap]
                weight = weights[tap]
                for i in range(u64(out.shape[1])):
                    out[row, i] += weight * lines[outer, source, i]


def _along(lines: Array, sources: Array, weights: Array, out: Array, start: int, stop: int) -> None:
    """Call `_along_rows` with new scratch space, since chunks run on several threads at once."""
    _along_rows(lines, sources, weights, np.empty(sources.shape[1], np.float32), out, start, stop)


@kernel
def _along_rows(
    lines: Array, sources: Array, weights: Array, cells: Array, out: Array, start: int, stop: int
) -> None:
    """Pool and blur some rows of `lines` along their last axis. `cells` is scratch space."""
    for row in range(u64(start), u64(stop)):
        for i in range(u64(cells.size)):
            cells[i] = lines[row, sources[0, i]]
        for part in range(u64(1), u64(sources.shape[0])):
            for i in range(u64(cells.size)):
                cells[i] += lines[row, sources[part, i]]
        for i in range(u64(out.shape[1])):
            out[row, i] = 0
        for tap in range(u64(weights.size)):
            weight = weights[tap]
            for i in range(u64(out.shape[1])):
                out[row, i] += weight * cells[tap + i]
