"""The region adjacency graph, with the length and the edge strength of each border."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows

# A hash table of this many slots remembers recent borders, so that few are listed twice.
_CACHE_SLOTS = 4096


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The borders between regions 1 to `n_regions`, each listed once."""

    n_regions: int
    pairs: Array
    """(borders, 2) int32: the lower and the higher label, sorted."""
    lengths: Array
    """float32: the length or area of each border, with a pixel's largest face as 1."""
    strengths: Array
    """float32: the edge strength summed along each border. It is empty if none was given."""


def region_graph(
    labels: Array,
    n_regions: int,
    spacing: tuple[float, ...] = (1.0, 1.0, 1.0),
    strength: Array | None = None,
) -> RegionGraph:
    """Return the graph of (Z, Y, X) labels within 1..n_regions, where 0 is outside.

    Regions touch across faces. A face's strength is the mean of `strength` on its two sides.
    """
    flat = np.ascontiguousarray(labels, np.int32).reshape(-1)
    edges = np.ascontiguousarray(() if strength is None else strength, np.float32).reshape(-1)
    face_areas = (min(spacing) / np.array(spacing)).astype(np.float32)
    _, height, width = labels.shape

    def collect(start: int, stop: int) -> tuple[Array, ...]:
        max_borders = 3 * (stop - start) * width
        pairs = np.empty((2, max_borders), np.int32)
        sums = np.empty((max_borders, 2), np.float32)
        scratch = np.full(_CACHE_SLOTS, -1, np.int32), np.empty(width + 1, np.uint32)
        n = _list_borders(
            flat, edges, face_areas, height, width, start, stop, *scratch, pairs, sums
        )
        # Viewed as one complex number, length and strength are summed by one sparse matrix.
        totals = sums[:n, 0] if strength is None else sums[:n].view(np.complex64)[:, 0]
        return pairs[0, :n].copy(), pairs[1, :n].copy(), totals.copy()

    chunk_pixels = min(max(labels.size // 16, 2**11), 2**15)
    parts = list(zip(*run_rows(collect, labels.shape, chunk_pixels), strict=True))
    # Popping frees each list of parts as soon as it has been concatenated.
    lows, highs, sums = (np.concatenate(parts.pop(0)) for _ in range(3))
    summed = csr_array((sums, (lows, highs)), shape=(n_regions + 1,) * 2)
    del lows, highs, sums
    table = summed.tocoo(copy=False)
    strengths = np.empty(0, np.float32) if strength is None else table.data.imag.copy()
    pairs = np.stack(table.coords, axis=1, dtype=np.int32)
    return RegionGraph(n_regions, pairs, table.data.real.copy(), strengths)


@kernel
def _list_borders(
    labels: Array,
    strength: Array,
    face_areas: Array,
    height: int,
    width: int,
    start: int,
    stop: int,
    cache: Array,
    found: Array,
    pairs: Array,
    sums: Array,
) -> int:
    """List the borders in some rows, and return their number. A border may be listed twice.

    Each border gets two labels in `pairs`, and a length and a strength in `sums`. `cache` is the
    hash table of recent borders, and `found` is scratch space.
    """
    count = 0
    for row in range(start, stop):
        for axis in range(3):
            step = (height * width, width, 1)[axis]
            if row * width + step >= len(labels) or (axis == 1 and (row + 1) % height == 0):
                continue
            first = np.uint64(row * width)
            apart = np.uint64(step)
            n_found = np.uint32(0)
            for x in range(np.uint64(width - (axis == 2))):
                found[n_found] = x
                n_found = np.uint32(n_found + (labels[first + x] != labels[first + x + apart]))
            for i in range(n_found):
                at = first + found[i]
                low = min(labels[at], labels[at + apart])
                high = max(labels[at], labels[at + apart])
                if low == 0:
                    continue
                slot = (low * 61 + high) & (_CACHE_SLOTS - 1)
                border = cache[slot]
                if border < 0 or pairs[0, border] != low or pairs[1, border] != high:
                    border = cache[slot] = count
                    count += 1
                    pairs[0, border] = low
                    pairs[1, border] = high
                    sums[border, 0] = sums[border, 1] = 0
                sums[border, 0] += face_areas[axis]
                if len(strength):
                    sums[border, 1] += face_areas[axis] * (strength[at] + strength[at + apart]) / 2
    return count
