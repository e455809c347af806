"""Exact distances from each surface pixel to the nearest one of its class in another image.

All classes are done at once, so the time depends on the number of pixels and not of classes. Most
pixels find their match among a few hundred neighbours. The others search a bounding volume
hierarchy over the target's pixels, which are sorted along a Morton curve.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, LIGHT_CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.ndimage.contingency import Contingency, count_pairs

# The direct search tries this many neighbours, so that a neighbour's rank fits in a byte.
_MAX_NEIGHBOURS = 255
# Those neighbours lie at most this many pixels away along each axis.
_MAX_OFFSET = 8
# A leaf of the tree holds this many points.
_LEAF_POINTS = 16


def face_pairs(shape: tuple[int, ...]) -> Iterator[tuple[Box, Box]]:
    """Yield two indices for each axis longer than 1, which pair each pixel with the next."""
    for axis, length in enumerate(shape):
        if length > 1:
            lead = (slice(None),) * axis
            yield (*lead, slice(None, -1)), (*lead, slice(1, None))


def surface(classes: Array) -> Array:
    """Keep the (Z, Y, X) pixels that have a face on another class or on the edge of the image.

    All other pixels become 0. The result is a new array.
    """
    if classes.size == 1:
        return classes.copy()
    _, height, width = classes.shape
    marks = np.empty(classes.shape, classes.dtype)
    flat = classes.ravel()
    # Some inputs are read-only. Making all read-only lets one compiled signature serve both.
    flat.flags.writeable = False
    strides = (height * width, width, 1)
    steps = [
        stride if length > 1 else 0 for stride, length in zip(strides, classes.shape, strict=True)
    ]

    def mark(start: int, stop: int) -> None:
        first = max(start * width, max(steps))
        last = min(stop * width, len(flat) - max(steps))
        _clear_interior(flat, steps[0], steps[1], steps[2], first, last, marks.reshape(-1))
        if width > 1:
            ends = slice(start, stop), slice(None, None, width - 1)
            marks.reshape(-1, width)[ends] = flat.reshape(-1, width)[ends]

    run_rows(mark, classes.shape, LIGHT_CHUNK_PIXELS)
    # The first and last planes and rows lie on the edge of the image, so they are kept whole.
    for axis in np.flatnonzero(steps[:2]):
        rim = (slice(None),) * axis + (slice(None, None, classes.shape[axis] - 1),)
        marks[rim] = classes[rim]
    return marks


@kernel
def _clear_interior(
    flat: Array, dz: int, dy: int, dx: int, start: int, stop: int, marks: Array
) -> None:
    """Copy pixels `start:stop` to `marks`, with 0 for a pixel that equals its face neighbours.

    `dz`, `dy` and `dx` are the flat offsets of the neighbours, or 0 for an axis of length 1.
    """
    z = np.uint64(dz)
    y = np.uint64(dy)
    x = np.uint64(dx)
    for i in range(np.uint64(start), np.uint64(stop)):
        own = flat[i]
        same = (flat[i - z] == own) & (flat[i - y] == own) & (flat[i - x] == own)
        same &= (flat[i + z] == own) & (flat[i + y] == own) & (flat[i + x] == own)
        marks[i] = own * (not same)


class SurfaceDistances:
    """The distances from each non-zero pixel of `source` to the nearest of its class in `target`.

    Both are C-contiguous (Z, Y, X) arrays of one dtype, with classes in `range(1, n_classes + 1)`.
    Statistics have an entry for each class, and are infinite where either image lacks it.
    """

    def __init__(
        self, source: Array, target: Array, n_classes: int, spacing: tuple[float, ...]
    ) -> None:
        # Distances on a grid repeat, so each distinct one is stored with a count. Positive floats
        # sort as their bit patterns do, so they can serve as the ids of a contingency table.
        table = Contingency.from_cells(
            *_squared_distance_counts(source, target, n_classes, spacing).T
        )
        ids, bits = table.cell_ids
        self._classes = ids - 1
        self._repeats = table.counts
        self._values = np.sqrt(bits.view(np.float64))
        self.counts: Array = np.bincount(self._classes, self._repeats, n_classes)
        """The number of source pixels in each class."""

    def _summed(self, values: Array) -> Array:
        """Sum values over the pixels of each class, given one value for each stored distance."""
        return np.bincount(self._classes, self._repeats * values, len(self.counts))

    @property
    def sums(self) -> Array:
        """The summed distances; 0 where the source lacks the class."""
        return self._summed(self._values)

    def count_within(self, tolerance: float) -> Array:
        """Count each class's distances up to `tolerance`, allowing for float32 rounding."""
        return self._summed(self._values <= tolerance * (1 + 1e-6))

    def percentile(self, percent: float) -> Array:
        """Return the percentile of the distances, interpolated as NumPy does."""
        result = np.full(len(self.counts), np.inf)
        measured = (self.counts > 0) & np.isfinite(self.sums)
        before = (np.cumsum(self.counts) - self.counts)[measured]
        rank = (self.counts[measured] - 1) * (percent / 100)
        ends = np.cumsum(self._repeats)
        low, high = (
            self._values[ends.searchsorted(before + whole, side="right")]
            for whole in (np.floor(rank), np.ceil(rank))
        )
        result[measured] = low + (high - low) * (rank % 1)
        return result


