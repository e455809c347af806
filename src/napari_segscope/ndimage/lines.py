"""Filters that overwrite a contiguous (Z, Y, X) float32 array, one axis after another.

Each works on strips of whole lines, so it needs next to no memory, spreads over threads and can be
cancelled. Lengths are in units of `steps`, the size of a pixel along each axis.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage import strips

Steps = tuple[float, ...]

_STRIP_PIXELS = 2**14
_LEAST_LANES = 32


def pointwise(function: np.ufunc, *operands: Any, out: Array | None = None) -> Array:
    """A NumPy function of like arrays and numbers, in chunks; into new float32 by default."""
    result = np.empty(operands[0].shape, np.float32) if out is None else out

    def work(start: int, stop: int) -> None:
        parts = (each.reshape(-1)[start:stop] if np.ndim(each) else each for each in operands)
        function(*parts, out=result.reshape(-1)[start:stop])

    run_chunks(work, result.size, 4 * CHUNK_PIXELS)
    return result


def mapped(formula: Callable[..., Array], values: Array, *others: Array) -> Array:
    """The values, overwritten by a formula of them and of `others`, a small part at a time."""
    flat = [each.reshape(-1) for each in (values, *others)]

    def work(start: int, stop: int) -> None:
        flat[0][start:stop] = formula(*(each[start:stop] for each in flat))

    run_chunks(work, values.size, _STRIP_PIXELS)
    return values


def copied(values: Array) -> Array:
    """A copy for a filter to overwrite."""
    return pointwise(np.positive, values)


def widths(shape: tuple[int, ...], steps: Steps, width: float) -> Iterator[tuple[int, int]]:
    """Each axis along which `width` spans several pixels, with their odd number."""
    for axis, (length, step) in enumerate(zip(shape, steps, strict=True)):
        if reach := min(round(width / step / 2), length - 1):
            yield axis, 2 * reach + 1


def blur(values: Array, steps: Steps, sigma: float) -> Array:
    """A Gaussian blur."""
    for axis, _ in widths(values.shape, steps, 4 * sigma):
        reach = int(3 * sigma / steps[axis] + 0.5)
        bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * steps[axis] / sigma) ** 2)
        _along(values, axis, strips.correlate, (bell / bell.sum()).astype(np.float32), reach=reach)
    return values


def box_mean(values: Array, steps: Steps, width: float) -> Array:
    """The mean of a box around each pixel."""
    for axis, size in widths(values.shape, steps, width):
        _along(values, axis, strips.average, size, reach=size // 2)
    return values


def box_maximum(values: Array, steps: Steps, width: float) -> Array:
    """The maximum of a box around each pixel."""
    for axis, size in widths(values.shape, steps, width):
        _along(values, axis, strips.erode_and_dilate, 1, size, reach=size // 2)
    return values


def opening(values: Array, axis: int, size: int, *, ends_continue: bool) -> Array:
    """The values with every hill cut off that is narrower than `size` pixels along `axis`.

    If the `ends_continue`, a rise towards the end of a line is a slope and stays.
    """
    ends: Literal["edge", "symmetric"] = "edge" if ends_continue else "symmetric"
    _along(values, axis, strips.erode_and_dilate, size, size, reach=size - 1, ends=ends)
    return values


def polynomial_fit(values: Array, degrees: dict[int, int]) -> Array:
    """The nearest surface that is a polynomial of the given degree along each of these axes."""
    if not degrees:
        return values
    axis = max(degrees)
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, values.shape[axis]), degrees[axis])
    basis = np.linalg.qr(powers)[0].astype(np.float32)
    lines = np.moveaxis(values, axis, -1)
    terms = np.empty((*lines.shape[:2], basis.shape[1]), np.float32)

    def multiply(left: Array, right: Array, out: Array) -> None:
        size = CHUNK_PIXELS // lines[:, 0].size
        run_chunks(lambda a, b: np.matmul(left[:, a:b], right, out=out[:, a:b]), out.shape[1], size)

    # The other axes are fitted on the few terms of each line.
    multiply(lines, basis, terms)
    polynomial_fit(np.moveaxis(terms, -1, axis), {a: d for a, d in degrees.items() if a != axis})
    multiply(terms, np.ascontiguousarray(basis.T), lines)
    return values


def filled(values: Array, known: Array) -> Array:
    """Values in which each unknown pixel repeats a known one near it."""
    if not known.all():
        np.copyto(values, np.nan, where=~known)
        for axis in (2, 1, 0):
            _along(values, axis, strips.fill_gaps)
    return values


def distance_transform(marked: Array, steps: Steps) -> Array:
    """Given 1 where marked and 0 elsewhere, each pixel's Euclidean distance to the nearest 0."""
    farthest = sum((length * step) ** 2 for length, step in zip(marked.shape, steps, strict=True))
    squares = pointwise(np.multiply, marked, np.float32(farthest), out=marked)
    for axis in (2, 1, 0):
        _along(squares, axis, strips.spread_squares, float(steps[axis]))
    return pointwise(np.sqrt, squares, out=squares)


def _along(
    values: Array,
    axis: int,
    work: Callable[..., None],
    *settings: Any,
    reach: int = 0,
    ends: Literal["edge", "symmetric"] = "symmetric",
) -> None:
    """Run a kernel of `strips` on all lines along `axis`, extended by `reach` at their `ends`."""
    length = values.shape[axis]
    if length == 1:
        return
    lines = values.reshape(math.prod(values.shape[:axis]), length, -1)
    sources = np.pad(np.arange(length, dtype=np.uint32), reach, ends)
    lanes = max(_STRIP_PIXELS // len(sources) // _LEAST_LANES, 1) * _LEAST_LANES
    lanes = min(lanes, lines.shape[2], max(values.size // (8 * len(sources)), 8))
    room = len(sources) * lanes

    def run(start: int, stop: int) -> None:
        work(lines, start, stop, sources, np.empty((2, room), np.float32), *settings)

    count = len(lines) * math.ceil(lines.shape[2] / lanes)
    # All the threads' scratch together stays within a third of the image.
    run_chunks(run, count, 2 * CHUNK_PIXELS // room, max(values.size // (6 * room), 1))
