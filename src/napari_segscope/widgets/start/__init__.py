"""The Start dock, which suggests the next step, searches the tools, and holds their widgets."""

from napari_segscope.widgets.start.widget import StartWidget

__all__ = ["StartWidget"]
