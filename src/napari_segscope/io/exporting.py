"""Exports labels for a PACS, a 3D program, QuPath or ImageJ, as DICOM SEG, STL or outlines.

These files are not meant for further editing in Segscope, so they have no sidecar files. Review and
Batch save through `label_store`, and so can never write one.
"""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_colours import label_colours
from napari_segscope.core.lazy import as_array, is_large
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.geometry.surfaces import label_surfaces
from napari_segscope.io import formats, label_store, stl
from napari_segscope.io.atomic import atomic_path
from napari_segscope.io.dicom.links import LinkedSeries, linked_series
from napari_segscope.io.label_values import as_labels

# highdicom asks for pyjpegls, which has no wheels for the newest Python. A SEG does not need it.
_INSTALL_HIGHDICOM = "pip install --no-deps highdicom"
# Other programs take a picture's columns for x, its rows for y and its planes for z.
_PICTURE_TO_XYZ = np.eye(4)[[2, 1, 0, 3]]


def export_labels(
    path: Path, labels: Array, like: Scan, classes: Mapping[int, LabelClass], kind: Kind | None
) -> None:
    """Save labels that lie on the grid of `like`, in the format that the name's ending chooses."""
    if formats.ending_of(path) in formats.WRITABLE_OUTLINES:
        ids = as_array(labels) if is_large(labels) else as_labels(labels)
        if ids.shape != like.shape:
            ids = np.broadcast_to(ids, like.shape)
        save_outlines(path, like.with_labels(ids, kind, classes), like)
        return
    _require_no_folder(path)
    volume, one_volume = _only_volume(as_labels(labels), like, path)
    if formats.ending_of(path) == formats.STL:
        _save_stl(path, one_volume, like, classes)
    else:
        _save_seg(path, like.with_labels(one_volume), classes, volume)


def save_outlines(path: Path, labels: Scan, image: Scan, corner: tuple[int, int] = (0, 0)) -> None:
    """Save the outlines of labels that cover an image, or a box of it that starts at `corner`."""
    # shapely and roifile are slow to load, and most saves need neither.
    from napari_segscope.io.outlines import writing

    _require_no_folder(path)
    is_foreign = _has_content(path) and not writing.is_own(path)
    with atomic_path(path) as draft:
        writing.write_outlines(draft, labels, image, corner)
        if is_foreign:
            label_store.keep_original(path)


def _require_no_folder(path: Path) -> None:
    if path.is_dir():
        raise SegscopeError(f"{path.name} is a folder, so it was not replaced; use another name.")


def _only_volume(labels: Array, like: Scan, path: Path) -> tuple[int, Array]:
    """Return the index and the labels of the only time point that has any.

    If all the time points have the same labels, the first is returned.
    """
    if labels.ndim == len(like.spacing):
        return 0, labels
    marked = [index for index, volume in enumerate(labels) if volume.any()] or [0]
    if len(marked) > 1 and not all(np.array_equal(labels[0], volume) for volume in labels):
        raise SegscopeError(
            f"{path.name} can hold one time point, and these labels mark {len(marked)}; keep the "
            "labels of one, or save them all as .nii.gz."
        )
    return marked[0], labels[marked[0]]


def _save_stl(path: Path, labels: Array, like: Scan, classes: Mapping[int, LabelClass]) -> None:
    to_lps = (LPS_TO_RAS if like.kind == "scan" else _PICTURE_TO_XYZ) @ like.affine
    meshes = {label: mesh.transformed(to_lps) for label, mesh in label_surfaces(labels).items()}
    colours = label_colours(list(meshes), classes).tolist()
    with atomic_path(path) as draft:
        stl.write_stl(draft, meshes, dict(zip(meshes, colours, strict=True)))
        if _has_content(path) and not stl.is_own(path):
            label_store.keep_original(path)
    if like.unit is None:
        note(f"The image has no pixel size, so {path.name} is in pixels.")


def _save_seg(path: Path, labels: Scan, classes: Mapping[int, LabelClass], volume: int) -> None:
    series = _series_of(labels, path)
    if find_spec("highdicom") is None:
        raise SegscopeError(
            f"Saving a DICOM SEG needs highdicom; install it with `{_INSTALL_HIGHDICOM}`, and "
            "save again."
        )
    # Both libraries are slow to load, and most saves need neither.
    from napari_segscope.io.dicom import seg_writing, segmentation

    if _has_content(path) and not segmentation.is_own(path):
        raise SegscopeError(
            f"{path.name} exists and is not a DICOM SEG that Segscope wrote, so it was not "
            "replaced; save under another name."
        )
    grid = series.grid
    one_volume = grid.with_data(np.broadcast_to(np.uint8(0), grid.grid_shape))
    on_series = align(labels, one_volume, is_labels=True).data
    with atomic_path(path) as draft:
        seg_writing.write_seg(draft, on_series, classes, series, volume)
    note(f"{path.name} belongs to {series.source.name}, and {formats.SEG_IDENTITY_NOTICE}.")


def _series_of(labels: Scan, path: Path) -> LinkedSeries:
    """Return the DICOM series that the labels lie on, or raise if a SEG cannot refer to one."""
    series = linked_series(labels.series_link)
    if series is None:
        raise SegscopeError(
            f"{path.name} would be a DICOM SEG, which needs the DICOM series that the labels lie "
            "on; open that series (in Python, give it as `like`), or save them as .nii.gz."
        )
    if series.grid.kind == "picture" and len(series.grid.stored_planes) > 1:
        raise SegscopeError(
            f"The images of {series.source.name} have no positions, so a DICOM SEG cannot refer "
            "to them; save the labels as .tif."
        )
    return series


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
