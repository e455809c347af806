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
from napari_segscope.core.kinds import LABEL_KINDS, NUMBERING_KINDS, Kind, LabelClass, label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.io import formats
from napari_segscope.io.atomic import atomic_path
from napari_segscope.io.classes import (
    classes_path,
    classes_text,
    completed,
    read_classes,
    read_colours,
)
from napari_segscope.io.replacing import keep_unless_marked, labels_to_replace
from napari_segscope.io.values import as_labels


def write_labels(
    path: str | Path,
    labels: ArrayLike,
    like: Scan | None = None,
    classes: Mapping[int, str | LabelClass] | None = None,
    kind: Kind | str | None = None,
) -> None:
    """Save labels as NIfTI, NRRD, TIFF, PNG or OME-Zarr.

    Only earlier labels are replaced, never an image or a folder. A failed save leaves them whole.
    A file that does not say that it holds labels is first copied to `<path>.original`.

    Parameters
    ----------
    path
        Its suffix chooses the format. OME-Zarr is refused for an image with an orientation.
    labels
        Whole numbers in the shape of `like`, or of one of its frames. A method's result or a `Scan`
        brings its own grid, classes and kind.
    like
        The image that they were made on. Only its geometry is copied or, if it holds labels itself,
        its classes and kind too.
    classes
        For each label a name, or a name and a colour. They are saved for ITK-SNAP in
        `<path>.label`, and for 3D Slicer in the header of a NRRD file. By default those of the
        labels that are replaced stay; `{}` removes them.
    kind
        "classes", "objects", "superpixels" or "mask", for the tools that edit them later.
    """
    if isinstance(labels, Result):
        labels = as_scan(labels)
    if isinstance(labels, Scan):
        classes = (labels.classes or None) if classes is None else classes
        kind, like = kind or labels.label_kind, like or replace(labels, is_labels=True)
        labels = labels_on(labels, like)
    if kind and not label_kind(kind):
        raise SegscopeError(f"kind is {kind!r}; choose from {', '.join(LABEL_KINDS)}.")
    path = Path(path).expanduser()
    suffix = formats.suffix_of(path)
    if suffix not in formats.WRITABLE:
        raise SegscopeError(
            f"Labels cannot be saved as {path.name}; end the name in one of "
            f"{', '.join(formats.WRITABLE)}."
        )
    # OME-Zarr is written block by block, so labels larger than memory stay where they are.
    array: Array = labels if suffix in formats.ZARR else as_labels(labels)  # type: ignore[assignment]
    like = like or Scan.picture(array, (1.0,) * min(array.ndim, 3), is_labels=True)
    if suffix in formats.ZARR and not _fits_zarr(like):
        raise SegscopeError(
            f"OME-Zarr holds no orientation, so {path.name} would not lie on its image; save the "
            "labels as .nii.gz, .nrrd or .tif."
        )
    if array.shape != like.grid_shape:
        require_shape("labels", array.shape, like.shape)
    earlier = labels_to_replace(path, like)
    kind = label_kind(kind) or like.label_kind
    if classes is None:
        classes = _inherited(like, kind) or _inherited(earlier, kind)
        classes = {**read_colours(path), **(classes if earlier or classes else read_classes(path))}
    described, description = completed(classes), classes_path(path)
    named = {label: each for label, each in described.items() if each.name}
    like = replace(like, classes=named, label_kind=kind)
    with ExitStack() as drafts:
        if described and described != read_colours(path) | read_classes(path):
            text = classes_text(described)
            drafts.enter_context(atomic_path(description)).write_text(text, "utf-8")
        draft = drafts.enter_context(atomic_path(path))
        writer = import_module(f"{__package__}.{formats.module_for(suffix)}")
        writer.write_labels(draft, array, like)
        if earlier is not None:
            keep_unless_marked(path, earlier)
    if not described:
        description.unlink(missing_ok=True)  # it described the labels that were just replaced


def _inherited(labels: Scan | None, kind: Kind | None) -> Mapping[int, LabelClass]:
    """The names of other labels, unless one set numbers objects and the other names classes."""
    if labels is None:
        return {}
    differ = kind and (kind in NUMBERING_KINDS) != (labels.label_kind in NUMBERING_KINDS)
    return {} if labels.label_kind and differ else labels.classes


def _fits_zarr(like: Scan) -> bool:
    n_axes = len(like.spacing)
    directions = like.affine[:n_axes, :n_axes] / like.spacing
    return like.kind == "picture" and np.allclose(directions, np.eye(n_axes), atol=1e-5)
