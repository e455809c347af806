"""The file that a layer came from, and so its study and where to save what is made of it."""

import os
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Labels, Layer
from napari.utils.history import get_save_history, update_save_history

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import record_of

_studies: "weakref.WeakKeyDictionary[Any, list[Path]]" = weakref.WeakKeyDictionary()


def own_file(layer: Layer) -> Path | None:
    """The file or folder that the layer itself was opened from, or last saved as."""
    path = record_of(layer).file or layer.source.path
    return Path(path).absolute() if path else None


def source_file(layer: Layer, stack: Sequence[Layer]) -> Path | None:
    """The file or folder of the image that a layer was made on, or else the layer's own."""
    record = record_of(layer)
    made_on = record.part_of.whole if record.part_of else record.image
    image = lineage.image_of(layer, stack) if isinstance(layer, Labels) else made_on and made_on()
    return (image and source_file(image, stack)) or own_file(layer)


def require_upright(layer: Layer) -> None:
    """Refuse a photograph that napari's own reader shows as stored, where ours would turn it."""
    record = record_of(layer)
    if record.is_upright or layer.source.reader_plugin != "napari" or not layer.source.path:
        return
    file = Path(layer.source.path)
    if formats.suffix_of(file) not in formats.PHOTO or not file.is_file():
        return
    from napari_segscope.io.photos import is_stored_turned  # Start must not wait for Pillow.

    if is_stored_turned(file):
        raise SegscopeError(
            f"napari opened {file.name} without turning it upright as its camera noted, so labels "
            f"made on {layer.name!r} would not fit the file; remove that layer and open the file "
            "in Segscope's Start."
        )
    record.is_upright = True


def note_study(viewer: Any, folder: Path) -> None:
    """Count the images under a folder as one study, at whatever depth they lie."""
    _studies.setdefault(viewer, []).insert(0, Path(os.path.abspath(folder)))  # noqa: PTH100


def study_of(viewer: Any, file: Path | None) -> Path | None:
    """The last folder opened as a study that holds the file, or else the file's own."""
    if file is None:
        return None
    folders = Path(os.path.abspath(file)).parents  # noqa: PTH100
    return next((each for each in _studies.get(viewer, ()) if each in folders), folders[0])


def start_folder(viewer: Any, layer: Layer | None = None) -> Path:
    """Where a dialog starts: beside the image of this layer, the selected one, or the top one.

    Where that cannot be written to, it is the folder that napari last saved in.
    """
    stack: Any = [] if viewer is None else viewer.layers
    likely = [layer] if layer in stack else []
    likely += [*stack.selection, *reversed(stack)] if stack else []
    files = (source_file(each, stack) for each in likely if isinstance(each, Image | Labels))
    file = next(filter(None, files), None)
    return file.parent if file and os.access(file.parent, os.W_OK) else Path(get_save_history()[0])


def sync_save_dialog_folder(viewer: Any) -> None:
    """From now on, have napari's own Save dialog start in `start_folder` too."""
    viewer.layers.selection.events.active.connect(_remember_folder)


def _remember_folder(event: Any) -> None:
    if event.value is None:
        return
    if (folder := start_folder(napari.current_viewer())) != Path(get_save_history()[0]):
        with suppress(OSError):  # napari stores it with its settings, which may be read-only
            update_save_history(str(folder / "name"))
