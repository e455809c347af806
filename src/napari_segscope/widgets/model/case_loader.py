"""Read the next cases of a review in the background, and prepare their layers.

A case is one image of the review, with its labels, scribbles and mask.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.classes import read_colours
from napari_segscope.study.batch.extra_results import read_extra_results
from napari_segscope.study.batch.records import Records
from napari_segscope.study.review import Review
from napari_segscope.study.review.case import Case
from napari_segscope.widgets.adapters.class_style import style_of
from napari_segscope.widgets.adapters.display_window import robust_window, sample_of
from napari_segscope.widgets.adapters.record import RECORD, LayerRecord
from napari_segscope.widgets.adapters.saved_corrections import resume_corrections
from napari_segscope.widgets.adapters.scan_layers import LayerData, as_layer
from napari_segscope.widgets.adapters.scans import IDENTITY_VIEW
from napari_segscope.widgets.adapters.shown_result import ShownResult
from napari_segscope.widgets.model.background import BackgroundJob

# At most this many cases are read ahead: the next without a verdict, and the next in the list.
_MAX_CASES_AHEAD = 2


@dataclass(frozen=True)
class LoadedCase:
    """A loaded case holds layer data that is ready to be added to the viewer."""

    case: Case
    image: LayerData
    labels: LayerData
    scribbles: LayerData | None
    mask: LayerData | None
    middle: list[int]
    """This pixel of the labels' layer is shown first."""
    notes: list[str]
    """These messages for the user came up while the case was read."""
    kept: Sequence[LayerData] = ()
    """These images outline a recipe's other results, and where annotators disagree."""


def load_case(review: Review, name: str, to_patient: Array | None) -> LoadedCase:
    """Read a case, and prepare its layers.

    `to_patient` is the matrix from viewer coordinates to patient coordinates that the viewer's
    other scans use, or None if no other scan is open.
    """
    with noting() as notes:
        case = review.read(name)
        strokes = case.scribbles()
        region = case.mask()
        results = read_extra_results(Records(review.folder), name, case.image)
        disagreement = review.disagreement_of(case)
    if disagreement is not None:
        results = {**results, "disagreement": disagreement.with_labels(disagreement.data != 0)}
    if case.image.kind == "scan":
        # A case is judged on its own voxels, so it is never resampled to the tilt of another open
        # scan.
        is_tilted = ScanView.of(case.image, to_patient).is_resampled
        if to_patient is None or is_tilted:
            to_patient = ScanView.of(case.image).to_patient
    labels = as_layer(case.labels, to_patient)
    pixels, options, _ = labels
    options.update(style_of({**read_colours(case.path), **case.labels.classes}))
    record: LayerRecord = options["metadata"][RECORD]
    view = record.view or IDENTITY_VIEW
    record.remake = lambda: ShownResult(review.result_of(case), view)
    recipe = review.recipe_of(case)
    record.batch_steps = recipe.steps if recipe else ()
    resume_corrections(case.path, pixels, record)
    scribbles = None
    if strokes is not None:
        scribbles = as_layer(strokes, to_patient)
        scribble_pixels, scribble_options, _ = scribbles
        resume_corrections(
            case.scribbles_path, scribble_pixels, scribble_options["metadata"][RECORD]
        )
    mask = None if region is None else as_layer(region, to_patient)
    image = as_layer(case.image, to_patient, case.source.path)
    image_pixels, image_options, _ = image
    if recipe and recipe.method == "lesions" and "contrast_limits" in image_options:
        image_options["contrast_limits"] = robust_window(sample_of(image_pixels), is_flair=True)
    kept = [
        _outlines(replace(result, name=f"{name} {title}"), to_patient)
        for title, result in results.items()
        if isinstance(result.data, np.ndarray)
    ]
    return LoadedCase(case, image, labels, scribbles, mask, _middle_of(pixels), notes, kept)


def _outlines(labels: Scan, to_patient: Array | None) -> LayerData:
    """Return the layer data of an overlay that shows the labels' outlines within each plane."""
    from scipy.ndimage import maximum_filter, minimum_filter

    plane = (1,) * (labels.data.ndim - 2) + (3, 3)
    is_rim = minimum_filter(labels.data, plane) != maximum_filter(labels.data, plane)
    rims = labels.with_data((is_rim & (labels.data != 0)).astype(np.uint8))
    pixels, options, kind = as_layer(rims, to_patient)
    options["metadata"][RECORD].is_overlay = True
    return pixels, options, kind


def _middle_of(labels: Any) -> list[int]:
    """Return the median index of the labelled pixels along each axis.

    The middle of the scan itself would be a poor choice, since it may show only the neck.
    """
    labels = labels[0] if isinstance(labels, list) else labels
    if not isinstance(labels, np.ndarray) or not labels.any():
        return [(length - 1) // 2 for length in labels.shape]
    labelled = labels != 0
    middle = []
    for axis in range(labels.ndim):
        other_axes = tuple(other for other in range(labels.ndim) if other != axis)
        cumulative = labelled.sum(axis=other_axes).cumsum()
        middle.append(int(np.searchsorted(cumulative, cumulative[-1] / 2)))
    return middle


class ReadAhead:
    """The cache reads and holds the few cases that may be wanted next, and no others.

    `work_for` takes the name of a case, and returns a function that reads the case on any thread.
    """

    def __init__(self, work_for: Callable[[str], Callable[[], LoadedCase]]) -> None:
        self._work_for = work_for
        self._jobs: dict[str, BackgroundJob[LoadedCase]] = {}
        self._under_way: set[str] = set()

    @property
    def busy(self) -> bool:
        """Return whether any case is still being read."""
        return bool(self._under_way)

    def want(self, names: Sequence[str]) -> None:
        """Start reading these cases, unless that is done or under way, and drop all other cases."""
        wanted = list(dict.fromkeys(names))[:_MAX_CASES_AHEAD]
        for name in self._jobs.keys() - wanted:
            self._jobs.pop(name).cancel()
            self._under_way.discard(name)
        for name in wanted:
            if name not in self._jobs:
                self._jobs[name] = BackgroundJob(self._work_for(name))
                self._under_way.add(name)

    def arrivals(self) -> Iterator[str]:
        """Yield the names of the cases whose reading has finished or failed since the last call."""
        finished = [name for name in self._under_way if self._jobs[name].future.done()]
        for name in finished:
            self._under_way.discard(name)
            yield name

    def stage_of(self, name: str) -> str:
        """Return the name of the stage that the reading of a wanted case has reached."""
        stage, _ = self._jobs[name].progress
        return "Reading" if stage == "Starting" else stage

    def take(self, name: str) -> LoadedCase | None:
        """Return the case, or None if it is not read yet. Raise the error if the reading failed."""
        if name not in self._jobs or not self._jobs[name].future.done():
            return None
        self._under_way.discard(name)
        return self._jobs.pop(name).future.result()
