"""Filters of (Z, Y, X) arrays that work line by line, so that they spread over threads and cancel.

Lengths are in units of `steps`, the size of a pixel along each axis.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import ndimage

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks

Steps = tuple[float, ...]


def along(values: Array, axis: int, work: Callable[[Array], Array]) -> Array:
    """Apply `work` to (lines, length) bundles of the lines that run along one axis."""
    out = np.empty_like(values)
    source, target = np.moveaxis(values, axis, -1), np.moveaxis(out, axis, -1)
    if source.shape[1] > source.shape[0]:
        source, target = source.swapaxes(0, 1), target.swapaxes(0, 1)

    def bundle(start: int, stop: int) -> None:
        part = source[start:stop]
        lines = np.ascontiguousarray(part).reshape(-1, part.shape[-1])
        target[start:stop] = work(lines).reshape(part.shape)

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
        values = along(values, axis, partial(ndimage.maximum_filter1d, size=size))
    return values


def mean_where(values: Array, where: Array, steps: Steps, width: float) -> Array:
    """The mean of the marked pixels in a box around each pixel; 0 where there are none."""
    share = box_mean(where.astype(np.float32), steps, width)
    return np.asarray(box_mean(values * where, steps, width) / np.maximum(share, np.float32(1e-3)))


def opened(lines: Array, size: int, *, ends_continue: bool) -> Array:
    """(lines, length) values with every hill narrower than `size` cut off.

    If the `ends_continue`, a rise towards the end of a line is a slope and stays.
    """
    reach = size // 2 * ends_continue
    lowest = ndimage.minimum_filter1d(np.pad(lines, [(0, 0), (reach, reach)], "edge"), size)
    return np.asarray(ndimage.maximum_filter1d(lowest, size)[:, reach : reach + lines.shape[1]])


def polynomial_fit(values: Array, axis: int, degree: int) -> Array:
    """Each line along `axis` replaced by the polynomial nearest to it."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, values.shape[axis]), degree)
    basis = np.linalg.qr(powers)[0].astype(np.float32)
    return along(values, axis, lambda rows: rows @ basis @ basis.T)


def filled(values: Array, known: Array) -> Array:
    """Values in which each unknown pixel repeats a known one near it."""

    def fill(lines: Array) -> Array:
        length = lines.shape[1]
        at, gaps = np.arange(length), np.isnan(lines)
        before = np.maximum.accumulate(np.where(gaps, -length, at), axis=1)
        after = np.minimum.accumulate(np.where(gaps, 2 * length, at)[:, ::-1], axis=1)[:, ::-1]
        nearest = np.where(at - before <= after - at, before, after)
        return np.take_along_axis(lines, nearest.clip(0, length - 1), axis=1)

    if known.all():
        return values
    values = np.where(known, values, np.float32(np.nan))
    for axis in (2, 1, 0):
        if values.shape[axis] > 1:
            values = along(values, axis, fill)
    return values


def depths(marked: Array, steps: Steps) -> Array:
    """Each pixel's Euclidean distance to the nearest that is not marked."""
    farthest = sum((length * step) ** 2 for length, step in zip(marked.shape, steps, strict=True))
    squares = marked * np.float32(farthest)
    for axis in (2, 1, 0):
        if marked.shape[axis] > 1:
            squares = along(squares, axis, partial(_lowest_parabolas, step=float(steps[axis])))
    return np.asarray(np.sqrt(squares))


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
