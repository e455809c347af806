"""Remember the open DICOM series, so that many dropped slices open a series once."""

import weakref
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from napari.layers import Image, Layer
from napari.utils.notifications import show_info

from napari_segscope.geometry.grids import same_place
from napari_segscope.io.dicom.links import linked_series
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.source import Source
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import RECORD, record_of
from napari_segscope.widgets.adapters.scan_layers import LayerData

# napari hands over dropped files one by one. Slices that come within this many seconds of each
# other are taken for one drop, which also leaves time to make the layer of a large series.
_ONE_DROP_SECONDS = 3.0


@dataclass
class _OpenSeries:
    """The record describes one DICOM series that is open in a viewer."""

    files: frozenset[Path]
    folder_times: dict[Path, int]
    """These are the folders' modification times. If one changes, the series is read again."""
    record: "weakref.ref[Any]"
    """This is the record of the series' layer, since the layer is made only after reading."""
    last_opened_at: float
    """This is the time, in seconds, at which a slice of the series was last opened."""


_open_series: "weakref.WeakKeyDictionary[Any, list[_OpenSeries]]" = weakref.WeakKeyDictionary()


def remember_series(viewer: Any, source: Source, read: list[LayerData]) -> None:
    """Remember the layer that is about to be added, if it shows a series of several files."""
    if not isinstance(source, Series) or len(source.files) == 1:
        return
    files = frozenset(file.absolute() for file in source.files)
    times = {folder: folder.stat().st_mtime_ns for folder in {file.parent for file in files}}
    _, options, _ = read[0]
    record = weakref.ref(options["metadata"][RECORD])
    alive = [series for series in _open_series.get(viewer, ()) if series.record() is not None]
    _open_series[viewer] = [*alive, _OpenSeries(files, times, record, monotonic())]


def tie_to_named_series(viewer: Any, source: Source, read: list[LayerData]) -> None:
    """Tie a DICOM SEG's layers to the open series that the SEG refers to.

    Other series may share the grid, so the grid alone does not identify the right one.
    """
    referenced_uids = source.segmented_uids if isinstance(source, Series) else None
    if not referenced_uids:
        return
    for image in viewer.layers:
        view = record_of(image).view if isinstance(image, Image) else None
        series = linked_series(view.series_link) if view else None
        if view is None or series is None or series.uid not in referenced_uids:
            continue
        for _, options, _ in read:
            record = options["metadata"][RECORD]
            labels_view = record.view
            is_same_shape = labels_view is not None and labels_view.shown_shape == view.shown_shape
            if is_same_shape and same_place(
                labels_view.placement, view.placement, view.shown_shape
            ):
                lineage.link_to_image(record, image)


def show_series_of(viewer: Any, file: Path) -> list[Layer]:
    """If the series of this slice is open already, select its layer and return its layers."""
    file = file.absolute()
    for series in _open_series.get(viewer, ()):
        if file not in series.files:
            continue
        record = series.record()
        layers = [layer for layer in viewer.layers if layer.metadata.get(RECORD, False) is record]
        if not layers or series.folder_times[file.parent] != file.parent.stat().st_mtime_ns:
            continue
        if monotonic() - series.last_opened_at > _ONE_DROP_SECONDS:
            layers[0].visible = True
            viewer.layers.selection.active = layers[0]
            show_info(f"That slice's series is open already, as {layers[0].name!r}.")
        series.last_opened_at = monotonic()
        return layers
    return []
