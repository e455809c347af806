"""Prepares a FLAIR for finding lesions.

The scan is cropped to the brain and turned to standard axes. The atlas's maps are read on that
grid. Then the bias field is removed, and the intensities are scaled by the scan's own white matter
and cortex.

The constants were chosen by hand. The model's weights depend on them, so run `tools/fit_lesions.py`
after changing one.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, bounding_box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import Reorientation
from napari_segscope.geometry.scan import spacing_of
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.distance_transform import distance_transform
from napari_segscope.ndimage.resizing import resize
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.anatomy import STRUCTURES, AtlasClass
from napari_segscope.segment.brain.atlas import CENTRE, STEP_MM, ProbabilityMaps, head_atlas
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.voxels import map_chunks, world_points

_WHITE = ("Cerebral-White-Matter", "Cerebellum-White-Matter")
# Each map adds up some of the atlas's structures, and blurs them by so many millimetres.
_MAPS = {
    "white": (_WHITE, 0),
    "cortex": (("Cerebral-Cortex",), 0),
    "near white": ((*_WHITE, "Brain-Stem", "VentralDC"), 4),
    "near nuclei": (("Caudate", "Accumbens-area", "Putamen", "Thalamus", "Pallidum"), 2),
    "near lateral ventricle": (("Lateral-Ventricle", "Inf-Lat-Vent"), 3),
    "near midline ventricle": (("3rd-Ventricle", "4th-Ventricle"), 3),
    "near sulcus": (("CSF",), 3),
    "infratentorial": (
        ("Brain-Stem", "Cerebellum-Cortex", "Cerebellum-White-Matter", "4th-Ventricle"),
        2,
    ),
    "supratentorial": (
        ("Cerebral-Cortex", "Cerebral-White-Matter", "Hippocampus", "Thalamus"),
        2,
    ),
}


# A blur of this many millimetres takes out noise and leaves the smallest lesions.
_DENOISING_MM = 0.6
# The tissues' levels are judged from about this many voxels of the box.
_SAMPLE_SIZE = 400_000
# Nothing depends on distances beyond this many millimetres.
_MAX_DISTANCE_MM = 10.0
# Fewer voxels than this do not show a tissue's level.
_MIN_VOXELS = 20
# Where the atlas gives a tissue at least this chance, the scan mostly shows that tissue.
_SURELY_WHITE = 0.85
_SURELY_CORTEX = 0.5

# The levels below are multiples of the brightness of white matter.
# No lesion is this bright, so a voxel beyond it is a hot pixel, fat or a vessel.
_MAX_BRIGHTNESS = 3.0
# A voxel darker than this holds some CSF.
_DARKEST_TISSUE = 0.8
# A voxel darker than this is mostly CSF.
_SURELY_CSF = 0.5
# The brightest cortex is taken to be at least this, since in the elderly it fades.
_MIN_CORTEX_TOP = 1.2
# The brightest cortex is the quantile that leaves this share above it.
_BRIGHTEST_SHARE = 0.02
# A dark voxel is ventricle where the atlas favours that over a sulcus by this much.
_VENTRICLE_MARGIN = 0.002
# Where a ventricle nearby has at least this probability, any voxel that holds some CSF belongs to
# it.
_LIKELY_VENTRICLE = 0.2
# The mode of white matter is sought within this range, in a histogram of this many bins.
_MODE_RANGE = 0.5, 1.5
_MODE_BINS = 500
# That histogram is smoothed by a Gaussian of this many bins, which is 2.5% of the brightness.
_MODE_SIGMA = 12.5


@dataclass(frozen=True, eq=False)
class BrainBox:
    """A box of the scan's own voxels, whose axes run nearest to right, anterior and superior."""

    reorientation: Reorientation
    """The change from the scan's axes to those of the box."""
    box: Box
    """Where the box lies in the reoriented scan."""
    scan_shape: tuple[int, ...]
    affine: Array
    """The map from an index in the box to world coordinates."""

    @classmethod
    def around(cls, brain: Array, affine: Array) -> Self:
        """Return the smallest box around a mask of the brain."""
        reorientation = Reorientation.between(affine, np.eye(4))
        box = bounding_box(reorientation.array(brain, 0))
        turned = reorientation.affine(affine, brain.shape)
        turned[:, 3] = turned @ [*(side.start for side in box), 1]
        return cls(reorientation, box, brain.shape, turned.round(6))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of voxels along each axis."""
        return box_shape(self.box)

    @property
    def steps(self) -> tuple[float, ...]:
        """The millimetres between voxels along each axis, without a header's rounding errors."""
        return tuple(round(step, 3) for step in spacing_of(self.affine))

    @property
    def voxel_mm3(self) -> float:
        """The volume of a voxel."""
        return float(np.prod(spacing_of(self.affine)))

    def crop(self, volume: Array) -> Array:
        """Return a view of the box in an array on the scan's grid."""
        return self.reorientation.array(volume, 0)[self.box]

    def restore(self, values: Array) -> Array:
        """Return an array on the scan's grid with these values in the box, and 0 around it."""
        volume = np.zeros(self.scan_shape, values.dtype)
        self.crop(volume)[...] = values
        return volume

    def world_points(self, flat: Array) -> Array:
        """Return the (N, 3) float32 world coordinates of the voxels with these flat indices."""
        return world_points(self.affine, np.unravel_index(flat, self.shape))

    def to_scan(self, indices: Array) -> Array:
        """Convert (3, N) indices in the box to indices in the scan."""
        axes, signs = self.reorientation.moves.astype(int).T
        turned = (indices + self._corner)[axes]
        return np.asarray(np.where(signs[:, None] > 0, turned, self._last - turned))

    def from_scan(self, indices: Array) -> Array:
        """Convert (3, N) indices in the scan to indices in the box, which may lie beyond it."""
        flipped = np.where(self.reorientation.moves[:, 1:] > 0, indices, self._last - indices)
        return np.asarray(flipped[self.reorientation.origins] - self._corner)

    @property
    def _corner(self) -> Array:
        return np.array([[side.start] for side in self.box])

    @property
    def _last(self) -> Array:
        return np.array([[length - 1] for length in self.scan_shape])


