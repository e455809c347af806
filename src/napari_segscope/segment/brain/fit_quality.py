"""Judges a fit of the atlas: whether the scan shows a head, and what kind of scan it is.

Registration settles on some result for any volume, even a knee. So the scan's intensities are
measured where the atlas is sure of a tissue, and compared with those of real heads. They also give
the MR contrast, and tell anatomical MR from CT and from echo-planar scans.

A "level" is a median brightness, so the brain's level is the median over the brain's voxels. A
"stripped" scan is one from which the skull and the scalp have been removed. `AtlasFitQuality.of`
takes all measurements, and keeps those that identify the MR sequence in `SequenceSigns`.

The limits were chosen by hand. Where values were measured on scans, the comments give them.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.anatomy import GREY, INSIDE, PARENCHYMA, WHITE, AtlasClass
from napari_segscope.segment.brain.atlas import Atlas
from napari_segscope.segment.brain.downsampled_scan import DownsampledScan
from napari_segscope.segment.brain.voxels import Voxels
from napari_segscope.segment.brain.warp import Warp

# CSF is at least this many times as bright as grey matter in a T2 scan, and less so in a PD scan.
MIN_T2_CSF_RATIO = 1.3
# A FLAIR of an old brain can have white matter brighter than grey, as a T1 has. The two are told
# apart by where grey matter lies on a scale from white matter (0) to CSF (1). In a FLAIR it lies
# under `FLAIR_GREY_LIMIT - FLAIR_GREY_SLOPE * csf / white`.
FLAIR_GREY_LIMIT = 0.24
FLAIR_GREY_SLOPE = 0.6

# Bone is at most 0.9 times as bright as brain in MR, even with marrow and contrast agent.
MIN_CT_BONE_RATIO = 1.2
# As a share of the brain's level, grey and white matter differ by more than this in a perfusion
# map, and by under 0.2 in a FLAIR.
MIN_PERFUSION_GREY_WHITE = 0.3
# Grey and white matter differ by 2.4 standard deviations or more in anatomical T2 scans, and by 1.7
# or less in echo-planar scans.
MIN_ANATOMICAL_SEPARATION = 2.0
# These are limits on the scalp's 90th percentile divided by the brain's level. Echo-planar scans
# suppress fat and muscle, so they show less scalp than a T2 scan does, and often almost none.
MIN_T2_SCALP_RATIO = 1.5
MAX_FAINT_SCALP_RATIO = 0.45
MAX_STRIPPED_SCALP_RATIO = 0.02

# These bands of spatial frequency are in cycles per millimetre. Voxels of 1.8 mm cannot hold detail
# in the fine band, and the coarse band serves for comparison.
FINE_BAND = (0.28, 0.34)
COARSE_BAND = (0.10, 0.16)
# The power in the fine band divided by that in the coarse band exceeds this in most anatomical
# scans. It is lower in coarse scans that were interpolated to small voxels.
MIN_FINE_POWER = 0.03
# The power is measured in a cube of this side around the brain's centre, on about this many lines
# along each of its sides.
DETAIL_BOX_MM = 90
LINES_PER_SIDE = 12

_ADVICE = "Use a T1, T2 or FLAIR; brain_mask, and tissue with atlas=False, still work on this scan."


# A slab through a head has at least these extents, in rising order.
_MIN_EXTENTS_MM = (20, 90, 90)
# A scan that is longer than this shows a body.
_MAX_EXTENT_MM = 700
# The fit is judged on this many voxels.
_SAMPLE_SIZE = 200_000
# A region with fewer sampled voxels than this counts as absent.
_MIN_REGION_VOXELS = 30
# Only voxels within this distance of the skull's inside are used.
_REACH_MM = 14
# A voxel belongs to a region if the region's atlas classes have more than this probability there.
_SURE_REGIONS = {
    "brain": (PARENCHYMA, 0.8),
    "grey": (GREY, 0.7),
    "white": (WHITE, 0.85),
    "cortex": (slice(AtlasClass.CORTEX, AtlasClass.CEREBELLAR_CORTEX), 0.6),
    "cerebellum": (slice(AtlasClass.CEREBELLAR_CORTEX, AtlasClass.LIMBIC), 0.8),
    "limbic": (slice(AtlasClass.LIMBIC, AtlasClass.CAUDATE), 0.7),
    "bone": (slice(AtlasClass.BONE, AtlasClass.MARROW), 0.5),
    "scalp": (slice(AtlasClass.SOFT_TISSUE, AtlasClass.SKIN), 0.6),
    "inside": (INSIDE, 0.9),
}
# Along any axis, a head's size over the atlas's lies within this range.
_STRETCH_RANGE = (0.78, 1.28)
# `AtlasFitQuality.information` must reach this many nats per voxel. Real heads give 0.16 to 0.45. A
# knee, or a head with its axes mixed up, gives under 0.06.
_MIN_INFORMATION = 0.11
# A fit with less information than this, in nats per voxel, is poor for its contrast.
USUAL_INFORMATION = {"T1": 0.2, "T2": 0.2, "PD": 0.14, "FLAIR": 0.13}
# A brain's unevenness is its interquartile range divided by its median. A brain counts as even
# under the first value in a stripped scan, and under the second in a whole head.
_MAX_STRIPPED_UNEVENNESS = 0.1
_MAX_UNEVENNESS = 0.35
# An even brain fills a skull if the share of bone that is unlike brain exceeds its unevenness by
# this much.
_MIN_SKULL_SHARE = 0.6
# A voxel is unlike brain if it differs from the brain's level by this share of that level.
_MIN_BONE_DIFFERENCE = 0.3
# To be told apart, grey and white matter must differ by this share of the brain's level.
_MIN_GREY_WHITE = 0.07
# They must also differ by this many standard deviations. A T1 of a shrunken brain scatters widely,
# but is still clear.
_MIN_SEPARATION = {"T1": 0.95, "T2": 1.1, "PD": 1.1, "FLAIR": 1.1}
# CSF must lie beyond both tissues by this share of the brain's level.
_MIN_CSF_CONTRAST = 0.04
# A voxel of the downsampled scan is empty if its value is under this.
_EMPTY = 0.04
# However generously a brain was stripped, at least twice this share of its skull is empty.
_MIN_EMPTY_SKULL = 0.05
# The user is told if more than this share of the brain lies beyond the scan.
_MAX_UNSEEN = 0.01
# This is the interquartile range of a normal distribution, in standard deviations.
_IQR_PER_SD = 1.35
# This quantile of the scalp's values stands for its bright fat.
_SCALP_QUANTILE = 0.9
# This is added to each prior in `_information`, so that no voxel is impossible.
_PRIOR_FLOOR = 1e-3


def contrast_of(csf: float, grey: float, white: float) -> str:
    """Return T1, T2, PD or FLAIR, from the tissues' grey levels."""
    if csf >= white:
        return "T2" if csf > MIN_T2_CSF_RATIO * grey else "PD"
    towards_csf = (white - grey) / (white - csf)
    limit = FLAIR_GREY_LIMIT - FLAIR_GREY_SLOPE * csf / white
    return "FLAIR" if towards_csf < limit else "T1"


