"""Labelling anew, with a trained model, the inputs of a review that nobody has opened."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.digests import digest_of_files
from napari_segscope.segment import ObjectModel
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.review.items import Item
from napari_segscope.study.review.opened import was_opened
from napari_segscope.study.review.review import Review

# These steps only drop or score objects, so they suit whatever has found them.
_KEPT_STEPS = "filter_objects", "clear_border", "remove_small", "score_dab"
_OPENED = "Somebody has opened it in Review; kept."


@dataclass(frozen=True)
class _JobForUnopened(Job):
    """A job asks for this protection again as it saves, while no reviewer can open the input."""

    def _protection(self, record: Record, contents: Any) -> str:
        if was_opened(self.out, self.name):
            return _OPENED
        return super()._protection(record, contents)


def recipe_with(model: ObjectModel, earlier: io.Recipe | None) -> io.Recipe:
    """One that runs the model in place of an earlier recipe's method, and keeps its filters."""
    if earlier is None:
        return io.Recipe("objects", {"model": model})
    step = io.Step("objects", {"model": model}, earlier.non_zero_mask, name=earlier.main.name)
    later = earlier.steps[earlier.steps.index(earlier.main) + 1 :]
    kept = [each for each in later if each.method in _KEPT_STEPS and not (each.uses or each.aside)]
    return io.Recipe([step, *kept])


def relabel(review: Review, model: ObjectModel) -> str:
    """Returns what was done, in a sentence or two. It may be cancelled at any point."""
    records = Records(review.folder)
    items = [
        item
        for item in review.items.values()
        if item.can_be_opened and not was_opened(review.folder, item.name)
    ]
    counts: Counter[str] = Counter()
    failure = ""
    for index, item in enumerate(items):
        with progress.one_of("Labelling anew", index, len(items)):
            job = _job_for(item, records, model)
            if job is None:
                counts["left"] += 1
                continue
            outcome = job.run()
        if outcome.status == "failed":
            job.record_failure(outcome, over_labels=False)
            failure = f"{item.name}: {outcome.message}"
        counts[outcome.status] += 1
        item.refresh(records, records.read(item.name))
    said = []
    if counts["done"]:
        said.append(f"It labelled {images_text(counts['done'])} that nobody had opened.")
    if counts["left"]:
        said.append(
            f"It left {images_text(counts['left'])} whose labels came from another program, or "
            "from a recipe with further files or results."
        )
    if counts["failed"]:
        said.append(f"It failed on {images_text(counts['failed'])}, such as {failure}")
    return " ".join(said)


def images_text(count: int) -> str:
    """Such as "2 images"."""
    return f"{count} image{'s' * (count != 1)}"


def _job_for(item: Item, records: Records, model: ObjectModel) -> Job | None:
    """None if the labels may be somebody's work, or if the model cannot stand in for the recipe."""
    assert item.source is not None
    record = records.read(item.name)
    try:
        companions, channels = item.listed.files() if item.listed else ({}, ())
        earlier = records.read_recipe(record.recipe) if record and record.recipe else None
    except SegscopeError:
        return None
    companions = {role: each for role, each in companions.items() if role in ("mask", "truth")}
    job = _JobForUnopened(
        item.name, item.source, recipe_with(model, earlier), records.out, companions, channels
    )
    if not item.has_labels:
        return job
    if record is None or record.is_by_hand:
        return None
    # The model finds one kind of object, and would drop a recipe's other results.
    has_other_results = earlier is not None and earlier.names.kept
    is_edited = record.written != digest_of_files([records.out / record.output])
    lacks_files = set(record.given) - {"truth", *companions, *["channel"] * len(channels)}
    if is_edited or lacks_files or has_other_results:
        return None
    return replace(job, derivative=record.output) if "/" in record.output else job
