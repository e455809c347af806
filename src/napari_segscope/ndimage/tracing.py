"""Trace labels as polygons along the edges of their pixels, in linear time.

A corner is (x, y), and (0, 0) is the top left corner of the first pixel, so that filling a polygon
gives back exactly its pixels. The polygons are valid as GEOS and JTS understand it: pixels that
touch only at a corner belong to two polygons, and no ring touches itself.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from napari_segscope.core import lazy, pool, progress
from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.connectivity import connected_pieces, number_pieces
from napari_segscope.ndimage.polygons import Polygon, polygons_of, to_shapely

# A plane is traced in square tiles with sides of this many pixels. A tile takes about 60 MB. Few
# objects then cross a seam between tiles, where their parts have to be joined.
TILE_SIDE = 2048
# This many tiles are traced at the same time, which bounds the memory.
_TILES_AT_ONCE = 2


def trace(plane: Any) -> Iterator[tuple[int, list[Polygon]]]:
    """Yield each label of a plane other than 0, once, with the label's polygons.

    A large plane, which may be lazy, is read tile by tile. Only the polygons of labels that go on
    in a later tile are held back. The labels of a plane that is one tile come in rising order.
    """
    tiles = lazy.tiles_of(whole_box(plane.shape), (TILE_SIDE, TILE_SIDE))
    if len(tiles) == 1:
        yield from _trace_tile(plane, tiles[0]).items()
        return
    ending_in_tile = _labels_by_last_tile(plane, tiles)
    complete: dict[int, list[Polygon]] = defaultdict(list)
    cut_by_seams: dict[int, list[Polygon]] = defaultdict(list)
    for index, traced in enumerate(_traced_tiles(plane, tiles)):
        progress.report("Tracing the outlines", index / len(tiles))
        on_seams = _labels_on_rim(traced, tiles[index])
        for label, polygons in traced.items():
            if label not in on_seams:
                complete[label] += polygons
                continue
            for polygon in polygons:
                if _reaches_rim(polygon, tiles[index]):
                    cut_by_seams[label].append(polygon)
                else:
                    complete[label].append(polygon)
        for label in ending_in_tile[index].tolist():
            yield label, complete.pop(label, []) + _joined(cut_by_seams.pop(label, []))


def _labels_by_last_tile(plane: Any, tiles: list[Box]) -> list[Array]:
    """Return, for each tile, the labels that occur in that tile and in no later one."""

    def labels_in(index: int, _: int) -> Array:
        progress.report("Finding the objects", index / len(tiles))
        part = lazy.read_box(plane, tiles[index])
        changes = part[:, 1:][part[:, 1:] != part[:, :-1]]
        labels = np.union1d(changes, part[:, 0])
        return np.asarray(labels[labels != 0])

    found = pool.run_chunks(labels_in, len(tiles), 1, most_threads=_TILES_AT_ONCE)
    every = np.concatenate(found)
    is_last = np.zeros(len(every), bool)
    _, last_from_end = np.unique(every[::-1], return_index=True)
    is_last[len(every) - 1 - last_from_end] = True
    by_tile = np.split(is_last, np.cumsum([len(each) for each in found])[:-1])
    return [labels[last] for labels, last in zip(found, by_tile, strict=True)]


def _traced_tiles(plane: Any, tiles: list[Box]) -> Iterator[dict[int, list[Polygon]]]:
    for first in range(0, len(tiles), _TILES_AT_ONCE):
        yield from pool.run_each(partial(_trace_tile, plane), tiles[first : first + _TILES_AT_ONCE])


def _trace_tile(plane: Any, tile: Box) -> dict[int, list[Polygon]]:
    labels = lazy.read_box(plane, tile)
    if not labels.any():
        return {}
    pieces = _padded_pieces(labels)
    # Each corner ends a horizontal edge, and each change of label down a column gives at most two
    # such edges.
    n_changes = np.count_nonzero(pieces[1:] != pieces[:-1])
    corners = np.empty((5 * n_changes, 2), np.int32)
    bounds = np.zeros(n_changes + 1, np.int64)
    n_rings = _follow_rings(pieces, np.zeros(pieces.shape, bool), corners, bounds)
    bounds = bounds[: n_rings + 1]
    columns, rows = corners[bounds[:-1]].T
    corners = corners[: bounds[-1]] + np.array([tile[1].start, tile[0].start], np.int32)
    rings = [corners[start:stop] for start, stop in pairwise(bounds.tolist())]

    # A piece's first ring in raster order is its outer ring, and the others are its holes.
    by_piece: dict[int, Polygon] = {}
    by_label = defaultdict(list)
    owners = zip(
        pieces[rows + 1, columns + 1].tolist(), labels[rows, columns].tolist(), strict=True
    )
    for ring, (piece, label) in zip(rings, owners, strict=True):
        if piece not in by_piece:
            by_piece[piece] = []
            by_label[int(label)].append(by_piece[piece])
        by_piece[piece].append(ring)
    return {label: by_label[label] for label in sorted(by_label)}


def _padded_pieces(labels: Array) -> Array:
    """Number the connected pieces of a plane's labels, with a margin of one background pixel."""
    labels = labels[None]
    # Other types of label must first be renumbered, to remain distinct in 32 bits.
    if labels.dtype.kind == "f" or labels.itemsize > 4:
        labels, _ = connected_pieces(labels, labels != 0)
    _, height, width = labels.shape
    padded = np.zeros((1, height + 2, width + 2), np.uint32)
    padded[:, 1:-1, 1:-1] = labels
    pieces, _ = number_pieces(padded)
    return np.asarray(pieces[0])


