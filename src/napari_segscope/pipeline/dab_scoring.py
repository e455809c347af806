"""Reading and setting the DAB threshold among the steps of a recipe."""

from collections.abc import Sequence

from napari_segscope.pipeline.step import Step

_SCORE_DAB = "score_dab"


def dab_threshold_of(steps: Sequence[Step]) -> float | None:
    """Return the threshold at which the steps score DAB, or None if they do not score it."""
    scoring = [step for step in steps if step.method == _SCORE_DAB and not step.aside]
    return scoring[-1].settings["dab_threshold"] if scoring else None


def with_dab_scoring(steps: Sequence[Step], threshold: float | None) -> list[Step]:
    """Return the steps ending in DAB scoring at this threshold or, for None, with no scoring."""
    others = [step for step in steps if step.method != _SCORE_DAB]
    if threshold is None:
        return others
    return [*others, Step(_SCORE_DAB, {"dab_threshold": threshold})]
