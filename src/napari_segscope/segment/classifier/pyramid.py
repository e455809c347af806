"""The step from one level of a Gaussian pyramid to the next: pool pixels in pairs, and blur.

A pyramid's levels are many and small, so all that can be is worked out once for each size.
"""

from functools import lru_cache, partial

import numpy as np
from scipy.ndimage import gaussian_filter1d

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks

u64 = np.uint64
TRUNCATE = 3
"""How many standard deviations a blur reaches."""


def reduced(
    values: Array, pools: tuple[int, ...], sigmas: tuple[float, ...], rim: int = 0
) -> Array:
    """Pool the last axes of float32 values by 1 or 2, and blur them by so many of the new pixels.

    Edges are mirrored. The values' `rim` along those axes is ignored, and the result gets one too.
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
    """The (pool, n) pixels of each cell along a mirrored line, and the weights of the blur."""
    reach = int(TRUNCATE * sigma + 0.5)
    impulse = np.pad(np.ones(1, np.float32), reach)
    weights = gaussian_filter1d(impulse, sigma, mode="constant", radius=reach)
    cells = np.arange(rim, length - rim, dtype=np.uint32).reshape(-1, pool).T
    return np.pad(cells, [(0, 0), (reach + rim,) * 2], "symmetric").copy(), weights / pool


@kernel
def _across_rows(
    lines: Array, sources: Array, weights: Array, out: Array, start: int, stop: int
) -> None:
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
    _along_rows(lines, sources, weights, np.empty(sources.shape[1], np.float32), out, start, stop)


@kernel
def _along_rows(
    lines: Array, sources: Array, weights: Array, cells: Array, out: Array, start: int, stop: int
) -> None:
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
