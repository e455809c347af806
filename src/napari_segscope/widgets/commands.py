"""Provide the manifest's commands. Each command opens one catalog entry's widget."""

from collections.abc import Callable

import napari

from napari_segscope import catalog
from napari_segscope.widgets.base.dock import open_widget


def __getattr__(name: str) -> Callable[[], None]:
    """Return the command for the catalog entry with this name."""
    if name not in {entry.name for entry in catalog.ENTRIES}:
        raise AttributeError(name)

    def command() -> None:
        open_widget(napari.current_viewer(), name)

    return command
