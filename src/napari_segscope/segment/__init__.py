"""Methods that sort pixels into classes, or find objects."""

import lazy_loader

# These functions cannot be loaded lazily. Each is named like its module, which would hide it.
from napari_segscope.segment.kmeans import kmeans as kmeans
from napari_segscope.segment.objects.method import objects as objects
from napari_segscope.segment.spots import spots as spots
from napari_segscope.segment.threshold.method import threshold as threshold

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
