"""Find the areas that were never scanned: missing tiles, a margin, or a rotation's corners.

Such an area has one fill value throughout, and cuts through the recorded image. The black
background around a brain or a masked cell also has one value, but it follows their outline and
belongs to the image. The tests below tell the two apart on the middle planes of an overview. They
work on each pixel's distance from the fill value, and the "rim" is the band of recorded pixels
beside the flat areas.

The overview is a coarse subsample of the whole image. A "field" is a field of view, such as the
bright disc of a microscope.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from napari_segscope.core.grid import add_halo, cut, relative, whole_box
from napari_segscope.core.parameters import Array

# All the limits below were chosen by hand.

# A plane of the overview is tested only if its sides have at least this many pixels.
_MIN_SHORT_SIDE = 8
_MIN_LONG_SIDE = 32
# A flat area counts only if it covers this fraction of the plane.
_MIN_AREA = 0.004
# Flat areas with curved borders must together cover this fraction of the plane.
_MIN_CURVED_AREA = 0.02
# A margin covers at most this fraction of the plane.
_MAX_MARGIN_AREA = 0.4
# At least this fraction of the plane must have been scanned.
_MIN_SCANNED_AREA = 0.05
# In a recorded image, unlike a drawing, at least this fraction of neighbouring pixels differ.
_MIN_VARYING_PAIRS = 0.25
# At most this fraction of the rim may have the fill value.
_MAX_FILL_IN_RIM = 0.05
# The image fades into the flat areas if the rim's median is under this fraction of the image's
# lower quartile. The flat areas are then a background.
_MIN_RIM_LEVEL = 0.25
# In pure noise, neighbouring pixels have a lower correlation than this.
_MIN_CORRELATION = 0.15
# An image shows more than noise if its range exceeds this many median steps between neighbours.
# The range of pure noise is about six such steps.
_MAX_NOISE_RANGE = 9
# Borders are straight if their mean `_direction`, of length 0 to 1, is at least this long.
_MIN_STRAIGHTNESS = 0.8
# Straight borders follow the axes if the imaginary part of `_direction` is under this.
_MAX_TILT = 0.02
# A round border lies within this many pixels of an ellipse, as a standard deviation.
_MAX_ELLIPSE_ERROR = 0.4
# A field of view is one piece that holds this fraction of the scanned pixels.
_MIN_FIELD_FRACTION = 0.8
# The lower quartile of a field of view's rim reaches this fraction of that of the whole field.
_MIN_FIELD_RIM_LEVEL = 0.6
# A field of view covers this fraction of the plane's four sides. A cut-out object covers less.
_MIN_SIDE_COVERAGE = 0.35
# A rim is even background if its interquartile range is under this fraction of the image's range.
_MAX_RIM_RANGE = 0.07
# This fraction applies instead where the fill value is white.
_MAX_RIM_RANGE_BESIDE_WHITE = 0.2
# The interquartile range must also be under this fraction of the rim's median.
_MAX_RIM_VARIATION = 0.4
# Values under this fraction of the image's median are nearly black.
_SHADOW_LEVEL = 0.15
# A phantom, which is a synthetic test image, has at most this many regions.
_MAX_PHANTOM_REGIONS = 5
# A phantom has no background that covers this fraction of its scanned pixels.
_MAX_PHANTOM_BACKGROUND = 0.75
# A region counts if it differs from a threshold by this fraction of the image's range.
_MIN_REGION_CONTRAST = 0.125
# A phantom's coarse detail is under this fraction of its fine detail. White noise has about 1/8.
_MAX_TEXTURE = 0.3
# At full resolution, an unscanned area is at least this many pixels wide.
_MIN_WIDTH = 9
# The narrow tips of an area, and its compression artefacts, reach this many pixels further.
_TIP_REACH = 12
# Lossy compression moves the fill value by up to this fraction of the image's median.
_MAX_RINGING = 0.2
# At most this fraction of the pixels may lie in the gap between the fill value and the image.
_MAX_IN_GAP = 0.02
# The detail of a phantom is split into fine and coarse by Gaussians of these sigmas, in pixels.
_FINE_SIGMA = 1.5
_COARSE_SIGMA = 3
# A phantom's regions are counted at this many evenly spaced thresholds.
_N_THRESHOLDS = 3
# The direction of a border is measured under a Gaussian of this sigma, in pixels.
_DIRECTION_SIGMA = 1.2
# An image's range lies between these quantiles, so that outliers do not stretch it.
_RANGE_QUANTILES = [0.002, 0.998]


@dataclass(frozen=True, eq=False)
class FillValue:
    """The value that fills an image's unscanned areas."""

    value: Array
    """The fill value of each channel."""
    tolerance: float
    """How far lossy compression may have moved the value, next to the recorded pixels."""
    is_blended: bool
    """Whether interpolation may have mixed the value into the outermost recorded pixels."""

    @classmethod
    def found_in(
        cls, overview: Array, value: Array, *, is_black: bool, for_objects: bool
    ) -> Self | None:
        """Return the fill value if any frame has unscanned areas of `value`, and otherwise None.

        `overview` is (channels, frames, Z, Y, X). White may be saturated light, so white areas need
        more evidence than black ones. A method with classes may be meant to find a flat area, so it
        needs more evidence than a method `for_objects`.
        """
        for frame in range(overview.shape[1]):
            # A slab of a brain has straight sides too, so all the planes must agree.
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
    """A lazy mask of the scanned pixels, which is computed for each (frame, z, y, x) box."""

    def __init__(self, pixels: Any, shape: tuple[int, ...], fill_value: FillValue) -> None:
        self._pixels = pixels
        self._whole = whole_box(shape)
        self._fill_value = fill_value

    def __getitem__(self, index: tuple[Any, ...]) -> Array:
        from scipy.ndimage import maximum_filter, minimum_filter

        frame, depth, *sides = index[-4:]
        if not isinstance(frame, slice):
            return np.asarray(self[slice(frame, frame + 1), depth, *sides][0])
        plain = (frame, depth, *(slice(side.start, side.stop) for side in sides))
        around = add_halo(plain, _MIN_WIDTH + _TIP_REACH, self._whole)[2:]
        distances = _distances(cut(self._pixels, frame, depth, *around), self._fill_value.value)
        is_equal = distances <= self._fill_value.tolerance
        # Erode away the narrow areas, and then grow the wide ones back to include their tips.
        cores = minimum_filter(is_equal, _MIN_WIDTH, mode="nearest", axes=(2, 3))
        is_unscanned = maximum_filter(cores, _MIN_WIDTH + 2 * _TIP_REACH, axes=(2, 3))
        # A margin along the sides of the image may be narrower than `_MIN_WIDTH`.
        rows, columns = np.ogrid[around]
        height, width = (side.stop for side in self._whole[2:])
        is_unscanned |= np.minimum(rows, height - 1 - rows) < _MIN_WIDTH
        is_unscanned |= np.minimum(columns, width - 1 - columns) < _MIN_WIDTH
        is_unscanned &= is_equal
        if self._fill_value.is_blended:
            is_unscanned = maximum_filter(is_unscanned, 3, axes=(2, 3))
        steps = (slice(None, None, side.step) for side in sides)
        return ~cut(cut(is_unscanned, *relative(plain[2:], around)), *steps)


