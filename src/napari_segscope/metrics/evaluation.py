"""Every score that applies, in one table."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import (
    Basic,
    ChannelAxis,
    Geometry,
    Labels,
    Mask,
    Pixels,
    Spacing,
)
from napari_segscope.core.signature import parameters_of
from napari_segscope.metrics import (
    boundaries,
    fidelity,
    homogeneity,
    overlap,
    partitions,
    surfaces,
)
from napari_segscope.metrics.inputs import Match, OptionalTruth
from napari_segscope.metrics.object_matching import OBJECT_SCORES, object_scores
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.ndimage.label_kinds import judge_kind

# Labels count as objects from this number on. Fewer may be classes that happen to lie apart. Chosen
# by hand.
MANY_OBJECTS = 8
# The finest atlases in common use have about 1,000 structures, so more labels are objects.
_MOST_ATLAS_STRUCTURES = 1200


@dataclass(frozen=True)
class Score:
    """A name in `evaluate`'s table: a metric, at its defaults or with other settings."""

    function: Callable[..., Any]
    spatial: bool = False
    """Whether the metric looks at neighbouring pixels, and so cannot score a time series."""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def needs(self) -> str:
        """The parameter that the metric cannot do without: "truth" or "image"."""
        return list(parameters_of(self.function))[1]

    def applies(self, scoring: Scoring) -> bool:
        """Return whether the score can be worked out here, and would mean anything."""
        if self.settings.get("foreground"):
            ids = [each.table.column_ids for each in scoring.comparisons]
            return any(0 in each for each in ids) and all(each.any() for each in ids)
        given = scoring.comparisons if self.needs == "truth" else scoring.has_image
        return bool(given) and not (self.spatial and scoring.window.is_series)


def _scores(*functions: Callable[..., Any], spatial: bool = False) -> dict[str, Score]:
    return {function.__name__: Score(function, spatial) for function in functions}


SCORES = {
    **_scores(overlap.dice, overlap.jaccard, overlap.precision, overlap.recall),
    **_scores(overlap.f_value, overlap.g_mean, overlap.accuracy),
    "foreground_accuracy": Score(overlap.accuracy, settings={"foreground": True}),
    **_scores(overlap.misclassification_error, overlap.object_f1),
    **_scores(surfaces.hausdorff, spatial=True),
    "hausdorff_95": Score(surfaces.hausdorff, spatial=True, settings={"percentile": 95}),
    **_scores(surfaces.average_surface_distance, surfaces.surface_dice, spatial=True),
    **_scores(boundaries.boundary_displacement_error, boundaries.boundary_recall, spatial=True),
    **_scores(partitions.rand_index, partitions.variation_of_information),
    **_scores(partitions.global_consistency_error, partitions.covering),
    **_scores(partitions.undersegmentation_error, partitions.achievable_accuracy),
    **_scores(homogeneity.nonuniformity),
    **_scores(homogeneity.liu_yang_f, homogeneity.borsotti_q, spatial=True),
    **_scores(homogeneity.region_entropy, fidelity.ssim, spatial=True),
    **_scores(fidelity.snr),
}
"""The names of `evaluate` for classes, in the order of its rows."""


@declared
def evaluate(
    labels: Labels,
    truth: OptionalTruth = None,
    image: Annotated[ArrayLike | None, Pixels("image"), Basic()] = None,
    *,
    mask: Mask = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: Annotated[int | None, Geometry(), Doc("The axis of time, if any.")] = None,
    match: Match = False,
    metrics: tuple[str, ...] | None = None,
    kind: Literal["auto", "classes", "objects"] = "auto",
) -> pd.DataFrame:
    """Score labels by every metric that applies, sharing the work between them.

    The table has the columns `metric`, `label` and `value`; a score of the whole image has no
    label. Each metric runs at its defaults. There are two further names: `hausdorff_95`, and
    `foreground_accuracy` where the reference has a background of 0. Given a reference, `ssim` and
    `snr` use it. Numbered objects get scores of their own, which count whole objects and ignore
    ids. Scores are averaged over several references, but a count of objects has a row for each,
    numbered from 1 in a further column, `reference`.

    Parameters
    ----------
    truth
        The reference labels, or a list of several people's.
    image
        The image that was segmented, for the scores that need no reference.
    metrics
        The names to work out. By default, all that apply.
    kind
        What the labels and the reference hold. With "auto" they are objects if both look like many
        separate things, and no pairing is asked for. Unless they are "classes", labels that stand
        for a binary reference's foreground are scored as that.

    Returns
    -------
    DataFrame
        One row per score.

    Examples
    --------
    >>> evaluate([[1, 1, 1, 0]], [[1, 0, 0, 0]], metrics=["dice", "accuracy"])
         metric  label  value
    0      dice      1    0.5
    1  accuracy   <NA>    0.5
    """
    scoring = Scoring.of(
        labels,
        truth,
        image=image,
        mask=mask,
        spacing=spacing,
        channel_axis=channel_axis,
        stack_axis=stack_axis,
        match=match,
    )
    # A caller who passes a `Scoring` has chosen the pairing already.
    if scoring is not labels and match is False and kind != "classes":
        scoring.pair_where_evident(are_objects=kind == "objects")
    names = _choose_scores(scoring, metrics, kind)
    results: dict[str, Any] = {}
    if any(name in OBJECT_SCORES for name in names):
        results.update(object_scores(scoring))
    for done, name in enumerate(names):
        progress.report("Scoring", done / len(names))
        if name in SCORES:
            score = SCORES[name]
            results[name] = scoring.apply(score.function, **score.settings)
    return _score_table({name: results[name] for name in names})


