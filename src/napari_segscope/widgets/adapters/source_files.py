"""Find the file that a layer came from, its study, and the folder to save in.

A study is a folder of images that are worked on together.
"""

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
    """Return the file or folder that the layer itself was opened from, or last saved as."""
    path = record_of(layer).file or layer.source.path
    return Path(path).absolute() if path else None


def source_file(layer: Layer, layer_list: Sequence[Layer]) -> Path | None:
    """Return the path of the image that a layer was made on, or else the layer's own path."""
    record = record_of(layer)
    if isinstance(layer, Labels):
        image = lineage.image_of(layer, layer_list)
    elif record.part_of is not None:
        image = record.part_of.whole()
    else:
        image = record.linked_image
    image_file = None if image is None else source_file(image, layer_list)
    return image_file or own_file(layer)


def require_upright(layer: Layer) -> None:
    """Refuse a photograph that napari's own reader opened without applying its EXIF rotation."""
    record = record_of(layer)
    if record.is_upright or layer.source.reader_plugin != "napari" or not layer.source.path:
        return
    file = Path(layer.source.path)
    if formats.suffix_of(file) not in formats.PHOTO or not file.is_file():
        return
    # Pillow is imported late, so that Start opens quickly.
    from napari_segscope.io.photos import is_stored_turned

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
    """Return the last folder opened as a study that holds the file, or else the file's folder."""
    if file is None:
        return None
    folders = Path(os.path.abspath(file)).parents  # noqa: PTH100
    return next((study for study in _studies.get(viewer, ()) if study in folders), folders[0])


def start_folder(viewer: Any, layer: Layer | None = None) -> Path:
    """Return the folder in which a file dialog should start.

    This is the folder of the image of `layer`, or else of the selected layer, or else of the top
    layer. If that folder is read-only, it is the folder that napari last saved in.
    """
    layer_list: Any = [] if viewer is None else viewer.layers
    candidates = [layer] if layer in layer_list else []
    if layer_list:
        candidates += [*layer_list.selection, *reversed(layer_list)]
    files = (
        source_file(other, layer_list) for other in candidates if isinstance(other, Image | Labels)
    )
    file = next(filter(None, files), None)
    if file is not None and os.access(file.parent, os.W_OK):
        return file.parent
    return Path(get_save_history()[0])


def sync_save_dialog_folder(viewer: Any) -> None:
    """From now on, have napari's own Save dialog start in `start_folder` too."""
    viewer.layers.selection.events.active.connect(_remember_folder)


def _remember_folder(event: Any) -> None:
    if event.value is None:
        return
    folder = start_folder(napari.current_viewer())
    if folder != Path(get_save_history()[0]):
        # napari stores the folder with its settings, which may be read-only.
        with suppress(OSError):
            # napari takes a file's path and remembers its folder, so any name will do.
            update_save_history(str(folder / "name"))