@kernel
def _follow_rings(pieces: Array, is_followed: Array, corners: Array, bounds: Array) -> int:
    """Walk once around every ring of padded pieces, with the piece on the right, and count them.

    Each ring starts and ends at the top left corner of one of its piece's pixels.
    """
    n_rings = 0
    n_corners = 0
    for top in range(1, pieces.shape[0] - 1):
        for left in range(1, pieces.shape[1] - 1):
            piece = pieces[top, left]
            if piece == 0 or pieces[top - 1, left] == piece or is_followed[top, left]:
                continue
            corners[n_corners, 0] = left - 1
            corners[n_corners, 1] = top - 1
            n_corners += 1
            x = left
            y = top
            dx = 1
            dy = 0
            while dx != 1 or not is_followed[y, x]:
                if dx == 1:
                    is_followed[y, x] = True
                x += dx
                y += dy
                # The walk is at the top left corner of pixel (y, x). These two pixels lie ahead of
                # it.
                ahead_left = pieces[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2]
                ahead_right = pieces[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2]
                if ahead_left != piece and ahead_right == piece:
                    continue
                # Turning left where possible keeps a hole separate from an outer ring that it
                # touches.
                turn = 1 if ahead_left == piece else -1
                earlier_dx = dx
                dx = turn * dy
                dy = -turn * earlier_dx
                corners[n_corners, 0] = x - 1
                corners[n_corners, 1] = y - 1
                n_corners += 1
            n_rings += 1
            bounds[n_rings] = n_corners
    return n_rings


def _labels_on_rim(traced: dict[int, list[Polygon]], tile: Box) -> set[int]:
    """Return the labels that have a polygon on the tile's border."""
    shells = [polygon[0] for polygons in traced.values() for polygon in polygons]
    if not shells:
        return set()
    owners = np.repeat(list(traced), [len(polygons) for polygons in traced.values()])
    is_on_rim = _is_on_rim(np.concatenate(shells), tile)
    return set(np.repeat(owners, [len(shell) for shell in shells])[is_on_rim].tolist())


def _reaches_rim(polygon: Polygon, tile: Box) -> bool:
    return bool(_is_on_rim(polygon[0], tile).any())


def _is_on_rim(corners: Array, tile: Box) -> Array:
    rows, columns = tile
    x, y = corners.T
    return np.asarray(
        (x == columns.start) | (x == columns.stop) | (y == rows.start) | (y == rows.stop)
    )


def _joined(parts: list[Polygon]) -> list[Polygon]:
    """Unite the parts of polygons that were cut at the seams between tiles."""
    if len(parts) < 2:
        return parts
    union = shapely.orient_polygons(shapely.union_all(to_shapely(parts)))
    return [[_without_straight_corners(ring) for ring in each] for each in polygons_of(union)]


def _without_straight_corners(ring: Array) -> Array:
    """Remove the points of a closed ring at which the ring does not turn."""
    points = ring[:-1].astype(np.int32)
    is_turn = (np.roll(points, 1, axis=0) != np.roll(points, -1, axis=0)).all(axis=1)
    return np.concatenate([points[is_turn], points[is_turn][:1]])
