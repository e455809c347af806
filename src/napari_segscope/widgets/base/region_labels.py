"""Giving the saved labels of a region their image again, once they lie over the whole one."""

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

_watches: "weakref.WeakKeyDictionary[Any, _Watch]" = weakref.WeakKeyDictionary()


def watch_for_region_labels(viewer: Any) -> None:
    """Do so from now on, in whichever order the layers are opened. A second call does nothing."""
    if viewer not in _watches:
        _watches[viewer] = _Watch(viewer)


class _Watch:
    """It looks once the event at hand is over, since that may be adding further layers."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = weakref.ref(viewer)
        self._is_due = False
        self._tried: weakref.WeakKeyDictionary[Labels, weakref.WeakSet[Image]] = (
            weakref.WeakKeyDictionary()
        )
        viewer.layers.events.inserted.connect(self._look_soon)
        self._look_soon()

    def _look_soon(self, _: Any = None) -> None:
        if not self._is_due:
            self._is_due = True
            QTimer.singleShot(0, self._look)

    def _look(self) -> None:
        viewer = self._viewer()
        try:
            while viewer is not None and (found := self._next_in(viewer.layers)):
                _give_image(viewer, *found)
        except SegscopeError as error:
            show_warning(str(error))
        finally:
            self._is_due = False

    def _next_in(self, stack: Any) -> tuple[Labels, Image, Box] | None:
        images = [
            each for each in reversed(stack) if isinstance(each, Image) and is_source_image(each)
        ]
        wholes = [each for each in images if record_of(each).part_of is None]
        for labels in (each for each in stack if isinstance(each, Labels)):
            record = record_of(labels)
            if record.is_overlay or record.image is not None:
                continue
            tried = self._tried.setdefault(labels, weakref.WeakSet())
            new = [each for each in wholes if each not in tried]
            tried.update(new)
            boxes = {each: box for each in new if (box := _box_of_region(labels, each))}
            if boxes and lineage.image_of(labels, stack) is None:
                image = max(boxes, key=lambda each: (_is_named_after(labels, each), each.visible))
                return labels, image, boxes[image]
        return None


def _box_of_region(labels: Labels, image: Image) -> Box | None:
    box = box_under(labels, image)
    if box is None or not layers.fits_pixel_limit(box_shape(box), lazy.MOST_IN_A_PLANE):
        return None
    # Any small labels without a place of their own lie in the corner of any larger image.
    is_placed = any(side.start for side in box)
    is_known = record_of(labels).image_mark is not None or _is_named_after(labels, image)
    return box if is_placed or is_known else None


def _is_named_after(labels: Labels, image: Image) -> bool:
    """Whether they begin as a region of it would be named, though a file has no spaces."""
    stem, found, _ = _words(labels.name).partition(" region ")
    return bool(found) and f"{_words(image.name)} ".startswith(f"{stem} ")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", name).strip()


def _give_image(viewer: Any, labels: Labels, image: Image, box: Box) -> None:
    cutting = RegionCrop(viewer.layers, image, box)
    run_with_progress(cutting.read, "Reading the region…", "Cancelled; the region was not read.")
    parts = cutting.layers().values()
    mark = record_of(labels).image_mark
    is_own = mark is None or mark in map(lineage.fingerprint, parts)
    if is_own and labels in viewer.layers and image in viewer.layers:
        part = cutting.show(viewer)
        if mark is None:
            vars(record_of(labels)).update(lineage.image_link_fields(part))
