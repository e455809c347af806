"""Reading any supported file, alone or onto the grid of another."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import cast

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.resampling import blends
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.classes import read_classes
from napari_segscope.io.faults import checked, explaining, unloadable

__all__ = ["LabelClass", "Scan", "read", "read_aligned"]


def read(path: str | Path, series: int | str | None = None, *, keep_names: bool = False) -> Scan:
    """Read a scan, a picture or labels.

    Parameters
    ----------
    path
        A file, an OME-Zarr folder or a folder of DICOM files.
    series
        Where a DICOM folder holds several series, the number, description or name of one.
    keep_names
        Name a DICOM series after its folder or file, although that may name the patient.

    Returns
    -------
    Scan
        The pixels in the file's own voxel order, with their geometry.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise SegscopeError(f"There is no file or folder {path}; check the name.")
    suffix = formats.suffix_of(path)
    if suffix in ("", *formats.DICOM) or (path.is_dir() and suffix not in formats.ZARR):
        dicom = _reader(f"{__package__}.dicom.series", Path("DICOM"))
        return cast(Scan, dicom.choose_series(path, series, keep_names).read())
    reader = _reader(formats.module_for(suffix), path)
    with explaining(path):
        scan: Scan = reader.read(path)
    classes = read_classes(path) or scan.classes
    return checked(
        replace(
            scan,
            name=formats.stem_of(path),
            classes=classes,
            is_labels=scan.is_labels or bool(classes),
        )
    )


def _reader(module: str, path: Path) -> ModuleType:
    """Readers are slow to load, so each waits for its first file."""
    try:
        return import_module(module)
    except Exception as error:  # a broken binary raises more than ImportError
        raise unloadable(path, error) from error


def read_aligned(path: str | Path | Scan, like: Scan) -> Array:
    """Read a mask, a reference or a further contrast as an array on the grid of another image.

    Axes are reordered and flipped as needed. A scan on another grid is resampled by the headers,
    with a logged note; one of the same shape in another place is an error.

    Parameters
    ----------
    path
        The file or, for one of several DICOM series, its `Scan`.
    like
        The image whose grid is wanted.

    Returns
    -------
    ndarray
        The values in the shape of `like`. Labels are never blended.
    """
    other = one_channel(path if isinstance(path, Scan) else read(path))
    return align(other, like, is_labels=not blends(other, "automatic")).data