class _FlatAreas:
    """The large areas of a plane that hold the fill value."""

    def __init__(self, distances: Array) -> None:
        from scipy import ndimage

        self.tolerance = _ringing_tolerance(distances)
        distances = np.where(distances <= self.tolerance, 0, distances)
        is_equal = distances == 0
        cores = ndimage.minimum_filter(is_equal, 3, mode="nearest")
        whole_lines = is_equal.all(axis=0) | is_equal.all(axis=1, keepdims=True)
        pieces, _ = ndimage.label(ndimage.maximum_filter(cores, 3) | whole_lines)
        shares = np.bincount(pieces.ravel()) / pieces.size
        shares[0] = 0
        self._area_fractions = shares[shares >= _MIN_AREA]
        self._touch_the_sides = set(np.flatnonzero(shares >= _MIN_AREA)) <= set(_sides_of(pieces))
        self._is_flat = (shares >= _MIN_AREA)[pieces]
        self._distances = distances
        self._is_scanned = ~ndimage.maximum_filter(self._is_flat, 3) & np.isfinite(distances)
        self._rim = distances[ndimage.maximum_filter(self._is_flat, 5) & self._is_scanned]

    @property
    def exist(self) -> bool:
        """Whether the plane has any large flat area."""
        return len(self._area_fractions) > 0

    def seem_unscanned(self, *, is_black: bool, for_objects: bool) -> bool:
        """Return whether the areas were never scanned. They hold the image's minimum or maximum.

        `is_black` says that they hold the minimum. `for_objects` says that the method seeks
        objects.
        """
        if not self._cut_through_a_recording(may_be_empty=for_objects):
            return False
        if not is_black:
            is_margin = self.follow_the_axes() and self._touch_the_sides
            return is_margin and self._border_even_background(_MAX_RIM_RANGE_BESIDE_WHITE)
        if abs(self._direction) < _MIN_STRAIGHTNESS and not self._surround_a_field():
            return False
        return for_objects or not self._belong_to_a_phantom()

    def follow_the_axes(self) -> bool:
        """Return whether the areas' borders run along the rows and the columns."""
        direction = self._direction
        return (
            abs(direction) >= _MIN_STRAIGHTNESS and abs(direction.imag) < _MAX_TILT < direction.real
        )

    def _cut_through_a_recording(self, *, may_be_empty: bool) -> bool:
        """Return whether the rest is a recorded image that ends abruptly at the flat areas."""
        are_pairs = self._is_scanned[:, 1:] & self._is_scanned[:, :-1]
        if not len(self._rim) or are_pairs.mean() < _MIN_SCANNED_AREA:
            return False
        left = self._distances[:, :-1][are_pairs]
        right = self._distances[:, 1:][are_pairs]
        # A drawing is made of flat areas.
        if (
            np.mean(left != right) < _MIN_VARYING_PAIRS
            or np.mean(self._rim == 0) > _MAX_FILL_IN_RIM
        ):
            return False
        if np.median(self._rim) < _MIN_RIM_LEVEL * np.quantile(left, 0.25):
            return False
        # If the rest is pure noise, a flat area is the only object, unless it is just a margin.
        is_margin = (
            may_be_empty and self._touch_the_sides and self._area_fractions.sum() < _MAX_MARGIN_AREA
        )
        # The variance of the difference between neighbours is 2 * (1 - correlation) * variance.
        is_correlated = np.var(left - right) < 2 * (1 - _MIN_CORRELATION) * np.var(left)
        has_tails = _robust_range(left) > _MAX_NOISE_RANGE * np.median(np.abs(left - right))
        return bool(is_margin or is_correlated or has_tails)

    def _belong_to_a_phantom(self) -> bool:
        """Return whether the rest is a few uniform regions, as in a synthetic test image."""
        from scipy import ndimage

        smooth = self._blurred(_FINE_SIGMA)
        fine, coarse = (
            np.quantile(np.abs(detail[self._is_scanned]), 0.25)
            for detail in (self._distances - smooth, smooth - self._blurred(_COARSE_SIGMA))
        )
        if coarse > _MAX_TEXTURE * fine:
            return False
        counts = []
        shares = []
        low, high = np.quantile(smooth[self._is_scanned], _RANGE_QUANTILES)
        for level in np.linspace(low, high, _N_THRESHOLDS + 2)[1:-1]:
            # A region counts only if it gets well away from the threshold, which noise does not.
            is_clear = np.abs(smooth - level) > _MIN_REGION_CONTRAST * (high - low)
            sides = (smooth > level) & self._is_scanned, (smooth <= level) & self._is_scanned
            pieces = (ndimage.label(side)[0][side & is_clear] for side in sides)
            counts.append(sum(len(np.unique(each)) for each in pieces))
            shares.append(max(side.sum() for side in sides) / self._is_scanned.sum())
        return bool(
            np.median(counts) <= _MAX_PHANTOM_REGIONS and min(shares) < _MAX_PHANTOM_BACKGROUND
        )

    def _blurred(self, sigma: float) -> Array:
        """Return a Gaussian blur to which only the scanned pixels contribute."""
        from scipy.ndimage import gaussian_filter

        weights = gaussian_filter(self._is_scanned.astype(np.float32), sigma)
        sums = gaussian_filter(np.where(self._is_scanned, self._distances, 0), sigma)
        return np.asarray(sums / weights.clip(1e-6))

    def _surround_a_field(self) -> bool:
        """Return whether the areas surround one field of view, and not the outline of an object."""
        from scipy import ndimage

        sizes = np.bincount(ndimage.label(self._is_scanned)[0].ravel())[1:]
        is_one_field = sizes.max() > _MIN_FIELD_FRACTION * sizes.sum()
        if not (
            is_one_field
            and self._touch_the_sides
            and self._area_fractions.sum() >= _MIN_CURVED_AREA
        ):
            return False
        rest = self._distances[self._is_scanned]
        if np.quantile(self._rim, 0.25) < _MIN_FIELD_RIM_LEVEL * np.quantile(rest, 0.25):
            return False
        # If the image has nearly black pixels of its own, the flat areas are its darkest shadows.
        if (
            np.quantile(rest, _MAX_IN_GAP) < _SHADOW_LEVEL * np.median(rest)
            and not self._is_round()
        ):
            return False
        reaches_the_sides = _sides_of(self._is_scanned).mean() >= _MIN_SIDE_COVERAGE
        return bool(
            reaches_the_sides or self._is_round() or self._border_even_background(_MAX_RIM_RANGE)
        )

    def _is_round(self) -> bool:
        """Return whether the border is an axis-aligned ellipse, like a microscope's field stop."""
        from scipy import ndimage

        y, x = np.nonzero(ndimage.binary_dilation(self._is_flat) & ~self._is_flat)
        # Fit a conic to the border by least squares. A residual over the slope is a distance.
        terms = np.column_stack([y * y, x * x, y, x, np.ones(len(y))])
        weights = np.linalg.svd(terms, full_matrices=False).Vh[-1]
        slopes = np.hypot(2 * weights[0] * y + weights[2], 2 * weights[1] * x + weights[3])
        return bool(np.std(terms @ weights) < _MAX_ELLIPSE_ERROR * slopes.mean())

    def _border_even_background(self, max_relative_range: float) -> bool:
        """Return whether the rim has nearly one value, as where a background was cut off."""
        lower, middle, upper = np.quantile(self._rim, [0.25, 0.5, 0.75])
        spread = _robust_range(self._distances[self._is_scanned])
        return bool(upper - lower < min(max_relative_range * spread, _MAX_RIM_VARIATION * middle))

    @cached_property
    def _direction(self) -> complex:
        """The mean of exp(4i * angle) along the areas' borders.

        The factor 4 makes borders at right angles agree. The length is 1 for straight borders and
        near 0 for curved ones.
        """
        from scipy.ndimage import gaussian_filter

        flat = self._is_flat.astype(np.float32)
        along_y, along_x = (
            gaussian_filter(flat, _DIRECTION_SIGMA, order) for order in ((1, 0), (0, 1))
        )
        lengths = np.hypot(along_y, along_x) ** 2
        return complex(np.average(np.exp(4j * np.arctan2(along_y, along_x)), weights=lengths))


