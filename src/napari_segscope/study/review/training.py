"""Training the network on what has been accepted in a review, and putting it to use there."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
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
# No further image is read once those so far have this many pixels, which take about 2 GB to learn.
_MOST_PIXELS = 2**26
# Below this F1, correcting a network's labels is about as much work as drawing them all.
_USEFUL_F1 = 0.5


@dataclass(frozen=True)
class _Vouched:
    """A case whose labels are right everywhere, or else within a `mask`."""

    case: Case
    mask: Array | None
    recipe: io.Recipe | None
    """The one that made its first labels."""


def can_train_on(case: Case, steps: Sequence[io.Step]) -> bool:
    """Whether its labels, which these steps made, may be objects of the network's sort."""
    if is_lazy(case.labels.data) or any(step.entry in catalog.HEAD_METHODS for step in steps):
        return False
    if case.labels.label_kind is Kind.OBJECTS:
        return True
    if steps:
        return any(step.entry.gives is Kind.OBJECTS for step in steps)
    has_named_classes = any(each.name for each in case.labels.classes.values())
    return case.image.kind != "scan" and not has_named_classes


def latest_model(folder: Path) -> Path | None:
    """The file of the model that was last trained in a review's folder."""
    number = _latest_number(folder)
    return _model_path(folder, number) if number else None


def train(review: Review, on_model: Callable[[Path], object] = lambda _: None) -> str:
    """Learn from the accepted images and drawn parts, and label those that nobody has opened.

    `on_model` gets the file of a new model as soon as it makes the review's first labels. It
    returns what was gained and done, in a few sentences.
    """
    require_pytorch()
    vouched = _vouched_cases(review)
    latest = latest_model(review.folder)
    earlier = storage.load(latest) if latest else _model_of(vouched[0].recipe or review.recipe)
    with noting() as notes:
        model = segment.train_objects(
            [each.case.image for each in vouched],
            [each.case.labels.data for each in vouched],
            [each.mask for each in vouched],
            model=earlier,
            channel=None if earlier else _channel_of(vouched[0]),
        )
    check = model.check
    assert check is not None
    said = [f"It learnt from {images_text(len(vouched))}.", *notes]
    # The check compares two networks, but another method may have made better labels than both.
    of_other_method = 0.0 if latest else _f1_of_other_method(vouched)
    is_outdone = of_other_method >= (check.after if check.has_gained else check.before) > 0
    if is_outdone:
        said.append(f"The first labels score {of_other_method:.2f}, so they stay.")
    # Where no network made the first labels, even the shipped one may be a gain.
    is_first_network = not latest and not _is_by_network(vouched[0].recipe)
    is_gain = check.has_gained or (is_first_network and check.before >= _USEFUL_F1)
    if is_gain and not is_outdone:
        latest = _model_path(review.folder, _latest_number(review.folder) + 1)
        io.write_model(latest, model)
        review.recipe = recipe_with(replace(model, path=latest), review.recipe)
        on_model(latest)
        said.append(f"The model is {latest.name}.")
    # This also finishes a labelling that was cancelled.
    if latest is not None:
        said.append(relabel(review, model))
    return " ".join(filter(None, said))


def _vouched_cases(review: Review) -> list[_Vouched]:
    review.refresh()
    items = [
        item
        for item in review.items.values()
        if item.status == "accepted" or regions_path(review.folder, item.name).exists()
    ]
    # Corrected images have the most to teach, so they come first if not all fit.
    items.sort(key=lambda item: not item.verdict.is_edited)
    vouched: list[_Vouched] = []
    for index, item in enumerate(items):
        progress.report("Reading the accepted images", index / len(items))
        if sum(math.prod(each.case.image.shape) for each in vouched) >= _MOST_PIXELS:
            break
        if not item.can_be_opened:
            continue
        with progress.muted():
            case = review.read(item.name)
        recipe = review.recipe_of(case)
        polygons = read_regions(case)
        status = case.state.status
        is_vouched = status == "accepted" or (polygons and status in ("open", "flagged", "failed"))
        if is_vouched and can_train_on(case, recipe.steps if recipe else ()):
            mask = regions_mask(polygons, case.image.shape) if polygons else None
            vouched.append(_Vouched(case, _within_own_mask(case, mask), recipe))
    if not vouched:
        raise SegscopeError(
            "There is nothing to learn from yet. Correct the objects of an image and accept it, "
            "or correct a part and draw around that."
        )
    return vouched


def _within_own_mask(case: Case, mask: Array | None) -> Array | None:
    """Objects outside the mask that a list gives an image were never looked for."""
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


def _channel_of(vouched: _Vouched) -> int | None:
    """The one that its recipe names, if the labels are what the method found there."""
    recipe = vouched.recipe
    if recipe is None or len(recipe.main.channels) != 1:
        return None
    if any(step.method == "grow_cells" for step in recipe.steps):
        return None
    [wanted] = recipe.main.channels
    if isinstance(wanted, int):
        return wanted
    with suppress(ValueError):
        return [name.casefold() for name in vouched.case.image.channel_names].index(
            wanted.casefold()
        )
    return None


def _f1_of_other_method(vouched: Sequence[_Vouched]) -> float:
    """The mean object F1 of the first labels that no network made; 0 if there are none."""
    scores = []
    for each in vouched:
        if each.recipe is not None and not _is_by_network(each.recipe):
            inside = True if each.mask is None else each.mask
            first = each.case.first_labels().data * inside
            with noting():
                scores.append(float(metrics.object_f1(first, each.case.labels.data * inside)))
    return float(np.mean(scores)) if scores else 0.0


def _latest_number(folder: Path) -> int:
    found = (_MODEL_NAME.fullmatch(path.name) for path in folder.glob(f"*{SUFFIX}"))
    return max((int(match[1]) for match in found if match), default=0)


def _model_path(folder: Path, number: int) -> Path:
    """Each model has a file of its own, since a recipe may name an earlier one."""
    return folder / f"objects_{number}{SUFFIX}"