@cache
def _atlas_maps() -> ProbabilityMaps:
    """Return the sums and blurs of the atlas's structures that `_MAPS` lists."""
    names = [each.name for each in STRUCTURES]
    structure_maps = dict(zip(names, head_atlas().maps[AtlasClass.CSF :], strict=True))
    maps = []
    for structures, blur_mm in _MAPS.values():
        total = np.sum([structure_maps[name] for name in structures], axis=0, dtype=np.float32)
        blurred = gaussian_blur(np.ascontiguousarray(total), (STEP_MM,) * 3, blur_mm)
        maps.append(np.rint(blurred).astype(np.uint8))
    return ProbabilityMaps(np.stack(maps, axis=-1))


class AtlasMaps:
    """The atlas's priors and the bias field over a `BrainBox`, as smooth float32 maps.

    The maps are kept on a grid as coarse as the atlas's own.
    """

    def __init__(self, box: BrainBox, alignment: Alignment) -> None:
        self._fine_shape = box.shape
        extents = np.multiply(box.shape, box.steps)
        self.shape = tuple(np.minimum(np.ceil(extents / STEP_MM), box.shape).astype(int).tolist())
        self.steps = tuple((extents / self.shape).tolist())
        sides = np.divide(box.shape, self.shape)[:, None]

        def read(part: slice) -> Array:
            cells = np.unravel_index(np.arange(*part.indices(count)), self.shape)
            places = alignment.warp(world_points(box.affine, (np.array(cells) + 0.5) * sides - 0.5))
            to_midline = np.abs(places[:, 0] - np.float32(CENTRE[0])) * STEP_MM
            return np.vstack([_atlas_maps().at(places).T, alignment.gain(places), to_midline])

        # The cached maps are made here, since their blurs cannot run inside the threads below.
        _atlas_maps()
        count = int(np.prod(self.shape))
        maps = np.hstack(map_chunks(read, count)).reshape(-1, *self.shape)
        self.coarse = dict(zip([*_MAPS, "gain", "mm to midline"], maps, strict=True))

    def __getitem__(self, name: str) -> Array:
        """Return one map on the grid of the box. The caller must not change it."""
        return self.enlarged(self.coarse[name])

    def enlarged(self, coarse: Array) -> Array:
        """Resize any map of the coarse grid to the grid of the box."""
        return resize(coarse, self._fine_shape)


