"""Methods that cut an image into small connected regions."""

# These imports are not lazy. A module has the same name as its function, and importing the module
# first would hide the function.
from napari_segscope.superpixels.mean_shift import mean_shift
from napari_segscope.superpixels.result import Superpixels
from napari_segscope.superpixels.slic import adaptive_slic, lsc, slic, slico

__all__ = ["Superpixels", "adaptive_slic", "lsc", "mean_shift", "slic", "slico"]
