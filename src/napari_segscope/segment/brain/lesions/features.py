"""The bright spots of a FLAIR, and what tells a lesion from cortex, lining and noise.

Every local maximum of the brightness is a peak, and each bright voxel belongs to the peak that it
leads uphill to. Contrasts are in the scan's own `unit`, so that they mean the same on any scanner.

One unit is the difference between white matter and the brightest cortex. The "lining" is the thin
bright layer along healthy ventricles. A "shell" is a set of voxels at one distance from a peak.

The constants were chosen by hand. The model's weights depend on them, so run `tools/fit_lesions.py`
after changing one.
"""

from functools import cached_property
from itertools import product

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.resizing import resize
from napari_segscope.ndimage.watershed import WatershedBasins
from napari_segscope.segment.brain.lesions.normalised_flair import AtlasMaps, NormalisedFlair

# A candidate lies at least this many units above white matter.
_FAINTEST = 0.27
# A candidate lies where the atlas gives white matter or nuclei nearby at least this chance.
_MIN_PRIOR = 0.2
# Normal tissue lies at most this many units above white matter.
_BRIGHTEST_NORMAL = 0.8
# A voxel within this many units of white matter looks like white matter.
_LIKE_WHITE = 0.4
# Normal tissue is averaged over these distances, in millimetres, for a voxel's background.
_BACKGROUND_MM = 3.0
_WHITE_BACKGROUND_MM = 8.0
# A peak's surroundings are read on two shells with these radii.
_INNER_SHELL_MM = 2.5
_OUTER_SHELL_MM = 4.0
# The ventricles' lining is this many millimetres thick, and its brightness is this quantile.
_LINING_MM = 2.4
_LINING_QUANTILE = 0.75
# The features for a sulcus and for the midline fade over these distances.
_SULCUS_MM = 2.0
_MIDLINE_MM = 4.0
# This holds one of each pair of opposite directions to a voxel's 26 neighbours.
_DIRECTIONS = np.array([each for each in product((-1, 0, 1), repeat=3) if each > (0, 0, 0)])
# A peak's isolation is its contrast with this quantile of the outer shell.
_ISOLATION_QUANTILE = 0.8
# This quantile of the inner shell stands for a peak's darkest neighbours.
_DARK_QUANTILE = 0.15
# Levels are clipped to lie between these numbers of units above white matter.
_LEVEL_RANGE = -1.2, 2.5
# A local mean gives this weight to the brightness of white matter, so that it is defined
# everywhere.
_FALLBACK_WEIGHT = np.float32(1e-3)
_MM_PER_CM = 10


