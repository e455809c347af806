"""The checked copy of the labels that every function of `refine` edits, frame by frame."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PositiveInt
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, Grid
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array, contiguous_copy
from napari_segscope.ndimage.label_boxes import box_around, label_boxes
from napari_segscope.ndimage.label_kinds import without_nan
from napari_segscope.ndimage.slabs import in_slabs, pieces_and_sizes

OneLabel = Annotated[PositiveInt | None, Doc("Change only this label. By default, all.")]
SliceBySlice = Annotated[
    int | None,
    Doc(
        "Take each slice or frame along this axis by itself. The first axis of 4D labels always "
        "is one."
    ),
]
NewLabels = Annotated[Array, Doc("The new labels. Those given are not changed.")]


class Pieces(NamedTuple):
    """The connected components of some labels, within a box around those labels."""

    box: Box
    labels: Array
    """A view of the frame within `box`."""
    numbers: Array
    """The number of each pixel's piece, from 1, or 0 for none."""
    sizes: Array
    """The number of pixels in each piece, indexed by the piece's number."""

    def remove(self, is_removed: Array) -> None:
        """Clear the pieces for whose number `is_removed` is true."""
        is_kept = ~is_removed | (self.sizes == 0)

        def clear(labels: Array, numbers: Array) -> None:
            labels *= is_kept[numbers]

        in_slabs(clear, self.labels, self.numbers)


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
        frames = self.grid.fold(self.labels)
        for index, frame in enumerate(frames):
            progress.report(stage, index / len(frames))
            yield frame

    def chosen(self, frame: Array) -> Array:
        """Return the pixels that may change."""
        return np.asarray(frame != 0 if self.label is None else frame == self.label)

    def boxes(self, frame: Array) -> dict[int, Box]:
        """Return the box around each label that may change."""
        if self.label is None:
            return label_boxes(frame)
        box = box_around(self.chosen(frame))
        return {self.label: box} if box[0].stop else {}

    def pieces(self, frame: Array) -> Pieces:
        """Return the connected components of the chosen labels. Corners count as touching."""
        chosen = self.chosen(frame)
        box = box_around(chosen) if chosen.any() else (slice(0, 1),) * 3
        source = frame if self.label is None else chosen
        numbers, sizes = pieces_and_sizes(source[box])
        return Pieces(box, frame[box], numbers, sizes)
