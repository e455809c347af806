"""The commands that the manifest points at: each opens the widget of a catalog row."""

from collections.abc import Callable

import napari

from napari_segscope import catalog
from napari_segscope.widgets.base.dock import open_widget


def __getattr__(name: str) -> Callable[[], None]:
    if name not in {entry.name for entry in catalog.ENTRIES}:
        raise AttributeError(name)

    def command() -> None:
        open_widget(napari.current_viewer(), name)

    return command
