"""Provide the reader that napari calls to open files and folders as layers."""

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
from napari_segscope.widgets.compat.no_qt import opening

Paths = str | Sequence[str]
OnOpened = Callable[[list[Layer]], object]
T = TypeVar("T")

_PLUGIN = "napari-segscope"
# A reader returns this to tell napari that the file was understood, but gives no layer yet.
_NO_LAYERS = [(None,)]
# With more images than this, a dialog asks which ones to open. The value was chosen by hand.
_MAX_IMAGES_WITHOUT_DIALOG = 8


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """Return the reader for a file, a folder or a stack of files, or None if we cannot read it."""
    paths = _as_paths(path)
    if paths[0].is_dir() and not formats.is_zarr(paths[0]):
        return read_layers if is_claimed_folder(paths[0]) else None
    is_known = all(is_readable(file) or formats.outline_format(file) for file in paths)
    return read_layers if is_known else None


def open_path(viewer: Any, path: Path, on_opened: OnOpened | None = None) -> list[Layer]:
    """Open a file or a folder with our reader, even if the manifest does not claim it.

    `on_opened` is called with the new layers. If a dialog offers a choice of images, the call comes
    after that choice.
    """
    layers = show_series_of(viewer, path)
    if not layers:
        read = _read([path], viewer, on_opened)
        if read is _NO_LAYERS:
            return []
        with opening(path, _PLUGIN):
            layers = scan_layers.add_layers(viewer, read)
    if on_opened is not None:
        on_opened(layers)
    return layers


def open_source(viewer: Any, source: io.Source, on_opened: OnOpened | None = None) -> None:
    """Open a source as `open_path` does, but a site with all its files, and a scene by itself."""
    if not isinstance(source, Site) and formats.suffix_of(source.path) not in formats.MICROSCOPES:
        open_path(viewer, source.path, on_opened)
        return
    with opening(source.path, _PLUGIN):
        layers = _add_source(viewer, source)
    if on_opened is not None:
        on_opened(layers)


def offer_choice(viewer: Any, found: list[io.Source], on_opened: OnOpened | None = None) -> None:
    """Show a dialog that opens some of the sources, and pass their layers to `on_opened`."""
    from napari_segscope.widgets.panels.series_dialog import SeriesDialog

    added: list[Layer] = []
    dialog = SeriesDialog(found, lambda source: added.extend(_add_source(viewer, source)))
    if on_opened is not None:

        def report_layers() -> None:
            if added:
                on_opened(added)

        dialog.accepted.connect(report_layers)
    dialog.show()


def read_layers(path: Paths) -> list[Any]:
    """Return the layer data of files. For several DICOM series or many images, show a dialog."""
    paths = _as_paths(path)
    viewer = napari.current_viewer()
    # napari hands over dropped files one by one, and the first slice has opened the whole series.
    if len(paths) == 1 and viewer is not None and show_series_of(viewer, paths[0]):
        return _NO_LAYERS
    return _read(paths, viewer)


def _read(paths: list[Path], viewer: Any, on_opened: OnOpened | None = None) -> list[Any]:
    """Find the images at these paths, and return their layer data or offer a choice of them."""
    if viewer is not None:
        warm_up()
    if all(map(formats.outline_format, paths)):
        return _read_outline_files(viewer, paths)
    is_single_source = len(paths) == 1 and (not paths[0].is_dir() or formats.is_zarr(paths[0]))
    may_be_slow = not is_single_source or formats.may_be_dicom(paths[0])
    may_be_slow |= formats.suffix_of(paths[0]) in formats.MICROSCOPES
    if is_single_source:
        find_sources = partial(whole_sources_in, paths[0])
    else:
        find_sources = partial(io.find_scans, paths)
    found = _run_without_freezing(find_sources, may_be_slow)
    series: list[io.Source] = [source for source in found if isinstance(source, Series)]
    with notes_as_notifications():
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        if not found:
            raise SegscopeError(f"There is no scan or picture in {folder}.")
        if paths[0] == folder and not (is_single_source or series):
            # napari's reader cannot ask, and each file opens as a layer of its own either way.
            with suppress(AmbiguousChannelsError):
                found = _run_without_freezing(partial(joined_sites, found), may_be_slow=True)
        has_sites = any(isinstance(source, Site) for source in found)
        if not (is_single_source or series or has_sites):
            volume = as_stack(found, folder.name)
            if volume:
                volume = as_labels_if_they_are(volume, folder.name)
                return _as_layer_data(viewer, [(folder, volume)])
        found = series or found
        max_without_dialog = 1 if series else _MAX_IMAGES_WITHOUT_DIALOG
        if viewer is not None and len(found) > max_without_dialog:
            offer_choice(viewer, found, on_opened)
            return _NO_LAYERS
        return _read_sources(viewer, found)


