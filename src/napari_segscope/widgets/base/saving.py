"""Saving a layer from a widget, in its image's folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari.layers import Layer
from qtpy.QtWidgets import QPushButton

from napari_segscope.core.errors import SegscopeError
from napari_segscope.widgets.adapters.saving import proposed_path, suffixes_for, write_layer
from napari_segscope.widgets.base.dock import DockWidget, reporting
from napari_segscope.widgets.base.parts import Note
from napari_segscope.widgets.base.paths import choose_file_to_save


def ask_to_save_layer(parent: Any, viewer: Any, layer: Layer) -> Path | None:
    """Ask for a file and save the layer. Returns the file, or None if the user cancels."""
    proposed, suffixes = proposed_path(viewer, layer), suffixes_for(layer, viewer.layers)
    if path := choose_file_to_save(parent, f"Save {layer.name}", proposed, suffixes):
        write_layer(path, layer, list(viewer.layers))
    return path


class SaveButton(QPushButton):
    """Saves the layer that `get_layer` gives, and says in `note` how that went."""

    def __init__(
        self,
        dock: DockWidget,
        get_layer: Callable[[], Layer | None],
        note: Note,
        text: str = "Save labels…",
    ) -> None:
        super().__init__(text)
        self._viewer, self._get_layer, self._note = dock.viewer, get_layer, note
        self.clicked.connect(self._save)

    def _save(self) -> None:
        with reporting(self._note):
            if (layer := self._get_layer()) is None:
                raise SegscopeError("There is nothing to save yet.")
            if path := ask_to_save_layer(self, self._viewer, layer):
                self._note.say(f"Saved {path.name} in {path.parent}.")
