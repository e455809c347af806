"""Reading one case of a study, and scoring each method's labels of it.

A case is one image, and a method is one folder of labels. The `Protocol` holds the choices that are
the same for all cases. In a table of overlaps, the rows are the method's ids and the columns are
the reference's ids.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import labels_on
from napari_segscope.metrics.evaluation import SCORES, evaluate
from napari_segscope.metrics.foreground import connected_pieces
from napari_segscope.metrics.object_matching import OBJECT_COUNTS
from napari_segscope.metrics.scoring import Scoring
from napari_segscope.study.batch.inputs import without_folders
from napari_segscope.study.cases import read_labels
from napari_segscope.study.evaluation.finding import Case
from napari_segscope.study.evaluation.protocol import MASK_IDS, Protocol, Sample, compares_ids
from napari_segscope.study.evaluation.reading import ScoringGrid

Status = Literal["scored", "empty", "missing", "failed"]
"""Empty labels hold nothing but 0. Failed ones could not be read, or do not fit their case."""


@dataclass(frozen=True)
class MethodScores:
    """The scores of one method's labels of one case."""

    status: Status
    values: dict[tuple[str, int | None], float] = field(default_factory=dict)
    """By metric and class. A score of the whole image has the class None."""
    note: str = ""


@dataclass(frozen=True)
class CaseScores:
    """The scores of one case. It holds no pixels, so a study of any size fits in memory."""

    name: str
    methods: dict[str, MethodScores]
    metrics: tuple[str, ...]
    """The metrics that can be worked out for this case."""
    classes: dict[int, str]
    """The ids of the reference, each with its name if it has one."""
    diagonal: float
    unit: str
    notes: list[str]


@dataclass(frozen=True)
class LoadedCase:
    """The files of a case, read and on one grid."""

    grid: ScoringGrid
    reference: io.Scan | None
    labels: dict[str, io.Scan]
    faults: dict[str, str]
    """Why a method's file is not among the labels, although it has one."""

    @classmethod
    def read(cls, case: Case, protocol: Protocol | None = None) -> "LoadedCase":
        """Read all files. Only a fault in a reference, the image or the mask is an error."""
        foreground_id = protocol.foreground_id if protocol else None
        references = [
            _with_foreground_id(read_labels(each), foreground_id) for each in case.references
        ]
        image = case.image.read() if case.image else None
        mask = read_labels(case.mask) if case.mask else None
        labels = {}
        faults = {}
        for method, source in case.labels.items():
            if isinstance(source, SegscopeError):
                faults[method] = str(source)
            elif source is not None:
                try:
                    labels[method] = read_labels(source)
                except SegscopeError as error:
                    faults[method] = str(error)
        # The reference comes first, so that no method decides on which grid the others are scored.
        grid = ScoringGrid.of([*references, *labels.values()], references, image, mask)
        return cls(grid, references[0] if references else None, labels, faults)

    def samples(self) -> list[Sample]:
        """List what the protocol is chosen from, without labels that do not fit the case."""
        samples: list[Sample] = []
        if self.reference is None:
            return samples
        for method, scan in self.labels.items():
            try:
                scoring = self.grid.scoring(labels_on(scan, self.grid.scan))
            except SegscopeError:
                continue
            samples.append(Sample(method, scan, self.reference, scoring))
        return samples

    def blank_labels(self) -> Array:
        """Return labels that hold nothing, on the grid of the case."""
        return np.zeros(self.grid.scan.shape, np.uint8)

    def scoring(self, method: str, protocol: Protocol) -> Scoring:
        """Prepare a method's labels as the protocol says. Missing labels are taken as blank."""
        if method not in self.labels:
            return self.grid.scoring(self.blank_labels())
        scoring = self.grid.scoring(labels_on(self.labels[method], self.grid.scan))
        if not scoring.comparisons:
            return scoring
        if method in protocol.class_methods:
            return self.grid.scoring(_foreground_objects(scoring))
        if protocol.kind == "classes":
            scoring.pair(_pairing(scoring, method, protocol))
        return scoring


def _with_foreground_id(reference: io.Scan, foreground_id: int | None) -> io.Scan:
    """Give a mask the study's id, where some masks are stored as 1 and others as 255."""
    if foreground_id not in MASK_IDS or not isinstance(reference.data, np.ndarray):
        return reference
    (other_id,) = MASK_IDS - {foreground_id}
    pixels = reference.data
    if pixels.max(initial=0) != other_id or not np.isin(pixels, (0, other_id)).all():
        return reference
    return replace(reference, data=(pixels != 0) * np.uint8(foreground_id), classes={})


