"""The reader and the writer that napari calls."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import napari
import numpy as np
from napari.layers import Image, Labels
from napari.utils.notifications import show_info

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import is_soft_mask
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.view import ScanView
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.folders import as_stack
from napari_segscope.io.guess import as_labels_if_they_are, looks_like_labels
from napari_segscope.io.reading import sources_in, with_attached
from napari_segscope.io.search import is_readable
from napari_segscope.io.source import files_under
from napari_segscope.widgets.adapters import scan_layers
from napari_segscope.widgets.adapters.autosave import note_saved, protect
from napari_segscope.widgets.adapters.class_style import classes_of
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.adapters.lineage import kind_of
from napari_segscope.widgets.adapters.record import RECORD, record_of
from napari_segscope.widgets.adapters.resuming import resume_session, save_session
from napari_segscope.widgets.adapters.scans import picture_of, viewers_place

Paths = str | Sequence[str]
T = TypeVar("T")

_NO_LAYERS = [(None,)]
"""Tells napari that the file was understood, although no layer comes of it yet."""
_MOST_UNASKED = 8


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """The reader for a file, a folder, or files opened as a stack."""
    paths = _as_paths(path)
    if paths[0].is_dir() and not formats.is_zarr(paths[0]):
        return read_layers if any(map(is_readable, files_under(paths[0]))) else None
    return read_layers if all(map(is_readable, paths)) else None


def read_layers(path: Paths) -> list[Any]:
    """Read layers. Of several DICOM series, or of many images, a dialog offers a choice instead."""
    paths, viewer = _as_paths(path), napari.current_viewer()
    is_one = len(paths) == 1 and (not paths[0].is_dir() or formats.is_zarr(paths[0]))
    may_be_slow = not is_one or formats.may_be_dicom(paths[0])
    found = _waiting(
        partial(sources_in, paths[0]) if is_one else partial(io.find_scans, paths), may_be_slow
    )
    series: list[io.Source] = [each for each in found if isinstance(each, Series)]
    with _telling():
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        if not (is_one or series) and (stack := as_stack(found, folder.name)):
            return _prepared(viewer, [_judged(stack, folder)])
        found = series or found
        if viewer is not None and len(found) > (1 if series else _MOST_UNASKED):
            from napari_segscope.widgets.panels.series import SeriesDialog

            SeriesDialog(found, lambda source: _add(viewer, source)).show()
            return _NO_LAYERS
        return _opened(viewer, found)


def _opened(viewer: Any, sources: list[io.Source]) -> list[scan_layers.LayerData]:
    """The images, and above them the labels, with any corrections that were saved beside them."""
    read = _waiting(
        lambda: [
            (source.path, _judged(scan, source.path.parent))
            for source in sources
            for scan in with_attached(source)
        ],
        any(isinstance(each, Series) for each in sources),
    )
    read.sort(key=lambda each: each[1].is_labels)
    opened = _prepared(viewer, [scan for _, scan in read])
    for (path, _), (data, options, kind) in zip(read, opened, strict=True):
        if kind == "labels":
            resume_session(path, data, options["metadata"][RECORD])
    return opened


def _waiting(read: Callable[[], T], may_be_slow: bool) -> T:
    """Thousands of DICOM files must not freeze the window."""
    if not may_be_slow or napari.current_viewer() is None:
        return read()
    from napari_segscope.widgets.base.waiting import in_background

    def noted() -> tuple[T, list[str]]:
        with noting() as notes:
            return read(), notes

    result, notes = in_background(noted)
    for each in notes:
        note(each)
    return result


@contextmanager
def _telling() -> Iterator[None]:
    with noting() as notes:
        yield
    for each in notes:
        show_info(each)


def _judged(scan: io.Scan, folder: Path) -> io.Scan:
    """Masks are often named like their images and told apart only by their folder."""
    plain = isinstance(scan.data, np.ndarray) and scan.channel_axis is None
    if plain and re.search("mask|label|truth", folder.name, re.IGNORECASE):
        is_byte = scan.data.dtype == np.uint8
        soft = is_byte and is_soft_mask(*np.unique(scan.data, return_counts=True))
        scan = replace(scan, is_labels=soft or looks_like_labels(replace(scan, name=folder.name)))
    return as_labels_if_they_are(scan)


def write_labels_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer on the grid of its scan, with its class names and colours."""
    data = data[0] if meta.get("multiscale") else data
    state = {key: meta[key] for key in (*PLACEMENT, "name", "metadata", "features") if key in meta}
    layer = Labels(data, visible=False, colormap=meta.get("colormap"), **state)
    viewer = napari.current_viewer()
    others = [] if viewer is None else list(viewer.layers)
    placed = scan_layers.on_source_grid(layer, others)
    like = placed or scan_layers.in_unit_of(picture_of(layer, data), layer)
    target = with_suffix(Path(path), like.labels_suffix)
    claims_a_place = formats.suffix_of(target) in (*formats.NIFTI, *formats.ITK)
    if placed is None and claims_a_place and scan_layers.has_lost_its_scan(layer, others):
        raise SegscopeError(
            f"{layer.name!r} lies on the grid of no open scan, so its place in the patient is "
            "unknown; open the scan that it was made on, or save it as TIFF."
        )
    for image in (each for each in others if isinstance(each, Image) and each.source.path):
        if Path(image.source.path).resolve() == target.resolve():
            raise SegscopeError(
                f"{target.name} is open as an image, so it was not replaced; use another name."
            )
    kind = record_of(layer).kind and kind_of(layer)
    io.write_labels(
        target, like.data, replace(like, is_labels=True), classes_of(layer) or None, kind
    )
    save_session(target, layer, others)
    note_saved(data)
    return [str(target)]


def _as_paths(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(each) for each in path]


def _prepared(viewer: Any, scans: list[io.Scan]) -> list[scan_layers.LayerData]:
    """The scans as layers, each placed against what is open."""
    place, images = None, [scan for scan in scans if not scan.is_labels]
    if viewer is not None:
        protect(viewer)
        place = viewers_place(viewer.layers)
        shown = (each for each in reversed(viewer.layers) if isinstance(each, Image))
        images += map(scan_layers.grid_of, shown)
    scans = [scan_layers.on_its_image(each, images) if each.is_labels else each for each in scans]
    placed = [scan for scan in scans if scan.kind == "scan"]
    if placed and place is None:
        place = ScanView.of(placed[0]).to_patient
    if placed and viewer is not None:
        from napari_segscope.widgets.panels.orientation import show_orientation

        show_orientation(viewer)
    return [scan_layers.layer_data(scan, place) for scan in scans]


def _add(viewer: Any, source: io.Source) -> None:
    with _telling():
        for data, options, kind in _opened(viewer, [source]):
            getattr(viewer, f"add_{kind}")(data, **options)


def with_suffix(path: Path, suffix: str) -> Path:
    """The save dialog proposes the layer's bare name, and has not checked the completed one."""
    if re.fullmatch(r"\.[a-zA-Z]{2,4}", path.suffix):
        return path
    completed = path.with_name(path.name + suffix)
    if completed.exists():
        raise SegscopeError(f"{completed.name} exists already; to replace it, type its full name.")
    return completed