def _squared_distance_counts(
    source: Array, target: Array, n_classes: int, spacing: tuple[float, ...]
) -> Array:
    """Return (n, 3) int64 rows: a class, the bits of a squared distance, and a pixel count."""
    offsets, lengths = _neighbours(source.shape, spacing)
    flat = source.reshape(-1)
    _, height, width = source.shape
    squares, ranks = np.unique(lengths, return_inverse=True)
    neighbours = target.reshape(-1), height, width, offsets, ranks

    def search(start: int, stop: int) -> tuple[Array, Array]:
        n_pixels = (stop - start) * width
        classes = np.empty(n_pixels, flat.dtype)
        found = np.empty(n_pixels, np.uint8)
        unmatched = np.empty(n_pixels, np.int64)
        columns = np.empty(width + 1, np.uint32)
        n_near, n_far = _search_nearby(
            flat, start, stop, *neighbours, columns, classes, found, unmatched
        )
        cells = _count_distances(classes[:n_near], found[:n_near], squares)
        return cells, unmatched[:n_far].copy()

    cells, unmatched = zip(*run_rows(search, source.shape, 2 * CHUNK_PIXELS), strict=True)
    far = np.concatenate(unmatched)
    far_cells = _search_far(far, flat[far], target, n_classes, spacing) if len(far) else []
    return np.concatenate([*cells, *far_cells])


def _count_distances(classes: Array, ranks: Array, squares: Array) -> Array:
    """Return rows of `_squared_distance_counts` for pixels at the distances `squares[ranks]`."""
    cells = count_pairs(classes, ranks) if len(classes) else np.empty((0, 3), np.int64)
    cells[:, 1] = squares.view(np.int64)[cells[:, 1]]
    return cells


@lru_cache(8)
def _neighbours(shape: tuple[int, ...], spacing: tuple[float, ...]) -> tuple[Array, Array]:
    """Return the nearest offsets as (flat, dy, dx), nearest first, and their squared lengths."""
    reach = [min(_MAX_OFFSET, length - 1) for length in shape]
    steps = np.indices([2 * r + 1 for r in reach]).reshape(3, -1).T - reach
    lengths = ((steps * spacing) ** 2).sum(axis=1)
    # Beyond this length some offsets are missing from the box, and one of those might be nearer.
    complete = min(
        ((r + 1) * step if r < length - 1 else np.inf)
        for r, step, length in zip(reach, spacing, shape, strict=True)
    )
    order = np.argsort(lengths, kind="stable")[:_MAX_NEIGHBOURS]
    order = order[lengths[order] <= complete**2]
    steps[:, 0] = steps @ (shape[1] * shape[2], shape[2], 1)
    return np.ascontiguousarray(steps[order]), lengths[order]


