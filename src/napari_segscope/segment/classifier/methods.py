"""Trains a classifier on strokes, and labels images with it."""

import os
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np

from napari_segscope.core import declare, lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Grid, channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import (
    Array,
    Background,
    Basic,
    ChannelAxis,
    ChannelNames,
    Image,
    Mask,
    Scribbles,
    Spacing,
    StackAxis,
    Stored,
)
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import positions
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.segment.classifier import storage
from napari_segscope.segment.classifier.channels import trained_channel_order
from napari_segscope.segment.classifier.extractor import FeatureExtractor, bank_for
from napari_segscope.segment.classifier.model import MAX_CLASSES, Classifier, TrainingExamples
from napari_segscope.segment.classifier.result import Classified, ClassifierModel


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _classifier(given: Any) -> Classifier:
    """Return a classifier that is given as itself or as the path of its file."""
    if isinstance(given, str | os.PathLike):
        return storage.load(given)
    if not isinstance(given, Classifier):
        raise SegscopeError(
            "Choose a model first: a file saved from Annotate, or what train_classifier returns."
        )
    return given


TrainedModel = Annotated[
    Classifier, Stored(storage.SUFFIX, _classifier, storage.to_bytes, storage.digest), Basic()
]


def train_classifier(
    images: Any,
    scribbles: Any,
    *,
    model: Any = None,
    background: int | None = None,
    classes: Any = None,
    mask: Any = None,
    spacing: tuple[float, ...] | None = None,
    channel_axis: int | str | None = "auto",
    stack_axis: int | None = None,
) -> Classifier:
    """Learn from strokes what each class looks like, for `classify` to find it in other images.

    Parameters
    ----------
    images
        An array or a `Scan`, or a list of them with the same channels. The first sets the pixel
        size that the model works at and, if its channels have names, their order.
    scribbles
        For each image, strokes with the id of their class, and 0 elsewhere. An image need not have
        every class.
    model
        An earlier model or its file, whose strokes these add to.
    background
        The class that `classify` gives as 0.
    classes
        A `LabelClass` for each id. By default those that the scribbles' files hold.
    mask
        For each image, the pixels that take part.
    spacing
        The size of a pixel along each axis, for arrays.
    channel_axis
        The axis that holds the channels, for arrays, as for any method.
    stack_axis
        Treat the images as separate slices along this axis, which makes a 2D model.

    Returns
    -------
    Classifier
        The model. `io.write_classifier` saves it.

    Examples
    --------
    >>> import numpy as np
    >>> image = np.random.default_rng(0).normal(0, [[1] * 40 + [4] * 40] * 60)
    >>> strokes = np.zeros(image.shape, int)
    >>> strokes[10:50, 15], strokes[10:50, 65] = 1, 2
    >>> train_classifier(image, strokes).ids
    (1, 2)
    """
    images = _as_list(images)
    scribbles = _as_list(scribbles)
    masks = list(mask) if isinstance(mask, list | tuple) else [mask] * len(images)
    for name, given in ("scribbles", scribbles), ("masks", masks):
        if len(given) != len(images):
            raise SegscopeError(
                f"There are {len(images)} images but {len(given)} {name}; give one for each."
            )
    earlier = None if model is None else _classifier(model)
    bank = earlier.bank if earlier else None
    example_sets = list(earlier.example_sets) if earlier else []
    named = dict(earlier.classes) if earlier else {}
    layout: dict[str, Any] = {"spacing": spacing, "stack_axis": stack_axis}
    if channel_axis != "auto":
        layout["channel_axis"] = channel_axis
    for image, painted, inside in zip(images, scribbles, masks, strict=True):
        prepared = declare.fit(prepare_image, image, inside, painted, bank=bank, **layout)
        named |= as_scan(painted, None).classes
        if prepared.painted_ids:
            channel_names = image.channel_names if isinstance(image, Scan) else ()
            bank = bank or bank_for(prepared, channel_names)
            extractor = FeatureExtractor(prepared, bank)
            example_sets.append(TrainingExamples.of(extractor, *_painted_pixels(prepared)))
    if bank is None:
        raise SegscopeError("The scribbles are empty; paint a stroke in each class.")
    classifier = Classifier.fit(bank, example_sets)
    background = earlier.background if earlier and background is None else background
    if background not in (None, *classifier.ids):
        raise SegscopeError(
            f"background is {background} but the classes are {list(classifier.ids)}."
        )
    return classifier.with_classes(named | dict(classes or {}), background)


