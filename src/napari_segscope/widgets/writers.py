"""The writers for DICOM SEG and STL, which have their own file types in napari's Save dialog."""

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
