"""Crop an image again when the saved labels of one of its regions are opened."""

import re
import weakref
from typing import Any

from napari.layers import Image, Labels
from napari.utils.notifications import show_warning
from qtpy.QtCore import QTimer

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.cropping import RegionCrop, box_under
from napari_segscope.widgets.adapters.record import record_of
from napari_segscope.widgets.adapters.roles import is_source_image
from napari_segscope.widgets.base.progress_dialog import run_with_progress

_watches: "weakref.WeakKeyDictionary[Any, _RegionLabelsWatch]" = weakref.WeakKeyDictionary()


def watch_for_region_labels(viewer: Any) -> None:
    """Start watching a viewer, for layers opened in any order. A second call does nothing."""
    if viewer not in _watches:
        _watches[viewer] = _RegionLabelsWatch(viewer)


class _RegionLabelsWatch:
    """The watch checks the layers after the current event, which may add further layers."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._is_due = False
        self._tried: weakref.WeakKeyDictionary[Labels, weakref.WeakSet[Image]] = (
            weakref.WeakKeyDictionary()
        )
        viewer.layers.events.inserted.connect(self._check_soon)
        self._check_soon()

    def _check_soon(self, _: Any = None) -> None:
        if not self._is_due:
            self._is_due = True
            QTimer.singleShot(0, self._check)

    def _check(self) -> None:
        viewer = self._viewer()
        try:
            while viewer is not None:
                match = self._next_match(viewer.layers)
                if match is None:
                    break
                _crop_for_labels(viewer, *match)
        except SegscopeError as error:
            show_warning(str(error))
        finally:
            self._is_due = False

    def _next_match(self, layer_list: Any) -> tuple[Labels, Image, Box] | None:
        """Return labels that have no image, an image that they lie in, and their box in it."""
        images = [
            layer
            for layer in reversed(layer_list)
            if isinstance(layer, Image) and is_source_image(layer)
        ]
        whole_images = [other for other in images if record_of(other).part_of is None]
        for labels in (layer for layer in layer_list if isinstance(layer, Labels)):
            record = record_of(labels)
            if record.is_overlay or record.image is not None:
                continue
            tried = self._tried.setdefault(labels, weakref.WeakSet())
            untried = [other for other in whole_images if other not in tried]
            tried.update(untried)
            boxes = {}
            for image in untried:
                box = _box_of_region(labels, image)
                if box is not None:
                    boxes[image] = box
            if boxes and lineage.image_of(labels, layer_list) is None:
                image = max(boxes, key=lambda each: (_is_named_after(labels, each), each.visible))
                return labels, image, boxes[image]
        return None


def _box_of_region(labels: Labels, image: Image) -> Box | None:
    box = box_under(labels, image)
    if box is None or not layers.fits_pixel_limit(box_shape(box), lazy.MOST_IN_A_PLANE):
        return None
    # Small labels without a position lie in the corner of any larger image, which proves nothing.
    is_placed = any(side.start for side in box)
    is_known = record_of(labels).image_mark is not None or _is_named_after(labels, image)
    return box if is_placed or is_known else None


def _is_named_after(labels: Labels, image: Image) -> bool:
    """Return whether the labels are named as a region of the image, ignoring punctuation."""
    stem, found, _ = _words(labels.name).partition(" region ")
    return bool(found) and f"{_words(image.name)} ".startswith(f"{stem} ")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()


def _crop_for_labels(viewer: Any, labels: Labels, image: Image, box: Box) -> None:
    crop = RegionCrop(viewer.layers, image, box)
    run_with_progress(crop.read, "Reading the region…", "Cancelled; the region was not read.")
    parts = crop.layers().values()
    fingerprint = record_of(labels).image_mark
    is_same_image = fingerprint is None or fingerprint in map(lineage.fingerprint, parts)
    if is_same_image and labels in viewer.layers and image in viewer.layers:
        part = crop.show(viewer)
        if fingerprint is None:
            lineage.link_to_image(record_of(labels), part)
