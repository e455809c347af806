"""Computes the features of one tile of an image.

A wide feature changes slowly, so it is kept on a coarse grid of cells and interpolated. The narrow
features are computed for a few rows, or for single pixels, when those are asked for.

A "cell" is a block of pixels that shares one value on a coarse grid, and "strides" are its sides in
pixels. A "width" of a feature is the standard deviation of its blur. A `_Level` is one channel at
one width, and its `_Plan` is its geometry. `_Maps` holds all features that share a grid of cells.

Texture has two scales: edges and ridges are found at the blur called "grain", and are then averaged
by the wider blur called "window".
"""

import math
import threading
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from operator import floordiv, mul
from typing import NamedTuple, Self

import numpy as np

from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.segment.classifier import kernels
from napari_segscope.segment.classifier.features import WIDTHS, WINDOWS, Feature, FeatureBank
from napari_segscope.segment.classifier.pyramid import downsample_and_blur

# The features of this many pixels are computed at once, so that they stay in the processor's cache.
STRIP_PIXELS = 2**14
# A tile uses one more thread for each this many values.
_VALUES_PER_THREAD = 2**16

# This is the number of pixels in a cell along z, y and x.
Strides = tuple[int, ...]


class Tile:
    """The Gaussian pyramid and coarse maps that give the features of (channels, Z, Y, X) values."""

    def __init__(self, values: Array, bank: FeatureBank) -> None:
        """Build the maps. The sides of `values` must be multiples of the bank's `alignment`."""
        self._bank = bank
        shape = values.shape[1:]
        self._maps = {
            strides: _Maps.blank(shape, strides, features)
            for strides, features in _grids(bank).items()
        }
        self._fine: list[tuple[_Level, int]] = []
        """The levels whose cells are pixels, each with the index of its first feature."""
        blur_jobs: list[Callable[[], object]] = []
        texture_jobs: list[Callable[[], object]] = []
        map_jobs: list[Callable[[], object]] = []
        for channel, source in enumerate(values):
            for plan in _plans(shape, bank):
                level = _Level(source, plan)
                source = level
                first = bank.index[Feature(channel, "brightness", plan.width)]
                if plan.width in bank.grains(channel):
                    texture_jobs.append(partial(self._map_textures, level, channel))
                if plan.strides in self._maps:
                    map_jobs.append(partial(level.map, self._maps[plan.strides].planes_from(first)))
                else:
                    self._fine.append((level, first))
            # Asking for the widest level computes all the narrower ones first.
            blur_jobs.append(source.values)
        # Each blur needs the one before it. While one thread goes through that chain, the next
        # thread starts on the maps and the textures, and waits only for the levels that those need.
        jobs = blur_jobs + map_jobs + texture_jobs
        n_threads = 1 + values.size // _VALUES_PER_THREAD
        run_chunks(lambda index, _: jobs[index](), len(jobs), 1, n_threads)

    def rows(self, rows: Array, width: int) -> Array:
        """Return the (features, pixels) of rows that begin at (n, 3) uint64 pixels with one x."""
        out = self._narrow(rows, width)
        for maps in self._maps.values():
            lines = np.empty((3, maps.shares.shape[1]), np.float32)
            kernels.interpolate_rows(*maps, rows, lines, out)
        return out.reshape(len(out), -1)

    def at(self, pixels: Array) -> Array:
        """Return the (n, features) of (n, 3) uint64 pixels."""
        out = self._narrow(pixels, 1)
        for maps in self._maps.values():
            kernels.interpolate_points(*maps, pixels, out)
        return out[..., 0].T

    def _narrow(self, rows: Array, width: int) -> Array:
        """Return a (features, n, width) array in which only the unmapped features are filled in."""
        out = np.empty((len(self._bank.features), len(rows), width), np.float32)
        gradient = np.empty((self._bank.ndim, len(rows), width), np.float32)
        for level, first in self._fine:
            level.fill(rows, gradient, out[first:])
        return out

    def _map_textures(self, level: "_Level", channel: int) -> None:
        """Fill the maps of a level's texture features, for each averaging window."""
        bank = self._bank
        grain = level.plan.width
        finish = kernels.finish_texture_2d if bank.ndim == 2 else kernels.finish_texture_3d
        means = level.texture()
        narrower = (0, WINDOWS[bank.ndim][0][1])
        for window, side in WINDOWS[bank.ndim]:
            means = downsample_and_blur(means, *_step(narrower, (window, side), bank))
            narrower = (window, side)
            if window > grain:
                first = bank.index[Feature(channel, "texture", window, grain)]
                planes = self._maps[bank.strides(side)].planes_from(first)
                finish(means.reshape(len(means), -1), planes.reshape(len(planes), -1))


class _Maps(NamedTuple):
    """Some features at the centres of cells, in the form that the interpolation kernels take."""

    planes: Array
    cells: Array
    shares: Array
    features: Array

    @classmethod
    def blank(cls, shape: tuple[int, ...], strides: Strides, features: Array) -> Self:
        planes = np.empty((len(features), *map(floordiv, shape, strides)), np.float32)
        return cls(planes, *_interpolation_weights(shape, strides), features)

    def planes_from(self, feature: int) -> Array:
        return self.planes[self.features.tolist().index(feature) :]


