"""The title, the range and the better direction of each name in the table of `evaluate`."""

import math

from napari_segscope import catalog
from napari_segscope.metrics.evaluation import SCORES
from napari_segscope.metrics.object_matching import OBJECT_COUNTS

# These scores have no row of their own in the catalog, and their names do not read as titles.
_TITLES = {
    "foreground_accuracy": "Foreground accuracy",
    "hausdorff_95": "95% Hausdorff",
    "matched_iou": "Matched IoU",
    "detection_f1": "F1 at any overlap",
    "foreground_dice": "Foreground Dice",
}


def title_of(name: str) -> str:
    """Return the name of a score in words."""
    if name in _TITLES:
        return _TITLES[name]
    if name in SCORES:
        return _catalog_row(name).title
    return name.capitalize().replace("_at_", " at IoU 0.").replace("_", " ")


def is_higher_better(name: str) -> bool:
    """Return whether a higher value of a score is the better one."""
    if name in SCORES:
        return _catalog_row(name).higher_is_better
    return name == "objects_found" or name not in OBJECT_COUNTS


def bounds_of(name: str) -> tuple[float, float]:
    """Return the lowest and the highest value that a score can have."""
    if name in SCORES:
        return _catalog_row(name).bounds
    return (0, math.inf) if name in OBJECT_COUNTS else (0, 1)


def _catalog_row(name: str) -> catalog.Metric:
    return catalog.metric(SCORES[name].function.__name__)
