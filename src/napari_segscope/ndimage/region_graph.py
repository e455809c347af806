"""The region adjacency graph: which regions touch, along how much border, across what edges."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows

_RECENT = 4096


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The borders between regions 1 to `n_regions`, each listed once."""

    n_regions: int
    pairs: Array
    """(borders, 2) int32: the lower and the higher label, sorted."""
    lengths: Array
    """float32: the length or area of each border, with a pixel's largest face as 1."""
    strengths: Array
    """float32: the edge strength summed along each border. Divide by `lengths` for its mean."""


def region_graph(
    labels: Array,
    n_regions: int,
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0),
    strength: Array | None = None,
) -> RegionGraph:
    """The graph of (Z, Y, X) labels within 1..n_regions, where 0 is outside.

    Regions touch across faces. A face's strength is the mean of `strength` on its two sides.
    """
    _, height, width = labels.shape
    rows = np.ascontiguousarray(labels, np.int32).reshape(-1, width)
    edges = np.ascontiguousarray(() if strength is None else strength, np.float32)
    faces = (min(spacing) / np.array(spacing)).astype(np.float32)

    def collect(start: int, stop: int) -> tuple[Array, Array]:
        most = 3 * (stop - start) * width
        pairs, sums = np.empty((most, 2), np.int32), np.empty((most, 2), np.float32)
        n = _collect(rows, edges.reshape(-1, width), faces, height, start, stop, pairs, sums)
        return pairs[:n].copy(), sums[:n].copy()

    parts = run_rows(collect, labels.shape, min(max(labels.size // 16, 2**11), 2**15))
    pairs, sums = map(np.concatenate, zip(*parts, strict=True))
    del parts
    # As one complex number, length and strength are added up in a single go.
    table = csr_array((sums.view(np.complex64)[:, 0], pairs.T), shape=(n_regions + 1,) * 2).tocoo()
    pairs = np.stack(table.coords, axis=1, dtype=np.int32)
    return RegionGraph(n_regions, pairs, table.data.real.copy(), table.data.imag.copy())


@kernel
def _collect(
    rows: Array,
    strength: Array,
    faces: Array,
    height: int,
    start: int,
    stop: int,
    pairs: Array,
    sums: Array,
) -> int:
    """List the borders in some rows. One that was seen lately is added to, not listed again."""
    recent = np.full(_RECENT, -1, np.int32)
    width, count = rows.shape[1], 0
    found = np.empty(width + 1, np.uint32)
    for row in range(start, stop):
        for axis in range(3):
            other, shift = row + (height, 1, 0)[axis], int(axis == 2)
            if other >= len(rows) or (axis == 1 and other % height == 0):
                continue
            here, there, n_found = rows[row], rows[other, shift:], np.uint32(0)
            for x in range(len(there)):
                found[n_found] = x
                n_found = np.uint32(n_found + (here[x] != there[x]))
            for i in range(n_found):
                at = found[i]
                low, high = min(here[at], there[at]), max(here[at], there[at])
                if low == 0:
                    continue
                slot = (low * 61 + high) & (_RECENT - 1)
                border = recent[slot]
                if border < 0 or pairs[border, 0] != low or pairs[border, 1] != high:
                    border = recent[slot] = count
                    count += 1
                    pairs[border, 0], pairs[border, 1] = low, high
                    sums[border, 0] = sums[border, 1] = 0
                sums[border, 0] += faces[axis]
                if len(strength):
                    across = strength[row, at] + strength[other, at + shift]
                    sums[border, 1] += faces[axis] * across / 2
    return count
