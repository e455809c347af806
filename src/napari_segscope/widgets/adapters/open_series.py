"""Which DICOM series a viewer shows, so that its many slices open each only once."""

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
    files: frozenset[Path]
    folder_times: dict[Path, int]
    """When each folder last gained or lost a file. After that the series is worth reading again."""
    record: "weakref.ref[Any]"
    """That of its layer, which does not exist yet when the series is read."""
    asked_at: float
    """When one of its slices was last opened."""


_open: "weakref.WeakKeyDictionary[Any, list[_OpenSeries]]" = weakref.WeakKeyDictionary()


def remember_series(viewer: Any, source: Source, read: list[LayerData]) -> None:
    """Note the layer that is about to be added, if it is that of a series of several files."""
    if not isinstance(source, Series) or len(source.files) == 1:
        return
    files = frozenset(file.absolute() for file in source.files)
    times = {folder: folder.stat().st_mtime_ns for folder in {file.parent for file in files}}
    _, options, _ = read[0]
    record = weakref.ref(options["metadata"][RECORD])
    alive = [each for each in _open.get(viewer, ()) if each.record() is not None]
    _open[viewer] = [*alive, _OpenSeries(files, times, record, monotonic())]


def tie_to_named_series(viewer: Any, source: Source, read: list[LayerData]) -> None:
    """Give a DICOM SEG's layers the open series that it names, whatever else shares that grid."""
    named = source.labelled if isinstance(source, Series) else None
    for image in viewer.layers if named else ():
        view = record_of(image).view if isinstance(image, Image) else None
        series = linked_series(view.series_link) if view else None
        if view is None or series is None or series.uid not in (named or ()):
            continue
        for _, options, _ in read:
            record = options["metadata"][RECORD]
            own = record.view
            is_same_shape = own is not None and own.shown_shape == view.shown_shape
            if is_same_shape and same_place(own.placement, view.placement, view.shown_shape):
                vars(record).update(lineage.image_link_fields(image))


def show_series_of(viewer: Any, file: Path) -> list[Layer]:
    """If the series of this slice is open, show and select its layer, say so, and return it."""
    file = file.absolute()
    for series in _open.get(viewer, ()):
        if file not in series.files:
            continue
        record = series.record()
        layers = [each for each in viewer.layers if each.metadata.get(RECORD, False) is record]
        if not layers or series.folder_times[file.parent] != file.parent.stat().st_mtime_ns:
            continue
        if monotonic() - series.asked_at > _ONE_DROP_SECONDS:
            layers[0].visible = True
            viewer.layers.selection.active = layers[0]
            show_info(f"That slice's series is open already, as {layers[0].name!r}.")
        series.asked_at = monotonic()
        return layers
    return []
