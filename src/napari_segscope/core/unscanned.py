"""Telling the areas that were never scanned: missing tiles, a margin, or a rotation's corners.

Such an area has one value throughout, and cuts a recorded picture off. A black ground around a
brain or a masked cell also has one value, but it follows their outline, and belongs to the picture.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_segscope.core.grid import add_halo, cut, relative, whole_box
from napari_segscope.core.parameters import Array

# A plane of the overview needs sides of at least these.
_LEAST_SIDES = 8, 32
# These are shares of a plane: of each area, of curved ones, of a margin, and of what must be left.
_LEAST_AREA = 0.004
_LEAST_CURVED_AREA = 0.02
_LARGEST_MARGIN = 0.4
_LEAST_SCANNED = 0.05
# In a recording this share of neighbours differ, and no more than that share of its rim is filling.
_LEAST_VARIED = 0.25
_MOST_FADED = 0.05
# A picture fades out if its rim has under this share of the level of its darker parts.
_FADING = 0.25
# Noise has less correlation than this, and spreads over six of its steps from pixel to pixel.
_LEAST_CORRELATION = 0.15
_SPREAD_OF_NOISE = 9
# A border is straight if its directions agree this well, up to right angles.
_STRAIGHT = 0.8
_MOST_TILT = 0.02
# A round one strays from its ellipse by at most this many pixels.
_MOST_UNROUND = 0.4
# A field of view is this share of what is left, and its rim is at least that bright beside it.
_ONE_FIELD = 0.8
_SHARP = 0.6
# A thing that is cut out of its picture takes up less of the picture's sides than this.
_LEAST_ON_SIDES = 0.35
# An even ground varies by at most this share of the picture's range, and that of its own level.
_EVEN = 0.07
_EVEN_BESIDE_WHITE = 0.2
_APART = 0.4
# Tones under this share of the picture's level are nearly black.
_SHADOW = 0.15
# A phantom has at most so many regions, and no ground that takes up this share of it.
_FEW_REGIONS = 5
_GROUND = 0.75
_CLEAR = 0.125
# In its regions, as in any white noise, coarse detail is about an eighth of the fine.
_MOST_TEXTURE = 0.3
# At full resolution an area is at least this wide, and its tips and its ringing reach this far.
_LEAST_WIDTH = 9
_REACH = 12
# A lossy file's ringing reaches this share of the picture's level. Few pixels lie just beyond it.
_RINGING = 0.2
_MOST_IN_GAP = 0.02


@dataclass(frozen=True, eq=False)
class FillValue:
    """What stands in an image's unscanned areas."""

    value: Array
    """For each channel."""
    tolerance: float
    """How far a lossy file may have moved it, near the picture's edge."""
    is_blended: bool
    """Whether interpolation may have mixed it into the picture's outermost pixels."""

    @classmethod
    def found_in(
        cls, overview: Array, value: Array, *, is_black: bool, for_objects: bool
    ) -> Self | None:
        """If any frame of some (channels, frames, Z, Y, X) pixels has areas of it.

        White may be saturated light, so it needs more proof than black. So does any area that a
        method with classes may be meant to find, which a method `for_objects` never is.
        """
        for frame in range(overview.shape[1]):
            # A slab of a brain has straight sides too, so no plane may speak against it.
            found: list[_FlatAreas] = []
            for areas in _flat_areas_of(overview[:, frame], value):
                if not areas.seem_unscanned(is_black=is_black, for_objects=for_objects):
                    found = []
                    break
                found.append(areas)
            if found:
                tolerance = min(each.tolerance for each in found)
                return cls(value, tolerance, not all(each.follow_the_axes() for each in found))
        return None


class ScannedPixels:
    """The mask that leaves a filling out. It is worked out for each (frame, z, y, x) box."""

    def __init__(self, pixels: Any, shape: tuple[int, ...], filling: FillValue) -> None:
        self._pixels = pixels
        self._whole = whole_box(shape)
        self._filling = filling

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        from scipy.ndimage import maximum_filter, minimum_filter

        frame, depth, *sides = index[-4:]
        if not isinstance(frame, slice):
            return np.asarray(self[slice(frame, frame + 1), depth, *sides][0])
        plain = (frame, depth, *(slice(side.start, side.stop) for side in sides))
        around = add_halo(plain, _LEAST_WIDTH + _REACH, self._whole)[2:]
        distances = _distances(cut(self._pixels, frame, depth, *around), self._filling.value)
        is_equal = distances <= self._filling.tolerance
        cores = minimum_filter(is_equal, _LEAST_WIDTH, mode="nearest", axes=(2, 3))
        is_filling = maximum_filter(cores, _LEAST_WIDTH + 2 * _REACH, axes=(2, 3))
        # A margin may be narrower than that.
        rows, columns = np.ogrid[around]
        height, width = (side.stop for side in self._whole[2:])
        is_filling |= np.minimum(rows, height - 1 - rows) < _LEAST_WIDTH
        is_filling |= np.minimum(columns, width - 1 - columns) < _LEAST_WIDTH
        is_filling &= is_equal
        if self._filling.is_blended:
            is_filling = maximum_filter(is_filling, 3, axes=(2, 3))
        steps = (slice(None, None, side.step) for side in sides)
        return ~cut(cut(is_filling, *relative(plain[2:], around)), *steps)


