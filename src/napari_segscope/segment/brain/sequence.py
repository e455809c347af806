"""Recognises what kind of scan a head is: its contrast, and whether it is anatomical MR at all."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.parameters import Array

# CSF is at least this many times as bright as grey matter in a T2 scan, and less so in a PD scan.
MIN_T2_CSF_RATIO = 1.3
# A FLAIR of an old brain can have white matter brighter than grey, as a T1 has. A T1 with CSF as
# black puts grey matter much further towards it. The line between the two is this share of the way
# from white matter to CSF, less the slope times CSF's brightness over white matter's.
FLAIR_GREY_LIMIT = 0.24
FLAIR_GREY_SLOPE = 0.6

# Bone is at most 0.9 times as bright as brain in MR, even with marrow and contrast agent.
MIN_CT_BONE_RATIO = 1.2
# As a share of the brain's level, grey and white matter differ by more than this in a perfusion
# map, and by under 0.2 in a FLAIR.
MIN_PERFUSION_GREY_WHITE = 0.3
# In standard deviations, anatomical T2 scans part grey from white by 2.4 or more, and echo-planar
# scans by 1.7 or less.
MIN_ANATOMICAL_SEPARATION = 2.0
# These are the brightest tenth of the scalp over the brain's level. Echo-planar scans suppress fat
# and muscle, so they show less scalp than a T2 scan does, and often next to none.
MIN_T2_SCALP_RATIO = 1.5
MAX_FAINT_SCALP_RATIO = 0.45
MAX_STRIPPED_SCALP_RATIO = 0.02

# In cycles a millimetre: detail that voxels of 1.8 mm cannot hold, and coarser detail to compare.
FINE_BAND = (0.28, 0.34)
COARSE_BAND = (0.10, 0.16)
# The ratio of their powers is over this in most anatomical scans, and less in enlarged coarse ones.
MIN_FINE_POWER = 0.03
DETAIL_BOX_MM = 90
LINES_PER_SIDE = 12

_ADVICE = "Use a T1, T2 or FLAIR; brain_mask, and tissue with atlas=False, still work on this scan."


def contrast_of(csf: float, grey: float, white: float) -> str:
    """T1, T2, PD or FLAIR, from the tissues' grey levels."""
    if csf >= white:
        return "T2" if csf > MIN_T2_CSF_RATIO * grey else "PD"
    towards_csf = (white - grey) / (white - csf)
    limit = FLAIR_GREY_LIMIT - FLAIR_GREY_SLOPE * csf / white
    return "FLAIR" if towards_csf < limit else "T1"


@dataclass(frozen=True)
class SequenceSigns:
    """What tells anatomical MR from the other series of a study."""

    contrast: str
    grey_white: float
    """The difference between grey and white matter, as a share of the brain's level."""
    separation: float
    """The same difference, in their standard deviations."""
    bone: float
    """The skull's level over the brain's."""
    scalp: float
    """The level of the scalp's brightest tenth over the brain's."""
    has_fine_detail: bool

    @property
    def objection(self) -> str | None:
        """Why the scan is no anatomical MR, and what to do, if it is none."""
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
        """Coarseness alone is no sign, since anatomical scans are often shrunk to 2 mm."""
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
    """Whether a scan resolves under 1.8 mm along some axis, around the index `centre`.

    The voxel size does not tell, since scanners interpolate their coarse series.
    """
    reach = DETAIL_BOX_MM / 2 / spacing
    starts = np.clip(centre - reach, 0, np.subtract(volume.shape, 1)).astype(int)
    stops = np.clip(centre + reach, starts + 1, volume.shape).astype(int)
    box = lazy.read_box(volume, tuple(map(slice, starts.tolist(), stops.tolist())))
    fine_axes = np.flatnonzero(spacing * FINE_BAND[1] < 0.5)
    return any(_has_fine_power(np.moveaxis(box, axis, -1), spacing[axis]) for axis in fine_axes)


def _has_fine_power(box: Array, step: float) -> bool:
    """Along the last axis, whose voxels are `step` millimetres apart."""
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
