"""Working out the features of a part of an image.

A wide feature changes slowly, so it is kept on a grid of cells and interpolated. The narrow ones
are worked out for a few rows, or single pixels, when those are asked for.
"""

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from napari_segscope.core.grid import cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.segment.classifier import kernels
from napari_segscope.segment.classifier.features import WIDTHS, WINDOWS, Feature, FeatureBank

STRIP_PIXELS = 2**14
"""How many pixels' features are worked out at once. They then stay in the processor's cache."""

Strides = tuple[int, ...]
"""How many pixels along z, y and x make a cell."""


class Tile:
    """What it takes to give the features of any pixel of (channels, Z, Y, X) values."""

    def __init__(self, values: Array, bank: FeatureBank) -> None:
        """The sides must be multiples of the bank's `alignment`. The values are overwritten."""
        self._bank = bank
        self._fine: list[tuple[_Level, int]] = []
        """The levels whose cells are pixels, each with the index of its first feature."""
        grids = _grids(bank).items()
        self._maps = {s: _Maps(values.shape[1:], s, planes) for s, planes in grids}
        chains: list[Callable[[], object]] = []
        jobs: list[Callable[[], object]] = []
        for channel, plane in enumerate(values):
            level = None
            for width in WIDTHS[bank.ndim]:
                level = _Level(plane, level, width, bank)
                first = bank.features.index(Feature(channel, "brightness", width))
                if width in bank.grains(channel):
                    jobs.append(partial(self._map_textures, level, channel))
                if max(level.strides) == 1:
                    self._fine.append((level, first))
                else:
                    jobs.append(partial(level.map, self._maps[level.strides], first))
            assert level is not None
            chains.append(level.blur)
        # Each blur needs the one before it. While a thread goes through those, others follow.
        jobs = chains + jobs
        run_chunks(lambda index, _: jobs[index](), len(jobs), 1)

    def rows(self, rows: Array, columns: slice) -> Array:
        """(features, pixels) for these columns of (n, 2) rows, each given by its z and y."""
        out = self._narrow(rows, columns.start, columns.stop - columns.start)
        for maps in self._maps.values():
            maps.fill_rows(rows, columns, out)
        return out.reshape(len(out), -1)

    def at(self, pixels: Array) -> Array:
        """(n, features) of (n, 3) pixels."""
        out = self._narrow(pixels[:, :2], pixels[:, 2], 1)
        for maps in self._maps.values():
            maps.fill_points(pixels, out)
        return out[..., 0].T

    def _narrow(self, rows: Array, left: int | Array, width: int) -> Array:
        """(features, n, width), of which those that have no maps are filled in."""
        out = np.empty((len(self._bank.features), len(rows), width), np.float32)
        starts = self._fine[0][0].starts(rows, left)
        for level, first in self._fine:
            level.fill(starts, out[first:])
        return out

    def _map_textures(self, level: "_Level", channel: int) -> None:
        bank = self._bank
        strides, blurred = bank.strides(WINDOWS[bank.ndim][0][1]), 0
        means = level.texture(strides)
        for window, side in WINDOWS[bank.ndim]:
            means = _widened(means, strides, blurred, bank.strides(side), window, bank)
            strides, blurred = bank.strides(side), window
            if window > level.width:
                first = bank.features.index(Feature(channel, "texture", window, level.width))
                planes = self._maps[strides].starting_at(first)
                planes[:2] = means[:2]
                kernels.eigenvalues(means[2:], planes[2 : 2 + bank.ndim])