class _FlatAreas:
    """The large areas of a plane whose distance from the filling's value is 0."""

    def __init__(self, distances: Array) -> None:
        from scipy import ndimage

        self.tolerance = _ringing_of(distances)
        distances = np.where(distances <= self.tolerance, 0, distances)
        is_equal = distances == 0
        cores = ndimage.minimum_filter(is_equal, 3, mode="nearest")
        whole_lines = is_equal.all(axis=0) | is_equal.all(axis=1, keepdims=True)
        pieces, _ = ndimage.label(ndimage.maximum_filter(cores, 3) | whole_lines)
        shares = np.bincount(pieces.ravel()) / pieces.size
        shares[0] = 0
        self._shares = shares[shares >= _LEAST_AREA]
        self._lie_outside = set(np.flatnonzero(shares >= _LEAST_AREA)) <= set(_sides_of(pieces))
        self._is_flat = (shares >= _LEAST_AREA)[pieces]
        self._distances = distances
        self._is_rest = ~ndimage.maximum_filter(self._is_flat, 3) & np.isfinite(distances)
        self._rim = distances[ndimage.maximum_filter(self._is_flat, 5) & self._is_rest]

    @property
    def exist(self) -> bool:
        """Whether there are any."""
        return len(self._shares) > 0

    def seem_unscanned(self, *, is_black: bool, for_objects: bool) -> bool:
        """Whether they are, given that their value is the image's lowest or else its highest."""
        if not self._cut_a_picture_off(may_be_empty=for_objects):
            return False
        if not is_black:
            is_margin = self.follow_the_axes() and self._lie_outside
            return is_margin and self._cut_even_ground(_EVEN_BESIDE_WHITE)
        if abs(self._direction) < _STRAIGHT and not self._surround_a_field():
            return False
        return for_objects or not self._are_one_of_few_regions()

    def follow_the_axes(self) -> bool:
        """Whether their borders run along the rows and the columns."""
        direction = self._direction
        return abs(direction) >= _STRAIGHT and abs(direction.imag) < _MOST_TILT < direction.real

    def _cut_a_picture_off(self, *, may_be_empty: bool) -> bool:
        """Whether the rest was recorded, shows something, and does not fade into them."""
        are_pairs = self._is_rest[:, 1:] & self._is_rest[:, :-1]
        if not len(self._rim) or are_pairs.mean() < _LEAST_SCANNED:
            return False
        left = self._distances[:, :-1][are_pairs]
        right = self._distances[:, 1:][are_pairs]
        # A drawing is made of flat areas.
        if np.mean(left != right) < _LEAST_VARIED or np.mean(self._rim == 0) > _MOST_FADED:
            return False
        if np.median(self._rim) < _FADING * np.quantile(left, 0.25):
            return False
        # Beside bare noise, an area that is no mere margin is all that there is to see.
        is_margin = may_be_empty and self._lie_outside and self._shares.sum() < _LARGEST_MARGIN
        is_correlated = np.var(left - right) < 2 * (1 - _LEAST_CORRELATION) * np.var(left)
        has_tails = _spread(left) > _SPREAD_OF_NOISE * np.median(np.abs(left - right))
        return bool(is_margin or is_correlated or has_tails)

    def _are_one_of_few_regions(self) -> bool:
        """Whether the rest is a few even regions and no field of things, as a phantom is."""
        from scipy import ndimage

        smooth = self._blurred(1.5)
        fine, coarse = (
            np.quantile(np.abs(detail[self._is_rest]), 0.25)
            for detail in (self._distances - smooth, smooth - self._blurred(3))
        )
        if coarse > _MOST_TEXTURE * fine:
            return False
        counts = []
        shares = []
        low, high = np.quantile(smooth[self._is_rest], [0.002, 0.998])
        for level in np.linspace(low, high, 5)[1:-1]:
            # Only the regions count that get well clear of the level, which noise does not.
            is_clear = np.abs(smooth - level) > _CLEAR * (high - low)
            sides = (smooth > level) & self._is_rest, (smooth <= level) & self._is_rest
            pieces = (ndimage.label(side)[0][side & is_clear] for side in sides)
            counts.append(sum(len(np.unique(each)) for each in pieces))
            shares.append(max(side.sum() for side in sides) / self._is_rest.sum())
        return bool(np.median(counts) <= _FEW_REGIONS and min(shares) < _GROUND)

    def _blurred(self, sigma: float) -> Array:
        """The rest, with no share of the flat areas in it."""
        from scipy.ndimage import gaussian_filter

        weights = gaussian_filter(self._is_rest.astype(np.float32), sigma)
        sums = gaussian_filter(np.where(self._is_rest, self._distances, 0), sigma)
        return np.asarray(sums / weights.clip(1e-6))

    def _surround_a_field(self) -> bool:
        """Whether they lie around one field of view, and do not follow the outline of a thing."""
        from scipy import ndimage

        sizes = np.bincount(ndimage.label(self._is_rest)[0].ravel())[1:]
        is_one_field = sizes.max() > _ONE_FIELD * sizes.sum()
        if not (is_one_field and self._lie_outside and self._shares.sum() >= _LEAST_CURVED_AREA):
            return False
        rest = self._distances[self._is_rest]
        if np.quantile(self._rim, 0.25) < _SHARP * np.quantile(rest, 0.25):
            return False
        # Where the picture has near-black tones of its own, these are its deepest shadows.
        if np.quantile(rest, _MOST_IN_GAP) < _SHADOW * np.median(rest) and not self._is_round():
            return False
        reaches_the_sides = _sides_of(self._is_rest).mean() >= _LEAST_ON_SIDES
        return bool(reaches_the_sides or self._is_round() or self._cut_even_ground(_EVEN))

    def _is_round(self) -> bool:
        """Whether their border is an ellipse along the axes, as that of a field stop is."""
        from scipy import ndimage

        y, x = np.nonzero(ndimage.binary_dilation(self._is_flat) & ~self._is_flat)
        terms = np.column_stack([y * y, x * x, y, x, np.ones(len(y))])
        weights = np.linalg.svd(terms, full_matrices=False).Vh[-1]
        slopes = np.hypot(2 * weights[0] * y + weights[2], 2 * weights[1] * x + weights[3])
        return bool(np.std(terms @ weights) < _MOST_UNROUND * slopes.mean())

    def _cut_even_ground(self, evenness: float) -> bool:
        lower, middle, upper = np.quantile(self._rim, [0.25, 0.5, 0.75])
        spread = _spread(self._distances[self._is_rest])
        return bool(upper - lower < min(evenness * spread, _APART * middle))

    @cached_property
    def _direction(self) -> complex:
        """The mean of four times their borders' angles, as a complex number of length up to 1."""
        from scipy.ndimage import gaussian_filter

        flat = self._is_flat.astype(np.float32)
        along_y, along_x = (gaussian_filter(flat, 1.2, order) for order in ((1, 0), (0, 1)))
        lengths = np.hypot(along_y, along_x) ** 2
        return complex(np.average(np.exp(4j * np.arctan2(along_y, along_x)), weights=lengths))


