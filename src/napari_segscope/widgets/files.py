"""The reader and the writer that napari calls."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Labels

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.masks import is_soft_mask
from napari_segscope.geometry.view import ScanView
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series, group_series, is_dicom_file, list_series
from napari_segscope.io.guess import looks_like_labels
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

_NO_LAYERS = [(None,)]
"""Tells napari that the file was understood, although no layer comes of it yet."""


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """The reader for a file, a DICOM or OME-Zarr folder, or DICOM files opened as a stack."""
    paths = _as_paths(path)
    if len(paths) > 1:
        ours = all(map(is_dicom_file, paths))
    elif paths[0].is_dir() and formats.suffix_of(paths[0]) not in formats.ZARR:
        ours = any(map(is_dicom_file, files_under(paths[0])))
    else:
        ours = paths[0].exists() and bool(formats.suffix_of(paths[0]) or is_dicom_file(paths[0]))
    return read_layers if ours else None


def read_layers(path: Paths) -> list[Any]:
    """Read layers. Where there are several DICOM series, a dialog offers them instead."""
    paths, viewer = _as_paths(path), napari.current_viewer()
    found: list[Series] = []
    if len(paths) > 1:
        found = group_series(paths, by_folder=False)
    elif paths[0].is_dir() and formats.suffix_of(paths[0]) not in formats.ZARR:
        found = list_series(paths[0])
    if len(found) > 1 and viewer is not None:
        from napari_segscope.widgets.panels.series import SeriesDialog

        SeriesDialog(found, lambda scan: _add(viewer, scan)).show()
        return _NO_LAYERS
    scans = [series.read() for series in found] if len(paths) > 1 or len(found) == 1 else []
    if viewer is not None:
        protect(viewer)
    opened = _prepared(viewer, scans or [_read(paths[0])])
    if not scans and opened[0][2] == "labels":
        resume_session(paths[0], opened[0][0], opened[0][1]["metadata"][RECORD])
    return opened


def _read(path: Path) -> io.Scan:
    """Masks are often named like their images and told apart only by their folder."""
    scan = io.read(path)
    plain = isinstance(scan.data, np.ndarray) and scan.channel_axis is None
    if not plain or not re.search("mask|label|truth", path.parent.name, re.IGNORECASE):
        return scan
    soft = scan.data.dtype == np.uint8 and is_soft_mask(*np.unique(scan.data, return_counts=True))
    is_labels = soft or looks_like_labels(replace(scan, name=path.parent.name))
    return replace(scan, is_labels=is_labels)


def write_labels_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer on the grid of its scan, with its class names and colours."""
    data = data[0] if meta.get("multiscale") else data
    state = {key: meta[key] for key in (*PLACEMENT, "name", "metadata", "features") if key in meta}
    layer = Labels(data, visible=False, colormap=meta.get("colormap"), **state)
    viewer = napari.current_viewer()
    others = [] if viewer is None else list(viewer.layers)
    placed = scan_layers.on_source_grid(layer, others)
    like = placed or picture_of(layer, data)
    target = _with_suffix(Path(path), like.labels_suffix)
    claims_a_place = formats.suffix_of(target) in (*formats.NIFTI, *formats.ITK)
    if placed is None and claims_a_place and scan_layers.has_lost_its_scan(layer, others):
        raise SegscopeError(
            f"{layer.name!r} lies on the grid of no open scan, so its place in the patient is "
            "unknown; open the scan that it was made on, or save it as TIFF."
        )
    io.write_labels(
        target, like.data, like, classes_of(layer), record_of(layer).kind and kind_of(layer)
    )
    save_session(target, layer, others)
    note_saved(data)
    return [str(target)]


def _as_paths(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(each) for each in path]


def _prepared(viewer: Any, scans: list[io.Scan]) -> list[scan_layers.LayerData]:
    """The scans as layers, each placed against what is open."""
    place = None if viewer is None else viewers_place(viewer.layers)
    placed = [scan for scan in scans if scan.kind == "scan"]
    if placed and place is None:
        place = ScanView.of(placed[0]).to_patient
    if placed and viewer is not None:
        from napari_segscope.widgets.panels.orientation import show_orientation

        show_orientation(viewer)
    return [scan_layers.layer_data(scan, place) for scan in scans]


def _add(viewer: Any, scan: io.Scan) -> None:
    [(data, options, kind)] = _prepared(viewer, [scan])
    getattr(viewer, f"add_{kind}")(data, **options)


def _with_suffix(path: Path, suffix: str) -> Path:
    """The save dialog proposes the layer's bare name, and has not checked the completed one."""
    if re.fullmatch(r"\.[a-zA-Z]{2,4}", path.suffix):
        return path
    completed = path.with_name(path.name + suffix)
    if completed.exists():
        raise SegscopeError(f"{completed.name} exists already; to replace it, type its full name.")
    return completed
