"""Manage the shapes around the parts of a case whose labels the reviewer checked.

A part is a rectangle or another shape in which every object is labelled rightly. The network can be
trained on the parts of an image, without the rest of the image being corrected.
"""

from typing import Any

import numpy as np
from napari.layers import Image, Shapes

from napari_segscope.core.parameters import Array
from napari_segscope.study.review.case import Case
from napari_segscope.study.review.checked_regions import read_regions, regions_mask, write_regions
from napari_segscope.widgets.adapters import layers, lineage, scans
from napari_segscope.widgets.adapters.line_colours import line_colour
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.shape_regions import polygons_on

_LAYER_NAME = "vouched parts"
# An outline is as wide as this fraction of the image's longest side, so it shows at any size.
_EDGE_WIDTH_FRACTION = 1 / 300


class DrawnParts:
    """The object adds a Shapes layer if the case has parts already, or once one is to be drawn."""

    def __init__(self, viewer: Any, case: Case, image: Image) -> None:
        self.layer: Shapes | None = None
        self._viewer = viewer
        self._case = case
        self._image = image
        self._view = scans.view_of(image)
        polygons = read_regions(case)
        self._saved = self._state(polygons)
        if polygons:
            shown = [
                np.array([self._view.index_shown(corner) for corner in polygon])
                for polygon in polygons
            ]
            self._add_layer().add_polygons(shown)

    @property
    def mask(self) -> Array:
        """Return the mask of the pixels inside the parts, on the grid of the image's file."""
        return regions_mask(self._polygons(), self._case.image.shape)

    def draw(self) -> None:
        """Let the next drag make a rectangle."""
        layer = self.layer if self.layer in self._viewer.layers else None
        layer = layer or self._add_layer()
        layer.visible = True
        self._viewer.layers.selection.active = layer
        layer.mode = "add_rectangle"

    def save(self) -> None:
        """Save the parts, as checked in the labels last saved. A deleted layer means no parts."""
        polygons = self._polygons()
        state = self._state(polygons)
        if state != self._saved:
            write_regions(self._case, polygons)
            self._saved = state

    def _state(self, polygons: list[Array]) -> object:
        """Return a value that changes with the parts, and with the files that they describe."""
        return [polygon.tolist() for polygon in polygons], self._case.digests if polygons else None

    def _add_layer(self) -> Shapes:
        image = self._image
        layer = Shapes(
            name=_LAYER_NAME,
            ndim=image.ndim,
            edge_color=line_colour(image),
            face_color="transparent",
            edge_width=max(_EDGE_WIDTH_FRACTION * max(layers.shape_of(image)), 1),
            **layers.placement(image),
        )
        lineage.link_to_image(record_of(layer), image)
        self.layer = self._viewer.add_layer(layer)
        return layer

    def _polygons(self) -> list[Array]:
        layer = self.layer
        if layer is None or layer not in self._viewer.layers:
            return []
        shown = polygons_on(layer, self._image).values()
        return [
            np.array([self._view.index_in_file(corner) for corner in polygon]) for polygon in shown
        ]
