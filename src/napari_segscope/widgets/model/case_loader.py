"""Reading the next cases in the background, as far as the layers that show them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

import numpy as np

from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.geometry.view import ScanView
from napari_segscope.io.classes import read_colours
from napari_segscope.study.batch.kept import read_kept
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

_MOST_AHEAD = 2
_OUTLINE_COLOURS = ("yellow", "cyan", "red")


@dataclass(frozen=True)
class LoadedCase:
    """A case, with nothing left to do but add its layers."""

    case: Case
    image: LayerData
    labels: LayerData
    scribbles: LayerData | None
    mask: LayerData | None
    middle: list[int]
    """The pixel of the labels' layer to show first."""
    notes: list[str]
    kept: Sequence[LayerData] = ()
    """The outlines of the recipe's other results. They are images, so nobody can paint in them."""


def load_case(review: Review, name: str, place: Array | None) -> LoadedCase:
    """Read a case for a viewer whose other scans have this `to_patient`."""
    with noting() as notes:
        case = review.read(name)
        strokes = case.scribbles()
        region = case.mask()
        results = read_kept(Records(review.folder), name, case.image)
    if case.image.kind == "scan":
        # A case is judged on its own voxels, however another head that was left open is tilted.
        is_tilted = ScanView.of(case.image, place).is_resampled
        if place is None or is_tilted:
            place = ScanView.of(case.image).to_patient
    labels = as_layer(case.labels, place)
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
        scribbles = as_layer(strokes, place)
        resume_corrections(case.scribbles_path, scribbles[0], scribbles[1]["metadata"][RECORD])
    mask = None if region is None else as_layer(region, place)
    image = as_layer(case.image, place, case.source.path)
    if recipe and recipe.method == "lesions" and "contrast_limits" in image[1]:
        image[1]["contrast_limits"] = robust_window(sample_of(image[0]), is_flair=True)
    kept = [
        _outlines(replace(result, name=f"{name} {title}"), colour, place)
        for (title, result), colour in zip(results.items(), cycle(_OUTLINE_COLOURS), strict=False)
        if isinstance(result.data, np.ndarray)
    ]
    return LoadedCase(case, image, labels, scribbles, mask, _middle_of(pixels), notes, kept)


def _outlines(labels: Scan, colour: str, place: Array | None) -> LayerData:
    """Those within each plane, as an aid for the eye."""
    from scipy.ndimage import maximum_filter, minimum_filter

    plane = (1,) * (labels.data.ndim - 2) + (3, 3)
    is_rim = minimum_filter(labels.data, plane) != maximum_filter(labels.data, plane)
    rims = labels.with_data((is_rim & (labels.data != 0)).astype(np.uint8))
    pixels, options, kind = as_layer(rims, place)
    options["metadata"][RECORD].is_overlay = True
    look = {"colormap": colour, "blending": "additive", "contrast_limits": (0, 1)}
    return pixels, options | look, kind


def _middle_of(labels: Any) -> list[int]:
    """The median slice of what is labelled, along each axis; a scan's own may show only neck."""
    labels = labels[0] if isinstance(labels, list) else labels
    if not isinstance(labels, np.ndarray) or not labels.any():
        return [(length - 1) // 2 for length in labels.shape]
    labelled = labels != 0
    axes = set(range(labels.ndim))
    totals = (labelled.sum(axis=tuple(axes - {axis})).cumsum() for axis in sorted(axes))
    return [int(np.searchsorted(each, each[-1] / 2)) for each in totals]


class ReadAhead:
    """Holds the few cases that may be wanted next, and no others."""

    def __init__(self, work_for: Callable[[str], Callable[[], LoadedCase]]) -> None:
        self._work_for = work_for
        self._jobs: dict[str, BackgroundJob[LoadedCase]] = {}
        self._under_way: set[str] = set()

    @property
    def busy(self) -> bool:
        """Whether any is still to arrive."""
        return bool(self._under_way)

    def want(self, names: Sequence[str]) -> None:
        """Read these, unless that is done or under way, and drop the rest."""
        wanted = list(dict.fromkeys(names))[:_MOST_AHEAD]
        for name in self._jobs.keys() - wanted:
            self._jobs.pop(name).cancel()
            self._under_way.discard(name)
        for name in (each for each in wanted if each not in self._jobs):
            self._jobs[name] = BackgroundJob(self._work_for(name))
            self._under_way.add(name)

    def arrivals(self) -> Iterator[str]:
        """The names whose reading has ended since the last call, however it ended."""
        for name in [each for each in self._under_way if self._jobs[each].future.done()]:
            self._under_way.discard(name)
            yield name

    def stage_of(self, name: str) -> str:
        """How far one that is wanted has come."""
        stage, _ = self._jobs[name].progress
        return "Reading" if stage == "Starting" else stage

    def take(self, name: str) -> LoadedCase | None:
        """The case, or None if it is not read yet. It raises whatever stopped the reading."""
        if name not in self._jobs or not self._jobs[name].future.done():
            return None
        self._under_way.discard(name)
        return self._jobs.pop(name).future.result()
