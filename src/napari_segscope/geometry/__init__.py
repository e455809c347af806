"""Images with their position in space, and their comparison, resampling and registration."""

# Importing `binding` lets every operation take a `Scan`.
from napari_segscope.geometry import binding
from napari_segscope.geometry.grids import join_channels
from napari_segscope.geometry.registration import register
from napari_segscope.geometry.resampling import resample
from napari_segscope.geometry.scan import Scan, as_scan

__all__ = ["Scan", "as_scan", "binding", "join_channels", "register", "resample"]