class _Maps:
    """Some of the features, at the centres of cells."""

    def __init__(self, shape: tuple[int, ...], strides: Strides, features: Array) -> None:
        cells = [side // stride for side, stride in zip(shape, strides, strict=True)]
        self._features, self._planes = features, np.empty((len(features), *cells), np.float32)
        self._between = list(map(_between, cells, strides))

    def starting_at(self, feature: int) -> Array:
        """The planes from that of a feature on."""
        return self._planes[self._features.searchsorted(feature) :]

    def fill_rows(self, rows: Array, columns: slice, out: Array) -> None:
        """Write them into (features, n, width)."""
        lines, along = np.empty((3, len(self._between[2])), np.float32), self._between[2][columns]
        kernels.interpolate_rows(
            self._planes, self._placed(rows), along, lines, self._features, out
        )

    def fill_points(self, pixels: Array, out: Array) -> None:
        """Write them into (features, n, 1)."""
        kernels.interpolate_points(self._planes, self._placed(pixels), self._features, out)

    def _placed(self, indices: Array) -> Array:
        placed = np.empty(indices.shape, kernels.BETWEEN)
        for axis in range(indices.shape[1]):
            self._between[axis].take(indices[:, axis], out=placed[:, axis])
        return placed


class _Level:
    """One channel, blurred to a width, on a grid of cells of half that width."""

    def __init__(
        self, pixels: Array, finer: "_Level | None", width: int, bank: FeatureBank
    ) -> None:
        self.width, self.strides = width, bank.strides(width / 2)
        self._bank, self._finer, self._lock = bank, finer, threading.Lock()
        self._shape = [n // stride for n, stride in zip(pixels.shape, self.strides, strict=True)]
        self._values, self._padded = pixels, np.empty(0, np.float32)
        _, height, length = self._shape
        self._jumps = np.array([1, length + 2, (height + 2) * (length + 2)], np.uint64)
        sides = [a * b for a, b in zip(self.strides, (1, *bank.steps)[-3:], strict=True)]
        self._gains = np.array([max(width, 1) / side for side in sides[::-1]], np.float32)

    def blur(self) -> None:
        """Work out the values, unless a thread has. Those of the finer level are used up."""
        with self._lock:
            if self._padded.size:
                return
            if finer := self._finer:
                finer.blur()
                widths = finer.strides, finer.width, self.strides, self.width
                self._values = _widened(finer._values, *widths, self._bank)
                del finer._values
            self._padded = _with_rim(self._values, self._bank.ndim).ravel()

    def starts(self, rows: Array, left: int | Array = 0) -> Array:
        """Where (n, 2) rows begin in the flat values, at column `left`."""
        _, down, deep = self._jumps.tolist()
        corner = 1 + down + deep * (self._bank.ndim - 2)
        return np.asarray(rows @ (deep, down) + (left + corner)).view(np.uint64)

    def fill(self, starts: Array, out: Array) -> None:
        """Write the brightness of some rows and, if it is blurred, their shape."""
        kernels.copy_rows(self._padded, starts, out)
        if self.width:
            self._describe(starts, out[1 : 2 + self._bank.ndim])

    def _describe(self, starts: Array, out: Array) -> Array:
        """Fill in the gradient's length and the Hessian's eigenvalues; return the gradient."""
        ndim = self._bank.ndim
        both = np.empty((4 * ndim - 3, *out.shape[1:]), np.float32)
        gradient, hessian = both[:ndim], both[ndim:]
        kernels.differentiate(self._padded, starts, self._jumps, self._gains, gradient, hessian)
        kernels.magnitude(gradient.reshape(ndim, -1), out[0].ravel())
        kernels.eigenvalues(hessian, out[1:])
        return gradient

    def map(self, maps: _Maps, first: int) -> None:
        """Write its features, which begin with the `first`, at every cell."""
        self.blur()
        depth, height, width = self._shape
        planes = maps.starting_at(first)[: 2 + self._bank.ndim].reshape(-1, depth * height, width)
        starts = self.starts(all_rows(depth, height))

        def fill(start: int, stop: int) -> None:
            part = np.empty((len(planes), stop - start, width), np.float32)
            self.fill(starts[start:stop], part)
            planes[:, start:stop] = part

        run_chunks(fill, len(starts), 2 * STRIP_PIXELS // width)

    def texture(self, strides: Strides) -> Array:
        """The planes of `kernels.sum_texture` on a grid of larger cells."""
        self.blur()
        deep, high, wide = (a // b for a, b in zip(strides, self.strides, strict=True))
        (depth, height, width), ndim = self._shape, self._bank.ndim
        starts = self.starts(all_rows(depth, height)).reshape(-1, deep, height // high, high)
        starts = starts.swapaxes(1, 2).reshape(-1, deep * high)
        means = np.empty((3 * ndim - 1, len(starts), width // wide), np.float32)

        def fill(start: int, stop: int) -> None:
            shape = np.empty((1 + ndim, stop - start, deep * high, width), np.float32)
            gradient = self._describe(
                starts[start:stop].ravel(), shape.reshape(1 + ndim, -1, width)
            )
            line = np.empty(width, np.float32)
            kernels.sum_texture(gradient.reshape(ndim, *shape.shape[1:]), shape, line, start, means)

        run_chunks(fill, len(starts), 2 * STRIP_PIXELS // (deep * high * width))
        return means.reshape(len(means), depth // deep, height // high, -1)


def all_rows(depth: int, height: int) -> Array:
    """(depth * height, 2): the z and y of every row."""
    return np.indices((depth, height)).reshape(2, -1).T


_between = lru_cache(64)(kernels.between)


@lru_cache(8)
def _grids(bank: FeatureBank) -> dict[Strides, Array]:
    """The indices of the features that are kept on each grid of cells."""
    sides = dict(WINDOWS[bank.ndim])
    grids: dict[Strides, list[int]] = {}
    for index, (_, kind, width, _) in enumerate(bank.features):
        strides = bank.strides(sides[width] if kind == "texture" else width / 2)
        if max(strides) > 1:
            grids.setdefault(strides, []).append(index)
    return {strides: np.array(indices, np.uint64) for strides, indices in grids.items()}


def _with_rim(values: Array, ndim: int) -> Array:
    """`np.pad` by one pixel with the edge's values, which itself takes longer than the copy."""
    depth, height, width = values.shape
    rim = ndim - 2
    padded = np.empty((depth + 2 * rim, height + 2, width + 2), np.float32)
    padded[rim : rim + depth, 1:-1, 1:-1] = values
    for lines in (padded.T, padded.swapaxes(0, 1), padded)[:ndim]:
        lines[0], lines[-1] = lines[1], lines[-2]
    return padded


def _widened(
    values: Array, strides: Strides, width: int, coarser: Strides, wider: int, bank: FeatureBank
) -> Array:
    """Values of one blur and grid, at a wider blur on a coarser grid. It may work in place."""
    halved = [axis for axis in range(3) if coarser[axis] > strides[axis]]
    for axis in halved:
        after = (slice(None),) * (2 - axis)
        values = cut(values, slice(0, None, 2), *after) + cut(values, slice(1, None, 2), *after)
    if halved:
        values *= 0.5 ** len(halved)
    sides = tuple(a * b for a, b in zip(coarser[-bank.ndim :], bank.steps, strict=True))
    return gaussian_blur(values, sides, math.sqrt(wider**2 - width**2))
