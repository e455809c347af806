"""Going through a folder's labels: correcting, accepting and rejecting them."""

from napari_segscope.study.review.session import Review

__all__ = ["Review"]