@declare.declared
def classify(
    image: Image,
    model: TrainedModel,
    *,
    mask: Mask = None,
    background: Background = None,
    exposure: Literal["auto", "own", "taught"] = "auto",
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    channel_names: ChannelNames = None,
) -> Classified:
    """Label an image with a model that was trained on strokes in others.

    The labels are the ids of those strokes. Another exposure is allowed for, and so is another
    pixel size where both are known. A 2D model labels a volume slice by slice. Where both have
    named channels, these are matched by their names.

    Parameters
    ----------
    model
        A file saved from Annotate, or what `train_classifier` returns.
    background
        The class that comes out as 0: the darkest, brightest or largest, or one by its label. By
        default the one that the model was trained with, if any.
    exposure
        With "own", brightness counts relative to the image's mean and contrast. With "taught" a
        value means what it did in the training images, as in CT. "auto" takes whichever makes the
        image look more like the strokes.
    stack_axis
        Treat the image as separate slices or frames along this axis.

    Examples
    --------
    >>> import numpy as np
    >>> calm_and_rough = np.random.default_rng(0).normal(0, [[1] * 40 + [4] * 40] * 60)
    >>> strokes = np.zeros(calm_and_rough.shape, int)
    >>> strokes[10:50, 15], strokes[10:50, 65] = 1, 2
    >>> model = train_classifier(calm_and_rough, strokes)
    >>> classify(calm_and_rough.T, model).labels[[10, 70], 30].tolist()
    [1, 2]
    """
    layout = spacing, channel_axis, stack_axis, channel_names
    prepared = prepare_image(
        image, mask, None, *layout, bank=model.bank, keeps_unscanned=model.classifies_unscanned
    )
    block_model = ClassifierModel(model, FeatureExtractor(prepared, model.bank), exposure)
    background = model.background if background is None else background
    report = {"parameters": {"model": storage.digest(model), "background": background}}
    return Classified(prepared, block_model, background, report)


def prepare_image(
    image: Image,
    mask: Mask = None,
    scribbles: Scribbles = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
    channel_names: ChannelNames = None,
    *,
    bank: Any = None,
    keeps_unscanned: bool = True,
) -> PreparedImage:
    """Prepare an image for a feature bank.

    For a 2D bank, a volume becomes a stack of the slices with the finest pixels.
    """
    if bank is not None and channel_names and isinstance(channel_axis, int):
        image = _in_trained_order(image, channel_axis, channel_names, bank.channel_names)
    if bank is not None and bank.ndim == 2 and stack_axis is None:
        shape = channels_first(np.broadcast_to(False, np.shape(image)), channel_axis)[0].shape[1:]
        grid = Grid.of(shape, spacing)
        if grid.stack_axis is None and grid.axes[1] is not None:
            stack_axis = grid.axes[1 + int(np.argmax(grid.spacing))]
            note(f"The model is 2D, so it took each slice along axis {stack_axis} by itself.")
    layout = spacing, channel_axis, stack_axis
    unscanned: Literal["for classes"] | None = None if keeps_unscanned else "for classes"
    return PreparedImage(image, mask, *layout, scribbles, blockwise=True, unscanned=unscanned)


def _in_trained_order(image: Any, axis: int, names: Sequence[str], trained: Sequence[str]) -> Any:
    """Return the image with the channels that have the trained names, in their order."""
    count = len(channels_first(np.broadcast_to(False, np.shape(image)), axis)[0])
    if len(names) != count:
        raise SegscopeError(f"There are {len(names)} channel_names for {count} channels.")
    order = trained_channel_order(trained, names)
    if order is None or order == list(range(count)):
        return image
    note(f"It took the channels {', '.join(trained)} by their names, in that order.")
    return np.take(lazy.as_array(image) if lazy.is_lazy(image) else image, order, axis)


def _painted_pixels(prepared: PreparedImage) -> tuple[Array, Array]:
    """Return the (4, n) positions of the painted pixels, and their labels.

    The pixels are sorted, so that the tiling does not change their order.
    """
    if len(prepared.painted_ids) > MAX_CLASSES:
        raise SegscopeError(
            f"The scribbles hold {len(prepared.painted_ids)} labels; paint at most {MAX_CLASSES} "
            "classes, not a label for each object."
        )

    def painted(block: Block) -> tuple[Array, Array]:
        assert block.seeds is not None
        found = np.flatnonzero(block.seeds)
        return positions(block, found), block.seeds.ravel()[found]

    parts = prepared.map_blocks(painted, stage="Reading the strokes")
    places, seeds = (np.hstack(each) for each in zip(*parts, strict=True))
    order = np.argsort(np.ravel_multi_index(places, prepared.grid.folded_shape))
    return places[:, order], np.array(prepared.painted_ids)[seeds[order] - 1]
