"""Extracts an image's features tile by tile, at the pixel size of the training images.

These terms recur:

- The "bank" is the `FeatureBank`, which lists the features and fixes the pixel size.
- The "lattice" is the image's grid resampled to that pixel size, and the "zoom" is the number of
  lattice pixels for each pixel of the image.
- A "frame" is one image of a series or stack. "Places" are (4, n) arrays of frame, z, y and x.
- The "survey" is the features of a random sample of the pixels. It stands for the whole image.
- "Debris" is a speck that is far brighter or darker than the rest of the image. The "fences" are
  the (2, channels) lowest and highest values that are not debris, and the image is clipped to them.
- "Strokes" are the pixels that the user has painted.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise, product
from typing import Any, Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, add_halo, box_shape, cut, overlap, relative
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import positions, sample_indices
from napari_segscope.ndimage.blur import gaussian_blur, masked_blur
from napari_segscope.segment.classifier import kernels
from napari_segscope.segment.classifier.channels import distinctive_names
from napari_segscope.segment.classifier.debris import (
    far_out_fences,
    painted_range,
    union,
    widespread_range,
)
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.normalisation import (
    OPPONENTS,
    IntensityNormalisation,
    pixel_levels,
    subsample,
)
from napari_segscope.segment.classifier.tile import Tile, rows_of

# A tile holds at most this many values, without its halo.
TILE_VALUES = 2**21

# The normalisation is measured on about this many pixels.
_SAMPLED_PIXELS = 2**15
# The survey holds the features of about this many pixels.
_SURVEYED_PIXELS = 2048
# In a large image, the survey is taken from this many patches.
_PATCHES = 24
# Each such patch has about this many pixels.
_PATCH_PIXELS = 2**15
# The features of this many single pixels are computed at once.
_POINTS = 2**10
# The image is continued beyond its mask by a blur of this many pixels.
_FILL_WIDTH = 2
# Pixel sizes that differ by less than this factor count as the same.
_SAME_SIZE = 1.05
# Pixel sizes that differ by more than this factor are taken to be in different units.
_MAX_ZOOM = 8
# This many clipped versions are cached. An image that is being painted on is clipped in three ways:
# for its strokes, by its own values, and for the model.
_KEPT_CLIPPINGS = 3
# A range that is narrower than this is that of a flat channel, and clips nothing.
_MIN_REACH = 1e-6


def bank_for(prepared: PreparedImage, channel_names: Sequence[str] = ()) -> FeatureBank:
    """Return the feature bank for a classifier whose first training image this is."""
    sides = prepared.grid.spacing[-_ndim(prepared) :]
    steps = tuple(round(side / min(sides), 4) for side in sides)
    size = min(sides) if prepared.has_spacing else None
    names = distinctive_names(channel_names)
    return FeatureBank(prepared.n_channels, prepared.colour, steps, size, names)


class FeatureExtractor:
    """Computes the features of a prepared image, under the image's own normalisation.

    The features lie on a lattice with the bank's pixel size, which starts at the corner of the
    mask's box.
    """

    def __init__(self, prepared: PreparedImage, bank: FeatureBank) -> None:
        _require_alike(prepared, bank)
        self.prepared = prepared
        self.bank, self._zoom = _fitted_to(prepared, bank)
        self._corner = np.array([side.start for side in prepared.box[1:]])
        shape = np.ceil(box_shape(prepared.box[1:]) * self._zoom).astype(int)
        padding = -shape % self.bank.alignment
        self._lattice = _box(np.zeros_like(shape), shape + padding)
        self._surveys_whole_image = self._is_one_tile and box_shape(prepared.box)[0] == 1
        self._positions, self._sample = _sampled(prepared)
        self._reset(self._sample, fences=None)

    def _reset(self, sample: Array, fences: Array | None) -> None:
        """Measure the normalisation on these values, and drop all cached features."""
        own = IntensityNormalisation.of(sample, self.prepared.colour)
        # `_unit` applies to the prepared values, which lie between 0 and 1. `normalisation` is the
        # same in the input's units.
        self._unit = IntensityNormalisation(own.mean, np.where(own.std > 1e-6, own.std, 1))
        self.normalisation = IntensityNormalisation(
            self.prepared.to_input_units(self._unit.mean), self._unit.std * self.prepared.span
        )
        self._fences = fences
        self._cached_tile: tuple[int, Box, Tile] | None = None
        self._cached_features = (
            np.empty(0, int),
            np.empty((0, len(self.bank.features)), np.float32),
        )
        self._clippings: dict[bytes, Self] = {}
        # This clears the cached property.
        vars(self).pop("survey", None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_tile": None, "_clippings": {}}

    @cached_property
    def _widespread(self) -> Array:
        """The range of the prepared values, without extremes that occur in only a few spots."""
        return widespread_range(self._sample, self._positions[2:])

    def fences(self, strokes: tuple[Array, Array] | None = None) -> Array:
        """Return the range of input values beyond which a pixel is taken for debris.

        The range holds the values that are widespread. Given the places and labels of `strokes`, it
        also holds the values that are painted.
        """
        usual = self.prepared.to_input_units(self._widespread)
        if strokes is not None:
            places, labels = strokes
            painted = self.normalisation.values_at(pixel_levels(self.at(places), self.bank))
            usual = union([usual, painted_range(painted, labels)])
        return far_out_fences(usual, self.prepared.colour)

    def clipped_to(self, fences: Array) -> Self:
        """Return the extractor of the image clipped to a range of input values, or a little more.

        Clipped pixels are left out of the normalisation.
        """
        fences = self._rounded_outwards((fences - self.prepared.low) / self.prepared.span)
        low, high = fences[..., None]
        # The prepared values lie between 0 and 1, so such fences clip nothing.
        if (low == 0).all() and (high == 1).all():
            return self
        is_within = ((low <= self._sample) & (self._sample <= high)).all(axis=0)
        # Debris is never most of an image.
        if is_within.mean() < 0.5:
            return self
        clipped = self._clippings.pop(fences.tobytes(), None)
        if clipped is None:
            clipped = copy.copy(self)
            clipped._reset(self._sample.compress(is_within, axis=1), fences)
        latest = [*self._clippings.items(), (fences.tobytes(), clipped)]
        self._clippings = dict(latest[-_KEPT_CLIPPINGS:])
        return clipped

    def _rounded_outwards(self, fences: Array) -> Array:
        """Round the fences outwards, so that one more stroke seldom changes the features."""
        middle = self._widespread.mean(axis=0)
        outwards = np.array([[-1], [1]])
        reach = outwards * (fences - middle)
        reach = np.where(reach > _MIN_REACH, reach, 1)
        widened = middle + outwards * 2 ** np.ceil(np.log2(reach))
        return np.asarray(widened.clip(0, 1), np.float32)

    @property
    def halo(self) -> int:
        """The number of the image's pixels that are read around a tile."""
        return int(((self.bank.reach + self.bank.alignment) / self._zoom + self._margin).max()) + 1

    @cached_property
    def _is_one_tile(self) -> bool:
        return len(self.tiles(self.prepared.box[1:])) == 1

    @property
    def _margin(self) -> int:
        """The number of pixels that the blurs in `_values` reach over."""
        return 3 * _FILL_WIDTH + math.ceil(2 / float(self._zoom.min()))

    def tiles(self, box: Box) -> list[Box]:
        """Split a (z, y, x) box into even parts that are each small enough for one tile."""
        lengths = np.array(box_shape(box))
        counts = np.ones(3, int)
        max_pixels = max(TILE_VALUES // self.bank.n_channels, TILE_VALUES // 8)
        while (lengths * self._zoom / counts).prod() > max_pixels:
            counts[np.argmax(lengths * self._zoom / counts / self.bank.reach.clip(1))] += 1
        slices = []
        for side, count in zip(box, counts, strict=True):
            ends = np.linspace(side.start, side.stop, count + 1).astype(int).tolist()
            slices.append([slice(start, stop) for start, stop in pairwise(ends)])
        return list(product(*slices))

    def forget(self) -> None:
        """Free the last tile, which is cached because a small image has only one."""
        self._cached_tile = None

    def tile(self, frame: int, box: Box, *, halo: bool = True) -> tuple[Tile, Box]:
        """Return the tile for a box of the image, and the box of the lattice that it covers."""
        low, high = _ends(self.on_lattice(box))
        reach = self.bank.reach if halo else 0
        cell = self.bank.alignment
        # The box is widened by the reach, and rounded outwards to whole cells.
        low = (low - reach) // cell * cell
        high = high + reach + -(high + reach) % cell
        covered = overlap(_box(low, high), self._lattice)
        cached = self._cached_tile
        if halo and cached and cached[0] == frame and overlap(cached[1], covered) == covered:
            return cached[2], cached[1]
        # The old tile is freed before the new one is made.
        del cached
        self._cached_tile = None
        tile = Tile(self._values(frame, covered), self.bank)
        if halo and not self.prepared.is_lazy:
            self._cached_tile = frame, covered, tile
        return tile, covered

    def on_lattice(self, box: Box) -> Box:
        """Return the part of the lattice from which a box of the image is interpolated."""
        low, high = _ends(box)
        first = self._to_lattice(low)
        last = self._to_lattice(high - 1)
        return overlap(_box(np.floor(first), np.ceil(last) + 1), self._lattice)

    def on_image(self, planes: Array, box: Box) -> Array:
        """Resample (n, Z, Y, X) planes from `on_lattice(box)` to the pixels of that box."""
        if (self._zoom == 1).all():
            return planes
        first = self._to_lattice(_ends(box)[0]) - _ends(self.on_lattice(box))[0]
        return _resampled(planes, self._zoom, first, box_shape(box))

    def at(self, places: Array) -> Array:
        """Return the (n, features) at the sorted (4, n) frame, z, y and x of some pixels.

        The last answer is kept, so that one more stroke costs only the tile around it.
        """
        keys = np.ravel_multi_index(tuple(places), self.prepared.grid.folded_shape)
        found = np.empty((len(keys), len(self.bank.features)), np.float32)
        known_keys, known = self._cached_features
        is_new = ~np.isin(keys, known_keys)
        found[~is_new] = known[np.searchsorted(known_keys, keys[~is_new])]
        for chosen, box in self._by_tile(places, is_new):
            found[chosen] = self._at(places[:, chosen], box)
        self._cached_features = keys, found
        return found

    def is_inside(self, places: Array) -> Array:
        """Return which of the (4, n) pixels are in the mask, and finite."""
        inside = np.zeros(places.shape[1], bool)
        every = np.ones_like(inside)
        for chosen, box in self._by_tile(places, every):
            frames, *space = places[:, chosen]
            local = np.transpose(space) - _ends(box)[0]
            inside[chosen] = self.prepared.block(frames[0], box).inside[*local.T]
        return inside

    def _by_tile(self, places: Array, wanted: Array) -> Iterator[tuple[Array, Box]]:
        """Yield, for each tile with wanted pixels, the mask of those and the box around them."""
        parts = list(product(np.unique(places[0]).tolist(), self.tiles(self.prepared.box[1:])))
        for index, (frame, box) in enumerate(parts):
            progress.report("Reading the strokes", index / len(parts))
            chosen = wanted & within(places, frame, box)
            if chosen.any():
                pixels = places[1:, chosen]
                yield chosen, _box(pixels.min(axis=1), pixels.max(axis=1) + 1)

    def _at(self, places: Array, box: Box, *, halo: bool = True) -> Array:
        """Return the (n, features) of (4, n) pixels that all lie in one box of one frame."""
        tile, covered = self.tile(
            places[0, 0], self.prepared.box[1:] if self._is_one_tile else box, halo=halo
        )
        low, high = _ends(covered)
        nearest = np.rint(self._to_lattice(places[1:].T)).astype(int).clip(low, high - 1) - low
        nearest = np.ascontiguousarray(nearest, np.uint64)

        def features(start: int, stop: int) -> Array:
            return tile.at(nearest[start:stop])

        return np.vstack(run_chunks(features, len(nearest), _POINTS))

    @cached_property
    def survey(self) -> Array:
        """The (n, features) of random pixels from all over the image, or from patches if large."""
        frames, *space = self.prepared.box
        if self._surveys_whole_image:
            return self._surveyed(frames.start, tuple(space), _SURVEYED_PIXELS, halo=True)
        half_sides = _PATCH_PIXELS ** (1 / self.bank.ndim) / 2 / self._zoom
        sorted_positions = self._positions[:, np.lexsort(self._positions[::-1])]
        parts = []
        for frame, *centre in subsample(sorted_positions.T, _PATCHES).tolist():
            patch = overlap(_box(centre - half_sides, centre + half_sides + 1), tuple(space))
            parts.append(self._surveyed(frame, patch))
        return np.vstack(parts)

    def _surveyed(
        self, frame: int, box: Box, count: int = _SURVEYED_PIXELS // _PATCHES, halo: bool = False
    ) -> Array:
        """Return the (n, features) of about `count` random pixels in a box of a frame."""
        block = self.prepared.block(frame, box)
        chosen = sample_indices(block, count / np.count_nonzero(block.inside))
        return self._at(positions(block, chosen), box, halo=halo)

    def strips(self, frame: int, box: Box) -> tuple[Tile, Array]:
        """Return the tile for a box, and the tile's rows that make up `on_lattice(box)`."""
        tile, covered = self.tile(frame, box)
        return tile, rows_of(relative(self.on_lattice(box), covered))

    def _to_lattice(self, pixels: Array) -> Array:
        """Return the lattice coordinates of (..., 3) pixels of the image."""
        return np.asarray((pixels - self._corner + 0.5) * self._zoom - 0.5)

    def _values(self, frame: int, covered: Box) -> Array:
        """Return the normalised channels on a box of the lattice."""
        low, high = _ends(covered)
        first = (low + 0.5) / self._zoom - 0.5 + self._corner
        needed = _box(np.floor(first), np.ceil(high / self._zoom) + self._corner)
        block = self.prepared.block(frame, add_halo(needed, self._margin, self.prepared.box[1:]))
        values = self._standardised(block)
        if (self._zoom == 1).all():
            values = cut(values, *relative(overlap(needed, block.box), block.box))
            lacking = high - low - values.shape[1:]
            ends = [(0, 0), *((0, each) for each in lacking)]
            return np.pad(values, ends, "symmetric") if lacking.any() else values
        # This blur leaves a finer image as noisy as if its pixels had been binned.
        widths = np.sqrt((1 / self._zoom**2 - 1).clip(1e-9) / 12)
        gaussian_blur(values, tuple(1 / widths), 1)
        return _resampled(values, 1 / self._zoom, first - _ends(block.box)[0], high - low)

    def _standardised(self, block: Block) -> Array:
        """Return a block's clipped and normalised channels, continued beyond its mask."""
        axes = OPPONENTS if self.bank.colour else np.eye(self.bank.n_channels)
        values = np.empty_like(block.values)
        weights = (axes / self._unit.std).astype(np.float32)
        given, out = (each.reshape(len(each), -1) for each in (block.values, values))
        if self._fences is not None:
            given = given.clip(*self._fences[..., None])
        mix = partial(kernels.mix, given, out, self._unit.mean.astype(np.float32), weights)
        run_chunks(mix, block.inside.size, LIGHT_CHUNK_PIXELS // len(values))
        if not block.inside.all():
            around = masked_blur(values, block.inside, (1, 1, 1), _FILL_WIDTH)
            np.copyto(values, around, where=~block.inside)
        return values


def _ndim(prepared: PreparedImage) -> int:
    return 2 if prepared.grid.axes[1] is None else 3


def _require_alike(prepared: PreparedImage, bank: FeatureBank) -> None:
    """Refuse an image whose channels or dimensions are not those of the bank."""

    def channels(count: int, colour: bool) -> str:
        if colour:
            return "red, green and blue"
        return f"{count} channels" if count > 1 else f"{count} channel"

    trained = channels(bank.n_channels, bank.colour)
    given = channels(prepared.n_channels, prepared.colour)
    if trained != given:
        raise SegscopeError(
            f"The model was taught on {trained} but this image has {given}; give it the same "
            "channels, or teach a new model."
        )
    if _ndim(prepared) != bank.ndim:
        raise SegscopeError(
            f"The model was taught in {bank.ndim}D but this image is {_ndim(prepared)}D; give it a "
            f"{bank.ndim}D image, or teach a new model."
        )


def _fitted_to(prepared: PreparedImage, bank: FeatureBank) -> tuple[FeatureBank, Array]:
    """Return the bank with its pixel's sides ordered like the image's, and the (z, y, x) zoom.

    The zoom is the number of lattice pixels for each pixel of the image.
    """
    zoom = np.ones(3)
    if not prepared.has_spacing or bank.pixel_size is None:
        return bank, zoom
    sides = np.array(prepared.grid.spacing[-bank.ndim :])
    steps = np.array(bank.steps)
    # No feature depends on the order of the axes.
    steps[np.lexsort((steps, sides))] = np.sort(steps)
    ratios = sides / steps / bank.pixel_size
    finest = sides.min() / bank.pixel_size
    if not 1 / _MAX_ZOOM <= finest <= _MAX_ZOOM:
        note(
            f"Its pixels are {finest:,.4g} times the size that the model was taught on. That was "
            "taken for another unit, and not allowed for."
        )
        ratios /= finest
    ratios = ratios.clip(1 / _MAX_ZOOM, _MAX_ZOOM)
    zoom[-bank.ndim :] = np.where(np.abs(np.log(ratios)) < math.log(_SAME_SIZE), 1, ratios)
    return replace(bank, steps=tuple(steps.tolist())), zoom


def _sampled(prepared: PreparedImage) -> tuple[Array, Array]:
    """Return the (4, n) positions of random pixels, and their (channels, n) values."""
    share = _SAMPLED_PIXELS / prepared.count

    def draw(block: Block) -> tuple[Array, Array]:
        chosen = sample_indices(block, share)
        values = block.values.reshape(len(block.values), -1).take(chosen, axis=1)
        return positions(block, chosen), values

    places, values = (np.hstack(each) for each in zip(*prepared.map_blocks(draw), strict=True))
    # A padded border or a saturated patch says nothing of the exposure.
    is_informative = (values.max(axis=0) > 1e-6) & (values.min(axis=0) < 1 - 1e-6)
    if 0.05 * len(is_informative) < np.count_nonzero(is_informative) < len(is_informative):
        return places.compress(is_informative, axis=1), values.compress(is_informative, axis=1)
    return places, values


def _resampled(planes: Array, steps: Array, first: Array, shape: Any) -> Array:
    """Interpolate (n, Z, Y, X) planes linearly, at `first` and then at every `steps`."""
    # The axis that shrinks most comes first, which leaves less to do for the others.
    for axis in np.argsort(-steps).tolist():
        progress.checkpoint()
        last = planes.shape[axis + 1] - 1
        places = (first[axis] + steps[axis] * np.arange(shape[axis])).clip(0, last)
        before = places.astype(int)
        shares = (places - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        lower = planes.take(before, axis + 1)
        if shares.any():
            lower += shares * (planes.take((before + 1).clip(0, last), axis + 1) - lower)
        planes = lower
    return planes


def _ends(box: Box) -> tuple[Array, Array]:
    return np.array([side.start for side in box]), np.array([side.stop for side in box])


def _box(low: Array, high: Array) -> Box:
    return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))


def within(places: Array, frame: int, box: Box) -> Array:
    """Return which of (4, n) frame, z, y and x lie in a box of a frame."""
    sides = [
        (at >= side.start) & (at < side.stop) for at, side in zip(places[1:], box, strict=True)
    ]
    return np.asarray(np.all([places[0] == frame, *sides], axis=0))