@kernel
def _search_nearby(
    source: Array,
    start: int,
    stop: int,
    target: Array,
    height: int,
    width: int,
    offsets: Array,
    ranks: Array,
    columns: Array,
    classes: Array,
    found: Array,
    unmatched: Array,
) -> tuple[int, int]:
    """List the class and the distance's rank of each pixel in some rows that has a match nearby.

    The flat indices of the other pixels go to `unmatched`. Returns the number of each kind.

    A match is a pixel of the same class in `target`. A rank is an index into the sorted distinct
    distances, and is written to `found`. `columns` is scratch space.
    """
    near = far = 0
    for row in range(start, stop):
        first = np.uint64(row * width)
        y = row % height
        count = np.uint64(0)
        is_marked = False
        for column in range(np.uint64(width)):
            is_marked |= source[first + column] != 0
        if not is_marked:
            continue
        for column in range(np.uint64(width)):
            columns[count] = column
            count += np.uint64(source[first + column] != 0)
        for i in range(count):
            x = np.int64(columns[i])
            here = first + columns[i]
            own = source[here]
            for k in range(len(offsets)):
                # A negative index wraps around to a huge one, so one comparison checks both ends.
                there = here + np.uint64(offsets[k, 0])
                if there >= np.uint64(len(target)) or target[there] != own:
                    continue
                if 0 <= y + offsets[k, 1] < height and 0 <= x + offsets[k, 2] < width:
                    classes[np.uint64(near)] = own
                    found[np.uint64(near)] = ranks[k]
                    near += 1
                    break
            else:
                unmatched[far] = here
                far += 1
    return near, far


