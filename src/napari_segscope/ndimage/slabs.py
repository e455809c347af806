"""A library's work on a whole volume, cut up so that it uses every core and can be cancelled."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from skimage import measure

from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

T = TypeVar("T")

SLAB_PIXELS = 2**21
_FEWEST_PLANES = 4


def slabs_of(shape: tuple[int, ...]) -> list[Box]:
    """Boxes that cut a shape along one axis: the first whose planes are small, or the longest."""
    size = math.prod(shape)
    fitting = (a for a, n in enumerate(shape) if _FEWEST_PLANES * size <= SLAB_PIXELS * n)
    axis = next(fitting, shape.index(max(shape)))
    step = max(1, SLAB_PIXELS * shape[axis] // (size or 1))
    whole = whole_box(shape)
    cuts = (slice(at, min(at + step, shape[axis])) for at in range(0, shape[axis], step))
    return [(*whole[:axis], cut, *whole[axis + 1 :]) for cut in cuts]


def in_slabs(work: Callable[..., T], *arrays: Array) -> list[T]:
    """`work` on each of the `slabs_of` arrays of one shape. It may write to those views."""
    boxes = slabs_of(arrays[0].shape)
    return run_chunks(lambda n, _: work(*(each[boxes[n]] for each in arrays)), len(boxes), 1)


def pieces_and_sizes(labels: Array, connectivity: int | None = None) -> tuple[Array, Array]:
    """As `skimage.measure.label`, in int32; and each piece's size, after a 0 for the ground."""
    boxes = slabs_of(labels.shape)
    pieces = np.empty(labels.shape, np.int32)

    def number(n: int, _: int) -> tuple[Array, Array]:
        # With the next slab's first plane, in which the two numberings can be compared.
        wider = tuple(slice(side.start, side.stop + 1) for side in boxes[n])
        found, count = measure.label(labels[wider], return_num=True, connectivity=connectivity)
        pieces[boxes[n]] = own = found[tuple(slice(side.stop - side.start) for side in boxes[n])]
        seam = tuple(
            slice(-1 if a > b else 0, None) for a, b in zip(found.shape, own.shape, strict=True)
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
        links.append(pairs[:, np.diff(pairs, prepend=0).any(axis=0)])  # one link a run will do
    joined = _components(np.hstack(links), firsts[-1] + 1)

    def renumber(n: int, _: int) -> None:
        pieces[boxes[n]] = np.append(0, joined[firsts[n] + 1 : firsts[n + 1] + 1])[pieces[boxes[n]]]

    run_chunks(renumber, len(boxes), 1)
    return pieces, np.bincount(joined, np.concatenate([[0], *sizes])).astype(np.int64)


def _components(links: Array, n_nodes: int) -> Array:
    """For each node of a graph with these (2, n) links its component, numbered in their order."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), (n_nodes, n_nodes))
    return np.asarray(connected_components(graph, directed=False)[1])
