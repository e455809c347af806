"""The checked copy of the labels that every function of `refine` edits, frame by frame.

A frame is one 2D image or one 3D volume. A series has several frames. A run is a stretch of one
label along a row.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.grid import Grid
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.components import Components
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array, contiguous_copy
from napari_segscope.ndimage.label_kinds import without_nan
from napari_segscope.ndimage.label_runs import LabelRuns

OneLabel = Annotated[PositiveInt | None, Doc("Change only this label. By default, all.")]
SliceBySlice = Annotated[
    int | None,
    Doc(
        "Take each slice or frame along this axis by itself. The first axis of 4D labels always "
        "is one."
    ),
]
NewLabels = Annotated[Array, Doc("The new labels. Those given are not changed.")]


class LabelsCopy:
    """A copy of `labels` in which only `label` may change, or every label if that is None."""

    def __init__(
        self,
        labels: Any,
        label: int | None,
        spacing: tuple[float, ...] | None,
        stack_axis: int | None,
    ) -> None:
        array = as_numeric_array("labels", labels)
        self.grid = Grid.of(array.shape, spacing, stack_axis)
        ids = as_label_array("labels", without_nan(array))
        self.labels = contiguous_copy(ids, ids.dtype.type)
        self.label = label
        self.steps = self.grid.spacing
        self.axes = [axis for axis, n in enumerate(self.grid.folded_shape[1:]) if n > 1]
        """The axes of a frame that are longer than one pixel."""
        if label is not None and not (self.labels == label).any():
            note(f"No pixel has label {label}.")

    def frames(self, stage: str) -> Iterator[Array]:
        """Yield each (Z, Y, X) frame as a view, and report the progress."""
        return progress.each(self.grid.fold(self.labels), stage)

    def chosen(self, frame: Array) -> Array:
        """Return the pixels that may change."""
        return np.asarray(frame != 0 if self.label is None else frame == self.label)

    def runs(self, frame: Array) -> LabelRuns:
        """Return the runs of the labels that may change."""
        if self.label is None:
            return LabelRuns.of(frame)
        runs = LabelRuns.of(self.chosen(frame))
        return replace(runs, ids=np.array([self.label for _ in runs.ids], np.int64))

    def pieces(self, frame: Array) -> Components:
        """Return the connected components of the labels that may change. Corners connect."""
        return Components.of(frame if self.label is None else self.chosen(frame))
