"""Methods that cut an image into small connected regions."""

# Not lazy: a module may be named like its function, and importing it first would hide that.
from napari_segscope.superpixels.mean_shift import mean_shift
from napari_segscope.superpixels.result import Superpixels
from napari_segscope.superpixels.slic import adaptive_slic, lsc, slic, slico

__all__ = ["Superpixels", "adaptive_slic", "lsc", "mean_shift", "slic", "slico"]
