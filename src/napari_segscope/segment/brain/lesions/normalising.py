"""A FLAIR without its bias field, on a scale set by its own white matter and cortex."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.lesions.atlas_maps import AtlasMaps
from napari_segscope.segment.brain.lesions.brain_box import BrainBox

# A blur of this many millimetres takes out noise and leaves the smallest lesions.
_DENOISING_MM = 0.6
# The tissues' levels are judged from about this many voxels of the box.
_SAMPLE_SIZE = 400_000
# Nothing depends on distances beyond this many millimetres.
_FARTHEST_MM = 10.0
# Fewer voxels than this do not show a tissue's level.
_FEWEST_VOXELS = 20
# Where the atlas gives a tissue at least this chance, the scan mostly shows that tissue.
_SURELY_WHITE = 0.85
_SURELY_CORTEX = 0.5

# The levels below are multiples of the brightness of white matter.
# No lesion is this bright, so a voxel beyond it is a hot pixel, fat or a vessel.
_HOTTEST = 3.0
# A voxel darker than this holds some CSF.
_DARKEST_TISSUE = 0.8
# A voxel darker than this is mostly CSF.
_SURELY_CSF = 0.5
# The brightest cortex is taken to be at least this, since in the elderly it fades.
_LEAST_CORTEX_TOP = 1.2
# The brightest cortex is the quantile that leaves this share above it.
_BRIGHTEST_SHARE = 0.02
# A dark voxel is ventricle where the atlas favours that over a sulcus by this much.
_VENTRICLE_MARGIN = 0.002
# From this chance of a ventricle nearby on, any voxel that holds some CSF is part of it.
_LIKELY_VENTRICLE = 0.2


@dataclass(frozen=True, eq=False)
class NormalisedFlair:
    """The brain in one FLAIR. Every array has the shape of the box."""

    box: BrainBox
    atlas: AtlasMaps
    inside: Array
    """In the brain, and finite."""
    brightness: Array
    """float32, lightly blurred: 1 in normal white matter, and 0 outside the brain."""
    unit: float
    """How far the brightest cortex lies above white matter. Contrasts are measured in this."""

    @classmethod
    def of(cls, volume: Array, brain: Array, affine: Array, head: Head) -> Self:
        """Of a volume, the mask of its brain, and the atlas that was fitted to it."""
        box = BrainBox.around(brain, affine)
        atlas = AtlasMaps(box, head.alignment)
        in_brain = np.ascontiguousarray(box.crop(brain))
        given = np.ascontiguousarray(box.crop(volume))
        inside = in_brain & np.isfinite(given)
        values = np.where(inside, head.overview.scaled(given), np.float32(0))
        values /= atlas["gain"]

        is_white = inside & (atlas["white"] > _SURELY_WHITE)
        values /= np.median(_sample(values, is_white & (values > 0)))
        _repair(values, (values > _HOTTEST) | (in_brain & ~inside))
        gaussian_blur(values, box.steps, _DENOISING_MM)
        values /= _mode(_sample(values, is_white))

        is_cortex = (atlas["cortex"] > _SURELY_CORTEX) & (values > _DARKEST_TISSUE)
        top = np.quantile(_sample(values, is_cortex), 1 - _BRIGHTEST_SHARE)
        return cls(box, atlas, inside, values, max(float(top), _LEAST_CORTEX_TOP) - 1)

    @cached_property
    def is_dark(self) -> Array:
        """Which voxels hold some CSF, or lie outside the brain."""
        return np.asarray(self.brightness < _DARKEST_TISSUE)

    @cached_property
    def to_ventricle(self) -> Array:
        """The millimetres to the CSF of the lateral ventricles."""
        maps = self.atlas.coarse
        other_csf = maps["near sulcus"] + maps["near midline ventricle"]
        favour = self.atlas.enlarged(maps["near lateral ventricle"] - other_csf)
        # Noise and iron darken tissue too, so where a ventricle is unlikely it must be darker.
        likelihood = np.minimum(maps["near lateral ventricle"] / _LIKELY_VENTRICLE, 1)
        limit = _SURELY_CSF + (_DARKEST_TISSUE - _SURELY_CSF) * likelihood
        is_csf = self.inside & (self.brightness < self.atlas.enlarged(limit))
        return self.distance_to(is_csf & (favour > _VENTRICLE_MARGIN))

    @cached_property
    def to_sulcus(self) -> Array:
        """The millimetres to the CSF around the brain."""
        maps = self.atlas.coarse
        ventricles = maps["near lateral ventricle"] + maps["near midline ventricle"]
        favour = self.atlas.enlarged(ventricles - maps["near sulcus"])
        return self.distance_to(self.is_dark & (favour <= _VENTRICLE_MARGIN))

    def distance_to(self, region: Array) -> Array:
        """The millimetres from each voxel to the nearest one of a region, up to a limit."""
        return distance_transform((~region).astype(np.float32), self.box.steps, _FARTHEST_MM)


def _sample(values: Array, where: Array) -> Array:
    """Evenly spread values of a tissue."""
    every = max(values.size // _SAMPLE_SIZE, 1)
    sample = values[where][::every]
    if len(sample) < _FEWEST_VOXELS:
        raise SegscopeError(
            "The scan, or its mask, shows too little white matter and cortex to judge lesions "
            "against; give a FLAIR of the whole brain."
        )
    return np.asarray(sample)


def _mode(white: Array) -> np.float32:
    """The commonest of values near 1. Unlike their median, a heavy load does not raise it."""
    counts, edges = np.histogram(white, 500, (0.5, 1.5))
    # The histogram is smoothed by 2.5% of the white matter's brightness.
    return np.float32(edges[ndimage.gaussian_filter1d(counts.astype(float), 12.5).argmax()])


def _repair(values: Array, is_spoilt: Array) -> None:
    """Give each spoilt voxel the median of its six neighbours, as far as tissue is that bright."""
    voxels = np.array(np.unravel_index(np.flatnonzero(is_spoilt), values.shape))
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    around = [np.ravel_multi_index(voxels + step[:, None], values.shape, "clip") for step in steps]
    values[*voxels] = np.minimum(np.median(values.take(around), axis=0), _HOTTEST)
