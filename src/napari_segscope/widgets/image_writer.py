"""The writer that napari calls for Image layers, such as a corrected scan or a fraction."""

from pathlib import Path
from typing import Any

from napari.layers import Image

from napari_segscope import io
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.adapters.scans import scan_of
from napari_segscope.widgets.files import with_suffix


def write_image_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Image layer as NIfTI, on the grid of its scan's file if it has one."""
    data = data[0] if meta.get("multiscale") else data
    state = {key: meta[key] for key in (*PLACEMENT, "name", "metadata", "rgb") if key in meta}
    layer = Image(data, visible=False, contrast_limits=(0, 1), **state)
    target = with_suffix(Path(path), ".nii.gz")
    io.write_image(target, scan_of(layer))
    return [str(target)]
