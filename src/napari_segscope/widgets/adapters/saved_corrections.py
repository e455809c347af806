"""Save and restore manual corrections, so that an annotation can be continued.

Corrections are the pixels that a user has painted over, in labels that are computed from scribbles.
They are saved beside the labels' file, so that later strokes still leave them alone.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels, Layer

from napari_segscope.annotation.corrections import Corrections
from napari_segscope.core.parameters import Array
from napari_segscope.io.corrections import (
    SavedCorrections,
    checksum_of,
    read_corrections,
    read_object_classes,
)
from napari_segscope.widgets.adapters import lineage
from napari_segscope.widgets.adapters.record import Edits, LayerRecord, record_of

# These fields of `Edits` are stored under their own names, here and in an autosave.
_SAVED_EDIT_FIELDS = "pair", "up_to", "is_scribbles", "background"


def edits_as_json(edits: Edits) -> dict[str, Any]:
    """Return the fields that tie labels to their scribbles, as values that JSON can store."""
    return {key: getattr(edits, key) for key in _SAVED_EDIT_FIELDS}


def corrections_of(layer: Labels, others: Iterable[Layer]) -> SavedCorrections | None:
    """Return what to save beside scribbles, labels that follow them, or classified objects."""
    record = record_of(layer)
    edits = record.edits
    if edits.pair is None:
        return SavedCorrections.of_objects(edits.object_classes) if edits.object_classes else None
    corrected, values = edits.pending or (np.empty(0, np.intp), np.empty(0, int))
    for other in (*others, layer):
        corrections = record_of(other).edits.corrections
        if corrections is not None and lineage.are_paired(layer, other):
            corrected = np.flatnonzero(corrections.corrected(other.data))
            values = other.data.flat[corrected]
    marks = {"image_mark": record.image_mark, "edits": edits_as_json(edits)}
    return SavedCorrections(checksum_of(layer.data), marks, corrected, values, edits.object_classes)


def resume_corrections(path: Path, labels: Array, record: LayerRecord) -> None:
    """Give the record of a file that is being opened the corrections saved with it, if any."""
    record.edits.object_classes = read_object_classes(path)
    saved = read_corrections(path, labels) if isinstance(labels, np.ndarray) else None
    if saved is None:
        return
    record.image_mark = saved.marks["image_mark"]
    for key in _SAVED_EDIT_FIELDS:
        setattr(record.edits, key, saved.marks["edits"][key])
    if record.edits.is_scribbles:
        record.edits.pending = saved.corrected, saved.values
    else:
        record.edits.corrections = Corrections.around(labels, saved.corrected)


def start_corrections(labels: Labels, scribbles: Labels | None) -> None:
    """Let scribbles update blank labels, and restore any corrections saved with the scribbles."""
    corrected = np.empty(0, np.intp)
    pending = None if scribbles is None else record_of(scribbles).edits.pending
    if scribbles is not None and pending and scribbles.data.shape == labels.data.shape:
        corrected, values = pending
        labels.data.flat[corrected] = values
        lineage.pair(labels, scribbles)
        labels.refresh()
    record_of(labels).edits.corrections = Corrections.around(labels.data, corrected)
