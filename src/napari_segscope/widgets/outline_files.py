"""Opening a file of outlines over its image, in whichever order the two are opened."""

import weakref
from dataclasses import dataclass
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

from napari.layers import Image, Layer
from napari.utils.notifications import show_warning
from qtpy.QtCore import QTimer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.outlines.reading import OutlineLabels, layers_in, read_outline_file
from napari_segscope.widgets.adapters import layers, lineage
from napari_segscope.widgets.adapters.edit_tracker import tracker_of
from napari_segscope.widgets.adapters.layer_writing import notes_as_notifications
from napari_segscope.widgets.adapters.outline_layers import as_layers, stored_grid
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord, record_of
from napari_segscope.widgets.adapters.roles import is_source_image
from napari_segscope.widgets.adapters.scan_layers import LayerData, add_layers
from napari_segscope.widgets.adapters.source_files import own_file, require_upright
from napari_segscope.widgets.base.progress_dialog import run_with_progress_and_notes


@dataclass(eq=False)
class _Unsettled:
    """A file whose layers lie on no image, or on one that it is not named after."""

    file: Path
    records: "list[weakref.ref[LayerRecord]]"
    has_image: bool

    def holds(self, layer: Layer) -> bool:
        """Whether the layer was opened from it."""
        return any(record() is record_of(layer) for record in self.records)


_unsettled: "weakref.WeakKeyDictionary[Any, list[_Unsettled]]" = weakref.WeakKeyDictionary()


def read_outlines(viewer: Any, file: Path, image: Image | None = None) -> list[LayerData]:
    """The layers of a file on this image, or else on the likeliest that is open."""
    name = formats.stem_of(file)
    found = run_with_progress_and_notes(lambda: layers_in(read_outline_file(file, name), name))
    if image is None and viewer is not None:
        image = _likeliest_image(viewer, file, found[0])
    if image is None:
        note(f"No image is open, so {name} will move onto the next one that you open.")
    else:
        require_upright(image)
    grid = found[0].least_grid() if image is None else stored_grid(image)
    filled = run_with_progress_and_notes(partial(_fill, found, grid))
    made = as_layers(found, filled, image, file)
    if viewer is not None and (image is None or not _is_named_after(file, image)):
        records = [weakref.ref(options["metadata"][RECORD]) for _, options, _ in made]
        _await_image(viewer, _Unsettled(file, records, image is not None))
    return made


def _fill(found: list[OutlineLabels], grid: Scan) -> list[Scan]:
    return [each.on(grid) for each in found]


def _likeliest_image(viewer: Any, file: Path, outlines: OutlineLabels) -> Image | None:
    """One of the right size, then one that the file is named after, then the one in hand."""
    images = [each for each in reversed(viewer.layers) if _is_whole_image(each)]
    active = viewer.layers.selection.active

    def merit(image: Image) -> tuple[bool, int, bool, bool]:
        is_in_hand = active is image or (active is not None and lineage.is_made_for(active, image))
        name_length = len(_name_of(image)) * _is_named_after(file, image)
        return outlines.fits(stored_grid(image)), name_length, image.visible, is_in_hand

    return max(images, key=merit, default=None)


def _is_whole_image(layer: Layer) -> bool:
    return isinstance(layer, Image) and is_source_image(layer) and record_of(layer).part_of is None


def _name_of(image: Image) -> str:
    file = own_file(image)
    return image.name if file is None else formats.stem_of(file)


def _is_named_after(file: Path, image: Image) -> bool:
    return lineage.contains_name(file.name, _name_of(image))


def _await_image(viewer: Any, waiting: _Unsettled) -> None:
    """Dropped files arrive one by one, so the image may be the next."""
    if viewer not in _unsettled:
        viewer.layers.events.inserted.connect(partial(_on_layer, weakref.ref(viewer)))
    alive = [each for each in _unsettled.get(viewer, ()) if any(map(call, each.records))]
    _unsettled[viewer] = [*alive, waiting]


def _on_layer(viewer: "weakref.ref[Any]", event: Any) -> None:
    layer = event.value
    for waiting in _unsettled[viewer()]:
        if waiting.holds(layer):
            # A tracker counts only the edits that come after it.
            tracker_of(layer)
        elif _is_whole_image(layer):
            # The event at hand may be adding further layers, so the move waits until it is over.
            QTimer.singleShot(0, partial(_settle, viewer, waiting, weakref.ref(layer)))


def _settle(
    viewer_ref: "weakref.ref[Any]", waiting: _Unsettled, image_ref: "weakref.ref[Image]"
) -> None:
    """Open the file again on a new image that is likelier, unless its layers have been edited."""
    viewer = viewer_ref()
    image = image_ref()
    if viewer is None or image is None or image not in viewer.layers:
        return
    if waiting not in _unsettled[viewer]:
        return
    if waiting.has_image and not _is_named_after(waiting.file, image):
        return
    _unsettled[viewer].remove(waiting)
    earlier = list(filter(waiting.holds, viewer.layers))
    if not earlier:
        return
    try:
        with notes_as_notifications():
            made = read_outlines(viewer, waiting.file, image)
    except SegscopeError as error:
        _unsettled[viewer].append(waiting)
        show_warning(str(error))
        return
    for layer in earlier:
        if layer in viewer.layers and not tracker_of(layer).revision:
            viewer.layers.remove(layer)
    add_layers(viewer, made)
    layers.fill_canvas(viewer, image)
