"""Saving and loading a model of objects, and the type of a method's `model` parameter."""

import os
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel
from typing_extensions import Doc

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array, Stored
from napari_segscope.segment import model_file
from napari_segscope.segment.objects.nuclei.model import (
    Channel,
    InferenceSettings,
    ObjectModel,
    ObjectSize,
)
from napari_segscope.segment.objects.nuclei.network import shipped_weights


class _Header(BaseModel):
    kind: str = model_file.OBJECTS.signature
    format: int = model_file.OBJECTS.newest_format
    size: ObjectSize
    fit: InferenceSettings | None
    channel: Channel | None
    learnt: tuple[str, ...]


def to_bytes(model: ObjectModel) -> bytes:
    """Return the content of a model's file."""
    return model_file.to_bytes(_arrays(model))


@lru_cache(1)
def digest(model: ObjectModel) -> str:
    """Return a short hash of a model's content, which does not depend on its file's name."""
    return model_file.digest(_arrays(model))


def load(path: str | os.PathLike[str]) -> ObjectModel:
    """Return the model in a file, or raise an error that says what is wrong with the file."""
    path = Path(path).expanduser()
    return replace(model_file.load(path, model_file.OBJECTS, _model), path=path.resolve())


def as_model(given: Any) -> ObjectModel | None:
    """Return a model that is given as itself or as a path. None stays None."""
    if isinstance(given, str | os.PathLike):
        return load(given)
    if given is not None and not isinstance(given, ObjectModel):
        raise SegscopeError(
            "model should be what train_objects returns, or its file. A pixel classifier is run "
            "with classify."
        )
    return given


TrainedModel = Annotated[
    ObjectModel | None,
    Stored(model_file.SUFFIX, as_model, to_bytes, digest),
    Doc(
        "A network that was trained on your own objects: a file from Review or `segscope train`, "
        "or what `train_objects` returns. It knows their size and their channel."
    ),
]


def _arrays(model: ObjectModel) -> dict[str, Array]:
    header = _Header(size=model.size, fit=model.fit, channel=model.channel, learnt=model.learnt)
    weights = {name: model.weights[name] for name in sorted(model.weights)}
    return {"header": model_file.header_array(header.model_dump_json()), **weights}


def _model(fields: dict[str, Any], archive: Any) -> ObjectModel:
    header = _Header(**fields)
    model_file.require(header.channel is None or header.channel.index < header.channel.count)
    weights = {
        name: model_file.checked_array(archive, name, np.float16, *like.shape)
        for name, like in shipped_weights().items()
    }
    return ObjectModel(weights, header.size, header.fit, header.channel, header.learnt)
