"""Saves labels at a path that the user has chosen, without ever overwriting an image."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.kinds import LABEL_KINDS, NUMBERING_KINDS, Kind, LabelClass, label_kind
from napari_segscope.core.lazy import is_large
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.binding import labels_on, one_channel
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.io import formats, inference, label_store, zarr_store
from napari_segscope.io.classes import normalize_classes, read_classes, read_colours
from napari_segscope.io.corrections import SavedCorrections
from napari_segscope.io.errors import explain_errors
from napari_segscope.io.file_source import import_reader
from napari_segscope.io.label_values import as_labels
from napari_segscope.io.reading import sources_in


def write_labels(
    path: str | Path,
    labels: ArrayLike,
    like: Scan | None = None,
    classes: Mapping[int, str | LabelClass] | None = None,
    kind: Kind | str | None = None,
) -> None:
    """Save labels as NIfTI, NRRD, TIFF, PNG, OME-Zarr, DICOM SEG, an STL surface or outlines.

    Only earlier labels are replaced, never an image or a folder. A failed save leaves them whole.
    A file that does not say that it holds labels is first copied to `<path>.original`.

    Parameters
    ----------
    path
        Its suffix chooses the format. OME-Zarr is refused for an image with an orientation.
        `.dcm` needs a DICOM series as `like`, and carries its patient's and study's identity.
        `.stl` holds a closed surface for each label, in LPS millimetres. `.geojson` and
        `.geojson.gz` hold outlines for QuPath, and `.zip` holds ImageJ's ROIs.
    labels
        Whole numbers in the shape of `like`, or of one of its frames. A method's result or a `Scan`
        brings its own grid, classes and kind.
    like
        The image that they were made on. Only its geometry is copied or, if it holds labels itself,
        its classes and kind too. Only a DICOM SEG takes more.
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
        kind = kind or labels.label_kind
        like = like or replace(labels, is_labels=True)
        labels = labels_on(labels, like)
    if kind and not label_kind(kind):
        raise SegscopeError(f"kind is {kind!r}; choose from {', '.join(LABEL_KINDS)}.")
    path = Path(path).expanduser()
    # OME-Zarr and outlines are written block by block, so labels larger than memory stay lazy.
    is_blockwise = formats.ending_of(path) in (*formats.ZARR, *formats.WRITABLE_OUTLINES)
    stays_lazy = formats.suffix_of(path) in formats.ZARR or (is_blockwise and is_large(labels))
    array: Array = labels if stays_lazy else as_labels(labels)  # type: ignore[assignment]
    like = like or Scan.picture(array, (1.0,) * min(array.ndim, 3), is_labels=True)
    replace_labels(path, array, like, classes, label_kind(kind))


def replace_labels(
    path: Path,
    labels: Array,
    like: Scan,
    classes: Mapping[int, str | LabelClass] | None,
    kind: Kind | None,
    colours: Mapping[int, LabelClass] | None = None,
    corrections: SavedCorrections | None = None,
) -> None:
    """Save an array like `write_labels`, with a layer's unnamed colours and corrections."""
    formats.require_label_ending(path)
    if labels.shape != like.grid_shape:
        require_shape("labels", labels.shape, like.shape)
    kind = kind or like.label_kind
    if formats.ending_of(path) in formats.EXPORT_ONLY:
        # Surface meshes need SciPy and scikit-image, which an ordinary save should not wait for.
        from napari_segscope.io.exporting import export_labels

        named = _inherited_classes(like, kind) if classes is None else classes
        export_labels(path, labels, like, normalize_classes({**(colours or {}), **named}), kind)
        return
    label_store.require_format(path, like)
    earlier = _earlier_labels(path, like)
    if classes is None:
        colours = read_colours(path) if colours is None else colours
        classes = _inherited_classes(like, kind) or _inherited_classes(earlier, kind)
        if earlier is None and not classes:
            classes = read_classes(path)
    described = normalize_classes({**(colours or {}), **classes})
    with label_store.staged_save(path, like.with_labels(labels, kind, described), corrections):
        # No test of the pixels can tell every synthetic image from labels, so a copy is kept.
        if earlier is not None and not earlier.is_labels:
            label_store.keep_original(path)


def _inherited_classes(labels: Scan | None, kind: Kind | None) -> Mapping[int, LabelClass]:
    """Return the classes of other labels, if labels of this `kind` can take them over.

    Classes are not passed between numbered labels, such as objects, and other kinds of labels.
    """
    if labels is None:
        return {}
    if not kind or not labels.label_kind:
        return labels.classes
    is_same_family = (kind in NUMBERING_KINDS) == (labels.label_kind in NUMBERING_KINDS)
    return labels.classes if is_same_family else {}


def _earlier_labels(path: Path, like: Scan) -> Scan | None:
    """Return the labels at `path`, or None if nothing is there. Raise if it holds anything else."""
    read_classes(path)  # Descriptions that cannot be read must not be written over.
    if not path.exists() or _is_empty(path):
        return None
    try:
        with explain_errors(path), noting():
            layers = _layers_of_only_image(path)
    except SegscopeError as error:
        raise _not_replaced_error(path, "cannot be read as labels") from error
    if len(layers) != 1:
        raise _not_replaced_error(path, "holds several images, overlapping segments or other files")
    earlier = layers[0]
    with suppress(SegscopeError):
        earlier = one_channel(earlier)
    if not inference.may_be_labels_of(earlier, like, path.absolute().parent.name):
        raise _not_replaced_error(path, "holds an image")
    return earlier


def _layers_of_only_image(path: Path) -> list[Scan]:
    """Read the layers at `path`. There are none if it holds several images or other files."""
    if path.is_dir() and not zarr_store.holds_one_image(path):
        return []
    # The general way opens a TIFF twice, which takes a sixth of the time of a small save.
    if formats.suffix_of(path) in formats.TIFF:
        saved = import_reader("tiff", path).read_saved_labels(path)
        if saved is not None:
            return [replace(saved, classes=read_classes(path))]
    found = sources_in(path)
    return found[0].read_layers() if len(found) == 1 else []


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else path.stat().st_size == 0


def _not_replaced_error(path: Path, reason: str) -> SegscopeError:
    return SegscopeError(
        f"{path.name} exists and {reason}, so it was not replaced; save under another name."
    )
