"""Reading the next images in the background, as far as the layers that show them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.classes import read_colours
from napari_segscope.study.review import Review
from napari_segscope.study.review.case import Case
from napari_segscope.widgets.adapters.class_style import style_of
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord
from napari_segscope.widgets.adapters.resuming import resume_session
from napari_segscope.widgets.adapters.scan_layers import LayerData, as_layer
from napari_segscope.widgets.adapters.scans import AS_IT_IS
from napari_segscope.widgets.adapters.shown import ShownResult
from napari_segscope.widgets.base.worker import Worker

_MOST_AHEAD = 2


@dataclass(frozen=True)
class Ready:
    """A case, with nothing left to do but add its layers."""

    case: Case
    image: LayerData
    labels: LayerData
    scribbles: LayerData | None
    middle: list[int]
    """The pixel of the labels' layer to show first."""
    notes: list[str]


def read_ready(review: Review, name: str, place: Array | None) -> Ready:
    """Read a case for a viewer whose other scans have this `to_patient`."""
    with noting() as notes:
        case = review.read(name)
    if place is None and case.image.kind == "scan":
        place = ScanView.of(case.image).to_patient
    labels, scribbles = as_layer(case.labels, place), None
    labels[1].update(style_of({**read_colours(case.path), **case.labels.classes}))
    record: LayerRecord = labels[1]["metadata"][RECORD]
    view = record.view or AS_IT_IS
    record.remake = lambda: ShownResult(review.result_of(case), view)
    resume_session(case.path, labels[0], record)
    if (strokes := case.scribbles()) is not None:
        scribbles = as_layer(strokes, place)
        resume_session(case.scribbles_path, scribbles[0], scribbles[1]["metadata"][RECORD])
    source = case.item.source
    image = as_layer(case.image, place, source.path if source else None)
    return Ready(case, image, labels, scribbles, _middle_of(labels[0]), notes)


def _middle_of(labels: Any) -> list[int]:
    """The median slice of what is labelled, along each axis; a scan's own may show only neck."""
    labels = labels[0] if isinstance(labels, list) else labels
    if not isinstance(labels, np.ndarray) or not (labelled := labels != 0).any():
        return [(length - 1) // 2 for length in labels.shape]
    axes = set(range(labels.ndim))
    totals = (labelled.sum(axis=tuple(axes - {axis})).cumsum() for axis in sorted(axes))
    return [int(np.searchsorted(each, each[-1] / 2)) for each in totals]


class ReadAhead:
    """Holds the few cases that may be wanted next, and no others."""

    arrived = Signal(str)
    progressed = Signal(str, str)
    """The name of what is being read, and its stage."""

    def __init__(self, parent: QObject, work_for: Callable[[str], Callable[[], Ready]]) -> None:
        self._work_for = work_for
        self._names: dict[Worker, str] = {Worker(parent): "" for _ in range(_MOST_AHEAD)}
        self._read: dict[str, Ready | Exception] = {}
        for worker in self._names:
            worker.failed.connect(partial(self._keep, worker))
            worker.progressed.connect(partial(self._tell, worker))

    @property
    def busy(self) -> bool:
        """Whether any is still being read."""
        return any(worker.busy for worker in self._names)

    def want(self, names: Sequence[str]) -> None:
        """Read these, unless that is done or under way, and drop the rest."""
        names = list(dict.fromkeys(names))[:_MOST_AHEAD]
        self._read = {name: each for name, each in self._read.items() if name in names}
        for worker, name in self._names.items():
            if name not in names:
                worker.cancel()
        under_way = {name for worker, name in self._names.items() if worker.busy}
        for name in (each for each in names if each not in under_way and each not in self._read):
            worker = next(each for each in self._names if not each.busy)
            self._names[worker] = name
            worker.start(self._work_for(name), partial(self._keep, worker))

    def take(self, name: str) -> Ready | Exception | None:
        """The case, or why it could not be read; None if that is not yet known."""
        return self._read.pop(name, None)

    def _keep(self, worker: Worker, read: Ready | Exception) -> None:
        self._read[self._names[worker]] = read
        self.arrived.emit(self._names[worker])

    def _tell(self, worker: Worker, stage: str, _: float) -> None:
        self.progressed.emit(self._names[worker], stage)
