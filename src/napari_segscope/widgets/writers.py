"""The writers that have file types of their own in napari's Save dialog."""

from pathlib import Path
from typing import Any

from napari_segscope.io import formats
from napari_segscope.widgets.files import with_suffix, write_labels_layer


def write_seg_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer as a DICOM SEG of the series that it lies on."""
    return write_labels_layer(str(with_suffix(Path(path), formats.SEG)), data, meta)


def write_stl_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the surfaces of one Labels layer as STL."""
    return write_labels_layer(str(with_suffix(Path(path), formats.STL)), data, meta)


def write_geojson_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the outlines of one Labels layer for QuPath."""
    return write_labels_layer(str(with_suffix(Path(path), formats.GEOJSON)), data, meta)


def write_rois_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the outlines of one Labels layer for ImageJ's ROI Manager."""
    return write_labels_layer(str(with_suffix(Path(path), formats.ROI_SET)), data, meta)
