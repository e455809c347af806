"""Going on with an annotation from its saved scribbles or labels, around the same corrections."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope.annotation.corrections import Corrections
from napari_segscope.core.parameters import Array
from napari_segscope.io.corrections import Session, read_session, session_path, write_session
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import LayerRecord, record_of

_MARKS = "pair", "up_to", "is_scribbles", "background"


def save_session(path: Path, layer: Labels, others: Iterable[Layer]) -> None:
    """Keep the corrections beside the file of scribbles, or of labels that follow scribbles."""
    session_saver(layer, others)(path)


def session_saver(layer: Labels, others: Iterable[Layer]) -> Callable[[Path], None]:
    """Read a layer now, and leave the writing of `save_session` to any thread."""
    record, edits = record_of(layer), record_of(layer).edits
    if edits.pair is None:  # any earlier one described the labels that were replaced
        return lambda path: session_path(path).unlink(missing_ok=True)
    corrected, values = edits.pending or (np.empty(0, np.intp), np.empty(0, int))
    for each in (*others, layer):
        if lineage.are_paired(layer, each) and (corrections := record_of(each).edits.corrections):
            corrected = np.flatnonzero(corrections.corrected(each.data))
            values = each.data.flat[corrected]
    marks = {"image_mark": record.image_mark, "edits": {key: getattr(edits, key) for key in _MARKS}}
    labels = np.array(layer.data)
    return lambda path: write_session(path, labels, Session(marks, corrected, values))


def resume_session(path: Path, labels: Array, record: LayerRecord) -> None:
    """Give the record of a file that is being opened what `save_session` kept, if anything."""
    if not isinstance(labels, np.ndarray) or (session := read_session(path, labels)) is None:
        return
    record.image_mark = session.marks["image_mark"]
    for key in _MARKS:
        setattr(record.edits, key, session.marks["edits"][key])
    if record.edits.is_scribbles:
        record.edits.pending = session.corrected, session.values
    else:
        record.edits.corrections = Corrections.around(labels, session.corrected)


def start_corrections(labels: Labels, scribbles: Labels | None) -> None:
    """Let scribbles update blank labels, which get any corrections that were saved with them."""
    corrected = np.empty(0, np.intp)
    pending = scribbles and record_of(scribbles).edits.pending
    if scribbles is not None and pending and scribbles.data.shape == labels.data.shape:
        corrected, values = pending
        labels.data.flat[corrected] = values
        lineage.pair(labels, scribbles)
        labels.refresh()
    record_of(labels).edits.corrections = Corrections.around(labels.data, corrected)
