"""Running a job's recipe on its files, and measuring the result into the job's record."""

from collections.abc import Mapping
from typing import Any

from napari_segscope import io
from napari_segscope.core.declare import add_notes
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.core.notes import note, noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.grids import MisplacedError
from napari_segscope.geometry.resampling import resample_scan
from napari_segscope.io import label_store
from napari_segscope.io.classes import read_colours
from napari_segscope.measure.slides import is_slide
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.study.batch.job_spec import JobSpec
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.rows import (
    HEAD_METHODS,
    Segmented,
    measure_again,
    measure_slide,
    thumbnail_text,
    with_locations,
)


def segment_input(job: JobSpec) -> Segmented:
    """Read a job's files, and run its recipe on them."""
    with noting() as reading_notes:
        scan = job.source.read()
        if job.derivative and scan.kind != "scan":
            raise SegscopeError("BIDS derivatives are for scans with an orientation.")
        given = {role: each.read() for role, each in job.companions.items()}
        if "lesions" in given:
            given["lesions"] = _place_lesions(given["lesions"], scan)
        run = RecipeRun(scan, [each.read() for each in job.channels], given)
    result = run.through(job.recipe.steps)
    with noting() as placing_notes:
        truth = _labels_if_given(run.given.get("truth"), scan)
        mask = _labels_if_given(run.given.get("mask"), scan)
    add_notes(result, reading_notes + placing_notes)
    if mask is None and job.recipe.non_zero_mask:
        channels = job.recipe.main.channels
        segmented_image = run.image.channels(channels) if channels else run.image
        mask = segmented_image.non_zero
    return Segmented(scan, run.image, result, truth, mask)


def measure_labels(
    job: JobSpec, record: Record, made: Segmented, labels: Any, classes: Mapping[int, LabelClass]
) -> None:
    """Fill in a record's rows, objects, quality, thumbnail and warnings."""
    names = {label: each.name for label, each in classes.items() if each.name}
    if made.result.kind is Kind.OBJECTS and is_slide(made.scan):
        measure_slide(job.out, record, made.scan.with_labels(labels), made.image)
        record.rows = [row | made.scores(labels) for row in record.rows]
    else:
        objects = made.objects(labels, job.recipe.main.parameters.get("stack_axis"))
        record.objects = "" if objects is None else objects.to_csv(index=False)
        if record.objects and job.recipe.method == "lesions":
            # Only the method's own table knows where each lesion lies.
            record.objects = with_locations(record.objects, made.result.table_of(labels))
            objects = None
        record.rows = made.rows(labels, names, match=job.match, objects=objects)
        record.objects_file = ""
    record.head = made.head() if job.recipe.method in HEAD_METHODS else None
    record.quality = made.quality(labels, classes)
    record.thumbnail = thumbnail_text(made.scan, labels, classes)
    record.warnings = list(made.result.report.get("notes", ()))


def measure_saved_labels(job: JobSpec, record: Record, made: Segmented) -> None:
    """Like `measure_labels`, but for the labels in the output file, which may be corrected."""
    output = job.out / record.output
    record.measured = label_store.digest_with_classes(output)
    saved = io.read(output)
    classes = {**read_colours(output), **saved.classes}
    labels = labels_on(saved, made.scan)
    measure_labels(job, record, made, labels, classes)
    # A reviewer may have replaced objects with classes, or the reverse. Those need other rows.
    kinds = (made.result.kind, saved.label_kind)
    are_numbered = {kind in NUMBERING_KINDS for kind in kinds if kind}
    if len(are_numbered) > 1:
        labelled = made.scan.with_labels(labels, saved.label_kind, saved.classes)
        measure_again(job.out, record, labelled, made.image)
    record.is_partial = False


def _labels_if_given(labels: io.Scan | None, scan: io.Scan) -> Any:
    return None if labels is None else labels_on(labels, scan)


def _place_lesions(lesions: io.Scan, scan: io.Scan) -> io.Scan:
    """Put lesions on a scan's grid.

    The lesions come from another scan. If they have this scan's shape but another position, the
    header is therefore trusted, and they are resampled.
    """
    try:
        return scan.with_labels(labels_on(lesions, scan))
    except MisplacedError:
        note(f"{lesions.name} was resampled by its header onto the grid of {scan.name}.")
        return resample_scan(lesions, scan, blend=False)
