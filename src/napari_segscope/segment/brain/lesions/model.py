"""Two logistic regressions: which peaks are lesions, and which voxels belong to them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import special

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.slabs import pieces_and_sizes
from napari_segscope.segment.brain.lesions.features import Candidates

WEIGHTS_FILE = "weights.json"
INTERCEPT = "intercept"


DEFAULT_SENSITIVITY = 0.5
# At the default sensitivity, a peak or a voxel counts from this chance on.
_THRESHOLD = 0.35
# From the lowest sensitivity to the highest, the log-odds that each needs fall by this much.
_PEAK_RANGE = 6.0
_VOXEL_RANGE = 3.0
# A lesion includes at least the voxels that reach this share of its peak over the background.
_CORE_SHARE = 0.8
# Anything smaller, in cubic millimetres, is noise.
_SMALLEST_MM3 = 5.0


@dataclass(frozen=True)
class LesionModel:
    """The weight of each feature by its name, and an intercept. `tools/fit_lesions.py` fits it."""

    peaks: Mapping[str, float]
    voxels: Mapping[str, float]


@cache
def shipped_model() -> LesionModel:
    """The weights that ship with the package."""
    return LesionModel(**json.loads((files(__package__) / WEIGHTS_FILE).read_text("utf-8")))


def chances(weights: Mapping[str, float], features: Mapping[str, Array]) -> Array:
    """The float32 probability that one regression gives."""
    logits = weights[INTERCEPT] + sum(weights[name] * each for name, each in features.items())
    return np.asarray(special.expit(logits), np.float32)


class LesionChances:
    """How likely each candidate of one FLAIR is to be lesion."""

    def __init__(self, candidates: Candidates, model: LesionModel) -> None:
        self._box = candidates.flair.box
        self._voxels = candidates.voxels
        self._peaks = candidates.peaks
        self._of_peaks = chances(model.peaks, candidates.peak_features())
        self._of_voxels = chances(model.voxels, candidates.voxel_features(self._of_peaks))

        background = candidates.background.take(self._peaks)
        heights = candidates.brightness.take(self._peaks) - background
        edges = background + _CORE_SHARE * heights
        is_core = candidates.brightness.take(self._voxels) >= edges[candidates.peak_of]
        self._of_cores = self._of_peaks[candidates.peak_of] * is_core

    def probability(self) -> Array:
        """A float32 map of the box."""
        probability = np.zeros(self._box.shape, np.float32)
        probability.put(self._voxels, np.maximum(self._of_voxels, self._of_cores))
        return probability

    def lesions(self, sensitivity: float) -> Array:
        """The int32 labels of the box: likely voxels that hold a likely peak, the largest first."""
        least_peak, least_voxel = (
            special.expit(special.logit(_THRESHOLD) - span * (sensitivity - DEFAULT_SENSITIVITY))
            for span in (_PEAK_RANGE, _VOXEL_RANGE)
        )
        voxels = self._voxels[(self._of_voxels > least_voxel) | (self._of_cores > least_peak)]
        is_likely = np.zeros(self._box.shape, bool)
        is_likely.put(voxels, True)
        labels, sizes = pieces_and_sizes(is_likely, connectivity=3)

        kept = np.unique(labels.take(self._peaks[self._of_peaks > least_peak]))
        kept = kept[sizes[kept] * self._box.voxel_mm3 >= _SMALLEST_MM3]
        numbers = np.zeros(len(sizes), np.int32)
        numbers[kept[np.argsort(-sizes[kept], kind="stable")]] = np.arange(1, len(kept) + 1)
        labels.put(voxels, numbers[labels.take(voxels)])
        return labels
