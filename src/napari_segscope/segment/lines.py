"""Filters of (Z, Y, X) arrays that work line by line, so that they spread over threads and cancel.

Lengths are in units of `steps`, the size of a pixel along each axis.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from napari_segscope.core.connectivity import connected_pieces
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

Steps = tuple[float, ...]


def along(values: Array, axis: int, work: Callable[[Array], Array]) -> Array:
    """Apply `work` to bundles of whole lines: 3D views whose last axis is `axis`."""
    out = np.empty_like(values)
    source, target = np.moveaxis(values, axis, -1), np.moveaxis(out, axis, -1)
    if len(source) < min(source.shape[1], 32):  # too few to share out
        source, target = source.swapaxes(0, 1), target.swapaxes(0, 1)

    def bundle(start: int, stop: int) -> None:
        target[start:stop] = work(source[start:stop])

    run_chunks(bundle, len(source), CHUNK_PIXELS // source[0].size)
    return out


def widths(shape: tuple[int, ...], steps: Steps, width: float) -> Iterator[tuple[int, int]]:
    """Each axis along which `width` spans several pixels, with their odd number."""
    for axis, (length, step) in enumerate(zip(shape, steps, strict=True)):
        if reach := min(round(width / step / 2), length - 1):
            yield axis, 2 * reach + 1


def blur(values: Array, steps: Steps, sigma: float) -> Array:
    """A Gaussian blur."""
    for axis, _ in widths(values.shape, steps, 4 * sigma):
        work = partial(ndimage.gaussian_filter1d, sigma=sigma / steps[axis], truncate=3)
        values = along(values, axis, work)
    return values


def box_mean(values: Array, steps: Steps, width: float) -> Array:
    """The mean of a box around each pixel."""
    for axis, size in widths(values.shape, steps, width):
        values = along(values, axis, partial(ndimage.uniform_filter1d, size=size))
    return values


def box_maximum(values: Array, steps: Steps, width: float) -> Array:
    """The maximum of a box around each pixel."""
    for axis, size in widths(values.shape, steps, width):
        values = along(values, axis, partial(_box_extreme, np.maximum, size))
    return values


def mean_where(values: Array, where: Array, steps: Steps, width: float) -> Array:
    """The mean of the marked pixels in a box around each pixel; 0 where there are none."""
    share = box_mean(where.astype(np.float32), steps, width)
    return np.asarray(box_mean(values * where, steps, width) / np.maximum(share, np.float32(1e-3)))


def opened(values: Array, axis: int, size: int, *, ends_continue: bool) -> Array:
    """The values with every hill cut off that is narrower than `size` pixels along `axis`.

    If the `ends_continue`, a rise towards the end of a line is a slope and stays.
    """

    def work(rows: Array) -> Array:
        if ends_continue:
            return _sliding(np.maximum, size, _sliding(np.minimum, size, _extended(rows, size - 1)))
        return _box_extreme(np.maximum, size, _box_extreme(np.minimum, size, rows))

    return along(values, axis, work)


def _box_extreme(pick: np.ufunc, size: int, rows: Array) -> Array:
    return _sliding(pick, size, _extended(rows, size // 2))


def _extended(rows: Array, reach: int) -> Array:
    """Each line with its ends repeated. Unlike `np.pad`, this keeps the order in memory."""
    length = rows.shape[-1]
    out = np.empty_like(rows, shape=(*rows.shape[:-1], length + 2 * reach))
    out[..., :reach], out[..., reach + length :] = rows[..., :1], rows[..., -1:]
    out[..., reach : reach + length] = rows
    return out


def _sliding(pick: np.ufunc, size: int, rows: Array) -> Array:
    """The extreme of each run of `size`. Doubling the run vectorises; SciPy's queue cannot."""
    covered = 1
    while covered < size:
        shift = min(covered, size - covered)
        rows, covered = pick(rows[..., :-shift], rows[..., shift:]), covered + shift
    return rows


def polynomial_fit(values: Array, axis: int, degree: int) -> Array:
    """Each line along `axis` replaced by the polynomial nearest to it."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, values.shape[axis]), degree)
    basis = np.linalg.qr(powers)[0].astype(np.float32)
    return along(values, axis, lambda rows: np.inner(np.tensordot(rows, basis, 1), basis))


def filled(values: Array, known: Array) -> Array:
    """Values in which each unknown pixel repeats a known one near it."""

    def fill(lines: Array) -> Array:
        length = lines.shape[-1]
        at, gaps = np.arange(length), np.isnan(lines)
        before = np.maximum.accumulate(np.where(gaps, -length, at), axis=-1)
        after = np.flip(np.minimum.accumulate(np.flip(np.where(gaps, 2 * length, at), -1), -1), -1)
        nearest = np.where(at - before <= after - at, before, after)
        return np.take_along_axis(lines, nearest.clip(0, length - 1), axis=-1)

    if known.all():
        return values
    values = np.where(known, values, np.float32(np.nan))
    for axis in (2, 1, 0):
        if values.shape[axis] > 1:
            values = along(values, axis, fill)
    return values


def pieces(marked: Array) -> tuple[Array, int]:
    """The connected pieces of the marked pixels, numbered from 1, and their count."""
    return connected_pieces(marked.view(np.uint8), marked)


def depths(marked: Array, steps: Steps) -> Array:
    """Each pixel's Euclidean distance to the nearest that is not marked."""
    farthest = sum((length * step) ** 2 for length, step in zip(marked.shape, steps, strict=True))
    squares = marked * np.float32(farthest)
    for axis in (2, 1, 0):
        if marked.shape[axis] > 1:
            squares = along(squares, axis, partial(_spread_squares, float(steps[axis])))
    return np.asarray(np.sqrt(squares))


def _spread_squares(step: float, rows: Array) -> Array:
    flat = np.ascontiguousarray(rows).reshape(-1, rows.shape[-1])
    return _lowest_parabolas(flat, step).reshape(rows.shape)


@kernel
def _lowest_parabolas(squares: Array, step: float) -> Array:
    out = np.empty_like(squares)
    length = squares.shape[1]
    for row in range(len(squares)):
        line = squares[row]
        for x in range(length):
            best, k = np.float64(line[x]), 1
            while k < length and (k * step) ** 2 < best:
                nearer = min(line[max(x - k, 0)], line[min(x + k, length - 1)])
                best, k = min(best, nearer + (k * step) ** 2), k + 1
            out[row, x] = best
    return out
