"""What a click adds to numbered objects: one more of their kind, from the channel that shows it."""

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

# A cell is looked for within this many widths of a typical one on each side of the click.
_CELL_REACH = 2.0
# Where there is no cell yet to go by, one is taken to be this many pixels wide.
_USUAL_CELL_WIDTH = 60.0
_SEED_RADIUS = 2
# Where the network sees nothing, an outline wider than so many typical nuclei is of the ground.
_WIDEST_NUCLEUS = 2.0


@dataclass(frozen=True)
class ImageOnLabels:
    """An image on the axes of some labels, with any colours last."""

    pixels: Any
    spacing: tuple[float, ...] | None = None
    channel_axis: Literal["auto"] | None = None
    stack_axis: int | None = None

    @property
    def grid(self) -> Grid:
        """Its axes, without the colours."""
        shape = self.pixels.shape[: -1 if self.channel_axis else None]
        return Grid.of(tuple(shape), self.spacing, self.stack_axis)

    @property
    def steps(self) -> Array:
        """A pixel's size along each axis, in finest pixels. Frames are infinitely far apart."""
        steps = np.divide(self.grid.steps, min(self.grid.spacing))
        if self.grid.stack_axis is not None:
            steps[self.grid.stack_axis] = np.inf
        return np.asarray(steps)

    def prepared(self) -> PreparedImage:
        """For a method."""
        layout = self.spacing, self.channel_axis, self.stack_axis
        return PreparedImage(self.pixels, None, *layout, unscanned="for objects")

    def outliner(self) -> Outliner:
        """For strokes."""
        return Outliner(self.pixels, self.spacing, self.channel_axis, self.stack_axis)

    def arguments_for(self, box: Box) -> dict[str, Any]:
        """Those that give a method a box of it."""
        return {
            "image": np.asarray(self.pixels[box]),
            "spacing": self.spacing,
            "channel_axis": self.channel_axis,
            "stack_axis": self.stack_axis,
        }


@dataclass
class ObjectSource:
    """How some labels were found, as far as that is known. Its methods may be slow."""

    labels: Array
    """The layer's own array, which follows the corrections."""
    images: Sequence[ImageOnLabels]
    """The channel that they were found in, or each that it may have been."""
    method: str = ""
    """`nuclei`, `cells`, `grow_cells` or another. For `classes`, no network is tried."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Those of the method, apart from the size."""
    nuclei: Sequence[ImageOnLabels] = ()
    """For grown cells, the channel of their nuclei, or each that it may have been."""
    mask: Array | None = None
    """Where the method looked, if not everywhere."""
    is_selection: bool = False
    """Whether some objects were left out on purpose, such as those that are not brown."""
    model: ObjectModel | None = None
    """The trained network that found them, if one did."""
    size: float | None = None
    """The objects' width that it was told, in the units of the spacing."""
    _lock: RLock = field(default_factory=RLock)

    @property
    def helper(self) -> NetworkAssistant | None:
        """The network, if the labels are of its kind."""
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
        """The free pixels of the object under a click in the plane of two axes."""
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
            if extent > _WIDEST_NUCLEUS * self.helper.finder.width:
                noun = "object" if self.model else "nucleus"
                raise SegscopeError(f"No {noun} can be seen here. To add one, draw a loop.")
        return outlined

    def doubts(self, labels: Array) -> pd.DataFrame:
        """Those of `object_doubts` for a copy of the labels, without what was never looked for."""
        prepared = self.helper.prepared if self.helper else self.images[0].prepared()
        table = doubts_in(prepared, labels, self.helper)
        is_wanted = np.full(len(table), not self.is_selection)
        if self.mask is not None:
            places = table.filter(like="position_").to_numpy(int).T
            is_wanted &= np.broadcast_to(self.mask, labels.shape)[*places] != 0
        is_wanted |= table["mistake"].to_numpy() != "miss"
        return table.iloc[np.flatnonzero(is_wanted)].reset_index(drop=True)

    def parts_at(self, pixels: Sequence[tuple[int, ...]]) -> list[Indices]:
        """For each of some clicks in one object, what is known to belong with it."""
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
        return tuple((np.argwhere(found == found[click]) + corner).T) if found[click] else None

    def _cell_width(self, steps: Array) -> float:
        counts = np.unique(self.labels[self.labels > 0], return_counts=True)[1]
        if not len(counts):
            return _USUAL_CELL_WIDTH
        in_space = steps[np.isfinite(steps)]
        return float((np.median(counts) * in_space.prod()) ** (1 / len(in_space)))

    def _seeds(self, box: Box, pixel: tuple[int, ...], width: float, steps: Array) -> Array:
        """The cells so far as 1, and the free nuclei. With none near, the click counts as one."""
        seeds = np.zeros(self.labels[box].shape, np.int32)
        corner = np.array([side.start for side in box])
        if self._helper_for_cells is not None:
            reach = _CELL_REACH * width
            around, nuclei = self._helper_for_cells.around([pixel], are_clicks=False, reach=reach)
            shared = overlap(around, box)
            own = nuclei[relative(shared, around)]
            seeds[relative(shared, box)] = np.where(own > 0, own + 2, 0)
        is_taken = self.labels[box] > 0
        # A nucleus that lies partly in a cell is that cell's.
        seeds[np.isin(seeds, seeds[is_taken])] = 0
        offsets = (np.argwhere(seeds) + corner - pixel) * np.where(np.isfinite(steps), steps, 0)
        if not (np.linalg.norm(offsets, axis=1) < width / 2).any():
            click = tuple(slice(at, at + 1) for at in pixel - corner)
            seeds[expand_box(click, _SEED_RADIUS, steps.tolist(), seeds.shape)] = 2
        seeds[is_taken] = 1
        return seeds
