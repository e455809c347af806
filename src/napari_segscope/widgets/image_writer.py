"""The writer that napari calls for Image layers."""

from napari_segscope.widgets.files import write_image_layer

__all__ = ["write_image_layer"]
