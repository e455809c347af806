"""Which DICOM series a viewer shows, so that its many slices open each only once."""

import weakref
from pathlib import Path
from typing import Any, NamedTuple

from napari.layers import Layer

from napari_segscope.io.dicom.series import Series
from napari_segscope.io.source import Source
from napari_segscope.widgets.adapters.record import RECORD
from napari_segscope.widgets.adapters.scan_layers import LayerData


class _OpenSeries(NamedTuple):
    files: frozenset[Path]
    folder_times: dict[Path, int]
    """When each folder last gained or lost a file. After that the series is worth reading again."""
    record: "weakref.ref[Any]"
    """That of its layer, which does not exist yet when the series is read."""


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
    _open[viewer] = [*alive, _OpenSeries(files, times, record)]


def showing_series_of(viewer: Any, file: Path) -> list[Layer]:
    """The layers that show the series of this slice already."""
    file = file.absolute()
    records = [
        each.record()
        for each in _open.get(viewer, ())
        if file in each.files and each.folder_times[file.parent] == file.parent.stat().st_mtime_ns
    ]
    return [
        layer
        for layer in viewer.layers
        if any(record is not None and layer.metadata.get(RECORD) is record for record in records)
    ]
