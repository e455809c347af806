"""Map a result from the grid of its file to the axes of the layer that shows it."""

from functools import cached_property
from typing import Any

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.view import View


class ShownResult:
    """The wrapper gives a result's labels and class memberships on the axes of its layer."""

    def __init__(self, result: Result, view: View) -> None:
        self.source: Any = result
        self._view = view
        self.classes: tuple[int, ...] = getattr(result, "classes", ())
        """Each row of the memberships stands for one of these labels. There may be none."""

    @cached_property
    def labels(self) -> Array:
        """Return the labels as the method made them, without later edits."""
        labels: Array = self._view.show(self.source.labels)
        return labels

    @cached_property
    def memberships(self) -> Array:
        """Return the memberships as a float32 array of shape (n_classes, *shape)."""
        memberships: Array = self._view.show(self.source.memberships)
        return memberships

    def labels_in(self, box: Box) -> Array:
        """Return the labels of a box, without labelling the rest where the view allows."""
        if self._view.is_resampled:
            return self.labels[box]
        labels: Array = self._view.show(self.source.labels_in(self._view.box_in_file(box)))
        return labels

    def memberships_in(self, box: Box) -> Array:
        """Return the memberships of a box."""
        if self._view.is_resampled:
            return self.memberships[:, *box]
        part: Array = self._view.show(self.source.memberships_in(self._view.box_in_file(box)))
        return part
