"""Going through a folder's labels: correcting, accepting and rejecting them."""

from napari_segscope.study.review.review import Review

__all__ = ["Review"]