def _pairing(scoring: Scoring, method: str, protocol: Protocol) -> bool | dict[int, int]:
    """Return how a method's ids are paired with the reference's, as a metric's `match`."""
    match = protocol.matches[method]
    if isinstance(match, dict):
        return match
    table = scoring.comparisons[0].table
    found = [label for label in table.row_ids.tolist() if label != 0]
    is_binary = set(table.column_ids.tolist()) <= {0, protocol.foreground_id}
    is_mask = len(found) == 1 and {*found, protocol.foreground_id} <= MASK_IDS and not match
    if (method in protocol.foreground_methods or is_mask) and is_binary and protocol.foreground_id:
        return dict.fromkeys(found, protocol.foreground_id)
    # If the reference is empty, pairing by overlap would hide the false positives. So the largest
    # label is taken as background, and all others as foreground.
    if match and protocol.foreground_id and not table.column_ids.any():
        largest = int(table.row_ids[table.row_sizes.argmax()])
        return dict.fromkeys(found, protocol.foreground_id) | {largest: 0}
    return match


def _foreground_objects(scoring: Scoring) -> Array:
    """Number the connected pieces of the class that stands for the reference's objects."""
    comparison = scoring.comparisons[0]
    table = comparison.table
    if 0 in table.row_ids:
        foreground = comparison.labels != 0
    else:
        # A clustering has no background, so take the class that is most like the foreground.
        _, true = table.cell_ids
        overlap = np.bincount(table.rows, table.counts * (true != 0))
        dice = 2 * overlap / (table.row_sizes + overlap.sum())
        is_empty = not overlap.any()
        best = table.row_sizes.argmin() if is_empty else dice.argmax()
        foreground = comparison.labels == table.row_ids[best]
    return comparison.window.restore(connected_pieces(foreground))


def score_case(case: Case, protocol: Protocol) -> CaseScores:
    """Score every method's labels of a case."""
    with noting() as notes:
        loaded = LoadedCase.read(case, protocol)
    blank = loaded.grid.scoring(loaded.blank_labels())
    metrics = tuple(name for name in protocol.metrics if _applies(name, blank))
    own_protocol = replace(protocol, metrics=metrics)
    methods = {}
    for method in case.labels:
        scores = _score_method(loaded, method, own_protocol)
        if scores.status in ("missing", "failed"):
            # Blank labels tell how many objects were missed.
            counted = [name for name in metrics if name in OBJECT_COUNTS]
            scores = replace(scores, values=_values(blank, counted))
        methods[method] = replace(scores, note=without_folders(scores.note, case.sources))
    extent = np.multiply(loaded.grid.scan.grid_shape, loaded.grid.spacing)
    return CaseScores(
        case.name,
        methods,
        metrics,
        _reference_classes(loaded, blank, protocol),
        math.hypot(*extent),
        loaded.grid.unit,
        [without_folders(each, case.sources) for each in notes],
    )


def _applies(metric: str, blank: Scoring) -> bool:
    return metric not in SCORES or SCORES[metric].applies(blank)


def _reference_classes(loaded: LoadedCase, blank: Scoring, protocol: Protocol) -> dict[int, str]:
    if protocol.kind == "objects":
        return {1: ""} if any(each.truth.any() for each in blank.comparisons) else {}
    named = loaded.reference.classes if loaded.reference else {}
    classes = {}
    for comparison in blank.comparisons:
        for label in comparison.table.column_ids.tolist():
            classes[label] = named[label].name if label in named else ""
    classes.pop(0, None)
    return classes


def _score_method(loaded: LoadedCase, method: str, protocol: Protocol) -> MethodScores:
    if method in loaded.faults:
        return MethodScores("failed", note=loaded.faults[method])
    if method not in loaded.labels:
        return MethodScores("missing")
    try:
        with noting() as notes:
            scoring = loaded.scoring(method, protocol)
            values = _score(scoring, loaded.grid, protocol)
    except SegscopeError as error:
        return MethodScores("failed", note=str(error))
    return MethodScores("scored" if scoring.labels.any() else "empty", values, " ".join(notes))


def _score(
    scoring: Scoring, grid: ScoringGrid, protocol: Protocol
) -> dict[tuple[str, int | None], float]:
    by_id = [name for name in protocol.metrics if compares_ids(name)]
    if protocol.kind != "objects" or not by_id:
        return _values(scoring, list(protocol.metrics))
    # The ids of objects mean nothing, so a metric for classes gets the two foregrounds.
    masks = replace(grid, references=[each != 0 for each in grid.references])
    foregrounds = masks.scoring(np.asarray(scoring) != 0)
    others = [name for name in protocol.metrics if name not in by_id]
    return _values(foregrounds, by_id) | _values(scoring, others)


def _values(scoring: Scoring, metrics: list[str]) -> dict[tuple[str, int | None], float]:
    if not metrics:
        return {}
    table = evaluate(scoring, metrics=tuple(metrics))
    labels = labels_or_none(table)
    values: dict[tuple[str, int | None], float] = {}
    for metric, label, value in zip(table["metric"], labels, table["value"], strict=True):
        # A count has a row for each reference. Only the first is kept, as in the error map.
        values.setdefault((metric, label), value)
    return values


def labels_or_none(table: pd.DataFrame) -> list[int | None]:
    """Return the column `label` of a table of scores, with None for a score of the whole image."""
    return [None if pd.isna(label) else int(label) for label in table["label"]]
