"""Products of small matrices on one thread, and the nearest-neighbour search that uses them."""

import numpy as np

from napari_segscope.core.parameters import Array

# OpenBLAS does a matrix product on one thread up to 262,144 multiplications.
_MAX_MULTIPLICATIONS = 250_000


def serial_matmul(left: Array, right: Array) -> Array:
    """Return `left @ right`, computed in blocks of rows too small for BLAS to start threads.

    On a busy machine, BLAS's threads wait for one another at every product. That made training ten
    times as slow. A limit on their number would hold for the whole process.
    """
    n_rows = max(_MAX_MULTIPLICATIONS // right.size, 2)
    if len(left) <= n_rows:
        return np.asarray(left @ right)
    product = np.empty((len(left), right.shape[1]), np.result_type(left, right))
    for start in range(0, len(left), n_rows):
        rows = slice(start, start + n_rows)
        np.matmul(left[rows], right, out=product[rows])
    return product


class Neighbours:
    """Finds the nearest of some (n, axes) points, by brute force."""

    def __init__(self, points: Array) -> None:
        # The points are centred, so that their squares stay exact enough in float32.
        self._centre = points.mean(axis=0)
        self._points = np.ascontiguousarray((points - self._centre).T, np.float32)
        self._squares = np.square(self._points).sum(axis=0)

    def nearest(self, queries: Array) -> tuple[Array, Array]:
        """Return the index of the nearest point to each of (m, axes) queries, and its distance."""
        queries = np.ascontiguousarray(queries - self._centre, np.float32)
        # These are the squared distances without each query's own square, which orders nothing.
        partial = self._squares - 2 * serial_matmul(queries, self._points)
        indices = partial.argmin(axis=1)
        squares = partial[np.arange(len(queries)), indices] + np.square(queries).sum(axis=1)
        return indices, np.sqrt(np.maximum(squares, 0))
