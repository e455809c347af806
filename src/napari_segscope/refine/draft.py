"""What the functions of `refine` share: a checked copy of the labels, to edit frame by frame."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt
from skimage.measure import label as number_pieces
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, Grid
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_arrays import numbers, whole_numbers
from napari_segscope.ndimage.label_boxes import box_around, label_boxes
from napari_segscope.ndimage.label_kinds import without_nan

OneLabel = Annotated[PositiveInt | None, Doc("Change only this label. By default, all.")]
SliceBySlice = Annotated[
    int | None,
    Doc(
        "Take each slice or frame along this axis by itself. The first axis of 4D labels always "
        "is one."
    ),
]
NewLabels = Annotated[Array, Doc("The new labels. Those given are not changed.")]


class Draft:
    """A copy of `labels`, of which only `label` is to change, or all if that is None."""

    def __init__(
        self,
        labels: Any,
        label: int | None,
        spacing: tuple[float, ...] | None,
        stack_axis: int | None,
    ) -> None:
        array = numbers("labels", labels)
        self.grid = Grid.of(array.shape, spacing, stack_axis)
        self.labels = whole_numbers("labels", without_nan(array)).copy()
        self.label = label
        self.steps = self.grid.spacing
        self.axes = [axis for axis, n in enumerate(self.grid.folded_shape[1:]) if n > 1]
        """Those of a frame that are longer than one pixel."""
        if label is not None and not (self.labels == label).any():
            note(f"No pixel has label {label}.")

    def frames(self, stage: str) -> Iterator[Array]:
        """Each (Z, Y, X) frame, to be changed in place."""
        frames = self.grid.fold(self.labels)
        for index, frame in enumerate(frames):
            progress.report(stage, index / len(frames))
            yield frame

    def chosen(self, frame: Array) -> Array:
        """The pixels that may change."""
        return np.asarray(frame != 0 if self.label is None else frame == self.label)

    def boxes(self, frame: Array) -> dict[int, Box]:
        """The box around each label that may change."""
        return label_boxes(frame if self.label is None else frame * self.chosen(frame))

    def pieces(self, frame: Array) -> tuple[Box, Array]:
        """A box around the chosen labels, and their connected parts in it, numbered from 1.

        Corners count as touching.
        """
        chosen = self.chosen(frame)
        box = box_around(chosen) if chosen.any() else (slice(0, 1),) * 3
        progress.checkpoint()
        pieces = number_pieces(frame[box] * chosen[box])
        progress.checkpoint()
        return box, pieces


def remove(frame: Array, pieces: Array, is_removed: Array) -> None:
    """Clear the pieces for whose number `is_removed` is true. Number 0 is no piece."""
    frame[np.r_[False, is_removed[1:]][pieces]] = 0
