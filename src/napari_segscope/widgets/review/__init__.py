"""Review: going through a folder's images, to correct and accept their labels."""

from napari_segscope.widgets.review.widget import ReviewWidget

__all__ = ["ReviewWidget"]
