"""Provide the writers that napari calls to save one layer from its Save dialog."""

from pathlib import Path
from typing import Any

import napari
from napari.layers import Image, Labels, Layer

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.widgets.adapters.layer_writing import suffixes_for, write_layer
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.adapters.record import RECORD


def write_labels_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer on the grid of its scan, with its class names and colours."""
    viewer = napari.current_viewer()
    record = meta.get("metadata", {}).get(RECORD)
    if viewer is not None and record is not None:
        from napari_segscope.widgets.base.save_button import bring_up_to_date

        originals = [layer for layer in viewer.layers if layer.metadata.get(RECORD) is record]
        for layer in originals:
            bring_up_to_date(viewer, layer)
            data, meta, _ = layer.as_layer_data_tuple()
    style = {key: meta.get(key) for key in ("features", "colormap")}
    return _write(path, Labels, data, meta, **style)


def write_image_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Image layer as NIfTI, on the grid of its scan's file if it has one."""
    return _write(path, Image, data, meta, rgb=meta.get("rgb"), contrast_limits=(0, 1))


def _write(
    path: str, layer_type: type[Layer], data: Any, meta: dict[str, Any], **style: Any
) -> list[str]:
    """Rebuild a layer from the parts that napari hands to a writer, and save it."""
    state = {key: meta[key] for key in (*PLACEMENT, "name", "metadata") if key in meta}
    layer = layer_type(data[0] if meta.get("multiscale") else data, visible=False, **state, **style)
    viewer = napari.current_viewer()
    others = [] if viewer is None else list(viewer.layers)
    target = _with_suffix(Path(path), suffixes_for(layer, others)[0])
    write_layer(target, layer, others)
    return [str(target)]


def write_seg_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer as a DICOM SEG of the series that it lies on."""
    return write_labels_layer(str(_with_suffix(Path(path), formats.SEG)), data, meta)


def write_stl_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the surfaces of one Labels layer as STL."""
    return write_labels_layer(str(_with_suffix(Path(path), formats.STL)), data, meta)


def write_geojson_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the outlines of one Labels layer for QuPath."""
    return write_labels_layer(str(_with_suffix(Path(path), formats.GEOJSON)), data, meta)


def write_rois_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save the outlines of one Labels layer for ImageJ's ROI Manager."""
    return write_labels_layer(str(_with_suffix(Path(path), formats.ROI_SET)), data, meta)


def _with_suffix(path: Path, suffix: str) -> Path:
    """Return the path with `suffix` added, unless the path has an ending already.

    napari's Save dialog proposes the layer's bare name, and has not asked whether the completed
    name may be replaced.
    """
    if formats.ending_of(path):
        return path
    completed = path.with_name(path.name + suffix)
    if completed.exists():
        raise SegscopeError(f"{completed.name} exists already; to replace it, type its full name.")
    return completed
