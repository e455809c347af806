"""Writes labels as a TIFF with the same shape and voxel size in ImageJ, OME tools and tifffile."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.label_metadata import encode_label_metadata
from napari_segscope.io.tiff.metadata import LABEL_METADATA_TAG
from napari_segscope.io.units import SYMBOLS, steps_in_file_units

# ImageJ's description must be ASCII, so some units are spelled differently.
_IMAGEJ_UNITS = SYMBOLS | {"micrometer": "micron", "angstrom": "\\u00C5", "inch": "inch"}


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write an OME-TIFF if the name contains ".ome.", and otherwise an ImageJ TIFF."""
    space = "ZYX"[-len(like.spacing) :]
    axes = "T" + space if labels.ndim > len(space) else space
    unit = like.file_units[-1] if like.file_units else "millimeter"
    steps = dict(zip(space, steps_in_file_units(like.spacing, [unit] * len(space)), strict=True))
    options: dict[str, Any] = {
        "extratags": [(LABEL_METADATA_TAG, "s", 0, encode_label_metadata(labels, like), True)]
    }
    if ".ome." in path.name.lower() and labels.dtype.itemsize < 8:
        options |= {"ome": True, "metadata": {"axes": axes}}
        if like.unit:
            for axis, step in steps.items():
                size = f"PhysicalSize{axis}"
                options["metadata"] |= {size: step, f"{size}Unit": SYMBOLS[unit]}
    else:
        # tifffile's own ImageJ mode refuses 32-bit integers, although ImageJ reads them.
        description = tifffile.imagej_description(
            labels.shape,
            axes,
            rgb=False,
            unit=_IMAGEJ_UNITS[unit] if like.unit else "pixel",
            spacing=steps.get("Z", 1.0),
        )
        options |= {"ome": False, "metadata": None, "description": description}
        # ImageJ has no signed 8-bit type.
        labels = labels.astype(np.int16) if labels.dtype == np.int8 else labels
    tifffile.imwrite(
        path,
        labels,
        photometric="minisblack",
        compression="zlib",
        resolution=(1 / steps["X"], 1 / steps["Y"]),
        resolutionunit="NONE",
        **options,
    )