def holds_objects(scoring: Scoring, *, labels_are_objects: bool = False) -> bool:
    """Return whether both the labels and the first reference look like numbered objects.

    If the labels are known to be objects, it is enough that the reference is not plainly classes.
    """
    if not scoring.comparisons:
        return False
    first = scoring.comparisons[0]
    table = first.table
    # The middle frame stands for a time series.
    truth, labels = (each[len(each) // 2].squeeze() for each in (first.truth, first.labels))
    if np.count_nonzero(table.column_ids) < (2 if labels_are_objects else MANY_OBJECTS):
        return False
    if labels_are_objects:
        return judge_kind(truth) is not Kind.CLASSES
    # Things that touch, and have the same ids on both sides, are the structures of an atlas.
    found, true = table.cell_ids
    n_with_same_id = table.counts[(found == true) & (true != 0)].sum()
    most_ids_agree = 2 * n_with_same_id > table.counts[true != 0].sum()
    is_atlas = bool(most_ids_agree) and len(table.column_ids) <= _MOST_ATLAS_STRUCTURES
    return all(
        not each.any() or judge_kind(each, is_anatomy=is_atlas) is Kind.OBJECTS
        for each in (truth, labels)
    )


def _score_table(results: dict[str, float | list[float] | dict[int, float]]) -> pd.DataFrame:
    """Make the table of `evaluate`. A dict has one value per class, a list one per reference."""
    rows: list[tuple[str, int | None, float, int | None]] = []
    for name, result in results.items():
        if isinstance(result, dict):
            rows += [(name, label, value, None) for label, value in result.items()]
        elif isinstance(result, list):
            rows += [(name, None, value, number) for number, value in enumerate(result, 1)]
        else:
            rows.append((name, None, result, None))
    dtypes: dict[str, Any] = {"metric": str, "label": "Int64", "value": float}
    if any(isinstance(result, list) for result in results.values()):
        dtypes["reference"] = "Int64"
    columns = {}
    for place, (name, dtype) in enumerate(dtypes.items()):
        columns[name] = pd.Series([row[place] for row in rows], dtype=dtype)
    return pd.DataFrame(columns)


def _choose_scores(scoring: Scoring, names: Collection[str] | None, kind: str) -> list[str]:
    """Check the names that were asked for or, if there are none, list all that apply."""
    if not scoring.comparisons and not scoring.has_image:
        raise SegscopeError("There is nothing to score against; give a reference or the image.")
    if names is None:
        is_undecided = kind == "auto" and not any(each.match for each in scoring.comparisons)
        if scoring.comparisons and (kind == "objects" or (is_undecided and holds_objects(scoring))):
            return list(OBJECT_SCORES)
        return [name for name, score in SCORES.items() if score.applies(scoring)]
    require_metrics(names, has_truth=bool(scoring.comparisons), has_image=scoring.has_image)
    return list(names)


def require_metrics(names: Collection[str], *, has_truth: bool, has_image: bool) -> None:
    """Refuse a name that is no metric, and a metric that lacks its input."""
    known = [*SCORES, *OBJECT_SCORES]
    for name in names:
        if name not in known:
            raise SegscopeError(f"{name!r} is not a metric; choose from {', '.join(known)}.")
        if needs_image(name) and not has_image:
            raise SegscopeError(f"{name} needs the image; give it, or leave it out.")
        if not needs_image(name) and not has_truth:
            raise SegscopeError(f"{name} needs reference labels; give them, or leave it out.")


def needs_image(name: str) -> bool:
    """Return whether a score is worked out from the image."""
    return name in SCORES and SCORES[name].needs == "image"
