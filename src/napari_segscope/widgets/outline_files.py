"""Open a file of outlines on its image, whichever of the two is opened first."""

import weakref
from dataclasses import dataclass
from functools import partial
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
class _PendingOutlines:
    """The records an outline file that may still move to an image that is opened later.

    The file's layers lie on no image yet, or on an image that the file is not named after.
    """

    file: Path
    records: "list[weakref.ref[LayerRecord]]"
    has_image: bool

    def is_source_of(self, layer: Layer) -> bool:
        """Return whether the layer was opened from this file."""
        return any(record() is record_of(layer) for record in self.records)


_pending_by_viewer: "weakref.WeakKeyDictionary[Any, list[_PendingOutlines]]" = (
    weakref.WeakKeyDictionary()
)


def read_outlines(viewer: Any, file: Path, image: Image | None = None) -> list[LayerData]:
    """Return the layer data of an outline file on `image`, or else on the likeliest open image."""
    name = formats.stem_of(file)
    found = run_with_progress_and_notes(lambda: layers_in(read_outline_file(file, name), name))
    if image is None and viewer is not None:
        image = _likeliest_image(viewer, file, found[0])
    if image is None:
        note(f"No image is open, so {name} will move onto the next one that you open.")
    else:
        require_upright(image)
    grid = found[0].least_grid() if image is None else stored_grid(image)
    filled = run_with_progress_and_notes(partial(_rasterise, found, grid))
    made = as_layers(found, filled, image, file)
    if viewer is not None and (image is None or not _is_named_after(file, image)):
        records = [weakref.ref(options["metadata"][RECORD]) for _, options, _ in made]
        _await_image(viewer, _PendingOutlines(file, records, image is not None))
    return made


def _rasterise(found: list[OutlineLabels], grid: Scan) -> list[Scan]:
    return [source.on(grid) for source in found]


def _likeliest_image(viewer: Any, file: Path, outlines: OutlineLabels) -> Image | None:
    """Return the open image that the outlines most probably belong to.

    A matching size counts most, then a matching name, then being visible, then being selected.
    """
    images = [layer for layer in reversed(viewer.layers) if _is_whole_image(layer)]
    active = viewer.layers.selection.active

    def rank(image: Image) -> tuple[bool, int, bool, bool]:
        is_selected = active is image or (active is not None and lineage.is_made_for(active, image))
        name_length = len(_name_of(image)) if _is_named_after(file, image) else 0
        return outlines.fits(stored_grid(image)), name_length, image.visible, is_selected

    return max(images, key=rank, default=None)


def _is_whole_image(layer: Layer) -> bool:
    return isinstance(layer, Image) and is_source_image(layer) and record_of(layer).part_of is None


def _name_of(image: Image) -> str:
    file = own_file(image)
    return image.name if file is None else formats.stem_of(file)


def _is_named_after(file: Path, image: Image) -> bool:
    return lineage.contains_name(file.name, _name_of(image))


def _await_image(viewer: Any, pending: _PendingOutlines) -> None:
    """Watch for a better image. Dropped files arrive one by one, so the image may come next."""
    if viewer not in _pending_by_viewer:
        viewer.layers.events.inserted.connect(partial(_on_layer_inserted, weakref.ref(viewer)))
    earlier = _pending_by_viewer.get(viewer, [])
    alive = [entry for entry in earlier if any(record() for record in entry.records)]
    _pending_by_viewer[viewer] = [*alive, pending]


def _on_layer_inserted(viewer: "weakref.ref[Any]", event: Any) -> None:
    layer = event.value
    for pending in _pending_by_viewer[viewer()]:
        if pending.is_source_of(layer):
            # The tracker is made now, because it counts only the edits that come after that.
            tracker_of(layer)
        elif _is_whole_image(layer):
            # The current event may be adding further layers, so the move waits until it is over.
            QTimer.singleShot(0, partial(_move_to_image, viewer, pending, weakref.ref(layer)))


def _move_to_image(
    viewer_ref: "weakref.ref[Any]", pending: _PendingOutlines, image_ref: "weakref.ref[Image]"
) -> None:
    """Open the file again on a likelier image. Its earlier layers stay only if they were edited."""
    viewer = viewer_ref()
    image = image_ref()
    if viewer is None or image is None or image not in viewer.layers:
        return
    if pending not in _pending_by_viewer[viewer]:
        return
    if pending.has_image and not _is_named_after(pending.file, image):
        return
    _pending_by_viewer[viewer].remove(pending)
    earlier = list(filter(pending.is_source_of, viewer.layers))
    if not earlier:
        return
    try:
        with notes_as_notifications():
            made = read_outlines(viewer, pending.file, image)
    except SegscopeError as error:
        _pending_by_viewer[viewer].append(pending)
        show_warning(str(error))
        return
    for layer in earlier:
        if layer in viewer.layers and not tracker_of(layer).revision:
            viewer.layers.remove(layer)
    add_layers(viewer, made)
    layers.fill_canvas(viewer, image)