def _read_outline_files(viewer: Any, paths: list[Path]) -> list[scan_layers.LayerData]:
    # shapely and roifile are slow to load, and most files need neither.
    from napari_segscope.widgets.outline_files import read_outlines

    if viewer is not None:
        enable_autosave(viewer)
        sync_save_dialog_folder(viewer)
    with notes_as_notifications():
        return [data for path in paths for data in read_outlines(viewer, path.absolute())]


def _read_sources(viewer: Any, sources: list[io.Source]) -> list[scan_layers.LayerData]:
    """Return the layer data of the images, then of the labels with their saved corrections."""

    def read_scans() -> list[tuple[Path, io.Scan]]:
        return [
            (source.path, as_labels_if_they_are(scan, source.path.parent.name))
            for source in sources
            for scan in with_attached(source)
        ]

    read = _run_without_freezing(read_scans, any(map(_may_be_slow, sources)))
    read.sort(key=lambda each: each[1].is_labels)
    opened = _as_layer_data(viewer, read)
    for (path, scan), (data, options, kind) in zip(read, opened, strict=True):
        if kind == "labels":
            resume_corrections(path, data, options["metadata"][RECORD])
            _restore_object_classes(viewer, path, scan, options["metadata"][RECORD])
    if viewer is not None and len(sources) == 1:
        remember_series(viewer, sources[0], opened)
        tie_to_named_series(viewer, sources[0], opened)
    return opened


def _restore_object_classes(viewer: Any, path: Path, labels: io.Scan, record: LayerRecord) -> None:
    """Make the classes of opened objects follow later edits, even before any dock is open."""
    if viewer is None or labels.label_kind is not Kind.OBJECTS:
        return
    from napari_segscope.study.batch.object_rows import batch_threshold_of
    from napari_segscope.widgets.base.class_polling import start_class_polling

    # A batch keeps its threshold in its recipe, and not beside each file.
    threshold = batch_threshold_of(path) if labels.classes else None
    if record.edits.object_classes is None and threshold is not None:
        # The objects of a slide are never classified again, so only their names hold their classes.
        named = {} if is_lazy(labels.data) else labels.classes
        record.edits.object_classes = ObjectClasses.of_names(named, threshold)
    if record.edits.object_classes is not None:
        start_class_polling(viewer)


def _may_be_slow(source: io.Source) -> bool:
    is_microscope_file = formats.suffix_of(source.path) in formats.MICROSCOPES
    return is_microscope_file or isinstance(source, Series | Site)


def _run_without_freezing(read: Callable[[], T], may_be_slow: bool) -> T:
    """Call `read`, on another thread if it may be slow, as with thousands of DICOM files."""
    if not may_be_slow or napari.current_viewer() is None:
        return read()
    from napari_segscope.widgets.base.progress_dialog import run_with_progress_and_notes

    return run_with_progress_and_notes(read)


def _as_paths(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(name) for name in path]


def add_scans(viewer: Any, scans: Sequence[io.Scan]) -> list[Layer]:
    """Add layers for scans that are already in memory, and that belong to no file."""
    return scan_layers.add_layers(viewer, _as_layer_data(viewer, [(None, scan) for scan in scans]))


def _as_layer_data(
    viewer: Any, read: Sequence[tuple[Path | None, io.Scan]]
) -> list[scan_layers.LayerData]:
    """Return the layer data of the scans, each positioned relative to the open layers."""
    files = [file for file, _ in read]
    scans = [scan for _, scan in read]
    scans = with_shared_pixel_sizes(viewer, scans)
    to_patient = None
    images = [scan for scan in scans if not scan.is_labels]
    if viewer is not None:
        enable_autosave(viewer)
        sync_save_dialog_folder(viewer)
        to_patient = shared_to_patient(viewer.layers)
        shown = (layer for layer in reversed(viewer.layers) if isinstance(layer, Image))
        images += map(scan_layers.grid_of, shown)
    scans = [
        scan_layers.align_with_image(scan, images) if scan.is_labels else scan for scan in scans
    ]
    patient_scans = [scan for scan in scans if scan.kind == "scan"]
    if patient_scans and to_patient is None:
        to_patient = ScanView.of(patient_scans[0]).to_patient
    if patient_scans and viewer is not None:
        from napari_segscope.widgets.panels.orientation import show_orientation

        show_orientation(viewer)
    pairs = zip(scans, files, strict=True)
    return [scan_layers.layer_data(scan, to_patient, file) for scan, file in pairs]


def _add_source(viewer: Any, source: io.Source) -> list[Layer]:
    with notes_as_notifications():
        return scan_layers.add_layers(viewer, _read_sources(viewer, [source]))
