"""Post-processing of labels. Each function takes labels and returns a new array."""

from napari_segscope.refine.border import clear_border
from napari_segscope.refine.filtering import filter_objects
from napari_segscope.refine.morphology import expand, fill_holes, smooth
from napari_segscope.refine.pieces import keep_clicked, keep_largest, remove_small
from napari_segscope.refine.slices import interpolate_slices
from napari_segscope.refine.splitting import split_touching

__all__ = [
    "clear_border",
    "expand",
    "fill_holes",
    "filter_objects",
    "interpolate_slices",
    "keep_clicked",
    "keep_largest",
    "remove_small",
    "smooth",
    "split_touching",
]