@dataclass(frozen=True)
class SequenceSigns:
    """The measurements that tell anatomical MR from the other series of a study."""

    contrast: str
    grey_white: float
    """The difference between grey and white matter, as a share of the brain's level."""
    separation: float
    """The same difference, in their standard deviations."""
    bone: float
    """The skull's level divided by the brain's."""
    scalp: float
    """The scalp's 90th percentile divided by the brain's level."""
    has_fine_detail: bool

    @property
    def objection(self) -> str | None:
        """The reason why the scan is not anatomical MR, with advice, or None if it is."""
        if self.bone > MIN_CT_BONE_RATIO:
            return f"This looks like a CT, since its skull is brighter than its brain. {_ADVICE}"
        if self._is_echo_planar:
            return (
                "This looks like a functional, diffusion or perfusion scan, not an anatomical one: "
                f"it is too coarse and too distorted to measure a brain in. {_ADVICE}"
            )
        return None

    @property
    def _is_echo_planar(self) -> bool:
        """Whether the scan is coarse and has one more sign of an echo-planar sequence.

        Coarseness alone is no sign, since anatomical scans are often shrunk to 2 mm.
        """
        if self.has_fine_detail:
            return False
        is_clear = self.separation >= MIN_ANATOMICAL_SEPARATION
        has_faint_scalp = MAX_STRIPPED_SCALP_RATIO < self.scalp < MAX_FAINT_SCALP_RATIO
        if self.contrast == "T1":
            return has_faint_scalp and not is_clear
        if self.contrast == "FLAIR":
            return has_faint_scalp or self.grey_white > MIN_PERFUSION_GREY_WHITE
        return has_faint_scalp or not (is_clear or self.scalp >= MIN_T2_SCALP_RATIO)