class _Plan:
    """The geometry of one pyramid level, which is the same for all tiles of one size."""

    def __init__(
        self, shape: tuple[int, ...], narrower: int, width: int, bank: FeatureBank
    ) -> None:
        self.width = width
        self.ndim = bank.ndim
        self.strides = bank.strides(width / 2)
        self.step = _step((narrower, narrower / 2), (width, width / 2), bank)
        self.shape = tuple(map(floordiv, shape, self.strides))
        depth, height, length = self.shape
        # A level has a border of one cell, except along the z of a 2D image.
        plane = (height + 2) * (length + 2) if bank.ndim == 3 else 0
        # These are the flat offsets to the next cell along x, y and z.
        self.jumps = np.array([1, length + 2, plane], np.uint64)
        sides = map(mul, self.strides[::-1], bank.steps[::-1])
        # These scale the derivatives along x, y and z to units of the blur's width.
        self.gains = tuple(np.float32(max(width, 1) / side) for side in sides)
        self.rows = rows_of((slice(0, depth), slice(0, height), slice(0, length)))
        self.texture_cell = tuple(
            map(floordiv, bank.strides(WINDOWS[bank.ndim][0][1]), self.strides)
        )

    @cached_property
    def rows_by_texture_cell(self) -> Array:
        """The (rows of cells, rows of pixels in each, 3) first pixels of the rows."""
        deep, high, _ = self.texture_cell
        rows = self.rows.reshape(-1, deep, self.shape[1] // high, high, 3)
        return np.ascontiguousarray(rows.swapaxes(1, 2).reshape(-1, deep * high, 3))


class _Level:
    """One channel, blurred to a width, on a grid of cells of half that width."""

    def __init__(self, source: "Array | _Level", plan: _Plan) -> None:
        self.plan = plan
        self._source = source
        self._lock = threading.Lock()
        self._values: Array | None = None

    def values(self) -> Array:
        """Return the level with a border of one cell. The first thread that asks computes it."""
        with self._lock:
            if self._values is None:
                source = self._source
                if isinstance(source, _Level):
                    self._values = downsample_and_blur(source.values(), *self.plan.step, rim=1)
                else:
                    rim = [(self.plan.ndim - 2,) * 2, (1, 1), (1, 1)]
                    self._values = np.ascontiguousarray(np.pad(source, rim, "edge"))
                del self._source
            return self._values

    def fill(self, rows: Array, gradient: Array, out: Array) -> None:
        """Write the features of some rows. Without a blur, that is their brightness alone."""
        if self.plan.width:
            self._describe(rows, gradient, 0, out)
        else:
            kernels.copy_rows(self.values().ravel(), self.plan.jumps, rows, out)

    def _describe(self, rows: Array, gradient: Array, first: int, out: Array) -> None:
        plan = self.plan
        kernels.describe(self.values().ravel(), plan.jumps, rows, plan.gains, gradient, first, out)

    def map(self, planes: Array) -> None:
        """Write the level's features at every cell."""
        rows = self.plan.rows
        width = self.plan.shape[2]

        def fill(start: int, stop: int) -> None:
            gradient = np.empty((self.plan.ndim, stop - start, width), np.float32)
            self._describe(rows[start:stop], gradient, start, planes.reshape(-1, len(rows), width))

        run_chunks(fill, len(rows), CHUNK_PIXELS // width)

    def texture(self) -> Array:
        """Return the planes of `kernels.sum_texture` in the cells of the narrowest window."""
        plan = self.plan
        ndim = self.plan.ndim
        width = self.plan.shape[2]
        rows = plan.rows_by_texture_cell
        # There are two planes of curvature, and 3 or 6 for the structure tensor.
        means = np.empty((3 * ndim - 1, *map(floordiv, plan.shape, plan.texture_cell)), np.float32)
        flat = means.reshape(len(means), len(rows), -1)
        height = rows.shape[1]

        def fill(start: int, stop: int) -> None:
            both = np.empty((2 + 2 * ndim, (stop - start) * height, width), np.float32)
            gradient = both[:ndim]
            shape = both[ndim:]
            line = np.empty(width, np.float32)
            self._describe(rows[start:stop].reshape(-1, 3), gradient, 0, shape)
            kernels.sum_texture(gradient, shape, height, line, start, flat)

        run_chunks(fill, len(rows), 4 * STRIP_PIXELS // (height * width))
        return means


def rows_of(box: Box) -> Array:
    """Return the (n, 3) first pixels of the rows of a (z, y, x) box."""
    deep, high, wide = box
    rows = np.empty((*box_shape(box)[:2], 3), np.uint64)
    rows[..., 0] = np.arange(deep.start, deep.stop)[:, None]
    rows[..., 1] = np.arange(high.start, high.stop)
    rows[..., 2] = wide.start
    return rows.reshape(-1, 3)


_interpolation_weights = lru_cache(16)(kernels.interpolation_weights)


@lru_cache(8)
def _plans(shape: tuple[int, ...], bank: FeatureBank) -> list[_Plan]:
    return [_Plan(shape, *widths, bank) for widths in pairwise((0, *WIDTHS[bank.ndim]))]


@lru_cache(8)
def _grids(bank: FeatureBank) -> dict[Strides, Array]:
    """Return the indices of the features that are kept on each grid of cells."""
    sides = dict(WINDOWS[bank.ndim])
    grids: dict[Strides, list[int]] = {}
    for index, (_, kind, width, _) in enumerate(bank.features):
        strides = bank.strides(sides[width] if kind == "texture" else width / 2)
        if max(strides) > 1:
            grids.setdefault(strides, []).append(index)
    return {strides: np.array(indices, np.uint64) for strides, indices in grids.items()}


@lru_cache(64)
def _step(
    narrow: tuple[int, float], wide: tuple[int, float], bank: FeatureBank
) -> tuple[Strides, tuple[float, ...]]:
    """Return the pooling and the blur between two levels, each given as (width, cell side)."""
    fine, coarse = (bank.strides(side)[-bank.ndim :] for _, side in (narrow, wide))
    sigma = math.sqrt(wide[0] ** 2 - narrow[0] ** 2)
    sides = map(mul, coarse, bank.steps)
    return tuple(map(floordiv, coarse, fine)), tuple(sigma / side for side in sides)
