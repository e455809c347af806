"""Products of small matrices, for which BLAS would start threads that cost more than they give."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, load, repeat, store

ROWS = 4


@kernel
def multiply(left: Array, down: int, across: int, right: Array, out: Array) -> None:
    """`out = left @ right`, where `out` has a multiple of `ROWS` rows and of `WIDTH` columns.

    `left` is flat, with these steps to its next row and column, so that it may be a transpose.
    """
    step = np.uint64(down)
    for row in range(0, out.shape[0], ROWS):
        for at in range(0, out.shape[1], WIDTH):
            a = b = c = d = repeat(0)
            for n in range(right.shape[0]):
                x = load(right, n, at)
                first = np.uint64(row * down + n * across)
                a = a + x * left[first]
                b = b + x * left[first + step]
                c = c + x * left[first + step + step]
                d = d + x * left[first + step + step + step]
            store(out, row, at, a)
            store(out, row + 1, at, b)
            store(out, row + 2, at, c)
            store(out, row + 3, at, d)


def rounded_up(count: int, multiple: int) -> int:
    """The least multiple that holds `count`."""
    return count + -count % multiple


class Neighbours:
    """Finds the nearest of some (n, axes) points."""

    def __init__(self, points: Array) -> None:
        self._centre = points.mean(axis=0)
        # Repeats fill the last lanes. Of equals the first is found, so they never are.
        points = np.resize(points - self._centre, (rounded_up(len(points), WIDTH), points.shape[1]))
        terms = np.vstack([-2 * points.T, np.square(points).sum(axis=1)])
        self._terms = np.ascontiguousarray(terms, np.float32)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """For each of other points, the index of its nearest and the distance."""
        count = len(points)
        points = points - self._centre
        left = np.ones((rounded_up(count, ROWS), len(self._terms)), np.float32)
        left[:count, :-1] = points
        squares = np.empty((len(left), self._terms.shape[1]), np.float32)
        multiply(left.ravel(), left.shape[1], 1, self._terms, squares)
        indices = squares[:count].argmin(axis=1)
        least = squares[np.arange(count), indices] + np.square(points).sum(axis=1)
        return indices, np.sqrt(np.maximum(least, 0))
