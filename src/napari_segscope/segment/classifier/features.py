"""What the classifier sees of a pixel: brightness, edges, ridges and texture at several widths.

Lengths are in the finest side of a pixel. A wide feature changes slowly, so it is kept on a grid of
cells and interpolated. The narrow ones are worked out for a few rows when those are asked for.
Every feature is proportional to the image's contrast, and only brightness follows its offset.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from napari_segscope.core.grid import cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.segment.classifier import kernels

T = TypeVar("T")

STRIP_PIXELS = 2**13
"""How many pixels' features are worked out at once. They then stay in a core's cache."""

_WIDTHS = {2: (0, 1, 2, 4, 8, 16), 3: (0, 1, 2, 4, 8)}
"""The standard deviations of the blurs, in 2D and 3D."""
_GRAINS = {2: (0, 1, 2, 4), 3: (0, 1, 2)}
"""The blurs whose edges and ridges are averaged into texture."""
_WINDOWS = {2: ((4, 4), (16, 8)), 3: ((4, 4), (8, 4))}
"""The standard deviation of each such average, and the side of its cells."""


class Feature(NamedTuple):
    """What one row of a table of features stands for."""

    channel: int
    kind: Literal["brightness", "shape", "texture"]
    width: int


@dataclass(frozen=True)
class FeatureBank:
    """The features of one kind of image."""

    n_channels: int
    colour: bool
    """The channels are then brightness and two of hue. Only brightness has texture."""
    steps: tuple[float, ...]
    """The sides of a pixel along [z,] y and x, of which the least is 1."""
    pixel_size: float | None = None
    """That least side in the units of the spacing, where it is known."""

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.steps)

    @cached_property
    def features(self) -> list[Feature]:
        """In the order in which `Tile.rows` gives them."""
        listed = []
        for channel in range(self.n_channels):
            listed.append(Feature(channel, "brightness", 0))
            for width in _WIDTHS[self.ndim][1:]:
                listed.append(Feature(channel, "brightness", width))
                listed += [Feature(channel, "shape", width)] * (1 + self.ndim)
            for grain in self.grains(channel):
                for window, _ in _WINDOWS[self.ndim]:
                    if window > grain:
                        listed += [Feature(channel, "texture", window)] * (2 + self.ndim)
        return listed

    def are(self, kind: str, width: int | None = None) -> Array:
        """Which features are of a kind, and perhaps of a width."""
        return np.array([e.kind == kind and width in (None, e.width) for e in self.features])

    def grains(self, channel: int) -> tuple[int, ...]:
        """The widths at which a channel's texture is measured."""
        return () if self.colour and channel else _GRAINS[self.ndim]

    def strides(self, side: float) -> Array:
        """How many pixels along z, y and x make a cell of about this side: powers of two."""
        powers = [max(0, math.floor(math.log2(max(side, 1) / step) + 0.25)) for step in self.steps]
        return np.array([1] * (3 - self.ndim) + [2**power for power in powers])

    @property
    def alignment(self) -> Array:
        """The largest cell. A tile starts and ends at multiples of it."""
        return self.strides(_WIDTHS[self.ndim][-1] / 2)

    @property
    def reach(self) -> Array:
        """How many pixels away, along z, y and x, a pixel's features can be changed."""
        widths = _WIDTHS[self.ndim]
        blurs = sum(math.sqrt(wide**2 - narrow**2) for narrow, wide in pairwise(widths))
        along = np.array([0] * (3 - self.ndim) + [3 * blurs / step for step in self.steps])
        return np.where(along > 0, np.ceil(along).astype(int) + 3 * self.alignment, 0)


