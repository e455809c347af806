"""The Review dock, in which the user corrects and accepts the labels of a folder's images."""

from napari_segscope.widgets.review.widget import ReviewWidget

__all__ = ["ReviewWidget"]
