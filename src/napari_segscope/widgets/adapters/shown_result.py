"""A result, which lies on its file's grid, as the layer that shows it sees it."""

from functools import cached_property
from typing import Any

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.view import View


class ShownResult:
    """The labels of a result and, where it has classes, their memberships."""

    def __init__(self, result: Result, view: View) -> None:
        self.source: Any = result
        self._view = view
        self.classes: tuple[int, ...] = getattr(result, "classes", ())
        """The label that each row of the memberships stands for; empty if there are none."""

    @cached_property
    def labels(self) -> Array:
        """The labels as they were made."""
        labels: Array = self._view.show(self.source.labels)
        return labels

    @cached_property
    def memberships(self) -> Array:
        """(K, *shape) float32."""
        memberships: Array = self._view.show(self.source.memberships)
        return memberships

    def labels_in(self, box: Box) -> Array:
        """The labels of a box, without labelling the rest where the view allows."""
        if self._view.is_resampled:
            return self.labels[box]
        labels: Array = self._view.show(self.source.labels_in(self._view.box_in_file(box)))
        return labels

    def memberships_in(self, box: Box) -> Array:
        """The memberships of a box."""
        if self._view.is_resampled:
            return self.memberships[:, *box]
        part: Array = self._view.show(self.source.memberships_in(self._view.box_in_file(box)))
        return part
