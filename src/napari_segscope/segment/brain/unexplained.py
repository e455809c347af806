"""Finds what a healthy brain does not explain, such as a tumour or many lesions.

A voxel's "surprise" is its negative log-likelihood under the fitted atlas, in nats.

The limits were chosen by hand. Where values were measured on scans, the comments give them.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.grid import bounding_box
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import Array
from napari_segscope.segment.brain.anatomy import PARENCHYMA, AtlasClass
from napari_segscope.segment.brain.intensity_model import IntensityModel

# A voxel is judged where the atlas gives brain tissue at least this chance.
MIN_BRAIN_PRIOR = 0.7
# A voxel's surprise is clipped to this many nats above the brain's median, so that vessels do not
# add up.
MAX_SURPRISE = 2.0
# The surprise is blurred by this much. Folds that the atlas has slightly wrong are surprising too,
# but they are thinner.
BLUR_MM = 4.0
# A region is unexplained where the blurred surprise is this many nats above the brain's median.
MIN_SURPRISE = 0.9
# A region of this size gets a note. In heads without a tumour or confluent lesions, the largest
# region has at most 8 mL.
NOTABLE_REGION_ML = 10

# White matter is deep where its prior exceeds the first value, and its prior plus that of the
# ventricles exceeds the second.
MIN_WHITE_PRIOR = 0.8
MIN_WHITE_OR_VENTRICLE_PRIOR = 0.97
# Deep white matter looks grey from this share of the way from its own brightness to the cortex's.
MIN_GREYNESS = 0.6
# This much grey-looking white matter gets a note. In T1 scans, healthy heads have under 2 mL, and
# those with many lesions have over 12 mL.
NOTABLE_GREY_WHITE_ML = 6


def judge_voxels(
    priors: Array, joint: Array, levels: Array, intensities: IntensityModel
) -> tuple[Array, Array]:
    """Return each voxel's surprise, and whether it is deep white matter that looks grey.

    The surprise is the voxel's negative log-likelihood, and NaN outside brain tissue. `priors` has
    a row for each voxel and a column for each atlas class. `joint` is `priors` times the densities.
    """
    likelihood = np.einsum("nk->n", joint)
    is_brain = np.einsum("nk->n", priors[:, PARENCHYMA]) > MIN_BRAIN_PRIOR
    # Level 0 is what a mask or skull-stripping has removed.
    is_brain &= levels > 0
    surprise = np.where(is_brain, -np.log(likelihood + np.float32(1e-12)), np.nan)

    white = priors[:, AtlasClass.WHITE]
    ventricle = priors[:, AtlasClass.VENTRICLE]
    is_deep = (white > MIN_WHITE_PRIOR) & (white + ventricle > MIN_WHITE_OR_VENTRICLE_PRIOR)
    is_fluid = 2 * joint[:, AtlasClass.VENTRICLE] > likelihood
    white_level, grey_level = intensities.means[[AtlasClass.WHITE, AtlasClass.CORTEX]]
    is_dark = levels < white_level + MIN_GREYNESS * (grey_level - white_level)
    return surprise, is_brain & is_deep & is_dark & ~is_fluid


@dataclass(frozen=True)
class Unexplained:
    """How much of a head is unlike a healthy one, in millilitres."""

    region_ml: float
    """The largest region that looks unlike anything that the atlas expects there."""
    grey_white_ml: float
    """Deep white matter that is as dark as grey matter. Only in a T1 scan does it mean lesions."""

    @classmethod
    def of(cls, surprise: Array, looks_grey: Array, steps: Array) -> Self:
        """Measure the maps of `judge_voxels`, on a grid with these steps in millimetres."""
        voxel_ml = float(millilitres(steps.prod()))
        return cls(
            _largest_region(surprise, steps) * voxel_ml,
            int(np.count_nonzero(looks_grey)) * voxel_ml,
        )

    def notes(self, *, asks_for_lesions: bool) -> list[str]:
        """Return the warnings that a reader of the volumes needs."""
        notes = []
        if self.region_ml >= NOTABLE_REGION_ML:
            notes.append(
                f"A region of about {self.region_ml:.0f} mL is unlike a healthy brain, as a "
                "tumour, confluent lesions or very large ventricles are; check the labels there."
            )
        if asks_for_lesions and self.grey_white_ml >= NOTABLE_GREY_WHITE_ML:
            notes.append(
                f"At least {self.grey_white_ml:.0f} mL of deep white matter is dark, as lesions "
                "are, and may count as grey matter or CSF; give the lesions to count them as white."
            )
        return notes


def _largest_region(surprise: Array, steps: Array) -> int:
    """Return the number of voxels in the largest unexplained region."""
    is_judged = np.isfinite(surprise)
    if not is_judged.any():
        return 0
    usual = np.median(surprise[is_judged])
    # Unlike `maximum`, `fmax` ignores NaN, so voxels that are not judged get 0.
    excess = np.fmax(surprise[bounding_box(is_judged)] - usual, 0).clip(max=MAX_SURPRISE)
    blurred = ndimage.gaussian_filter(excess, BLUR_MM / steps, truncate=2)
    regions, _ = ndimage.label(blurred > MIN_SURPRISE)
    return int(np.bincount(regions[regions > 0]).max(initial=0))
