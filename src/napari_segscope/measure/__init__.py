"""Measuring labels: size, position, shape, intensity in each channel, and stains."""

from napari_segscope.measure.cells import cells
from napari_segscope.measure.counts import class_counts
from napari_segscope.measure.positivity import score_dab
from napari_segscope.measure.table import regions

__all__ = ["cells", "class_counts", "regions", "score_dab"]
