"""Provide the manifest's widgets, by making a class for each catalog entry on demand."""

from functools import cache
from importlib import import_module

from napari_segscope import catalog


@cache
def __getattr__(name: str) -> type:
    """Return the widget class for the catalog entry with this name."""
    if name not in {entry.name for entry in catalog.ENTRIES}:
        raise AttributeError(name)
    entry = catalog.entry(name)
    module, _, class_name = entry.widget.partition(":")
    base = getattr(import_module(f"napari_segscope.widgets.{module}"), class_name)
    return type(base.__name__, (base,), {"entry": entry, "__module__": __name__})
