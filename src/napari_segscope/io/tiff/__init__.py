"""Reads and writes TIFF with tifffile, including the axes and sizes of ImageJ and OME."""

from napari_segscope.io.tiff.reading import read, read_saved_labels, titles
from napari_segscope.io.tiff.writing import write_labels

__all__ = ["read", "read_saved_labels", "titles", "write_labels"]
