"""The examples as 2D planes at the network's zoom, with the targets that the network learns.

The constants were chosen by hand.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_segscope.core.grid import bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.resizing import resize
from napari_segscope.segment.objects.nuclei.field import network_input_steps
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.training.examples import Example
from napari_segscope.segment.objects.training.targets import flows_of

# These are the layers of a plane: the image, the target flows, and the masks of the objects, of the
# region with complete labels, and of the part that is left out for validation.
COLOURS = slice(0, 3)
FLOWS = slice(3, 5)
INSIDE = slice(5, 6)
ANNOTATED = slice(6, 7)
LEFT_OUT = slice(7, 8)

# This many of the network's pixels are kept around the annotated region, as context.
_MARGIN = 64
# The possible centres of patches are this many pixels apart along each axis.
_CENTRE_STEP = 2


@dataclass(frozen=True, eq=False)
class Plane:
    """An image or a slice, cropped to its annotated region."""

    layers: Array
    """The (8, Y, X) float32 layers, in the order of the slices above."""

    def centres(self, *, with_left_out: bool) -> tuple[Array, Array]:
        """Return the (n, 2) possible centres of patches on objects, and those on the background."""
        sample = self.layers[:, ::_CENTRE_STEP, ::_CENTRE_STEP]
        is_known = sample[ANNOTATED][0] > 0.5
        if not with_left_out:
            is_known &= sample[LEFT_OUT][0] < 0.5
        is_inside = sample[INSIDE][0] > 0.5
        on_objects = np.argwhere(is_known & is_inside).astype(np.int32)
        on_background = np.argwhere(is_known & ~is_inside).astype(np.int32)
        return _CENTRE_STEP * on_objects, _CENTRE_STEP * on_background


def shows_sides(example: Example, width: float) -> bool:
    """Return whether a volume is annotated through more slices than an object of `width` spans."""
    axis = example.slice_axis
    is_annotated = np.pad(example.annotated_slices(axis), 1)
    starts, stops = np.flatnonzero(np.diff(is_annotated)).reshape(-1, 2).T
    longest = int((stops - starts).max())
    return bool(longest > 2 and longest * example.steps[axis] >= width)


def planes_of(example: Example, left_out: Array | None, finder: NucleusFinder) -> Iterator[Plane]:
    """Yield an example's planes, scaled and zoomed as `finder` will show them to the network."""
    assert finder.fit is not None
    image = finder.input_of(example.block)
    width = finder.width
    zooms = network_input_steps(image, width) * finder.fit.zoom_for(width)
    axes = [0, 1, 2] if shows_sides(example, width) else [example.slice_axis]
    for axis in axes:
        own_zooms = np.delete(zooms, axis)
        for index, labels in example.slices(axis):
            annotated = example.annotated.take(index, axis)
            box = _with_margin(bounding_box(annotated), _MARGIN / own_zooms)
            shape = np.rint(labels[box].shape * own_zooms).astype(int).clip(1).tolist()
            layers = np.zeros((LEFT_OUT.stop, *shape), np.float32)
            layers[COLOURS] = resize(image.values.take(index, 1 + axis)[:, *box], shape)
            layers[FLOWS] = flows_of(
                _resized_labels(labels[box], shape), to_centre_line=finder.fit.is_elongated
            )
            layers[INSIDE] = resize(labels[box] > 0, shape)
            layers[ANNOTATED] = resize(annotated[box], shape)
            if left_out is not None:
                layers[LEFT_OUT] = resize(left_out.take(index, axis)[box], shape)
            yield Plane(layers)


def _with_margin(box: tuple[slice, ...], margins: Array) -> tuple[slice, ...]:
    return tuple(
        slice(max(side.start - margin, 0), side.stop + margin)
        for side, margin in zip(box, margins.astype(int).tolist(), strict=True)
    )


def _resized_labels(labels: Array, shape: list[int]) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(labels.shape, shape, strict=True)
    )
    return np.asarray(labels[np.ix_(rows, columns)])
