"""TIFF, with the axes and sizes that ImageJ and OME give it, through tifffile."""

from napari_segscope.io.tiff.reading import read, titles
from napari_segscope.io.tiff.writing import write_labels

__all__ = ["read", "titles", "write_labels"]