def _flat_areas_of(volume: Array, value: Array) -> Iterator[_FlatAreas]:
    """Those of each middle plane that has any."""
    for axis in (1, 2, 3):
        plane = np.moveaxis(volume, axis, 1)[:, volume.shape[axis] // 2]
        shorter, longer = sorted(plane.shape[1:])
        if shorter < _LEAST_SIDES[0] or longer < _LEAST_SIDES[1]:
            continue
        distances = _distances(plane, value)
        if np.mean(distances == 0) > _LEAST_AREA and (areas := _FlatAreas(distances)).exist:
            yield areas


def _ringing_of(distances: Array) -> float:
    """How far pixels may lie from the filling, if a gap parts those from the picture; else 0."""
    others = distances[distances > 0]
    ringing = _RINGING * float(np.median(others)) if len(others) else 0.0
    n_in_gap = np.count_nonzero((others > ringing) & (others < 2 * ringing))
    # A dark ground is noisy throughout, whereas ringing only lines the edges.
    is_mostly_exact = np.count_nonzero(others <= ringing) < np.count_nonzero(distances == 0)
    return ringing if is_mostly_exact and n_in_gap < _MOST_IN_GAP * len(others) else 0.0


def _sides_of(plane: Array) -> Array:
    return np.concatenate([plane[[0, -1]].ravel(), plane[:, [0, -1]].ravel()])


def _spread(values: Array) -> float:
    return float(np.ptp(np.quantile(values, [0.002, 0.998])))


def _distances(pixels: Array, value: Array) -> Array:
    """How far each of (channels, ...) pixels lies from a value, in its furthest channel."""
    distances = np.zeros(pixels.shape[1:], np.float32)
    for channel, level in zip(pixels, value, strict=True):
        np.maximum(distances, np.abs(channel.astype(np.float32) - np.float32(level)), out=distances)
    return distances
