"""Measuring labels: size, position, shape, and intensity in each channel."""

from napari_segscope.measure.table import regions

__all__ = ["regions"]
