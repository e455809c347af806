"""Provide the button and the dialog that save a layer from a dock."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari.layers import Layer
from qtpy.QtWidgets import QPushButton

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.widgets.adapters.layer_writing import (
    free_path,
    proposed_path,
    suffixes_for,
    write_layer,
)
from napari_segscope.widgets.adapters.source_files import start_folder
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.paths import choose_file_to_save
from napari_segscope.widgets.base.progress_dialog import run_with_progress_and_notes
from napari_segscope.widgets.base.regions import gather_corrections
from napari_segscope.widgets.model.object_class_tracker import finish_classifying


def ask_to_save_layer(parent: Any, viewer: Any, layer: Layer, suffix: str = "") -> Path | None:
    """Ask for a file and save the layer. Return the file, or None if the user cancels.

    If `suffix` is given, it is the only file type that is offered.
    """
    if suffix:
        suffixes = [suffix]
        proposed = free_path(start_folder(viewer, layer), layer.name, suffix)
    else:
        suffixes = suffixes_for(layer, viewer.layers)
        proposed = proposed_path(viewer, layer)
    title = f"Save {layer.name}"
    if formats.SEG in suffixes:
        title += f" (a {formats.SEG} file {formats.SEG_IDENTITY_NOTICE})"
    path = choose_file_to_save(parent, title, proposed, suffixes)
    if path:
        bring_up_to_date(viewer, layer)
        write_layer(path, layer, list(viewer.layers), wait_for_save)
    return path


def bring_up_to_date(viewer: Any, layer: Layer) -> None:
    """Before a save, merge the corrections of partial copies, and finish classifying objects."""
    gather_corrections(viewer, layer)
    finish_classifying(layer)


def wait_for_save(write: Callable[[], None]) -> None:
    """Do a slow save on another thread, with progress and Cancel."""
    run_with_progress_and_notes(write, "Saving…", "Cancelled; nothing was saved.")


class SaveButton(QPushButton):
    """The button saves the layer that `get_layer` returns, and reports the outcome in `note`."""

    def __init__(
        self,
        dock: DockWidget,
        get_layer: Callable[[], Layer | None],
        note: Note,
        text: str = "Save labels…",
        suffix: str = "",
    ) -> None:
        super().__init__(text)
        self._viewer = dock.viewer
        self._get_layer = get_layer
        self._note = note
        self._suffix = suffix
        self.clicked.connect(self._save)

    def _save(self) -> None:
        with reporting(self._note):
            layer = self._get_layer()
            if layer is None:
                raise SegscopeError("There is nothing to save yet.")
            path = ask_to_save_layer(self, self._viewer, layer, self._suffix)
            if path is not None:
                is_seg = formats.ending_of(path) == formats.SEG
                warning = f" It {formats.SEG_IDENTITY_NOTICE}." if is_seg else ""
                self._note.say(f"Saved {path.name} in {path.parent}.{warning}")
