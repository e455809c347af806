"""Cleaning labels up. Each function takes labels and returns an array of new ones."""

from napari_segscope.refine.border import clear_border

__all__ = ["clear_border"]
