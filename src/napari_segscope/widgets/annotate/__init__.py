"""The Annotate widget, in which the user draws and corrects labels."""

from napari_segscope.widgets.annotate.widget import AnnotateWidget

__all__ = ["AnnotateWidget"]
