"""Stores a classifier as a NumPy archive of plain arrays, one of which holds JSON settings.

Format 1 is the older format, which has no channel names and no fences (the limits to which an
image's values are clipped). The arrays named "exposures" hold the intensity normalisations.
"""

import os
from dataclasses import fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Final

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.segment import model_file
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.model import MAX_CLASSES, Classifier, TrainingExamples
from napari_segscope.segment.classifier.network import Network
from napari_segscope.segment.classifier.normalisation import IntensityNormalisation
from napari_segscope.segment.classifier.training import HIDDEN

# Any change to the features needs a new format, since files hold features and weights for them.
FORMAT: Final = model_file.CLASSIFIER.newest_format
SUFFIX = model_file.SUFFIX

# These fields of each example set are stored under their own names.
_EXAMPLE_ARRAYS = "features", "labels", "weights", "variances"
# A model of format 1 lacks these entries of the header. It is written without them, and so keeps
# its digest.
_SINCE_FORMAT_2 = {"channel_names"}
_Byte = Annotated[int, Field(ge=0, le=255)]


class _Header(BaseModel):
    # The validator is built on first use, since every command imports this module.
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    kind: str = model_file.CLASSIFIER.signature
    format: int = FORMAT
    n_channels: PositiveInt
    colour: bool
    steps: Annotated[tuple[Annotated[float, Field(ge=1)], ...], Field(min_length=2, max_length=3)]
    pixel_size: PositiveFloat | None
    classes: dict[PositiveInt, tuple[str, tuple[_Byte, _Byte, _Byte] | None]]
    background: PositiveInt | None
    shares: Annotated[list[dict[PositiveInt, Annotated[float, Field(ge=0)]]], Field(min_length=1)]
    """The share of each class in each training image."""
    channel_names: tuple[str, ...] = ()


def to_bytes(model: Classifier) -> bytes:
    """Return the content of a classifier's file."""
    return model_file.to_bytes(_arrays(model))


@lru_cache(1)
def digest(model: Classifier) -> str:
    """Return a digest of a classifier's content, which does not depend on its file's name."""
    return model_file.digest(_arrays(model))


def load(path: str | os.PathLike[str]) -> Classifier:
    """Read the classifier in a file, or raise an error that says what is wrong with the file."""
    path = Path(path).expanduser()
    return replace(model_file.load(path, model_file.CLASSIFIER, _classifier), path=path.resolve())


def _arrays(model: Classifier) -> dict[str, Array]:
    """Return the arrays of a classifier's file, by name."""
    is_format_1 = all(example_set.fences is None for example_set in model.example_sets)
    header = _Header(
        format=1 if is_format_1 else FORMAT,
        **{each.name: getattr(model.bank, each.name) for each in fields(model.bank)},
        classes={label: tuple(each) for label, each in sorted(model.classes.items())},  # type: ignore[misc]
        background=model.background,
        shares=[dict(each.shares) for each in model.example_sets],
    )
    text = header.model_dump_json(exclude=_SINCE_FORMAT_2 if is_format_1 else None)
    arrays = {"header": model_file.header_array(text)} | vars(model.network)
    for index, (example_set, chosen) in enumerate(
        zip(model.example_sets, model.normalisations, strict=True)
    ):
        own = example_set.normalisation
        arrays[f"exposures_{index}"] = np.array([own.mean, own.std, chosen.mean, chosen.std])
        arrays |= {f"{name}_{index}": getattr(example_set, name) for name in _EXAMPLE_ARRAYS}
        if example_set.fences is not None:
            arrays[f"fences_{index}"] = example_set.fences
    return arrays


def _classifier(stored: dict[str, Any], archive: Any) -> Classifier:
    """Build a classifier from a file's header and arrays, checking every shape and range."""
    header = _Header(**stored)
    array = partial(model_file.checked_array, archive)
    model_file.require(min(header.steps) == 1)
    model_file.require(header.n_channels == 3 or not header.colour)
    model_file.require(len(header.channel_names) in (0, header.n_channels))
    bank = FeatureBank(**{each.name: getattr(header, each.name) for each in fields(FeatureBank)})
    example_sets = []
    normalisations = []
    for index, shares in enumerate(header.shares):
        count = len(archive[f"labels_{index}"])
        mean, std, chosen_mean, chosen_std = array(f"exposures_{index}", float, 4, bank.n_channels)
        features = array(f"features_{index}", np.float16, count, len(bank.features))
        labels = array(f"labels_{index}", np.int64, count)
        weights = array(f"weights_{index}", np.float32, count)
        variances = array(f"variances_{index}", np.float32, len(bank.features))
        model_file.require(min(each.min() for each in (labels, weights, std, chosen_std)) > 0)
        has_fences = f"fences_{index}" in archive
        fences = array(f"fences_{index}", float, 2, bank.n_channels) if has_fences else None
        own = IntensityNormalisation(mean, std)
        example_sets.append(
            TrainingExamples(features, labels, weights, own, variances, shares, fences)
        )
        normalisations.append(IntensityNormalisation(chosen_mean, chosen_std))
    ids = np.unique(np.hstack([each.labels for each in example_sets])).tolist()
    model_file.require(2 <= len(ids) <= MAX_CLASSES and header.background in (None, *ids))
    network = Network(
        array("hidden", np.float32, len(bank.features), HIDDEN),
        array("hidden_bias", np.float32, HIDDEN),
        array("output", np.float32, HIDDEN, len(ids)),
        array("output_bias", np.float32, len(ids)),
    )
    classes = {label: LabelClass(*each) for label, each in header.classes.items()}
    return Classifier(
        bank, tuple(example_sets), tuple(normalisations), network, classes, header.background
    )
