"""Every score that applies, in one table."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Annotated, Any

import pandas as pd
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError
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
from napari_segscope.metrics.scoring import Scoring


@dataclass(frozen=True)
class Score:
    """A name in `evaluate`'s table: a metric, at its defaults or with other settings."""

    function: Callable[..., Any]
    spatial: bool = False
    """It looks at neighbouring pixels, and so takes no series."""
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def needs(self) -> str:
        """The parameter that it cannot do without: "truth" or "image"."""
        return list(parameters_of(self.function))[1]

    def applies(self, scoring: Scoring) -> bool:
        """Whether it can be worked out, and would say something."""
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
"""The names that `evaluate` knows, in the order of its rows."""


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
) -> pd.DataFrame:
    """Score labels by every metric that applies, sharing the work between them.

    The table has the columns `metric`, `label` and `value`; a score of the whole image has no
    label. Each metric runs at its defaults. There are two further names: `hausdorff_95`, and
    `foreground_accuracy` where the reference has a ground of 0. Given a reference, `ssim` and `snr`
    use it.

    Parameters
    ----------
    truth
        The reference labels, or a list of several people's.
    image
        The image that was segmented, for the scores that need no reference.
    metrics
        The names to work out. By default, all that apply.

    Returns
    -------
    DataFrame
        A row a score.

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
    chosen, results = _chosen(scoring, metrics), {}
    for done, (name, score) in enumerate(chosen.items()):
        progress.report("Scoring", done / len(chosen))
        results[name] = score.function(scoring, None, **score.settings)
    return _score_table(results)


def _score_table(results: dict[str, float | dict[int, float]]) -> pd.DataFrame:
    """What metrics returned, by their names, as `evaluate`'s table."""
    names: list[str] = []
    labels: list[int | None] = []
    values: list[float] = []
    for name, result in results.items():
        scores: dict[Any, float] = result if isinstance(result, dict) else {None: result}
        names += [name] * len(scores)
        labels += scores.keys()
        values += scores.values()
    return pd.DataFrame(
        {
            "metric": pd.Series(names, dtype=str),
            "label": pd.Series(labels, dtype="Int64"),
            "value": pd.Series(values, dtype=float),
        }
    )


def _chosen(scoring: Scoring, names: Collection[str] | None) -> dict[str, Score]:
    if not scoring.comparisons and not scoring.has_image:
        raise SegscopeError("There is nothing to score against; give a reference or the image.")
    if names is None:
        return {name: score for name, score in SCORES.items() if score.applies(scoring)}
    if unknown := [name for name in names if name not in SCORES]:
        raise SegscopeError(f"{unknown[0]!r} is not a metric; choose from {', '.join(SCORES)}.")
    chosen = {name: SCORES[name] for name in names}
    for name, score in chosen.items():
        if score.needs == "truth" and not scoring.comparisons:
            raise SegscopeError(f"{name} needs reference labels; give them, or leave it out.")
        if score.needs == "image" and not scoring.has_image:
            raise SegscopeError(f"{name} needs the image; give it, or leave it out.")
    return chosen
