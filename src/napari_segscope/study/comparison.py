"""Several recipes run on one image, scored and ranked."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope import catalog, io, metrics
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory, require_shape
from napari_segscope.core.grid import channels_first
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.core.text import error_message
from napari_segscope.geometry.binding import labels_on
from napari_segscope.study.scores import whole_image_scores
from napari_segscope.warm_up import wait_until_warm

WITHOUT_REFERENCE = ("borsotti_q", "region_entropy", "liu_yang_f", "ssim", "nonuniformity", "snr")
"""The metrics that need no reference. The first agrees best with Dice, so it is the default."""

# A comparison asks for this many bytes for each pixel, and one more for each trial's labels.
_WORKING_BYTES_PER_PIXEL = 16

USUAL_METHODS = ("threshold", "kmeans", "gaussian_mixture", "fast_fcm", "hmrf_fcm", "tissue")


@dataclass(frozen=True)
class Trial:
    """One recipe's labels, scores and time, or why it has none."""

    title: str
    recipe: io.Recipe
    labels: Array | None = field(default=None, repr=False)
    report: Mapping[str, Any] = field(default_factory=dict, repr=False)
    scores: Mapping[str, Any] = field(default_factory=dict)
    seconds: float | None = None
    error: str = ""
    classes: Mapping[int, LabelClass] = field(default_factory=dict, repr=False)


def require_comparable(recipes: Iterable[io.Recipe]) -> None:
    """Refuse recipes of which some give superpixels and others do not."""
    if len({recipe.main.entry.gives is Kind.SUPERPIXELS for recipe in recipes}) > 1:
        raise SegscopeError("Superpixels cannot be ranked against classes; compare one kind.")


def each_method(names: Iterable[str], **shared: Any) -> dict[str, io.Recipe]:
    """Return a recipe for each of some methods.

    Parameters
    ----------
    names
        The methods.
    **shared
        Settings, for each method that has them.

    Returns
    -------
    dict
        The recipes, by their methods' titles.
    """
    recipes = {}
    for name in names:
        method = catalog.method(name)
        settings = {key: value for key, value in shared.items() if key in method.parameters}
        recipes[method.title] = io.Recipe(method.name, settings)
    return recipes


def sweep(recipe: io.Recipe, parameter: str, values: Iterable[Any]) -> dict[str, io.Recipe]:
    """Return a recipe for each value of one setting.

    Parameters
    ----------
    recipe
        The recipe to vary.
    parameter
        The name of a setting of the recipe's method.
    values
        The values to try.

    Returns
    -------
    dict
        The recipes, by titles that name their values.
    """
    return {
        f"{parameter} {value}": recipe.with_main(parameters={**recipe.parameters, parameter: value})
        for value in values
    }


def compare(
    image: Any,
    recipes: Mapping[str, io.Recipe],
    *,
    truth: Any = None,
    mask: Any = None,
    spacing: tuple[float, ...] | None = None,
    channel_axis: int | str | None = "auto",
    rank_by: str | None = None,
) -> list[Trial]:
    """Run each recipe on one image, score it and rank them.

    Parameters
    ----------
    image
        An array or a `Scan`.
    recipes
        The recipes, by title.
    truth
        Reference labels. Classes are paired with its ids and ranked by mean Dice; where it numbers
        objects, all are scored against its foreground. Superpixels go by achievable accuracy.
    mask, spacing, channel_axis
        As for any method.
    rank_by
        Without `truth`, one of `WITHOUT_REFERENCE`.

    Returns
    -------
    list of Trial
        The best first, and the failed ones last.
    """
    if isinstance(image, io.Scan):
        if image.stack_axis is not None:
            raise SegscopeError(f"{image.name} is a time series; compare on one of its frames.")
        if isinstance(truth, io.Scan):
            truth = labels_on(truth, image)
        if isinstance(mask, io.Scan):
            mask = labels_on(mask, image)
        spacing = spacing or image.layout["spacing"]
        channel_axis = image.channel_axis
    if not recipes:
        raise SegscopeError("Choose at least one method to compare.")
    require_comparable(recipes.values())
    if truth is None:
        rank_by = rank_by or WITHOUT_REFERENCE[0]
        catalog.lookup(dict.fromkeys(WITHOUT_REFERENCE), rank_by, "a metric without a reference")
    elif rank_by:
        raise SegscopeError("With a reference the ranking is by it; leave out rank_by.")
    pixels = image.data if isinstance(image, io.Scan) else image
    shape = channels_first(pixels, channel_axis)[0].shape[1:]
    for name, array in (("reference", truth), ("mask", mask)):
        if array is not None:
            require_shape(name, np.shape(array), shape)
    arguments = {"mask": mask, "spacing": spacing, "channel_axis": channel_axis}
    require_room(np.shape(pixels), len(recipes))
    max_classes = max(each.main.settings.get("n_classes", 0) for each in recipes.values()) or None
    trials = []
    for index, (title, recipe) in enumerate(recipes.items()):
        with progress.one_of(title, index, len(recipes)):
            try:
                trials.append(
                    _run_trial(title, recipe, image, truth, arguments, rank_by, max_classes)
                )
            except progress.Cancelled:
                raise
            except Exception as error:
                trials.append(Trial(title, recipe, error=error_message(error)))
    return sorted(trials, key=_rank_key)


def require_room(shape: tuple[int, ...], n_recipes: int) -> None:
    """Refuse an image that does not fit in memory together with every trial's labels."""
    require_memory(
        math.prod(shape) * (_WORKING_BYTES_PER_PIXEL + n_recipes), "compare on a slice or a region"
    )


def _run_trial(
    title: str,
    recipe: io.Recipe,
    image: Any,
    truth: Any,
    arguments: dict[str, Any],
    rank_by: str | None,
    n_classes: int | None,
) -> Trial:
    """Run, time and score one recipe."""
    channels, colour = channels_first(np.asarray(image), arguments["channel_axis"])
    wait_until_warm(catalog.method(recipe.method), channels.ndim - 1, colour)
    start = time.perf_counter()
    result = recipe.run(image, **arguments)
    labels = np.asarray(result.labels)
    seconds = time.perf_counter() - start
    mask = arguments["mask"]
    if rank_by is None:
        scores = whole_image_scores(result.kind, labels, truth, mask, n_classes)
    else:
        names = tuple(dict.fromkeys([rank_by, *WITHOUT_REFERENCE]))
        table = metrics.evaluate(labels, image=image, metrics=names, **arguments)
        values = dict(zip(table["metric"], table["value"], strict=True))
        scores = {name: float(values[name]) for name in names}
    return Trial(
        title, recipe, labels, result.report, scores, seconds, classes=result.named_classes
    )


def _rank_key(trial: Trial) -> tuple[bool, float]:
    """Return a sort key that puts the best trial first and failed trials last."""
    if not trial.scores:
        return True, 0.0
    name, value = next(iter(trial.scores.items()))
    return False, -value if catalog.metric(name).higher_is_better else value


def ranking_table(trials: Sequence[Trial]) -> pd.DataFrame:
    """Return the trials as a table.

    Parameters
    ----------
    trials
        The result of `compare`.

    Returns
    -------
    DataFrame
        A row for each trial, in order: rank, method, the ranking score, time and other scores.
    """
    rows = []
    for rank, trial in enumerate(trials, 1):
        scores = list(trial.scores.items())
        row = {"rank": rank, "method": trial.title, **dict(scores[:1]), "seconds": trial.seconds}
        row |= dict(scores[1:])
        if trial.error:
            row["error"] = trial.error
        rows.append(row)
    return pd.DataFrame(rows)
