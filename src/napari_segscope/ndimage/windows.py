"""Window filters on flattened arrays, in which a neighbour lies at a fixed offset.

One flat loop then serves 2D images, volumes, thin slabs and `Patches` alike, and vectorises
however short the rows are. The caller pads the arrays so that no window wraps around an edge.
The kernels index with unsigned numbers: slices would triple the time that they take to compile.

In this module a "run" is a stretch of up to `RUN_LENGTH` consecutive pixels of the flat array. The
"guide" is a blurred copy of the image, which tells how similar two pixels are.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.grid import (
    Box,
    box_shape,
    cut,
    overlap,
    pad_box,
    relative,
    split_box,
    whole_box,
)
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each

RUN_LENGTH = 512
"""A kernel takes this many pixels through all offsets at a time, so that they stay in the cache."""

# `Denoiser.filtered` works on tiles of at most this many values.
_TILE_VALUES = 2**19
# Pixels outside the mask get this value in the guide, so that they resemble no other pixel.
_FAR = np.float32(1e12)
# These are the (z, y, x) offsets of up to two pixels along each axis.
_CANDIDATE_OFFSETS = np.indices((5, 5, 5)).reshape(3, -1).T - 2

f32 = np.float32
u64 = np.uint64


@dataclass(frozen=True)
class Window:
    """A pixel and its nearest neighbours in space."""

    steps: Array
    """(n, 3): the z, y and x offset of each neighbour. The pixel itself comes first."""
    weights: Array
    """(n,) float32: the weight of each neighbour."""

    @classmethod
    def nearest(
        cls, count: int, shape: tuple[int, ...], spacing: tuple[float, ...], width: float
    ) -> Self:
        """Return at most `count` neighbours, with Gaussian weights.

        `width` is the Gaussian's standard deviation, in units of the smallest pixel spacing. The
        usual counts are 6 or 26 in a volume, and 8 or 24 in a 2D image or within thick slices.
        """
        steps = _CANDIDATE_OFFSETS[(np.abs(_CANDIDATE_OFFSETS) < shape).all(axis=1)]
        finest = min((s for s, n in zip(spacing, shape, strict=True) if n > 1), default=1.0)
        squares = np.round(((steps * spacing / finest) ** 2).sum(axis=1), 3)
        order = np.argsort(squares, kind="stable")
        # Equally distant neighbours are all taken or all left out. A neighbour must be less than
        # three steps away, because the candidates are complete only within that distance.
        first_left_out = squares[order[count + 1]] if len(order) > count + 1 else np.inf
        too_far = min(first_left_out, 3**2)
        order = order[squares[order] < too_far]
        return cls(steps[order], np.exp(-squares[order] / (2 * width**2)).astype(f32))

    @property
    def reach(self) -> Array:
        """How far the window extends along z, y and x."""
        return np.asarray(self.steps.max(axis=0, initial=0))

    def offsets(self, shape: tuple[int, ...]) -> Array:
        """Return the steps in a flattened array whose first three axes are z, y and x."""
        return np.asarray(self.steps @ [math.prod(shape[axis:]) for axis in (1, 2, 3)])

    def runs(self, wanted: Array) -> Array:
        """Return the (R, 2) start and length of each run that holds a `wanted` pixel."""
        flat = wanted.reshape(-1)
        margin = int(self.offsets(wanted.shape).max(initial=0))
        stop = len(flat) - margin
        n_whole = max(stop - margin, 0) // RUN_LENGTH
        rest = margin + n_whole * RUN_LENGTH
        is_used = flat[margin:rest].reshape(n_whole, RUN_LENGTH).any(axis=1)
        starts = margin + RUN_LENGTH * np.flatnonzero(np.append(is_used, flat[rest:stop].any()))
        return np.column_stack([starts, np.minimum(stop - starts, RUN_LENGTH)])


def copy_with_padding(array: Array, box: Box, outer: Box) -> Array:
    """Copy a `box` of (..., Z, Y, X) pixels into zeros that fill the larger box `outer`."""
    out = np.zeros(array.shape[:-3] + box_shape(outer), array.dtype)
    cut(out, *relative(box, outer))[...] = cut(array, *box)
    return out


@dataclass(frozen=True)
class Denoiser:
    """A weighted mean over a window, in which neighbours count by their similarity in a blur."""

    blur: Window
    window: Window
    tolerance: Array
    """(channels,): the difference in the blurred copy at which a neighbour stops counting."""

    @property
    def reach(self) -> Array:
        """How far along z, y and x the pixels lie that affect a pixel's result."""
        return np.asarray(self.blur.reach + self.window.reach)

    def filtered(self, values: Array, inside: Array) -> Array:
        """Filter unpadded (channels, Z, Y, X) values. The result is valid only `inside`."""
        out = np.empty_like(values)
        whole = whole_box(inside.shape)

        def work(tile: Box) -> None:
            outer = pad_box(tile, self.reach)
            part, keep = (
                copy_with_padding(each, overlap(outer, whole), outer) for each in (values, inside)
            )
            found = self.apply(part, self.guide(part, keep), keep)
            out[:, *tile] = found[:, *relative(tile, outer)]

        run_each(work, split_box(whole, _TILE_VALUES // len(values)))
        return out

    def guide(self, values: Array, inside: Array) -> Array:
        """Return the blur of padded (channels, z, y, x, ...) values, divided by `tolerance`.

        The values must be 0 outside the mask. The result is `_FAR` there.
        """
        flat = values.reshape(len(values), -1)
        gains = (1 / self.tolerance).astype(f32)
        guide = np.full(flat.shape, _FAR)
        scratch = np.empty((2, RUN_LENGTH), f32)
        stencil = self.blur.runs(inside), self.blur.offsets(inside.shape), self.blur.weights
        _window_mean(flat, inside.reshape(-1), *stencil, gains, scratch, guide)
        return guide.reshape(values.shape)

    def apply(self, values: Array, guide: Array, wanted: Array) -> Array:
        """Return the filtered values, which are valid only where `wanted`, a part of the mask."""
        flat = values.reshape(len(values), -1)
        guide = guide.reshape(len(values), -1)
        out = np.zeros(flat.shape, f32)
        scratch = np.ones((3, RUN_LENGTH), f32)
        stencil = self.window.runs(wanted), self.window.offsets(wanted.shape), self.window.weights
        _guided_mean(flat, guide, *stencil, scratch, out)
        return out.reshape(values.shape)


@kernel
def _window_mean(
    values: Array,
    inside: Array,
    runs: Array,
    offsets: Array,
    weights: Array,
    gains: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Write the weighted mean of each window's pixels in the mask, times the channel's gain."""
    for run in range(len(runs)):
        start = u64(runs[run, 0])
        size = u64(runs[run, 1])
        for channel in range(len(values)):
            for i in range(RUN_LENGTH):
                scratch[0, i] = scratch[1, i] = 0
            for n in range(len(offsets)):
                there = u64(runs[run, 0] + offsets[n])
                weight = weights[n]
                for j in range(size):
                    scratch[0, j] += weight * values[channel, there + j]
                    scratch[1, j] += weight if inside[there + j] else f32(0)
            gain = gains[channel]
            for j in range(size):
                mean = gain * scratch[0, j] / scratch[1, j]
                out[channel, start + j] = mean if inside[start + j] else _FAR


@kernel
def _guided_mean(
    values: Array,
    guide: Array,
    runs: Array,
    offsets: Array,
    weights: Array,
    scratch: Array,
    out: Array,
) -> None:
    """Write the mean of each window, weighted by (1 - squared distance in the guide) ** 4."""
    # These are the rows of `scratch`.
    total_weight = 0
    similarity = 1
    pixel_weights = 2
    for run in range(len(runs)):
        start = u64(runs[run, 0])
        size = u64(runs[run, 1])
        for j in range(RUN_LENGTH):
            scratch[total_weight, j] = 0
        for n in range(len(offsets)):
            there = u64(runs[run, 0] + offsets[n])
            weight = weights[n]
            # The first channel, often the only one, does all its work in the middle loop.
            for channel in range(1, len(values)):
                for i in range(size):
                    step = guide[channel, there + i] - guide[channel, start + i]
                    before = scratch[similarity, i]
                    scratch[similarity, i] = (before if channel > 1 else f32(1)) - step * step
            for i in range(size):
                step = guide[0, there + i] - guide[0, start + i]
                share = scratch[similarity, i] - step * step
                share = share * share if share > 0 else f32(0)
                share *= share * weight
                scratch[pixel_weights, i] = share
                scratch[total_weight, i] += share
                out[0, start + i] += share * values[0, there + i]
            for channel in range(1, len(values)):
                for i in range(size):
                    out[channel, start + i] += (
                        scratch[pixel_weights, i] * values[channel, there + i]
                    )
        for channel in range(len(values)):
            for i in range(size):
                out[channel, start + i] /= scratch[total_weight, i]