@dataclass(frozen=True, eq=False)
class NormalisedFlair:
    """The brain in one FLAIR. Every array has the shape of the box."""

    box: BrainBox
    atlas: AtlasMaps
    inside: Array
    """The mask of the voxels that lie in the brain and are finite."""
    brightness: Array
    """The lightly blurred float32 intensity: 1 in normal white matter, and 0 outside the brain."""
    unit: float
    """How far the brightest cortex lies above white matter. It is the unit of all contrasts."""

    @classmethod
    def of(cls, volume: Array, brain: Array, affine: Array, head: Head) -> Self:
        """Normalise a volume, given the mask of its brain and the atlas that was fitted to it."""
        box = BrainBox.around(brain, affine)
        atlas = AtlasMaps(box, head.alignment)
        in_brain = np.ascontiguousarray(box.crop(brain))
        given = np.ascontiguousarray(box.crop(volume))
        inside = in_brain & np.isfinite(given)
        values = np.where(inside, head.downsampled.scaled(given), np.float32(0))
        values /= atlas["gain"]

        is_white = inside & (atlas["white"] > _SURELY_WHITE)
        values /= np.median(_sample(values, is_white & (values > 0)))
        _repair(values, (values > _MAX_BRIGHTNESS) | (in_brain & ~inside))
        gaussian_blur(values, box.steps, _DENOISING_MM)
        values /= _mode(_sample(values, is_white))

        is_cortex = (atlas["cortex"] > _SURELY_CORTEX) & (values > _DARKEST_TISSUE)
        top = np.quantile(_sample(values, is_cortex), 1 - _BRIGHTEST_SHARE)
        return cls(box, atlas, inside, values, max(float(top), _MIN_CORTEX_TOP) - 1)

    @cached_property
    def is_dark(self) -> Array:
        """Which voxels hold some CSF, or lie outside the brain."""
        return np.asarray(self.brightness < _DARKEST_TISSUE)

    @cached_property
    def to_ventricle(self) -> Array:
        """The millimetres to the CSF of the lateral ventricles."""
        maps = self.atlas.coarse
        other_csf = maps["near sulcus"] + maps["near midline ventricle"]
        preference = self.atlas.enlarged(maps["near lateral ventricle"] - other_csf)
        # Noise and iron darken tissue too, so where a ventricle is unlikely it must be darker.
        likelihood = np.minimum(maps["near lateral ventricle"] / _LIKELY_VENTRICLE, 1)
        limit = _SURELY_CSF + (_DARKEST_TISSUE - _SURELY_CSF) * likelihood
        is_csf = self.inside & (self.brightness < self.atlas.enlarged(limit))
        return self.distance_to(is_csf & (preference > _VENTRICLE_MARGIN))

    @cached_property
    def to_sulcus(self) -> Array:
        """The millimetres to the CSF around the brain."""
        maps = self.atlas.coarse
        ventricles = maps["near lateral ventricle"] + maps["near midline ventricle"]
        preference = self.atlas.enlarged(ventricles - maps["near sulcus"])
        return self.distance_to(self.is_dark & (preference <= _VENTRICLE_MARGIN))

    def distance_to(self, region: Array) -> Array:
        """Return the millimetres from each voxel to a region, up to a limit."""
        return distance_transform((~region).astype(np.float32), self.box.steps, _MAX_DISTANCE_MM)


def _sample(values: Array, where: Array) -> Array:
    """Return evenly spread values from within a mask, and refuse a mask that has too few."""
    every = max(values.size // _SAMPLE_SIZE, 1)
    sample = values[where][::every]
    if len(sample) < _MIN_VOXELS:
        raise SegscopeError(
            "The scan, or its mask, shows too little white matter and cortex to judge lesions "
            "against; give a FLAIR of the whole brain."
        )
    return np.asarray(sample)


def _mode(white: Array) -> np.float32:
    """Return the commonest of values near 1. Many lesions raise the median, but not the mode."""
    counts, edges = np.histogram(white, _MODE_BINS, _MODE_RANGE)
    return np.float32(edges[ndimage.gaussian_filter1d(counts.astype(float), _MODE_SIGMA).argmax()])


def _repair(values: Array, is_spoilt: Array) -> None:
    """Give each spoilt voxel the median of its six neighbours, clipped to `_MAX_BRIGHTNESS`."""
    voxels = np.array(np.unravel_index(np.flatnonzero(is_spoilt), values.shape))
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    around = [np.ravel_multi_index(voxels + step[:, None], values.shape, "clip") for step in steps]
    values[*voxels] = np.minimum(np.median(values.take(around), axis=0), _MAX_BRIGHTNESS)