def _flat_areas_of(volume: Array, value: Array) -> Iterator[_FlatAreas]:
    """Yield the flat areas of each middle plane of a volume that has any."""
    for axis in (1, 2, 3):
        plane = np.moveaxis(volume, axis, 1)[:, volume.shape[axis] // 2]
        shorter, longer = sorted(plane.shape[1:])
        if shorter < _MIN_SHORT_SIDE or longer < _MIN_LONG_SIDE:
            continue
        distances = _distances(plane, value)
        if np.mean(distances == 0) > _MIN_AREA:
            areas = _FlatAreas(distances)
            if areas.exist:
                yield areas


def _ringing_tolerance(distances: Array) -> float:
    """Return how far compression artefacts may lie from the fill value.

    The result is 0 unless a gap in the histogram separates the artefacts from the recorded pixels.
    """
    others = distances[distances > 0]
    ringing = _MAX_RINGING * float(np.median(others)) if len(others) else 0.0
    n_in_gap = np.count_nonzero((others > ringing) & (others < 2 * ringing))
    # A dark background is noisy throughout, whereas compression artefacts only line the edges.
    is_mostly_exact = np.count_nonzero(others <= ringing) < np.count_nonzero(distances == 0)
    return ringing if is_mostly_exact and n_in_gap < _MAX_IN_GAP * len(others) else 0.0


def _sides_of(plane: Array) -> Array:
    return np.concatenate([plane[[0, -1]].ravel(), plane[:, [0, -1]].ravel()])


def _robust_range(values: Array) -> float:
    return float(np.ptp(np.quantile(values, _RANGE_QUANTILES)))


def _distances(pixels: Array, value: Array) -> Array:
    """Return each of the (channels, ...) pixels' largest difference from `value` in any channel."""
    distances = np.zeros(pixels.shape[1:], np.float32)
    for channel, level in zip(pixels, value, strict=True):
        np.maximum(distances, np.abs(channel.astype(np.float32) - np.float32(level)), out=distances)
    return distances
