"""Cut work on a whole volume into slabs, so that it uses every core and can be cancelled."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from skimage import measure

from napari_segscope.core.grid import Box, box_shape, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

T = TypeVar("T")

# A slab has about this many pixels.
SLAB_PIXELS = 2**21
# An axis is suitable for cutting if a slab then has at least this many planes.
_MIN_PLANES = 4


def slabs_of(shape: tuple[int, ...]) -> list[Box]:
    """Cut a shape into slabs along the first suitable axis, or else along the longest axis."""
    size = math.prod(shape)
    fitting = (
        axis for axis, length in enumerate(shape) if _MIN_PLANES * size <= SLAB_PIXELS * length
    )
    axis = next(fitting, shape.index(max(shape)))
    step = max(1, SLAB_PIXELS * shape[axis] // (size or 1))
    whole = whole_box(shape)
    cuts = (slice(at, min(at + step, shape[axis])) for at in range(0, shape[axis], step))
    return [(*whole[:axis], cut, *whole[axis + 1 :]) for cut in cuts]


def in_slabs(work: Callable[..., T], *arrays: Array) -> list[T]:
    """Call `work` on matching slabs of arrays of one shape. `work` may write to the slabs."""
    boxes = slabs_of(arrays[0].shape)
    return run_chunks(lambda n, _: work(*(each[boxes[n]] for each in arrays)), len(boxes), 1)


def pieces_and_sizes(labels: Array, connectivity: int | None = None) -> tuple[Array, Array]:
    """Return int32 connected components, as `skimage.measure.label` does, and their sizes.

    The sizes are indexed by component, and the background's entry is 0.
    """
    boxes = slabs_of(labels.shape)
    pieces = np.empty(labels.shape, np.int32)

    def number(n: int, _: int) -> tuple[Array, Array]:
        # Each slab also labels the next slab's first plane, where the two numberings are matched.
        wider = tuple(slice(side.start, side.stop + 1) for side in boxes[n])
        found, count = measure.label(labels[wider], return_num=True, connectivity=connectivity)
        own = found[whole_box(box_shape(boxes[n]))]
        pieces[boxes[n]] = own
        seam = tuple(
            slice(-1, None) if found_length > own_length else slice(None)
            for found_length, own_length in zip(found.shape, own.shape, strict=True)
        )
        return np.bincount(own.ravel(), minlength=count + 1)[1:], found[seam].copy()

    sizes, seams = zip(*run_chunks(number, len(boxes), 1), strict=True)
    if len(boxes) == 1:
        return pieces, np.append(0, sizes[0])
    firsts = np.cumsum([0, *map(len, sizes)])
    links = []
    for n, seam in enumerate(seams[:-1]):
        again = pieces[boxes[n + 1]][tuple(map(slice, seam.shape))]
        pairs = np.array([seam[seam != 0] + firsts[n], again[seam != 0] + firsts[n + 1]])
        # Consecutive equal pairs give the same link, so only the first is kept.
        links.append(pairs[:, np.diff(pairs, prepend=0).any(axis=0)])
    joined = _components(np.hstack(links), firsts[-1] + 1)

    def renumber(n: int, _: int) -> None:
        table = np.append(0, joined[firsts[n] + 1 : firsts[n + 1] + 1])
        pieces[boxes[n]] = table[pieces[boxes[n]]]

    run_chunks(renumber, len(boxes), 1)
    return pieces, np.bincount(joined, np.concatenate([[0], *sizes])).astype(np.int64)


def _components(links: Array, n_nodes: int) -> Array:
    """Return each node's connected component in a graph with these (2, n) links."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (n_nodes, n_nodes))
    return np.asarray(connected_components(graph, directed=False)[1])