def _search_far(
    at: Array, classes: Array, target: Array, n_classes: int, spacing: tuple[float, ...]
) -> list[Array]:
    """Return `_squared_distance_counts` for the flat indices `at`, by searching a tree."""
    is_needed = np.zeros(n_classes + 1, bool)
    is_needed[classes] = True
    curve = _MortonCurve(target.shape, spacing)
    flat = target.reshape(-1)

    def keys_of(start: int, stop: int) -> Array:
        found = np.flatnonzero(flat[start:stop] != 0) + start
        found = found[is_needed[flat[found]]]
        return curve.keys(found, flat[found])

    keys = np.concatenate(run_chunks(keys_of, flat.size, 2 * CHUNK_PIXELS))
    keys.sort()
    if len(keys) == 0:
        return [_count_distances(classes, np.zeros(len(at), np.uint8), np.array([np.inf]))]
    points = np.empty((len(keys), 3), np.int32)
    run_chunks(lambda a, b: _decode(keys[a:b], curve.byte_steps, points[a:b]), len(keys))
    # Class c has the points `bounds[c]:bounds[c + 1]`.
    bounds = keys.searchsorted(np.arange(n_classes + 2) << curve.n_bits)
    # The number of leaves is rounded up to a power of two.
    n_leaves = 1 << ((len(keys) - 1) // _LEAF_POINTS).bit_length()
    boxes = np.empty((2 * n_leaves, 2, 3), np.int32)
    _fill_boxes(points, boxes)
    steps = np.array(spacing, np.float64)

    def search(start: int, stop: int) -> Array:
        # Along the curve, each pixel's answer is a good first guess for the next.
        order = start + np.argsort(curve.keys(at[start:stop], classes[start:stop]))
        queries = np.column_stack(np.unravel_index(at[order], target.shape)).astype(np.int32)
        ranges = bounds[classes[order].astype(np.intp)[:, None] + (0, 1)]
        found = np.empty(len(order))
        stack = np.empty((64, 3), np.int64)
        _search_tree(queries, ranges, points, boxes, steps, stack, found)
        squares, ranks = np.unique(found, return_inverse=True)
        return _count_distances(classes[order], ranks, squares)

    return run_chunks(search, len(at), 2**13)


class _MortonCurve:
    """Morton's curve through a grid: pixels that are close along it are close in space."""

    def __init__(self, shape: tuple[int, ...], spacing: tuple[float, ...]) -> None:
        # The bits of the three coordinates are interleaved by the physical length they stand for.
        bits = sorted(
            (spacing[axis] * 2**bit, axis, bit)
            for axis, length in enumerate(shape)
            for bit in range((length - 1).bit_length())
        )
        self.n_bits = len(bits)
        self._shape = shape
        self._codes = [np.zeros(length, np.int64) for length in shape]
        self.byte_steps = np.zeros((self.n_bits // 8 + 1, 256, 3), np.int32)
        """The amount that each value of each byte of a key adds to z, y and x."""
        for place, (_, axis, bit) in enumerate(bits):
            self._codes[axis] |= (np.arange(shape[axis]) >> bit & 1) << place
            self.byte_steps[place // 8, :, axis] |= (np.arange(256) >> place % 8 & 1) << bit

    def keys(self, at: Array, classes: Array) -> Array:
        """Return keys that sort flat indices by class, and then along the curve."""
        keys = classes.astype(np.int64) << self.n_bits
        for codes, index in zip(self._codes, np.unravel_index(at, self._shape), strict=True):
            keys |= codes[index]
        return keys


@kernel
def _decode(keys: Array, byte_steps: Array, points: Array) -> None:
    """Convert Morton keys back to z, y and x."""
    for i in range(len(keys)):
        z = y = x = 0
        for byte in range(len(byte_steps)):
            value = (keys[i] >> 8 * byte) & 255
            z += byte_steps[byte, value, 0]
            y += byte_steps[byte, value, 1]
            x += byte_steps[byte, value, 2]
        points[i, 0] = z
        points[i, 1] = y
        points[i, 2] = x


@kernel
def _fill_boxes(points: Array, boxes: Array) -> None:
    """Compute the bounding box of every node of the tree.

    Node n has the children 2n and 2n + 1. The second half of the nodes are the leaves.
    """
    first_leaf = len(boxes) // 2
    for node in range(len(boxes) - 1, 0, -1):
        for axis in range(3):
            if node < first_leaf:
                low = min(boxes[2 * node, 0, axis], boxes[2 * node + 1, 0, axis])
                high = max(boxes[2 * node, 1, axis], boxes[2 * node + 1, 1, axis])
            else:
                low = 2**31 - 1
                high = 0
                start = (node - first_leaf) * _LEAF_POINTS
                for i in range(start, min(start + _LEAF_POINTS, len(points))):
                    low = min(low, points[i, axis])
                    high = max(high, points[i, axis])
            boxes[node, 0, axis] = low
            boxes[node, 1, axis] = high


@kernel
def _search_tree(
    queries: Array,
    ranges: Array,
    points: Array,
    boxes: Array,
    steps: Array,
    stack: Array,
    squares: Array,
) -> None:
    """Write the squared distance from each query to the nearest of the `points` in its range.

    Each row of `stack` holds a node, the node's first point, and how many points the node can hold.
    """
    first_leaf = len(boxes) // 2
    nearest = -1
    for i in range(len(queries)):
        start = ranges[i, 0]
        stop = ranges[i, 1]
        best = np.inf
        stack[0, 0] = 1
        stack[0, 1] = 0
        stack[0, 2] = first_leaf * _LEAF_POINTS
        # The previous query's answer is tried first, as a leaf of one point.
        stack[1, 0] = first_leaf + nearest // _LEAF_POINTS
        stack[1, 1] = nearest
        stack[1, 2] = 1
        depth = 2 if start < stop else 0
        while depth:
            depth -= 1
            node = stack[depth, 0]
            first = stack[depth, 1]
            size = stack[depth, 2]
            if first >= stop or first + size <= start:
                continue
            square = 0.0
            for axis in range(3):
                place = queries[i, axis]
                gap = place - min(max(place, boxes[node, 0, axis]), boxes[node, 1, axis])
                square += (gap * steps[axis]) * (gap * steps[axis])
            if square >= best:
                continue
            if node >= first_leaf:
                for j in range(max(first, start), min(first + size, stop)):
                    square = 0.0
                    for axis in range(3):
                        length = (points[j, axis] - queries[i, axis]) * steps[axis]
                        square += length * length
                    if square < best:
                        best = square
                        nearest = j
                continue
            half = size // 2
            # The child that holds the previous answer is pushed last, and so is searched first.
            side = int(nearest < first + half)
            for _ in range(2):
                stack[depth, 0] = 2 * node + side
                stack[depth, 1] = first + side * half
                stack[depth, 2] = half
                side = 1 - side
                depth += 1
        squares[i] = best
