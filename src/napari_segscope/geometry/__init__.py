"""Images that know where they lie: their grids, resampling and registration."""

from napari_segscope.geometry import binding  # which lets every operation take a `Scan`
from napari_segscope.geometry.grids import join_channels
from napari_segscope.geometry.registration import register
from napari_segscope.geometry.resampling import resample
from napari_segscope.geometry.scan import Scan, as_scan

__all__ = ["Scan", "as_scan", "binding", "join_channels", "register", "resample"]
