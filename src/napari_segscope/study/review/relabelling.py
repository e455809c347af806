"""Using a trained model to relabel the inputs of a review that nobody has opened."""

from collections import Counter
from dataclasses import dataclass, replace

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.digests import digest_of_files
from napari_segscope.segment import ObjectModel
from napari_segscope.study.batch.job import Job
from napari_segscope.study.batch.job_spec import InputDigests
from napari_segscope.study.batch.outcomes import record_failure
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.review.items import Item
from napari_segscope.study.review.opened import was_opened
from napari_segscope.study.review.review import Review

# These steps only drop or score objects, so they work after any method that finds objects.
_KEPT_STEPS = "filter_objects", "clear_border", "remove_small", "score_dab"
_OPENED = "Somebody has opened it in Review; kept."


@dataclass(frozen=True)
class _JobForUnopened(Job):
    """A job that keeps the labels of an opened input. It checks again, under lock, as it saves."""

    def _reason_to_keep(self, record: Record, digests: InputDigests) -> str:
        if was_opened(self.out, self.name):
            return _OPENED
        return super()._reason_to_keep(record, digests)


def recipe_with(model: ObjectModel, earlier: io.Recipe | None) -> io.Recipe:
    """Return a recipe with the model in place of an earlier recipe's method, and its filters."""
    if earlier is None:
        return io.Recipe("objects", {"model": model})
    step = io.Step("objects", {"model": model}, earlier.non_zero_mask, name=earlier.main.name)
    later = earlier.steps[earlier.steps.index(earlier.main) + 1 :]
    kept = [each for each in later if each.method in _KEPT_STEPS and not (each.uses or each.aside)]
    return io.Recipe([step, *kept])


def relabel(review: Review, model: ObjectModel) -> str:
    """Relabel the unopened inputs, and return a summary. It is safe to cancel at any point."""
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
            record_failure(job, outcome, over_labels=False)
            failure = f"{item.name}: {outcome.message}"
        counts[outcome.status] += 1
        item.refresh(records, records.read(item.name))
    sentences = []
    if counts["done"]:
        sentences.append(f"It labelled {images_text(counts['done'])} that nobody had opened.")
    if counts["left"]:
        sentences.append(
            f"It left {images_text(counts['left'])} whose labels came from another program, or "
            "from a recipe with further files or results."
        )
    if counts["failed"]:
        sentences.append(f"It failed on {images_text(counts['failed'])}, such as {failure}")
    return " ".join(sentences)


def images_text(count: int) -> str:
    """Return a count with its noun, such as "2 images"."""
    noun = "image" if count == 1 else "images"
    return f"{count} {noun}"


def _job_for(item: Item, records: Records, model: ObjectModel) -> Job | None:
    """Return None if the labels may be a user's work, or the model cannot replace the recipe."""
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
    lacks_files = set(record.given) - {"truth", *job.roles}
    if is_edited or lacks_files or has_other_results:
        return None
    return replace(job, derivative=record.output) if "/" in record.output else job
