"""Training the network on the accepted labels of a review, and applying it to the other images.

The "first labels" of an image are its labels before any correction. A model's `check` holds the
object F1 of the network before and after training.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from napari_segscope import catalog, io, metrics, segment
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.segment import ObjectModel
from napari_segscope.segment.model_file import SUFFIX
from napari_segscope.segment.objects.nuclei import storage
from napari_segscope.segment.objects.training.method import require_pytorch
from napari_segscope.study.review.case import Case
from napari_segscope.study.review.checked_regions import read_regions, regions_mask, regions_path
from napari_segscope.study.review.relabelling import images_text, recipe_with, relabel
from napari_segscope.study.review.review import Review

_MODEL_NAME = re.compile(rf"objects_(\d+){re.escape(SUFFIX)}")
# No more images are read once the total has this many pixels. Training on them takes about 2 GB.
_MAX_PIXELS = 2**26
# Below this object F1, correcting a network's labels is about as much work as drawing them all.
# Chosen by hand.
_MIN_USEFUL_F1 = 0.5


@dataclass(frozen=True)
class _TrainingExample:
    """A case whose labels are correct everywhere, or else inside `mask`."""

    case: Case
    mask: Array | None
    recipe: io.Recipe | None
    """The recipe that made the case's first labels."""


def can_train_on(case: Case, steps: Sequence[io.Step]) -> bool:
    """Return whether a case's labels, made by these steps, may be objects for the network."""
    if is_lazy(case.labels.data) or any(step.entry in catalog.HEAD_METHODS for step in steps):
        return False
    if case.labels.label_kind is Kind.OBJECTS:
        return True
    if steps:
        return any(step.entry.gives is Kind.OBJECTS for step in steps)
    has_named_classes = any(each.name for each in case.labels.classes.values())
    return case.image.kind != "scan" and not has_named_classes


def latest_model(folder: Path) -> Path | None:
    """Return the file of the model that was last trained in a review's folder."""
    number = _latest_number(folder)
    return _model_path(folder, number) if number else None


def train(review: Review, on_model: Callable[[Path], object] = lambda _: None) -> str:
    """Train on the accepted images and checked regions, then relabel the unopened images.

    `on_model` is called with the file of a new model as soon as the review uses that model for
    first labels. The function returns a summary for the user.
    """
    require_pytorch()
    examples = _read_examples(review)
    latest = latest_model(review.folder)
    earlier = storage.load(latest) if latest else _model_of(examples[0].recipe or review.recipe)
    with noting() as notes:
        model = segment.train_objects(
            [each.case.image for each in examples],
            [each.case.labels.data for each in examples],
            [each.mask for each in examples],
            model=earlier,
            channel=None if earlier else _channel_of(examples[0]),
        )
    check = model.check
    assert check is not None
    sentences = [f"It learnt from {images_text(len(examples))}.", *notes]
    # The check compares two networks, but another method may have made better labels than both.
    other_method_f1 = 0.0 if latest else _f1_of_other_method(examples)
    best_network_f1 = check.after if check.has_gained else check.before
    is_outdone = other_method_f1 >= best_network_f1 > 0
    if is_outdone:
        sentences.append(f"The first labels score {other_method_f1:.2f}, so they stay.")
    # If no network made the first labels, even the shipped network may be an improvement.
    is_first_network = not latest and not _is_by_network(examples[0].recipe)
    is_gain = check.has_gained or (is_first_network and check.before >= _MIN_USEFUL_F1)
    if is_gain and not is_outdone:
        latest = _model_path(review.folder, _latest_number(review.folder) + 1)
        io.write_model(latest, model)
        review.recipe = recipe_with(replace(model, path=latest), review.recipe)
        on_model(latest)
        sentences.append(f"The model is {latest.name}.")
    # Relabelling runs even without a new model, to finish a relabelling that was cancelled.
    if latest is not None:
        sentences.append(relabel(review, model))
    return " ".join(filter(None, sentences))


def _read_examples(review: Review) -> list[_TrainingExample]:
    """Read the cases that are accepted or have checked regions, as far as they fit in memory."""
    review.refresh()
    items = [
        item
        for item in review.items.values()
        if item.status == "accepted" or regions_path(review.folder, item.name).exists()
    ]
    # Corrected images are the most informative, so they come first in case not all fit.
    items.sort(key=lambda item: not item.verdict.is_edited)
    examples: list[_TrainingExample] = []
    for index, item in enumerate(items):
        progress.report("Reading the accepted images", index / len(items))
        if sum(math.prod(each.case.image.shape) for each in examples) >= _MAX_PIXELS:
            break
        if not item.can_be_opened:
            continue
        with progress.muted():
            case = review.read(item.name)
        recipe = review.recipe_of(case)
        polygons = read_regions(case)
        status = case.state.status
        is_checked = status == "accepted" or (polygons and status in ("open", "flagged", "failed"))
        if is_checked and can_train_on(case, recipe.steps if recipe else ()):
            mask = regions_mask(polygons, case.image.shape) if polygons else None
            examples.append(_TrainingExample(case, _within_own_mask(case, mask), recipe))
    if not examples:
        raise SegscopeError(
            "There is nothing to learn from yet. Correct the objects of an image and accept it, "
            "or correct a part and draw around that."
        )
    return examples


def _within_own_mask(case: Case, mask: Array | None) -> Array | None:
    """Limit a mask to the case's own mask, outside which nobody has looked for objects."""
    own = case.mask()
    if own is None:
        return mask
    inside: Array = np.asarray(own.data) != 0
    return inside if mask is None else mask & inside


def _model_of(recipe: io.Recipe | None) -> ObjectModel | None:
    model = recipe.parameters.get("model") if recipe else None
    return model if isinstance(model, ObjectModel) else None


def _is_by_network(recipe: io.Recipe | None) -> bool:
    return recipe is not None and (recipe.method == "nuclei" or _model_of(recipe) is not None)


def _channel_of(example: _TrainingExample) -> int | None:
    """Return the channel in which the recipe found the labels, if it used exactly one."""
    recipe = example.recipe
    if recipe is None or len(recipe.main.channels) != 1:
        return None
    if any(step.method == "grow_cells" for step in recipe.steps):
        return None
    [wanted] = recipe.main.channels
    if isinstance(wanted, int):
        return wanted
    names = [name.casefold() for name in example.case.image.channel_names]
    if wanted.casefold() not in names:
        return None
    return names.index(wanted.casefold())


def _f1_of_other_method(examples: Sequence[_TrainingExample]) -> float:
    """Return the mean object F1 of first labels that no network made, or 0 if there are none."""
    scores = []
    for each in examples:
        if each.recipe is not None and not _is_by_network(each.recipe):
            first = each.case.first_labels().data
            corrected = each.case.labels.data
            if each.mask is not None:
                first = np.where(each.mask, first, 0)
                corrected = np.where(each.mask, corrected, 0)
            with noting():
                scores.append(float(metrics.object_f1(first, corrected)))
    return float(np.mean(scores)) if scores else 0.0


def _latest_number(folder: Path) -> int:
    found = (_MODEL_NAME.fullmatch(path.name) for path in folder.glob(f"*{SUFFIX}"))
    return max((int(match[1]) for match in found if match), default=0)


def _model_path(folder: Path, number: int) -> Path:
    """Return a model's path. Each model has its own file, as a recipe may name an earlier one."""
    return folder / f"objects_{number}{SUFFIX}"
