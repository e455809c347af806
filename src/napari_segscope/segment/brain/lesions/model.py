"""Two logistic regressions: which peaks are lesions, and which voxels belong to them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
from scipy import special

from napari_segscope.core.parameters import Array

WEIGHTS_FILE = "weights.json"
INTERCEPT = "intercept"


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
