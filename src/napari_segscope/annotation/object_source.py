"""Finding the object under a click with the method and the channel that found the other objects.

A finest pixel is a unit of length: the smallest spacing of the image.

The constants were chosen by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock
from typing import Any, Literal

import numpy as np
import pandas as pd

from napari_segscope.annotation import clicking
from napari_segscope.annotation.likely_mistakes import doubts_in
from napari_segscope.annotation.nuclei import NetworkAssistant
from napari_segscope.annotation.outlining import Outliner
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, Grid, overlap, relative
from napari_segscope.core.lazy import is_large
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.segment.objects.cells import cells, grow_cells
from napari_segscope.segment.objects.nuclei.model import ObjectModel

# A cell is searched for within this many typical cell widths on each side of the click.
_CELL_REACH = 2.0
# This cell width, in pixels, is assumed while the labels hold no cell.
_DEFAULT_CELL_WIDTH = 60.0
# A click with no nucleus nearby becomes a seed of this radius, in finest pixels.
_SEED_RADIUS = 2
# If the network sees nothing at a click, an outline wider than this many typical nuclei is rejected
# as background.
_MAX_NUCLEUS_WIDTHS = 2.0


@dataclass(frozen=True)
class ImageOnLabels:
    """An image whose axes are in the same order as those of the labels, with any colours last."""

    pixels: Any
    spacing: tuple[float, ...] | None = None
    channel_axis: Literal["auto"] | None = None
    stack_axis: int | None = None

    @property
    def grid(self) -> Grid:
        """Return the grid of the image, without the colour axis."""
        shape = self.pixels.shape[: -1 if self.channel_axis else None]
        return Grid.of(tuple(shape), self.spacing, self.stack_axis)

    @property
    def steps(self) -> Array:
        """Return a pixel's size along each axis, in finest pixels.

        Frames are infinitely far apart.
        """
        steps = np.divide(self.grid.steps, min(self.grid.spacing))
        if self.grid.stack_axis is not None:
            steps[self.grid.stack_axis] = np.inf
        return np.asarray(steps)

    def prepared(self) -> PreparedImage:
        """Return the image prepared for a method that finds objects."""
        layout = self.spacing, self.channel_axis, self.stack_axis
        return PreparedImage(self.pixels, None, *layout, unscanned="for objects")

    def outliner(self) -> Outliner:
        """Return an `Outliner` for this image."""
        return Outliner(self.pixels, self.spacing, self.channel_axis, self.stack_axis)

    def arguments_for(self, box: Box) -> dict[str, Any]:
        """Return the keyword arguments that run a method on one box of the image."""
        return {
            "image": np.asarray(self.pixels[box]),
            "spacing": self.spacing,
            "channel_axis": self.channel_axis,
            "stack_axis": self.stack_axis,
        }


@dataclass
class ObjectSource:
    """The image and the method behind a layer of objects, as far as they are known.

    The methods of this class may be slow, so widgets call them in a worker.
    """

    labels: Array
    """This is the layer's own array, so it includes every correction."""
    images: Sequence[ImageOnLabels]
    """The channel in which the objects were found or, if that is unknown, every possible
    channel."""
    method: str = ""
    """The method's name, such as "nuclei", "cells" or "grow_cells". The name "classes" means that
    the labels are classes, for which the network is never used."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The method's settings, apart from the size."""
    nuclei: Sequence[ImageOnLabels] = ()
    """For grown cells, the channel of the nuclei or, if that is unknown, every possible channel."""
    mask: Array | None = None
    """The mask that the method was given, if any."""
    is_selection: bool = False
    """Whether some objects were left out on purpose, such as those that are not brown."""
    model: ObjectModel | None = None
    """The trained model that found the objects, if any."""
    size: float | None = None
    """The object width that the method was given, in the units of the spacing."""
    _lock: RLock = field(default_factory=RLock)

    @property
    def helper(self) -> NetworkAssistant | None:
        """Return the network's assistant, or None if the network does not know such objects."""
        # A click, a cut and the search for doubts may each be the first to ask.
        with self._lock:
            return self._helper

    @cached_property
    def _helper(self) -> NetworkAssistant | None:
        if self.method in ("classes", "cells", "grow_cells") or is_large(self.images[0].pixels):
            return None
        prepared_images = [image.prepared() for image in self.images]
        return NetworkAssistant.for_labels(
            prepared_images,
            self.labels,
            are_nuclei=self.method == "nuclei" or self.model is not None,
            model=self.model,
            size=self.size and self.size / min(prepared_images[0].grid.spacing),
        )

    @cached_property
    def _helper_for_cells(self) -> NetworkAssistant | None:
        if not self.nuclei or is_large(self.nuclei[0].pixels):
            return None
        prepared_images = [image.prepared() for image in self.nuclei]
        return NetworkAssistant.for_labels(
            prepared_images, np.zeros_like(self.labels), are_nuclei=True
        )

    @cached_property
    def _outliner(self) -> Outliner:
        return self.images[0].outliner()

    def object_at(self, pixel: tuple[int, ...], plane: tuple[int, ...]) -> Indices:
        """Return the unlabelled pixels of the object under a click in the plane of two axes."""
        if self.labels[pixel]:
            raise SegscopeError(
                "This has a label already. Click on an object that was missed, or draw a loop "
                "around this one to replace it."
            )
        found = None
        if self.method in ("cells", "grow_cells"):
            found = self._cell_at(pixel)
        elif self.helper is not None:
            found = self.helper.object_at(pixel)
        if found is not None:
            return clicking.piece_at(pixel, np.transpose(found)[self.labels[found] == 0])
        outlined = clicking.object_at(self._outliner, pixel, plane, self.labels)
        if self.helper is not None:
            steps = self.images[0].steps
            extent = max(np.ptp(outlined[axis]) * steps[axis] for axis in plane)
            if extent > _MAX_NUCLEUS_WIDTHS * self.helper.finder.width:
                noun = "object" if self.model else "nucleus"
                raise SegscopeError(f"No {noun} can be seen here. To add one, draw a loop.")
        return outlined

    def doubts(self, labels: Array) -> pd.DataFrame:
        """Return `object_doubts` for a copy of the labels.

        Missed objects are not listed outside the mask, or if the labels are only a selection.
        """
        prepared = self.helper.prepared if self.helper else self.images[0].prepared()
        table = doubts_in(prepared, labels, self.helper)
        is_wanted = np.full(len(table), not self.is_selection)
        if self.mask is not None:
            places = table.filter(like="position_").to_numpy(int).T
            is_wanted &= np.broadcast_to(self.mask, labels.shape)[*places] != 0
        is_wanted |= table["mistake"].to_numpy() != "miss"
        return table.iloc[np.flatnonzero(is_wanted)].reset_index(drop=True)

    def parts_at(self, pixels: Sequence[tuple[int, ...]]) -> list[Indices]:
        """Return the pixels that the network assigns to each of several clicks in one object.

        A click for which the network finds nothing gets only its own pixel.
        """
        parts = [tuple(np.array([pixel]).T) for pixel in pixels]
        if self.helper is None:
            return parts
        box, found = self.helper.around(pixels)
        corner = [side.start for side in box]
        for index, pixel in enumerate(pixels):
            label = found[*np.subtract(pixel, corner)]
            if label:
                parts[index] = tuple((np.argwhere(found == label) + corner).T)
        return parts

    def _cell_at(self, pixel: tuple[int, ...]) -> Indices | None:
        """Run the cell method on a box around a click, and return the clicked cell's pixels."""
        image = self.images[0]
        steps = image.steps
        width = self._cell_width(steps)
        here = tuple(slice(at, at + 1) for at in pixel)
        box = expand_box(here, _CELL_REACH * width, steps.tolist(), self.labels.shape)
        corner = [side.start for side in box]
        click = tuple(np.subtract(pixel, corner))
        if self.method == "cells":
            size = width * min(image.grid.spacing)
            found = cells(**image.arguments_for(box), **self.settings, size=size).labels
        else:
            seeds = self._seeds(box, pixel, width, steps)
            found = grow_cells(seeds, **image.arguments_for(box), **self.settings).labels
        if not found[click]:
            return None
        return tuple((np.argwhere(found == found[click]) + corner).T)

    def _cell_width(self, steps: Array) -> float:
        """Return the side of a square or cube of the median cell's size, in finest pixels."""
        counts = np.unique(self.labels[self.labels > 0], return_counts=True)[1]
        if not len(counts):
            return _DEFAULT_CELL_WIDTH
        in_space = steps[np.isfinite(steps)]
        return float((np.median(counts) * in_space.prod()) ** (1 / len(in_space)))

    def _seeds(self, box: Box, pixel: tuple[int, ...], width: float, steps: Array) -> Array:
        """Return the seeds from which cells are grown in a box.

        All existing cells are seed 1. Nuclei that have no cell yet are numbered from 3. If none of
        them is near the click, the click itself becomes seed 2.
        """
        seeds = np.zeros(self.labels[box].shape, np.int32)
        corner = np.array([side.start for side in box])
        if self._helper_for_cells is not None:
            reach = _CELL_REACH * width
            around, nuclei = self._helper_for_cells.around([pixel], are_clicks=False, reach=reach)
            shared = overlap(around, box)
            own = nuclei[relative(shared, around)]
            seeds[relative(shared, box)] = np.where(own > 0, own + 2, 0)
        is_taken = self.labels[box] > 0
        # A nucleus that lies partly in an existing cell belongs to that cell.
        seeds[np.isin(seeds, seeds[is_taken])] = 0
        offsets = (np.argwhere(seeds) + corner - pixel) * np.where(np.isfinite(steps), steps, 0)
        if not (np.linalg.norm(offsets, axis=1) < width / 2).any():
            click = tuple(slice(at, at + 1) for at in pixel - corner)
            seeds[expand_box(click, _SEED_RADIUS, steps.tolist(), seeds.shape)] = 2
        seeds[is_taken] = 1
        return seeds
