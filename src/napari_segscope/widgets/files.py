"""The reader that napari calls to open files and folders as layers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import napari
from napari.layers import Image, Layer

from napari_segscope import io
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.lazy import is_lazy
from napari_segscope.geometry.view import ScanView
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.image_sequence import as_stack
from napari_segscope.io.inference import as_labels_if_they_are
from napari_segscope.io.reading import whole_sources_in, with_attached
from napari_segscope.io.search import is_readable
from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.io.sites import Site, joined_sites
from napari_segscope.warm_up import warm_up
from napari_segscope.widgets.adapters import scan_layers
from napari_segscope.widgets.adapters.autosave import enable_autosave
from napari_segscope.widgets.adapters.layer_writing import (
    notes_as_notifications,
)
from napari_segscope.widgets.adapters.open_series import (
    remember_series,
    show_series_of,
    tie_to_named_series,
)
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord
from napari_segscope.widgets.adapters.saved_corrections import resume_corrections
from napari_segscope.widgets.adapters.scans import shared_to_patient
from napari_segscope.widgets.adapters.source_files import sync_save_dialog_folder
from napari_segscope.widgets.base.pixel_size import with_shared_pixel_sizes
from napari_segscope.widgets.claims import is_claimed_folder
from napari_segscope.widgets.compat import opening

Paths = str | Sequence[str]
Then = Callable[[list[Layer]], object]
T = TypeVar("T")

_PLUGIN = "napari-segscope"
_NO_LAYERS = [(None,)]
"""Tells napari that the file was understood, although no layer comes of it yet."""
_MOST_UNASKED = 8


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """The reader for a file, a folder, or files opened as a stack."""
    paths = _as_paths(path)
    if paths[0].is_dir() and not formats.is_zarr(paths[0]):
        return read_layers if is_claimed_folder(paths[0]) else None
    is_known = all(is_readable(each) or formats.outline_format(each) for each in paths)
    return read_layers if is_known else None


def open_path(viewer: Any, path: Path, then: Then | None = None) -> list[Layer]:
    """Open a file or a folder with our reader, also one that `viewer.open` would not hand to it.

    `then` is called with the layers: at once or, where a dialog offers a choice, after that.
    """
    layers = show_series_of(viewer, path)
    if not layers:
        read = _read([path], viewer, then)
        if read is _NO_LAYERS:
            return []
        with opening(path, _PLUGIN):
            layers = scan_layers.add_layers(viewer, read)
    if then is not None:
        then(layers)
    return layers


def open_source(viewer: Any, source: io.Source, then: Then | None = None) -> None:
    """As `open_path`, except that a site opens with all its files, and a scene by itself."""
    if not isinstance(source, Site) and formats.suffix_of(source.path) not in formats.MICROSCOPES:
        open_path(viewer, source.path, then)
        return
    with opening(source.path, _PLUGIN):
        layers = _add(viewer, source)
    if then is not None:
        then(layers)


def offer_choice(viewer: Any, found: list[io.Source], then: Then | None = None) -> None:
    """Show a dialog that opens some of these sources, and then call `then` with their layers."""
    from napari_segscope.widgets.panels.series_dialog import SeriesDialog

    added: list[Layer] = []
    dialog = SeriesDialog(found, lambda source: added.extend(_add(viewer, source)))
    if then is not None:
        dialog.accepted.connect(lambda: then(added) if added else None)
    dialog.show()


def read_layers(path: Paths) -> list[Any]:
    """Read layers. Of several DICOM series, or of many images, a dialog offers a choice instead."""
    paths = _as_paths(path)
    viewer = napari.current_viewer()
    # napari hands over dropped files one by one, and the first slice has opened the whole series.
    if len(paths) == 1 and viewer is not None and show_series_of(viewer, paths[0]):
        return _NO_LAYERS
    return _read(paths, viewer)


def _read(paths: list[Path], viewer: Any, then: Then | None = None) -> list[Any]:
    if viewer is not None:
        warm_up()
    if all(map(formats.outline_format, paths)):
        return _outlines(viewer, paths)
    is_one = len(paths) == 1 and (not paths[0].is_dir() or formats.is_zarr(paths[0]))
    may_be_slow = not is_one or formats.may_be_dicom(paths[0])
    may_be_slow |= formats.suffix_of(paths[0]) in formats.MICROSCOPES
    found = _waiting(
        partial(whole_sources_in, paths[0]) if is_one else partial(io.find_scans, paths),
        may_be_slow,
    )
    series: list[io.Source] = [each for each in found if isinstance(each, Series)]
    with notes_as_notifications():
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        if not found:
            raise SegscopeError(f"There is no scan or picture in {folder}.")
        if paths[0] == folder and not (is_one or series):
            # napari's reader cannot ask, and each file opens as a layer of its own either way.
            with suppress(AmbiguousChannelsError):
                found = _waiting(partial(joined_sites, found), may_be_slow=True)
        has_sites = any(isinstance(each, Site) for each in found)
        if not (is_one or series or has_sites) and (stack := as_stack(found, folder.name)):
            return _prepared(viewer, [(folder, as_labels_if_they_are(stack, folder.name))])
        found = series or found
        if viewer is not None and len(found) > (1 if series else _MOST_UNASKED):
            offer_choice(viewer, found, then)
            return _NO_LAYERS
        return _opened(viewer, found)


def _outlines(viewer: Any, paths: list[Path]) -> list[scan_layers.LayerData]:
    # shapely and roifile are slow to load, and most files need neither.
    from napari_segscope.widgets.outline_files import read_outlines

    if viewer is not None:
        enable_autosave(viewer)
        sync_save_dialog_folder(viewer)
    with notes_as_notifications():
        return [each for path in paths for each in read_outlines(viewer, path.absolute())]


def _opened(viewer: Any, sources: list[io.Source]) -> list[scan_layers.LayerData]:
    """The images, and above them the labels, with any corrections that were saved beside them."""
    read = _waiting(
        lambda: [
            (source.path, as_labels_if_they_are(scan, source.path.parent.name))
            for source in sources
            for scan in with_attached(source)
        ],
        any(map(_may_be_slow, sources)),
    )
    read.sort(key=lambda each: each[1].is_labels)
    opened = _prepared(viewer, read)
    for (path, scan), (data, options, kind) in zip(read, opened, strict=True):
        if kind == "labels":
            resume_corrections(path, data, options["metadata"][RECORD])
            _resume_classes(viewer, path, scan, options["metadata"][RECORD])
    if viewer is not None and len(sources) == 1:
        remember_series(viewer, sources[0], opened)
        tie_to_named_series(viewer, sources[0], opened)
    return opened


def _resume_classes(viewer: Any, path: Path, labels: io.Scan, record: LayerRecord) -> None:
    """Have the classes of objects follow their edits, even before any dock is open."""
    if viewer is None or labels.label_kind is not Kind.OBJECTS:
        return
    from napari_segscope.study.batch.object_rows import batch_threshold_of
    from napari_segscope.widgets.base.class_polling import start_class_polling

    # A batch keeps its threshold in its recipe, and not beside each file.
    threshold = batch_threshold_of(path) if labels.classes else None
    if record.edits.object_classes is None and threshold is not None:
        # The objects of a slide are never classified anew, so their names alone hold their classes.
        named = {} if is_lazy(labels.data) else labels.classes
        record.edits.object_classes = ObjectClasses.of_names(named, threshold)
    if record.edits.object_classes is not None:
        start_class_polling(viewer)


def _may_be_slow(source: io.Source) -> bool:
    is_of_microscope = formats.suffix_of(source.path) in formats.MICROSCOPES
    return is_of_microscope or isinstance(source, Series | Site)


def _waiting(read: Callable[[], T], may_be_slow: bool) -> T:
    """Thousands of DICOM files must not freeze the window."""
    if not may_be_slow or napari.current_viewer() is None:
        return read()
    from napari_segscope.widgets.base.progress_dialog import run_with_progress_and_notes

    return run_with_progress_and_notes(read)


def _as_paths(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(each) for each in path]


def _prepared(viewer: Any, read: list[tuple[Path, io.Scan]]) -> list[scan_layers.LayerData]:
    """The scans of these files as layers, each placed against what is open."""
    files = [file for file, _ in read]
    scans = [scan for _, scan in read]
    scans = with_shared_pixel_sizes(viewer, scans)
    place = None
    images = [scan for scan in scans if not scan.is_labels]
    if viewer is not None:
        enable_autosave(viewer)
        sync_save_dialog_folder(viewer)
        place = shared_to_patient(viewer.layers)
        shown = (each for each in reversed(viewer.layers) if isinstance(each, Image))
        images += map(scan_layers.grid_of, shown)
    scans = [
        scan_layers.align_with_image(each, images) if each.is_labels else each for each in scans
    ]
    placed = [scan for scan in scans if scan.kind == "scan"]
    if placed and place is None:
        place = ScanView.of(placed[0]).to_patient
    if placed and viewer is not None:
        from napari_segscope.widgets.panels.orientation import show_orientation

        show_orientation(viewer)
    pairs = zip(scans, files, strict=True)
    return [scan_layers.layer_data(scan, place, file) for scan, file in pairs]


def _add(viewer: Any, source: io.Source) -> list[Layer]:
    with notes_as_notifications():
        return scan_layers.add_layers(viewer, _opened(viewer, [source]))
