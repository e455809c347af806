"""Reading any supported file, alone or onto the grid of another."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import Reorientation, same_place
from napari_segscope.geometry.scan import LabelClass, Scan
from napari_segscope.io import formats
from napari_segscope.io.classes import read_classes
from napari_segscope.io.faults import checked, explaining

__all__ = ["LabelClass", "Scan", "read", "read_aligned"]


def read(path: str | Path, series: int | str | None = None) -> Scan:
    """Read a scan, a picture or labels.

    Parameters
    ----------
    path
        A file, an OME-Zarr folder or a folder of DICOM files.
    series
        Where a DICOM folder holds several series, the number, description or name of one.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise SegscopeError(f"There is no file or folder {path}; check the name.")
    suffix = formats.suffix_of(path)
    with explaining(path):
        if suffix in ("", *formats.DICOM) or (path.is_dir() and suffix not in formats.ZARR):
            from napari_segscope.io.dicom.series import choose_series  # pydicom is slow to load

            return choose_series(path, series).read()
        scan: Scan = import_module(formats.module_for(suffix)).read(path)
        classes = read_classes(path) or scan.classes
    return checked(
        replace(
            scan,
            name=formats.stem_of(path),
            classes=classes,
            is_labels=scan.is_labels or bool(classes),
        )
    )


def read_aligned(path: str | Path | Scan, like: Scan) -> Array:
    """Read a mask, a reference or a further contrast as an array on the grid of `like`.

    Axes are reordered and flipped where the files differ only so. Nothing is resampled. For one
    of several DICOM series, give its `Scan`.
    """
    other = path if isinstance(path, Scan) else read(path)
    data, affine = _one_channel(other), other.affine
    both_placed = other.kind == like.kind == "scan"
    if both_placed and len(other.spacing) == len(like.spacing) == 3:
        turn = Reorientation.between(affine, like.affine)
        data, affine = turn.array(data, data.ndim - 3), turn.affine(affine, other.grid_shape)
    fits = [s for s in (like.shape, like.grid_shape) if _long(s) == _long(data.shape)]
    if not fits:
        difference = f"their shapes are {shape_text(other.shape)} and {shape_text(like.shape)}"
    elif both_placed and not same_place(like.affine, affine, like.grid_shape):
        difference = "they have one shape but lie in different places"
    elif not both_placed and other.unit and like.unit and not _same_steps(other, like):
        difference = "their pixels differ in size"
    else:
        data = data.reshape(fits[0])
        return data if data.shape == like.shape else np.broadcast_to(data, like.shape)
    raise SegscopeError(
        f"The grids of {other.name} and {like.name} differ: {difference}; "
        "choose a file made on this image, or resample it."
    )


def _one_channel(scan: Scan) -> Array:
    """Paint programs save a black and white mask in colour."""
    if scan.channel_axis is None:
        return scan.data
    if scan.channel_axis == "auto" and (scan.data[..., :3] == scan.data[..., :1]).all():
        return scan.data[..., 0]
    raise SegscopeError(f"{scan.name} has several colours or channels; save it with one.")


def _long(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length > 1]


def _same_steps(first: Scan, second: Scan) -> bool:
    steps = [
        [step for step, length in zip(scan.spacing, scan.grid_shape, strict=True) if length > 1]
        for scan in (first, second)
    ]
    return all(
        np.isclose(a, b, rtol=1e-3, atol=0) for a, b in zip(*map(reversed, steps), strict=False)
    )