class Candidates:
    """The voxels that are bright enough to be lesion, as flat indices into the box."""

    def __init__(self, flair: NormalisedFlair) -> None:
        self.flair = flair
        self.brightness = _without_lining(flair)
        maps = flair.atlas.coarse
        self._prior = flair.atlas.enlarged(maps["near white"] + maps["near nuclei"])
        is_bright = self.brightness > 1 + _FAINTEST * flair.unit
        is_candidate = is_bright & flair.inside & (self._prior > _MIN_PRIOR)
        basins = WatershedBasins.of(self.brightness * is_candidate)

        self.voxels = np.flatnonzero(is_candidate)
        self.peak_of = basins.labels.take(self.voxels) - 1
        """For each of the voxels, the index of its peak among `peaks`."""
        is_top = self.brightness.take(self.voxels) == basins.tops[self.peak_of]
        self.peaks = np.zeros(len(basins.tops), np.intp)
        self.peaks[self.peak_of[is_top]] = self.voxels[is_top]

    @cached_property
    def background(self) -> Array:
        """The mean brightness of the normal tissue around each voxel of the box."""
        return self._local_mean(self._is_normal, _BACKGROUND_MM)

    def peak_features(self) -> dict[str, Array]:
        """Return the features that tell whether each of `peaks` lies in a lesion."""
        flair = self.flair
        peaks = self.peaks
        height = self.brightness.take(peaks)
        inner = self._shell(_INNER_SHELL_MM)
        outer = self._shell(_OUTER_SHELL_MM)
        white = flair.atlas["white"]
        local_white = self._local_mean(self._is_normal * white**2, _WHITE_BACKGROUND_MM)
        bright_outer = np.quantile(np.concatenate(outer), _ISOLATION_QUANTILE, axis=0)
        dark_inner = np.quantile(np.concatenate(inner), _DARK_QUANTILE, axis=0)
        return {
            "contrast": self._log_contrast(height, self.background.take(peaks)),
            # Cortex is a sheet, so some of the shell around it is as bright as it is.
            "isolation": self._contrast(height, bright_outer),
            # Noise and thin linings end within the inner shell, on both sides of some line.
            "thickness": self._level(inner.max(axis=0).min(axis=0)),
            "darkest neighbours": self._level(dark_inner),
            "white surroundings": (np.abs(self._level(outer)) < _LIKE_WHITE).mean(axis=(0, 1)),
            "local white matter": self._level(local_white.take(peaks)),
            "near a sulcus": np.exp(-flair.to_sulcus.take(peaks) / _SULCUS_MM),
            "atlas white": white.take(peaks),
            "atlas white or nuclei": np.minimum(self._prior.take(peaks), 1),
            # A healthy head has bright caps at the tips of the ventricles' horns.
            "beyond a horn": _beyond_a_horn(flair.atlas).take(peaks),
        }

    def voxel_features(self, peak_probabilities: Array) -> dict[str, Array]:
        """Return the features of each of `voxels`, given the probability of each peak."""
        flair = self.flair
        values = self.brightness.take(self.voxels)
        share_of_peak = (values - 1) / (self.brightness.take(self.peaks)[self.peak_of] - 1)
        to_midline = flair.atlas["mm to midline"].take(self.voxels)
        return {
            "share of a likely peak": share_of_peak * peak_probabilities[self.peak_of],
            "contrast": self._contrast(values, self.background.take(self.voxels)),
            "atlas white nearby": flair.atlas["near white"].take(self.voxels),
            "near the midline": np.exp(-0.5 * (to_midline / _MIDLINE_MM) ** 2),
        }

    def _level(self, values: Array) -> Array:
        """Return the units above white matter, clipped so that extremes do not dominate."""
        return np.asarray(np.clip((values - 1) / self.flair.unit, *_LEVEL_RANGE))

    def _log_contrast(self, values: Array, against: Array) -> Array:
        """Return a contrast without a ceiling, so that a very bright spot counts anywhere."""
        return np.asarray(np.log(np.maximum(values - against, 0) / self.flair.unit + _FAINTEST))

    def _contrast(self, values: Array, against: Array) -> Array:
        """Return a contrast that levels off at about one unit."""
        return np.asarray(np.tanh((values - against) / self.flair.unit))

    @cached_property
    def _is_normal(self) -> Array:
        flair = self.flair
        return np.asarray(~flair.is_dark & (self.brightness < 1 + _BRIGHTEST_NORMAL * flair.unit))

    def _local_mean(self, weights: Array, blur_mm: float) -> Array:
        """Return a weighted Gaussian mean of the brightness, which is 1 where all weights are 0."""
        atlas = self.flair.atlas
        total, weight = (
            gaussian_blur(resize(each, atlas.shape).copy(), atlas.steps, blur_mm) + _FALLBACK_WEIGHT
            for each in (self.brightness * weights, weights)
        )
        return atlas.enlarged(total / weight)

    def _shell(self, radius_mm: float) -> Array:
        """Return the (2, lines, peaks) brightness at both ends of lines through each peak."""
        brightness = self.brightness
        steps = np.array(self.flair.box.steps)
        directions = _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1, keepdims=True)
        offsets = np.rint(directions * max(radius_mm, steps.min()) / steps).astype(int)
        # Across thick slices, an offset rounds to the peak's own slice, which is too near to be of
        # use.
        offsets = np.unique(
            offsets[np.linalg.norm(offsets * steps, axis=1) > radius_mm / 2], axis=0
        )
        centres = np.array(np.unravel_index(self.peaks, brightness.shape))
        ends = centres[:, None, None] + np.stack([offsets.T, -offsets.T], axis=1)[..., None]
        return np.asarray(brightness.take(np.ravel_multi_index(ends, brightness.shape, "clip")))


def _beyond_a_horn(atlas: AtlasMaps) -> Array:
    """Return how much faster the atlas's lateral ventricles fade forwards or back than sideways.

    The slopes are per centimetre. The square root lets the map's faint outskirts count.
    """
    nearness = np.sqrt(atlas.coarse["near lateral ventricle"])
    sideways, lengthwise = (
        np.abs(ndimage.correlate1d(nearness, [-1, 0, 1], axis))
        / (2 * atlas.steps[axis] / _MM_PER_CM)
        for axis in (0, 1)
    )
    return atlas.enlarged(np.maximum(lengthwise - sideways, 0))


def _without_lining(flair: NormalisedFlair) -> Array:
    """Return the brightness minus the usual excess of the ventricles' lining in this scan.

    A healthy lining is as bright as a lesion on some scanners, and does not show on others.
    """
    brightness = flair.brightness.copy()
    near = np.flatnonzero((flair.to_ventricle > 0) & (flair.to_ventricle < 3 * _LINING_MM))
    distances = flair.to_ventricle.take(near)
    values = brightness.take(near)
    lining = values[distances < _LINING_MM]
    if lining.size:
        excess = max(np.quantile(lining, _LINING_QUANTILE) - 1, 0)
        lowered = values - excess * np.exp(-0.5 * (distances / _LINING_MM) ** 2)
        brightness.put(near, np.maximum(lowered, np.minimum(values, 1)))
    return brightness
