"""A review's images and labels as the data sets that other programs read."""

from napari_segscope.study.export.dataset import LAYOUTS, Exported, Layout, export

__all__ = ["LAYOUTS", "Exported", "Layout", "export"]