class _Level:
    """One channel, blurred to a width, on a grid of cells of half that width."""

    def __init__(self, values: Array, width: int, bank: FeatureBank) -> None:
        self.width, self.ndim, self.strides = width, bank.ndim, bank.strides(width / 2)
        self.padded = np.pad(values, [(bank.ndim - 2,) * 2, (1, 1), (1, 1)], "edge")
        self.values = self.padded[slice(1, -1) if bank.ndim == 3 else slice(None), 1:-1, 1:-1]
        sides = self.strides * (1, *bank.steps)[-3:]
        self._gains = (max(width, 1) / sides).astype(np.float32)

    def describe(self, rows: Array, left: int, out: Array) -> Array:
        """Fill in the gradient's length and the Hessian's eigenvalues; return the gradient."""
        gradient = np.empty((self.ndim, out.shape[1]), np.float32)
        hessian = np.empty((3 * self.ndim - 3, out.shape[1]), np.float32)
        kernels.differentiate(self.padded, rows, left, self._gains, gradient, hessian)
        kernels.magnitude(gradient, out[0])
        kernels.eigenvalues(hessian, out[1:])
        return gradient

    def fill(self, rows: Array, columns: slice, out: Array) -> None:
        """Write the brightness of some rows and, if it is blurred, their shape."""
        out[0] = self.values[rows[:, 0], rows[:, 1], columns].ravel()
        if self.width:
            self.describe(rows, columns.start, out[1:])

    def __len__(self) -> int:
        return 2 + self.ndim if self.width else 1

    def parts(self) -> "list[_Level] | list[_Maps]":
        """Itself if its cells are pixels, and otherwise its features at every cell."""
        if self.strides.max() == 1:
            return [self]
        depth, height, width = self.values.shape
        maps, rows = (
            np.empty((len(self), depth * height * width), np.float32),
            all_rows(depth, height),
        )

        def fill(start: int, stop: int) -> None:
            part = np.empty((len(self), (stop - start) * width), np.float32)
            self.fill(rows[start:stop], slice(0, width), part)
            maps[:, start * width : stop * width] = part

        run_chunks(fill, len(rows), 4 * STRIP_PIXELS // width)
        return [_Maps(maps.reshape(-1, depth, height, width), self.strides)]

    def texture(self, strides: Array) -> Array:
        """The mean of each plane of `kernels.sum_texture` in larger cells."""
        deep, high, wide = (strides // self.strides).tolist()
        depth, height, width = self.values.shape
        by_cell = all_rows(depth, height).reshape(-1, deep, height // high, high, 2).swapaxes(1, 2)
        rows = by_cell.reshape(-1, deep * high, 2)

        def sums(start: int, stop: int) -> Array:
            part = np.ascontiguousarray(rows[start:stop].reshape(-1, 2))
            shape = np.empty((1 + self.ndim, len(part) * width), np.float32)
            gradient = self.describe(part, 0, shape)
            out = np.empty((3 * self.ndim - 1, stop - start, width // wide), np.float32)
            kernels.sum_texture(gradient, shape[0], shape[1:], deep * high, wide, out)
            return out

        means = np.hstack(run_chunks(sums, len(rows), 2 * STRIP_PIXELS // (deep * high * width)))
        means /= deep * high * wide
        return means.reshape(len(means), depth // deep, height // high, width // wide)


@dataclass(frozen=True)
class _Maps:
    """Features at the centres of cells."""

    planes: Array
    strides: Array

    def fill(self, rows: Array, columns: slice, out: Array) -> None:
        kernels.interpolate(self.planes, self.strides, rows, columns.start, out)

    def __len__(self) -> int:
        return len(self.planes)


class Tile:
    """What it takes to give the features of any row of (channels, Z, Y, X) values."""

    def __init__(self, values: Array, bank: FeatureBank) -> None:
        """The sides must be multiples of the bank's `alignment`. The values are overwritten."""
        levels = _each([partial(_levels, plane, bank) for plane in values])
        jobs: list[Callable[[], list[_Level] | list[_Maps]]] = []
        for channel, own in enumerate(levels):
            jobs += [level.parts for level in own]
            jobs += [partial(_textures, e, bank) for e in own if e.width in bank.grains(channel)]
        self._parts = [part for parts in _each(jobs) for part in parts]

    def rows(self, rows: Array, columns: slice) -> Array:
        """(features, pixels) for these columns of (n, 2) rows, each given by its z and y."""
        ends = np.cumsum([0, *map(len, self._parts)]).tolist()
        out = np.empty((ends[-1], len(rows) * (columns.stop - columns.start)), np.float32)
        for part, (start, stop) in zip(self._parts, pairwise(ends), strict=True):
            part.fill(rows, columns, out[start:stop])
        return out


def all_rows(depth: int, height: int) -> Array:
    """(depth * height, 2): the z and y of every row."""
    return np.stack(np.divmod(np.arange(depth * height), height), axis=1)


def _each(jobs: Sequence[Callable[[], T]]) -> list[T]:
    return run_chunks(lambda index, _: jobs[index](), len(jobs), 1)


def _levels(values: Array, bank: FeatureBank) -> list[_Level]:
    levels = [_Level(values, 0, bank)]
    for narrow, wide in pairwise(_WIDTHS[bank.ndim]):
        values = _widened(values, levels[-1].strides, narrow, bank.strides(wide / 2), wide, bank)
        levels.append(_Level(values, wide, bank))
    return levels


def _textures(level: _Level, bank: FeatureBank) -> list[_Maps]:
    strides, blurred = bank.strides(_WINDOWS[bank.ndim][0][1]), 0
    means, textures = level.texture(strides), []
    for window, side in _WINDOWS[bank.ndim]:
        means = _widened(means, strides, blurred, bank.strides(side), window, bank)
        strides, blurred = bank.strides(side), window
        if window > level.width:
            flat = means.reshape(len(means), -1)
            planes = flat[: 2 + bank.ndim].copy()
            kernels.eigenvalues(flat[2:], planes[2:])
            textures.append(_Maps(planes.reshape(-1, *means.shape[1:]), strides))
    return textures


def _widened(
    values: Array, strides: Array, width: int, coarser: Array, wider: int, bank: FeatureBank
) -> Array:
    """Values of one blur and grid, at a wider blur on a coarser grid. It may work in place."""
    for axis in (np.flatnonzero(coarser > strides) - 3).tolist():
        after = (slice(None),) * (-1 - axis)
        values = cut(values, slice(0, None, 2), *after) + cut(values, slice(1, None, 2), *after)
        values *= 0.5
    sides = coarser[-bank.ndim :] * bank.steps
    return gaussian_blur(values, tuple(sides), math.sqrt(wider**2 - width**2))
