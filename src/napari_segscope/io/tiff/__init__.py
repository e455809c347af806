"""Reads and writes TIFF with tifffile, including the axes and sizes of ImageJ and OME."""

from napari_segscope.io.tiff.reading import read, titles
from napari_segscope.io.tiff.writing import write_labels

__all__ = ["read", "titles", "write_labels"]
