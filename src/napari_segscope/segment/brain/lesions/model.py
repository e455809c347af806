"""Two logistic regressions judge the peaks and the voxels, and lesions are outlined from both.

A "candidate" is a voxel that is bright enough to be lesion, and a "peak" is a local maximum among
the candidates. A peak's "core" is its brightest voxels, which take the peak's own probability.

Only the weights are fitted. The constants below were chosen by hand.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import special

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.components import pieces_and_sizes
from napari_segscope.segment.brain.lesions.features import Candidates

WEIGHTS_FILE = "weights.json"
INTERCEPT = "intercept"


# The sensitivity runs from 0 to 1, and this is its middle.
DEFAULT_SENSITIVITY = 0.5
# At the default sensitivity, a peak or a voxel counts from this chance on.
_THRESHOLD = 0.35
# From the lowest sensitivity to the highest, the thresholds on the log-odds of a peak and of a
# voxel fall by these amounts.
_PEAK_RANGE = 6.0
_VOXEL_RANGE = 3.0
# A peak's core is the voxels that reach this share of its height above the background.
_CORE_SHARE = 0.8
# A lesion of fewer cubic millimetres than this is dropped as noise.
_MIN_LESION_MM3 = 5.0


@dataclass(frozen=True)
class LesionModel:
    """The weight of each feature by its name, and an intercept. `tools/fit_lesions.py` fits it."""

    peaks: Mapping[str, float]
    voxels: Mapping[str, float]


@cache
def shipped_model() -> LesionModel:
    """Return the weights that ship with the package."""
    return LesionModel(**json.loads((files(__package__) / WEIGHTS_FILE).read_text("utf-8")))


def predict_probabilities(weights: Mapping[str, float], features: Mapping[str, Array]) -> Array:
    """Return the float32 probabilities that one regression gives."""
    logits = weights[INTERCEPT] + sum(weights[name] * each for name, each in features.items())
    return np.asarray(special.expit(logits), np.float32)


class LesionProbabilities:
    """How likely each candidate of one FLAIR is to be lesion."""

    def __init__(self, candidates: Candidates, model: LesionModel) -> None:
        self._box = candidates.flair.box
        self._voxels = candidates.voxels
        self._peaks = candidates.peaks
        self._peak_probabilities = predict_probabilities(model.peaks, candidates.peak_features())
        self._voxel_probabilities = predict_probabilities(
            model.voxels, candidates.voxel_features(self._peak_probabilities)
        )

        background = candidates.background.take(self._peaks)
        heights = candidates.brightness.take(self._peaks) - background
        edges = background + _CORE_SHARE * heights
        is_core = candidates.brightness.take(self._voxels) >= edges[candidates.peak_of]
        self._core_probabilities = self._peak_probabilities[candidates.peak_of] * is_core

    def probability(self) -> Array:
        """Return each voxel's probability of being lesion, as a float32 map of the box."""
        probability = np.zeros(self._box.shape, np.float32)
        probability.put(
            self._voxels, np.maximum(self._voxel_probabilities, self._core_probabilities)
        )
        return probability

    def lesions(self, sensitivity: float) -> Array:
        """Return the int32 labels of the box, with the largest lesion first.

        A lesion is a connected piece of likely voxels that holds a likely peak.
        """
        threshold = special.logit(_THRESHOLD)
        change = sensitivity - DEFAULT_SENSITIVITY
        peak_threshold = special.expit(threshold - _PEAK_RANGE * change)
        voxel_threshold = special.expit(threshold - _VOXEL_RANGE * change)
        voxels = self._voxels[
            (self._voxel_probabilities > voxel_threshold)
            | (self._core_probabilities > peak_threshold)
        ]
        is_likely = np.zeros(self._box.shape, bool)
        is_likely.put(voxels, True)
        labels, sizes = pieces_and_sizes(is_likely, connectivity=3)

        lesion_ids = np.unique(labels.take(self._peaks[self._peak_probabilities > peak_threshold]))
        lesion_ids = lesion_ids[sizes[lesion_ids] * self._box.voxel_mm3 >= _MIN_LESION_MM3]
        numbers = np.zeros(len(sizes), np.int32)
        numbers[lesion_ids[np.argsort(-sizes[lesion_ids], kind="stable")]] = np.arange(
            1, len(lesion_ids) + 1
        )
        labels.put(voxels, numbers[labels.take(voxels)])
        return labels
