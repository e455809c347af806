"""Saving labels on the grid of the image that they were made on."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.kinds import LABEL_KINDS, Kind, LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.io import formats
from napari_segscope.io.atomic import atomic_path
from napari_segscope.io.classes import classes_path, classes_text, completed


def write_labels(
    path: str | Path,
    labels: ArrayLike,
    like: Scan | None = None,
    classes: Mapping[int, str | LabelClass] | None = None,
    kind: Kind | str | None = None,
) -> None:
    """Save labels as NIfTI, NRRD, TIFF or OME-Zarr. A failed save leaves an earlier file whole.

    Parameters
    ----------
    path
        Its suffix chooses the format. OME-Zarr is refused for an image with an orientation.
    labels
        Whole numbers in the shape of `like`, or of one of its frames. A method's result or a `Scan`
        brings its own grid, classes and kind.
    like
        The image that they were made on. Only its geometry is copied.
    classes
        For each label a name, or a name and a colour. They are saved for ITK-SNAP in
        `<path>.label`, and for 3D Slicer in the header of a NRRD file.
    kind
        "classes", "objects", "superpixels" or "mask", for the tools that edit them later.
    """
    if isinstance(labels, Result):
        labels = as_scan(labels)
    if isinstance(labels, Scan):
        classes = labels.classes if classes is None else classes
        kind, like = kind or labels.label_kind, like or labels
        labels = labels_on(labels, like)
    if kind and not label_kind(kind):
        raise SegscopeError(f"kind is {kind!r}; choose from {', '.join(LABEL_KINDS)}.")
    path = Path(path)
    suffix = formats.suffix_of(path)
    if suffix not in formats.WRITABLE:
        raise SegscopeError(
            f"Labels cannot be saved as {path.name}; end the name in one of "
            f"{', '.join(formats.WRITABLE)}."
        )
    # OME-Zarr is written block by block, so labels larger than memory stay where they are.
    array: Array = labels if suffix in formats.ZARR else as_labels(labels)  # type: ignore[assignment]
    like = like or Scan.picture(array, (1.0,) * min(array.ndim, 3))
    if suffix in formats.ZARR and not _fits_zarr(like):
        raise SegscopeError(
            f"OME-Zarr holds no orientation, so {path.name} would not lie on its image; save the "
            "labels as .nii.gz, .nrrd or .tif."
        )
    if array.shape != like.grid_shape:
        require_shape("labels", array.shape, like.shape)
    like = replace(like, classes=completed(classes or {}), label_kind=label_kind(kind))
    description = classes_path(path)
    with ExitStack() as drafts:
        if like.classes:
            text = classes_text(like.classes)
            drafts.enter_context(atomic_path(description)).write_text(text, "utf-8")
        draft = drafts.enter_context(atomic_path(path))
        import_module(formats.module_for(suffix)).write_labels(draft, array, like)
    if not like.classes:
        description.unlink(missing_ok=True)  # it described the labels that were just replaced


def _fits_zarr(like: Scan) -> bool:
    n_axes = len(like.spacing)
    directions = like.affine[:n_axes, :n_axes] / like.spacing
    return like.kind == "picture" and np.allclose(directions, np.eye(n_axes), atol=1e-5)


def as_labels(values: ArrayLike) -> Array:
    """Whole numbers in the smallest integer type that holds them."""
    array = np.asarray(values)
    if array.ndim not in (2, 3, 4) or array.size == 0 or not _whole(array):
        raise SegscopeError(
            "Labels must be a 2D or 3D array of whole numbers, or a series of them."
        )
    low, high = int(array.min()), int(array.max())
    dtype = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    return array.astype(dtype, copy=False)


def _whole(array: Array) -> bool:
    if array.dtype.kind != "f":
        return array.dtype.kind in "bui"
    return bool(((np.abs(array) < np.float64(2**63)) & (array == np.floor(array))).all())
