"""Joining the tiles' objects into one image, in which each is whole and has one id.

Neighbouring tiles overlap, but their cores do not. The depth of an object is how far its centre
lies inside the core of a tile (see `TileObjects`).

The constants were chosen by hand.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from napari_segscope.core import lazy, pool, progress
from napari_segscope.core.grid import Box, box_shape, overlap, relative
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import count_pairs
from napari_segscope.segment.tiling.tiles import TileObjects, coarser_box

# Objects of two tiles are the same object if they share this fraction of the smaller one.
_SAME_OBJECT = 0.25


class StitchedLabels:
    """The labels of a whole plane. Any box of them is put together from the tiles on demand."""

    def __init__(self, tiles: Sequence[TileObjects], shape: tuple[int, ...], chunk: int) -> None:
        """`chunk` is the side of the parts that are cheapest to put together."""
        self.shape = shape
        self._chunk = chunk
        self._tiles = [tile for tile in tiles if len(tile.depths)]
        sides = [[(side.start, side.stop) for side in tile.box] for tile in self._tiles]
        self._bounds: Array = np.reshape(sides, (-1, 2, 2))
        self.count = 0
        """The number of objects. Their ids run from 1 to this number."""
        self._ids = []
        progress.report("Joining the tiles")
        for is_kept in pool.run_each(self._survivors, range(len(self._tiles))):
            ids = (self.count + np.cumsum(is_kept)) * is_kept
            self._ids.append(np.append(0, ids).astype(np.int32))
            self.count += int(is_kept.sum())

    def array(self, step: int = 1) -> Array:
        """Return every `step`-th pixel of the labels, as a dask array."""
        shape = tuple(-(-length // step) for length in self.shape)
        chunks = [max(self._chunk // step, lazy.LEAST_CHUNK_SIDE)] * 2
        return lazy.lazy_array(partial(self.read, step=step), shape, np.int32, chunks)

    def read(self, box: Box, step: int = 1) -> Array:
        """Return a box of `array(step)`."""
        labels = np.zeros(box_shape(box), np.int32)
        at_full_size = tuple(slice(side.start * step, side.stop * step) for side in box)
        for index in self._touching(at_full_size):
            tile = self._tiles[index]
            covered = coarser_box(tile.box, step)
            shared = overlap(covered, box)
            own = self._ids[index].take(tile.labels(step)[relative(shared, covered)])
            target = labels[relative(shared, box)]
            np.copyto(target, own, where=target == 0)
        return labels

    def _touching(self, box: Box) -> list[int]:
        starts = [side.start for side in box]
        stops = [side.stop for side in box]
        touches = (self._bounds[..., 0] < stops) & (self._bounds[..., 1] > starts)
        return np.flatnonzero(touches.all(axis=1)).tolist()

    def _survivors(self, index: int) -> Array:
        """Return a mask of the objects of a tile that are kept.

        Of two tiles that see one object, the tile that has the centre deeper in its core keeps it.
        """
        tile = self._tiles[index]
        labels = tile.labels()
        is_duplicate = np.zeros(len(tile.depths), bool)
        is_seen_twice = np.zeros(len(tile.depths), bool)
        for other_index in self._touching(tile.box):
            if other_index == index:
                continue
            other = self._tiles[other_index]
            shared = overlap(tile.box, other.box)
            own, others = _same_objects(
                labels[relative(shared, tile.box)], other.labels()[relative(shared, other.box)]
            )
            lead = tile.depths[own] - other.depths[others]
            loses = (lead < 0) | ((lead == 0) & (other_index < index))
            is_duplicate[own[loses]] = True
            is_seen_twice[own] = True
        # An object is dropped if the tile whose core holds its centre saw no object there.
        return np.asarray(~is_duplicate & (is_seen_twice | (tile.depths >= 0)))


def _same_objects(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the pairs of objects, each counted from 0, that are one object in two labellings."""
    one, other, counts = count_pairs(first.ravel(), second.ravel()).T
    smaller = np.minimum(np.bincount(one, counts)[one], np.bincount(other, counts)[other])
    is_same = (one > 0) & (other > 0) & (counts >= _SAME_OBJECT * smaller)
    return one[is_same] - 1, other[is_same] - 1
