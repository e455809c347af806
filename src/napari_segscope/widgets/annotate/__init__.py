"""The Annotate widget: a few strokes in, a finished labelling out."""

from napari_segscope.widgets.annotate.widget import AnnotateWidget

__all__ = ["AnnotateWidget"]
