"""Classifies objects as positive or negative for DAB, with class names in QuPath's style.

DAB (diaminobenzidine) is the brown stain of immunohistochemistry. To "call" or "score" an object is
to classify it as positive or negative.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.declare import declared
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import with_names
from napari_segscope.core.object_names import scored_class, without_calls
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Pixels, Spacing, StackAxis
from napari_segscope.core.result import Result
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.counts import stain_scores
from napari_segscope.measure.stains import DAB_THRESHOLD, STAIN_COLUMNS
from napari_segscope.measure.table import DabThreshold, regions
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_kinds import without_nan


def scored_classes(
    classes: Mapping[int, LabelClass], dab: "pd.Series[float]", threshold: float
) -> dict[int, LabelClass]:
    """Return a class such as "Positive" or "tumour: Negative" for each label in `dab`.

    An object keeps its class in `classes`, but loses any earlier "Positive" or "Negative".
    """
    classes = without_calls(classes)
    is_positive_by_label = zip(dab.index.tolist(), (dab > threshold).tolist(), strict=True)
    return {
        label: scored_class(classes.get(label, LabelClass("")), label, is_positive=is_positive)
        for label, is_positive in is_positive_by_label
    }


def scores_sentence(table: pd.DataFrame) -> str:
    """Describe the `stain_scores` of a table of objects in words."""
    if table.empty:
        return "There are no objects to score."
    scores = stain_scores(table)
    return (
        f"{scores['positive']:,} of {len(table):,} are positive: "
        f"{scores['percent_positive']:.1f}%. H-score {scores['h_score']:.0f}."
    )


class ScoredObjects(Result):
    """Unchanged object labels, with each object classified as positive or negative."""

    kind = Kind.OBJECTS

    def __init__(self, labels: Any, image: Any, settings: Mapping[str, Any]) -> None:
        """Measure the stains. `settings` are further arguments for `regions`."""
        self._given = one_channel(labels) if isinstance(labels, Scan) else labels
        self._labels = as_label_array(
            "labels", without_nan(as_numeric_array("labels", self._given))
        )
        self._image = image
        self._settings = settings
        self.report = {}
        self.table = self.table_of(self._labels)

    @property
    def labels(self) -> Array:
        """The objects."""
        return self._labels

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """Each object's class."""
        return self._classes_in(self.table)

    @property
    def outcome(self) -> str:
        """A sentence that says how many objects are positive."""
        return scores_sentence(self.table)

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return each object's size and stain densities."""
        if isinstance(self._given, Scan):
            labels = self._given.with_labels(np.asarray(labels))
        table = regions(labels, self._image, stains=True, **self._settings)
        table = table.filter(["label", "frame", "count", "area", "volume", *STAIN_COLUMNS])
        return with_names(table, self._classes_in(table))

    def _classes_in(self, table: pd.DataFrame) -> dict[int, LabelClass]:
        earlier = self._given.classes if isinstance(self._given, Scan) else {}
        # In a series, a label has one row for each frame, so its densities are averaged.
        dab = table.groupby("label")["dab"].mean()
        return scored_classes(earlier, dab, self._settings["dab_threshold"])


@declared
def score_dab(
    labels: Annotated[ArrayLike, Pixels("labels", placed=True), Basic()],
    image: Annotated[ArrayLike, Pixels("image", placed=True), Basic()],
    *,
    dab_threshold: Annotated[DabThreshold, Basic()] = DAB_THRESHOLD,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
) -> ScoredObjects:
    """Call each object of an immunostain positive or negative, as for a Ki-67 index.

    As the last step of a recipe, it gives each image of a batch its percent positive and H-score.

    Parameters
    ----------
    labels
        The numbered nuclei or cells.
    image
        The section in colour, stained with haematoxylin and DAB.
    dab_threshold
        An object is positive above this mean optical density of DAB, to base 10.

    Examples
    --------
    >>> brown_and_blue = np.array([[[120, 70, 30], [110, 120, 190]]], np.uint8)
    >>> score_dab([[1, 2]], brown_and_blue).summary
    '1 of 2 are positive: 50.0%. H-score 150.'
    """
    layout = {"spacing": spacing, "channel_axis": channel_axis, "stack_axis": stack_axis}
    return ScoredObjects(labels, image, layout | {"dab_threshold": dab_threshold})
