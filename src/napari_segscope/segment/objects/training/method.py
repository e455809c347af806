"""Training the network on a user's own objects."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core import declare, progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import channels_first
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import (
    Array,
    ChannelAxis,
    ChannelNames,
    Image,
    Labels,
    Mask,
    Spacing,
)
from napari_segscope.segment.classifier.channels import distinctive_names
from napari_segscope.segment.objects.frames import FrameAxis
from napari_segscope.segment.objects.nuclei.model import Channel, ObjectModel
from napari_segscope.segment.objects.nuclei.preparation import prepare_for_model
from napari_segscope.segment.objects.nuclei.storage import as_model
from napari_segscope.segment.objects.training.examples import Example, examples_in
from napari_segscope.segment.objects.training.fitting import fit_model

INSTALL_COMMAND = 'pip install "napari-segscope[train]"'


def require_pytorch() -> None:
    """Raise an error that says how to install PyTorch, unless it is installed."""
    if find_spec("torch") is None:
        raise SegscopeError(f"Training needs PyTorch. Install it with: {INSTALL_COMMAND}")


def train_objects(
    images: Any,
    labels: Any,
    mask: Any = None,
    *,
    model: Any = None,
    channel: int | None = None,
    steps: int | None = None,
    spacing: tuple[float, ...] | None = None,
    channel_axis: int | str | None = "auto",
    stack_axis: int | None = None,
) -> ObjectModel:
    """Train the network of `nuclei` further on labelled objects of any kind, for `objects` to run.

    A part of the labels is left out at first. If the new weights do no better there than the
    earlier ones, those are returned. Otherwise it goes on to learn that part too. It needs PyTorch.

    Parameters
    ----------
    images
        An array or a `Scan`, 2D or 3D, or a list of them. A volume is learnt by its slices.
    labels
        For each image, a number for each object and 0 elsewhere. Whatever is 0 is learnt as
        background, so every object must be labelled wherever the mask is set.
    mask
        For each image, where its labels are complete and right, or None for all of it. The rest
        is seen only as the surroundings.
    model
        An earlier model or its file, to go on from. Give its images again too, or it may forget
        them.
    channel
        Of several channels, the one to learn from. By default the earlier model's, or else the one
        that shows the objects best. Colours are seen together.
    steps
        How long to train. By default 300 for two images, and more for more.
    spacing
        The size of a pixel along each axis, for arrays.
    channel_axis
        The axis that holds the channels, for arrays, as for any method.
    stack_axis
        Treat the images as separate slices or frames along this axis.

    Returns
    -------
    ObjectModel
        The model. Its `check` says what was gained, and `io.write_model` saves it.
    """
    images = _as_list(images)
    labels = _as_list(labels)
    masks = list(mask) if isinstance(mask, list | tuple) else [mask] * len(images)
    for name, given in ("labels", labels), ("masks", masks):
        if len(given) != len(images):
            raise SegscopeError(
                f"There are {len(images)} images but {len(given)} {name}; give one for each."
            )
    if steps is not None and steps < 1:
        raise SegscopeError(f"steps should be at least 1, not {steps!r}.")
    earlier = as_model(model)
    require_pytorch()
    layout: dict[str, Any] = {"spacing": spacing, "stack_axis": stack_axis}
    if channel_axis != "auto":
        layout["channel_axis"] = channel_axis
    inputs = [
        declare.fit(_as_input, *each, **layout) for each in zip(images, labels, masks, strict=True)
    ]
    chosen = _chosen_channel(inputs, channel, earlier)
    examples: list[Example] = []
    for index, each in enumerate(inputs):
        with progress.one_of("Reading", index, len(inputs)):
            prepared = prepare_for_model(chosen, each.image, None, **each.layout)
            examples += examples_in(prepared, each.labels, each.mask)
    if not any(example.has_objects for example in examples):
        where = "" if all(each is None for each in masks) else " inside the mask"
        raise SegscopeError(f"The labels hold no object{where}; label some first.")
    trained = fit_model(examples, chosen, earlier, steps)
    assert trained.check is not None
    note(trained.check.sentence)
    return trained


class _Input(NamedTuple):
    """An image with its labels and its mask, as arrays on one grid."""

    image: Array
    labels: Array
    mask: Array | None
    layout: dict[str, Any]


def _as_input(
    image: Image,
    labels: Labels,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: FrameAxis = None,
    channel_names: ChannelNames = None,
) -> _Input:
    """Collect one image's arguments. The annotations tell `declare` how to align the inputs."""
    ids = np.asarray(rounded_if_ids(labels))
    if ids.dtype.kind not in "biu":
        raise SegscopeError("The labels must be whole numbers, with one for each object.")
    layout = {
        "spacing": spacing,
        "channel_axis": channel_axis,
        "stack_axis": stack_axis,
        "channel_names": channel_names,
    }
    ids = ids.view(np.uint8) if ids.dtype == bool else ids
    return _Input(np.asanyarray(image), ids, None if mask is None else np.asarray(mask), layout)


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _chosen_channel(
    inputs: Sequence[_Input], index: int | None, earlier: ObjectModel | None
) -> Channel | None:
    """Return the channel to train on, or None for grey and colour images."""
    if index is None and earlier is not None and earlier.channel is not None:
        return earlier.channel
    first = next((each for each in inputs if each.labels.any()), None)
    if first is None:
        return None
    channels, is_colour = channels_first(first.image, first.layout["channel_axis"])
    if index is not None and not 0 <= index < len(channels):
        raise SegscopeError(f"channel is {index}, but they run from 0 to {len(channels) - 1}.")
    if len(channels) == 1 or (is_colour and index is None):
        return None
    names = distinctive_names(first.layout["channel_names"] or ())
    if index is None:
        index = int(np.argmax([_label_correlation(each, first) for each in channels]))
        title = f" ({names[index]})" if names else ""
        note(f"It learnt from channel {index}{title}, which shows the objects best.")
    return Channel(index=index, count=len(channels), name=names[index] if names else "")


def _label_correlation(channel: Array, labelled: _Input) -> float:
    """Return the best correlation of a channel or its edges with the objects or their outlines."""
    prepared = prepare_for_model(None, channel, None, **labelled.layout | {"channel_axis": None})
    correlations = [0.0]
    for example in examples_in(prepared, labelled.labels, labelled.mask)[:1]:
        values = example.block.values[0]
        edges = np.abs(np.diff(values, append=values[..., -1:]))
        outlines = np.diff(example.labels, append=example.labels[..., -1:]) != 0
        layers = np.array(
            [each[example.annotated] for each in (values, edges, example.labels > 0, outlines)]
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations += np.nan_to_num(np.corrcoef(layers)[:2, 2:]).ravel().tolist()
    return max(map(abs, correlations))
