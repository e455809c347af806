"""The Gaussian blur and the box mean. Edges are mirrored."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps, along, load_strip, store_strip, widths
from napari_segscope.ndimage.windows import RUN

_TRUNCATE = 3.0  # in standard deviations


def gaussian_blur(values: Array, steps: Steps, sigma: float) -> Array:
    """Blur the last axes, one for each of `steps`, in place."""
    for axis, step in enumerate(steps, values.ndim - len(steps)):
        if reach := len(bell := _bell(sigma / step, values.dtype)) // 2:
            along(values, axis, _blur_strips, bell, reach=reach)
    return values


def inner_blur(values: Array, axes: Iterable[int], sigma: float) -> Array:
    """A Gaussian blur of a small tile, less the margin along `axes` whose window is not whole."""
    bell = _bell(sigma, values.dtype)
    for axis in axes:
        stride, kept = math.prod(values.shape[axis + 1 :]), values.shape[axis] - len(bell) + 1
        if stride == 1:  # rows are too short to vectorise one by one, so they run on
            whole = np.empty(values.shape, values.dtype)
            _blur_lines(values.reshape(1, -1), 1, bell, whole.ravel()[: 1 - len(bell)][None])
            values = whole[(slice(None),) * axis + (slice(kept),)]
        else:
            lines = values.reshape(math.prod(values.shape[:axis]), -1)
            values = np.empty((*values.shape[:axis], kept, *values.shape[axis + 1 :]), values.dtype)
            _blur_lines(lines, stride, bell, values.reshape(len(lines), -1))
    return values


@lru_cache(256)
def _bell(sigma: float, dtype: Any) -> Array:
    reach = int(_TRUNCATE * sigma + 0.5)
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (sigma or 1)) ** 2)
    return np.asarray(bell / bell.sum(), dtype)


def masked_blur(values: Array, inside: Array, steps: Steps, sigma: float) -> Array:
    """A float32 Gaussian blur of (channels, Z, Y, X) values to which only the mask contributes."""
    if inside.all():
        return gaussian_blur(np.array(values, np.float32, order="C"), steps, sigma)
    blurred = gaussian_blur(np.multiply(values, inside, dtype=np.float32, order="C"), steps, sigma)
    blurred /= gaussian_blur(inside.astype(np.float32, order="C"), steps, sigma) + np.float32(1e-9)
    return blurred


def box_mean(values: Array, steps: Steps, width: float) -> Array:
    """The mean of a box around each pixel, in place."""
    for axis, size in widths(values.shape, steps, width):
        along(values, axis, _average, size, reach=size // 2)
    return values


@kernel
def _blur_strips(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, weights: Array
) -> None:
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        _correlate(scratch[0], lanes, weights, scratch[1, : lines.shape[1] * lanes])
        store_strip(lines, strip, sources, scratch[1])


@kernel
def _blur_lines(lines: Array, stride: int, weights: Array, out: Array) -> None:
    for n in range(len(lines)):
        _correlate(lines[n], stride, weights, out[n])


@inline
def _correlate(line: Array, stride: int, weights: Array, result: Array) -> None:
    """A weighted sum of pixels `stride` apart, with an odd number of symmetric weights."""
    reach, step = len(weights) // 2, np.uint64(stride)
    for low in range(0, len(result), 2 * RUN):
        first, size = np.uint64(low), np.uint64(min(2 * RUN, len(result) - low))
        middle = first + np.uint64(reach) * step
        # Two pairs a pass, which halves the stores. Of an odd number, the first pass takes one.
        centre, nearest = weights[reach], weights[reach - 1] * np.float32(reach % 2)
        for i in range(size):
            at = middle + i
            result[first + i] = centre * line[at] + nearest * (line[at - step] + line[at + step])
        for k in range(1 + reach % 2, reach, 2):
            near, far = np.uint64(k) * step, np.uint64(k + 1) * step
            inner, outer = weights[reach + k], weights[reach + k + 1]
            for i in range(size):
                at = middle + i
                pairs = line[at - near] + line[at + near], line[at - far] + line[at + far]
                result[first + i] += inner * pairs[0] + outer * pairs[1]


@kernel
def _average(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, size: int
) -> None:
    """The mean of each `size` pixels, from a running sum."""
    line, out, totals = scratch[0], scratch[1], np.empty(scratch.shape[1] // len(sources))
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        if lanes == 1:
            total, ahead = 0.0, line[size - 1 :]
            for i in range(size - 1):
                total += line[i]
            for i in range(lines.shape[1]):
                out[i] = (total + ahead[i]) / size
                total += np.float64(ahead[i]) - line[i]
        else:
            for i in range(lanes):
                totals[i] = 0
            for row in range(size - 1):
                ahead = line[row * lanes :]
                for i in range(lanes):
                    totals[i] += ahead[i]
            for row in range(lines.shape[1]):
                behind, means = line[row * lanes :], out[row * lanes :]
                ahead = behind[(size - 1) * lanes :]
                for i in range(lanes):
                    means[i] = (totals[i] + ahead[i]) / size
                    totals[i] += np.float64(ahead[i]) - behind[i]
        store_strip(lines, strip, sources, out)
