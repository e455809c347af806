"""Start: the next step for what is open, a search for every tool, and one dock for them all."""

from napari_segscope.widgets.start.widget import StartWidget

__all__ = ["StartWidget"]
