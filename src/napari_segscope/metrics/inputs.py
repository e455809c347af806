"""The parameters that metrics share, and the checks of their arrays."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveFloat
from typing_extensions import Doc

from napari_segscope.core.errors import SegscopeError, require_memory, shape_text
from napari_segscope.core.grid import Grid, bounding_box, box_shape, whole_box
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array

References = ArrayLike | Sequence[ArrayLike]

Truth = Annotated[
    References,
    Pixels("labels", several=True),
    Basic(),
    Doc("The reference labels. With a list of several people's, the scores are averaged."),
]
OptionalTruth = Annotated[
    References | None,
    Pixels("labels", several=True),
    Basic(),
    Doc("Reference labels. If given, they stand in for the image, painted with their class means."),
]
Match = Annotated[
    bool | dict[int, int],
    Doc(
        "False compares id with id. True first pairs each label with one of the reference, for the "
        "most overlap, or all numbered objects with a binary reference's foreground. A dict from "
        "label to reference id is a pairing of your own; labels that it leaves out keep their ids."
    ),
]
Value = Annotated[float, Doc("The score; with several references, its mean over them.")]
ClassValues = Annotated[
    dict[int, float], Doc("The score of each label other than 0 that either side holds.")
]
DataRange = Annotated[
    PositiveFloat | None,
    Doc(
        "The difference between black and white. By default 1 for floats from 0 to 1, 255 for "
        "values that fit in that, and else the span of the values and 0."
    ),
]


class Window:
    """The part of the labels' grid that is scored: the mask's bounding box, as (frames, Z, Y, X).

    No score depends on the order of the spatial axes, so they are taken as the labels lie in
    memory, and an array in Fortran order needs no copy.
    """

    def __init__(
        self,
        labels: Array,
        mask: ArrayLike | None,
        spacing: tuple[float, ...] | None,
        stack_axis: int | None,
    ) -> None:
        has_time = stack_axis is not None or labels.ndim > 3
        if spacing is not None and not has_time and len(spacing) != labels.ndim:
            raise SegscopeError(
                f"spacing has {len(spacing)} values but the labels have {labels.ndim} axes; give "
                "one for each."
            )
        self.grid = Grid.of(labels.shape, spacing, stack_axis)
        require_memory(labels.size * 8)
        inside = None
        self._box = whole_box(self.grid.folded_shape)
        if mask is not None:
            given = self.grid.fold(
                self.on_grid("mask", rounded_if_ids(as_numeric_array("mask", mask)))
            )
            inside = np.abs(given) > 0 if given.dtype.kind == "f" else given.astype(bool)
            self._box = bounding_box(inside)
        lengths = box_shape(self._box)
        strides = self.grid.fold(labels).strides
        if 0 in lengths:
            raise SegscopeError("The mask is empty; choose one that covers part of the labels.")
        # Axes of length 1 come first, and the others follow from the slowest in memory.
        self._order = sorted((1, 2, 3), key=lambda axis: (lengths[axis] > 1, -abs(strides[axis])))
        self.spacing = tuple(self.grid.spacing[axis - 1] for axis in self._order)
        """The pixel size along the window's z, y and x."""
        self.is_series = lengths[0] > 1
        self.inside: Array | None = None
        """The mask within the window, or None where it fills it."""
        if inside is not None:
            cut = self._cut_folded(inside)
            self.inside = None if cut.all() else np.ascontiguousarray(cut)

    def on_grid(self, name: str, array: Array) -> Array:
        """Give an array the labels' shape, from which only its axes of length 1 may differ."""
        shape = self.grid.shape
        if not same_shape(array.shape, shape):
            raise SegscopeError(
                f"The shape of the {name} is {shape_text(array.shape)} but that of the labels is "
                f"{shape_text(shape)}; choose two that were made on the same image."
            )
        return array.reshape(shape)

    def cut(self, name: str, array: Array) -> Array:
        """Return a view of the window in an array that is on the labels' grid."""
        return self._cut_folded(self.grid.fold(self.on_grid(name, array)))

    def _cut_folded(self, array: Array) -> Array:
        return array[self._box].transpose(0, *self._order)

    def restore(self, cut: Array) -> Array:
        """Put an array of the window's shape back on the labels' grid, with 0 around it."""
        whole = np.zeros(self.grid.shape, cut.dtype)
        self.cut("labels", whole)[...] = cut
        return whole

    def cut_ids(self, name: str, array: Array) -> Array:
        """Return the window of a label image, as contiguous integers."""
        cut = self.cut(name, array)
        if cut.dtype.kind == "f" and self.inside is not None:
            cut = np.where(self.inside, cut, 0)
        return as_label_array(name, cut)

    def require_one_frame(self) -> None:
        """Refuse a series, for a score that looks at neighbouring pixels."""
        if self.is_series:
            raise SegscopeError(
                f"This score needs a 2D or 3D image but the labels are "
                f"{shape_text(self.grid.shape)}; score one frame at a time."
            )


def same_shape(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Return whether two shapes are equal, or one is the other with more axes of length 1."""
    if len(first) == len(second):
        return first == second
    return [n for n in first if n != 1] == [n for n in second if n != 1]


def references(truth: References | None, shape: tuple[int, ...]) -> list[Array]:
    """Return an array for each reference. A nested list with the labels' shape is one image."""
    if truth is None:
        return []
    if isinstance(truth, list | tuple):
        if not truth:
            raise SegscopeError("The list of references is empty; give at least one.")
        first = as_numeric_array("reference", truth[0])
        if first.ndim >= len(shape) or (first.ndim and same_shape(first.shape, shape)):
            return [as_numeric_array("reference", each) for each in truth]
    return [as_numeric_array("reference", truth)]
