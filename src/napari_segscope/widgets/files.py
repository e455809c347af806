"""The reader and the writer that napari calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import napari
from napari.layers import Image, Labels, Layer

from napari_segscope import io
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.lazy import is_lazy
from napari_segscope.geometry.view import ScanView
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.folders import as_stack
from napari_segscope.io.inference import as_labels_if_they_are
from napari_segscope.io.reading import whole_sources_in, with_attached
from napari_segscope.io.search import is_readable
from napari_segscope.io.site_questions import ChannelsInDoubt
from napari_segscope.io.sites import Site, joined_sites
from napari_segscope.warm_up import warm_up
from napari_segscope.widgets.adapters import scan_layers
from napari_segscope.widgets.adapters.autosave import protect
from napari_segscope.widgets.adapters.layers import PLACEMENT
from napari_segscope.widgets.adapters.open_series import (
    remember_series,
    show_series_of,
    tie_to_named_series,
)
from napari_segscope.widgets.adapters.origin import lead_save_dialog
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord
from napari_segscope.widgets.adapters.resuming import resume_corrections
from napari_segscope.widgets.adapters.saving import suffixes_for, telling, write_layer
from napari_segscope.widgets.adapters.scans import viewers_place
from napari_segscope.widgets.base.placing import sharing_sizes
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
    from napari_segscope.widgets.panels.series import SeriesDialog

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
    with telling():
        folder = paths[0] if paths[0].is_dir() else paths[0].parent
        if not found:
            raise SegscopeError(f"There is no scan or picture in {folder}.")
        if paths[0] == folder and not (is_one or series):
            # napari's reader cannot ask, and each file opens as a layer of its own either way.
            with suppress(ChannelsInDoubt):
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
        protect(viewer)
        lead_save_dialog(viewer)
    with telling():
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
    from napari_segscope.widgets.base.class_polling import keep_classes

    # A batch keeps its threshold in its recipe, and not beside each file.
    threshold = batch_threshold_of(path) if labels.classes else None
    if record.edits.object_classes is None and threshold is not None:
        # The objects of a slide are never classified anew, so their names alone hold their classes.
        named = {} if is_lazy(labels.data) else labels.classes
        record.edits.object_classes = ObjectClasses.of_names(named, threshold)
    if record.edits.object_classes is not None:
        keep_classes(viewer)


def _may_be_slow(source: io.Source) -> bool:
    is_of_microscope = formats.suffix_of(source.path) in formats.MICROSCOPES
    return is_of_microscope or isinstance(source, Series | Site)


def _waiting(read: Callable[[], T], may_be_slow: bool) -> T:
    """Thousands of DICOM files must not freeze the window."""
    if not may_be_slow or napari.current_viewer() is None:
        return read()
    from napari_segscope.widgets.base.waiting import in_background_with_notes

    return in_background_with_notes(read)


def write_labels_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Labels layer on the grid of its scan, with its class names and colours."""
    viewer = napari.current_viewer()
    record = meta.get("metadata", {}).get(RECORD)
    if viewer is not None and record is not None:
        from napari_segscope.widgets.base.saving import bring_up_to_date

        for layer in [each for each in viewer.layers if each.metadata.get(RECORD) is record]:
            bring_up_to_date(viewer, layer)
            data, meta, _ = layer.as_layer_data_tuple()
    look = {key: meta.get(key) for key in ("features", "colormap")}
    return _write(path, Labels, data, meta, **look)


def write_image_layer(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """Save one Image layer as NIfTI, on the grid of its scan's file if it has one."""
    return _write(path, Image, data, meta, rgb=meta.get("rgb"), contrast_limits=(0, 1))


def _write(path: str, kind: type[Layer], data: Any, meta: dict[str, Any], **look: Any) -> list[str]:
    """A writer is handed the parts of a layer, so it is put together again."""
    state = {key: meta[key] for key in (*PLACEMENT, "name", "metadata") if key in meta}
    layer = kind(data[0] if meta.get("multiscale") else data, visible=False, **state, **look)
    viewer = napari.current_viewer()
    others = [] if viewer is None else list(viewer.layers)
    target = with_suffix(Path(path), suffixes_for(layer, others)[0])
    write_layer(target, layer, others)
    return [str(target)]


def _as_paths(path: Paths) -> list[Path]:
    return [Path(path)] if isinstance(path, str | Path) else [Path(each) for each in path]


def _prepared(viewer: Any, read: list[tuple[Path, io.Scan]]) -> list[scan_layers.LayerData]:
    """The scans of these files as layers, each placed against what is open."""
    files = [file for file, _ in read]
    scans = [scan for _, scan in read]
    scans = sharing_sizes(viewer, scans)
    place = None
    images = [scan for scan in scans if not scan.is_labels]
    if viewer is not None:
        protect(viewer)
        lead_save_dialog(viewer)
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
    pairs = zip(scans, files, strict=True)
    return [scan_layers.layer_data(scan, place, file) for scan, file in pairs]


def _add(viewer: Any, source: io.Source) -> list[Layer]:
    with telling():
        return scan_layers.add_layers(viewer, _opened(viewer, [source]))


def with_suffix(path: Path, suffix: str) -> Path:
    """The save dialog proposes the layer's bare name, and has not checked the completed one."""
    if formats.ending_of(path):
        return path
    completed = path.with_name(path.name + suffix)
    if completed.exists():
        raise SegscopeError(f"{completed.name} exists already; to replace it, type its full name.")
    return completed