def has_fine_detail(volume: Array, spacing: Array, centre: Array) -> bool:
    """Tell whether a scan resolves under 1.8 mm along some axis, around the index `centre`.

    The voxel size does not tell, since scanners interpolate their coarse series.
    """
    reach = DETAIL_BOX_MM / 2 / spacing
    starts = np.clip(centre - reach, 0, np.subtract(volume.shape, 1)).astype(int)
    stops = np.clip(centre + reach, starts + 1, volume.shape).astype(int)
    box = lazy.read_box(volume, tuple(map(slice, starts.tolist(), stops.tolist())))
    # An axis can hold the fine band only if that lies under its Nyquist frequency.
    fine_axes = np.flatnonzero(spacing * FINE_BAND[1] < 0.5)
    return any(_has_fine_power(np.moveaxis(box, axis, -1), spacing[axis]) for axis in fine_axes)


def _has_fine_power(box: Array, step: float) -> bool:
    """Test the power spectrum along the last axis, whose voxels are `step` millimetres apart."""
    strides = [max(length // LINES_PER_SIDE, 1) for length in box.shape[:2]]
    lines = box[:: strides[0], :: strides[1]].astype(float)
    lines = lines[np.isfinite(lines).all(axis=-1)]
    if not len(lines):
        return True
    length = lines.shape[1]
    tapered = (lines - lines.mean(axis=1, keepdims=True)) * np.hanning(length)
    power = np.abs(np.fft.rfft(tapered)) ** 2
    frequencies = np.fft.rfftfreq(length, step)
    band_power = partial(_mean_in_band, frequencies, power.mean(axis=0))
    return band_power(FINE_BAND) >= MIN_FINE_POWER * band_power(COARSE_BAND)


def _mean_in_band(frequencies: Array, power: Array, band: tuple[float, float]) -> float:
    return float(np.interp(np.linspace(*band), frequencies, power).mean())


def could_hold_a_head(shape: tuple[int, ...], affine: Array) -> bool:
    """Tell whether a grid is as large as a slab through a head, and far smaller than a body."""
    extents = np.sort(np.linalg.norm(affine[:3, :3], axis=0) * shape)
    return bool((extents >= _MIN_EXTENTS_MM).all() and extents[-1] <= _MAX_EXTENT_MM)


@dataclass(frozen=True)
class AtlasFitQuality:
    """What a scan shows where the atlas is sure. Contrasts are shares of the brain's level."""

    information: float
    """The gain in log-likelihood inside the skull over a prior that is the same everywhere.

    It is in nats per voxel.
    """
    signs: SequenceSigns
    is_grey_brighter: bool
    csf: float
    """How far CSF lies beyond grey and white matter, minus what noise would give."""
    is_stripped: bool
    is_uniform: bool
    """Whether most of the brain has one and the same value."""
    unseen: float
    """The share of the brain that lies beyond the scan."""

    @classmethod
    def of(
        cls,
        downsampled: DownsampledScan,
        alignment: Alignment,
        atlas: Atlas,
        *,
        has_fine_detail: bool,
    ) -> Self | None:
        """Measure a fit. Return None if neither the brain nor the skull is as the atlas expects."""
        regions = _sure_regions(downsampled, alignment, atlas)
        if (
            min(len(regions[name]) for name in ("brain", "grey", "white", "bone"))
            < _MIN_REGION_VOXELS
        ):
            return None
        level, brain_iqr = _median_and_iqr(regions["brain"])
        information = _information(regions["priors"], regions["densities"])
        lacks_scalp = _empty_share(regions["scalp values"]) > 0.5
        empty_skull_share = _empty_share(regions["bone values"])
        # The atlas has taken the scalp for cortex, as it may in a slab through the top of a head.
        if lacks_scalp and empty_skull_share < _MIN_EMPTY_SKULL:
            return None
        is_stripped = lacks_scalp and empty_skull_share > 0.5

        # In a CT or a PD scan the brain is too even to tell much, but it fills a skull.
        unevenness = brain_iqr / level
        skull_share = np.mean(np.abs(regions["bone"] / level - 1) > _MIN_BONE_DIFFERENCE)
        # A stripped brain seems to fill a skull in any orientation, so it must be more even.
        max_unevenness = _MAX_STRIPPED_UNEVENNESS if lacks_scalp else _MAX_UNEVENNESS
        fills_a_skull = unevenness < max_unevenness and skull_share - unevenness > _MIN_SKULL_SHARE
        stretches = alignment.warp.stretches
        has_head_size = _STRETCH_RANGE[0] < stretches.min() and stretches.max() < _STRETCH_RANGE[1]
        if not (has_head_size and (information > _MIN_INFORMATION or fills_a_skull)):
            return None

        grey, grey_iqr = _median_and_iqr(regions["grey"])
        white, white_iqr = _median_and_iqr(regions["white"])
        csf = float(alignment.intensities.means[AtlasClass.CSF])
        spread = np.hypot(grey_iqr, white_iqr) / np.sqrt(2) / _IQR_PER_SD
        brain_value = float(np.median(regions["brain values"])) + 1e-6
        bright_scalp = (
            np.quantile(regions["scalp values"], _SCALP_QUANTILE) if len(regions["scalp"]) else 0
        )
        signs = SequenceSigns(
            contrast=contrast_of(csf, _median_grey_level(regions), white),
            grey_white=abs(white - grey) / level,
            separation=float(abs(white - grey) / spread),
            bone=float(np.median(regions["bone values"])) / brain_value,
            scalp=float(bright_scalp) / brain_value,
            has_fine_detail=has_fine_detail,
        )
        csf_beyond = max(min(grey, white) - csf, csf - max(grey, white))
        return cls(
            information=information,
            signs=signs,
            is_grey_brighter=grey > white,
            csf=(csf_beyond - white_iqr / _IQR_PER_SD) / level,
            is_stripped=is_stripped,
            is_uniform=not np.ptp(np.quantile(regions["brain values"], [0.25, 0.75])),
            unseen=_unseen(downsampled, alignment.warp, atlas),
        )

    @property
    def contrast(self) -> str | None:
        """T1, T2, PD or FLAIR, or None if nothing can be measured in the scan."""
        return None if self.objection else self.signs.contrast

    @property
    def parts_grey_from_white(self) -> bool:
        """Whether grey and white matter differ clearly, in the order that suits the contrast."""
        return (
            self.signs.grey_white >= _MIN_GREY_WHITE
            and self.signs.separation >= _MIN_SEPARATION[self.signs.contrast]
            and self.information >= _MIN_INFORMATION
            and self.is_grey_brighter == (self.signs.contrast != "T1")
        )

    @property
    def notes(self) -> list[str]:
        """The warnings about the fit that a reader of the volumes needs."""
        notes = []
        if self.unseen > _MAX_UNSEEN:
            notes.append(
                f"About {self.unseen:.0%} of the brain lies beyond the scan, and is not counted."
            )
        if self.contrast and self.information < USUAL_INFORMATION[self.contrast]:
            notes.append(
                "The atlas fits this head poorly, as it does with disease, motion or heavy noise; "
                "check the labels."
            )
        return notes

    @property
    def objection(self) -> str | None:
        """The reason why only the brain's outline can be found in the scan, or None."""
        if self.is_uniform:
            return (
                "Most of the brain has one and the same value here, as in a mask or a saturated "
                "scan; give the scan as it was acquired."
            )
        if self.signs.objection is None and self.csf < _MIN_CSF_CONTRAST:
            return (
                "This scan's contrast cannot part CSF from brain, which are about as bright here; "
                "use a scan in which the ventricles stand out, or brain_mask for the outline alone."
            )
        return self.signs.objection

    def require_anatomy(self) -> None:
        """Refuse to measure what the scan does not show."""
        if self.objection:
            raise SegscopeError(self.objection)


def _sure_regions(
    downsampled: DownsampledScan, alignment: Alignment, atlas: Atlas
) -> dict[str, Array]:
    """Return the grey levels in each of `_SURE_REGIONS`, by the region's name.

    The key "NAME values" has the region's values without the correction for the bias field. The
    keys "priors" and "densities" have a row for each voxel inside the skull, and a column for each
    atlas class.
    """

    def gather(part: Voxels) -> dict[str, Array]:
        places = alignment.warp(part.points)
        near = atlas.is_near(places, _REACH_MM)
        places = places[near]
        values = part.values[near]
        priors = atlas.class_maps.at(places)
        levels = alignment.levels(values, places)
        densities = alignment.intensities.densities[levels]
        # Large ventricles reach further than the warp follows, and say nothing of white matter.
        joint = priors * densities
        is_ventricle = 2 * joint[:, AtlasClass.VENTRICLE] > np.einsum("nk->n", joint)
        regions = {}
        for name, (atlas_classes, min_prior) in _SURE_REGIONS.items():
            is_sure = np.einsum("nk->n", priors[:, atlas_classes]) > min_prior
            if name == "inside":
                regions["priors"] = priors[is_sure, INSIDE]
                regions["densities"] = densities[is_sure, INSIDE]
            else:
                is_sure &= ~is_ventricle
                regions[name] = levels[is_sure]
                regions[f"{name} values"] = values[is_sure]
        return regions

    parts = downsampled.sample(_SAMPLE_SIZE).map(gather)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _median_and_iqr(levels: Array) -> tuple[float, float]:
    """Return the median and the interquartile range, each at least one grey level."""
    low, middle, high = np.quantile(levels, [0.25, 0.5, 0.75]).tolist()
    return max(middle, 1), max(high - low, 1)


def _empty_share(values: Array) -> float:
    return np.count_nonzero(values < _EMPTY) / max(len(values), 1)


def _median_grey_level(regions: dict[str, Array]) -> float:
    """Return the median of the levels of three kinds of grey matter.

    The cortex alone would mislead, since a shrunken cortex is mixed with CSF.
    """
    components = [regions[name] for name in ("cortex", "cerebellum", "limbic")]
    shown = [levels for levels in components if len(levels) >= _MIN_REGION_VOXELS]
    if not shown:
        shown = [regions["grey"]]
    return float(np.median([np.median(levels) for levels in shown]))


def _information(priors: Array, densities: Array) -> float:
    """Return the mean log-ratio of the likelihood under the priors to that under their mean."""
    priors = priors / priors.sum(axis=1, keepdims=True) + _PRIOR_FLOOR
    likelihood = np.einsum("nk,nk->n", priors, densities)
    return float(np.log(likelihood / np.einsum("k,nk->n", priors.mean(axis=0), densities)).mean())


def _unseen(downsampled: DownsampledScan, warp: Warp, atlas: Atlas) -> float:
    """Return the share of the atlas's brain that lies beyond the scan."""
    atlas_to_index = np.linalg.inv(np.vstack([warp.matrix, [0, 0, 0, 1]]) @ downsampled.affine)
    indices = (
        np.einsum("ij,nj->ni", atlas_to_index[:3, :3], atlas.brain) + atlas_to_index[:3, 3] + 0.5
    )
    return float(((indices < 0) | (indices > downsampled.values.shape)).any(axis=1).mean())
