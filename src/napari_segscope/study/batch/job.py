"""Bringing the labels of one input up to date: keeping them, scoring them again or making them.

A job is the work of a batch on one input. It compares digests of the files and of the recipe with
those in the stored `Record`, which is called `before` here. Labels are "left to Review" if the job
must not touch them, as when a reviewer has drawn, accepted or opened them.
"""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.declare import __version__
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.lazy import is_lazy
from napari_segscope.core.notes import noting
from napari_segscope.core.resuming import keeping_tiles
from napari_segscope.io.digests import digest_of_files, digest_of_text
from napari_segscope.io.tile_folder import TileFolder
from napari_segscope.measure.slides import is_slide
from napari_segscope.pipeline.dab_scoring import dab_threshold_of, with_dab_scoring
from napari_segscope.pipeline.runner import RecipeRun
from napari_segscope.study.batch.derivatives import move_output
from napari_segscope.study.batch.extra_results import lacks_extra_results, write_extra_results
from napari_segscope.study.batch.job_spec import InputDigests, JobSpec
from napari_segscope.study.batch.object_classes import rescore
from napari_segscope.study.batch.outcomes import Outcome, outcome_of_error
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import FOLDER, InUseError, Records
from napari_segscope.study.batch.replacing import (
    has_classified_objects,
    replace_output,
    with_users_classes,
)
from napari_segscope.study.batch.rows import (
    HEAD_METHODS,
)
from napari_segscope.study.batch.segmenting import (
    measure_labels,
    measure_saved_labels,
    segment_input,
)


@dataclass(frozen=True)
class Job(JobSpec):
    """A job that can run in any process that sees its files."""

    def run(self) -> Outcome:
        """Make the labels unless they are up to date. Any error is reported in the outcome."""
        try:
            return self._run()
        except progress.Cancelled:
            raise
        except InUseError:
            record = Records(self.out).read(self.name)
            return self._left_to_review(record, "It is open in Review; kept.")
        except Exception as error:
            return outcome_of_error(self, error)

    def _run(self) -> Outcome:
        records = Records(self.out)
        digests = self.read_digests()
        before = records.read(self.name)
        if before is None or not self.owns(before):
            return self._make_labels(digests)
        # A record has no job digest if its run was killed, which may have left partial files.
        if not before.job:
            records.sweep_drafts(before)
        if not (self.out / before.output).exists():
            return self._make_labels(digests)
        # The folder now holds BIDS derivatives, so earlier labels move to their BIDS path.
        if self.derivative not in ("", before.output) and before.output.endswith(".nii.gz"):
            with self._lock_against_review(records), records.locked():
                move_output(records, self.name, before, self.derivative)
            before.output = self.derivative
        return self._update(records, before, digests)

    def _update(self, records: Records, before: Record, digests: InputDigests) -> Outcome:
        """Decide what to do with an input that has labels already, and do it."""
        output = self.out / before.output
        if before.is_by_hand:
            return self._left_to_review(before, self._reason_to_keep(before, digests))
        # This holds if the labels were made from the same files, by the same recipe.
        if before.job in self.job_digests(before.version, digests):
            is_edited = before.written != digest_of_files([output])
            # A new release is no reason to replace a correction.
            if is_edited and _is_readable(output):
                return self._keep_labels(before, digests, "Edited since; kept, and measured.")
            if not is_edited and before.version == __version__:
                return self._keep_labels(before, digests, "")
        reason = self._reason_to_keep(before, digests)
        if not reason and self._needs_only_scoring(before, digests):
            return self._rescore(before, digests)
        if not reason:
            return self._make_labels(digests)
        if digests.has_other_partner(before, "lesions"):
            reason += " They were made with other lesions, or none; flag them to start anew."
        elif before.recipe in map(digest_of_text, self.recipe_texts()):
            return self._keep_labels(before, digests, reason)
        records.write(self.name, before.model_copy(update=digests.record_fields))
        return self._left_to_review(before, reason)

    def _reason_to_keep(self, record: Record, digests: InputDigests) -> str:
        """Return why no batch may replace a record's labels, or an empty string if one may."""
        if not (self.out / record.output).exists():
            return ""
        if record.is_by_hand:
            return "Its labels came from Review; kept."
        if self.is_accepted(record, digests.image):
            return "Its labels were accepted in Review; kept."
        return ""

    def _needs_only_scoring(self, before: Record, digests: InputDigests) -> bool:
        """Return whether a user has edited the objects, and only the DAB threshold has changed."""
        earlier = None
        with suppress(SegscopeError):
            earlier = Records(self.out).read_recipe(before.recipe)
        if earlier is None or not before.objects or before.objects_file:
            return False
        threshold = dab_threshold_of(earlier.steps)
        if threshold == dab_threshold_of(self.recipe.steps):
            return False
        with_earlier_threshold = replace(
            self, recipe=io.Recipe(with_dab_scoring(self.recipe.steps, threshold))
        )
        if before.job not in with_earlier_threshold.job_digests(before.version, digests):
            return False
        output = self.out / before.output
        is_edited = before.written != digest_of_files([output])
        return (is_edited or has_classified_objects(output, before)) and _is_readable(output)

    def _rescore(self, before: Record, digests: InputDigests) -> Outcome:
        """Keep the objects, and score them at the recipe's DAB threshold."""
        records = Records(self.out)
        with noting():
            image = RecipeRun(self.source.read(), [each.read() for each in self.channels], {}).image
        with self._lock_against_review(records):
            # A reviewer may have accepted the labels while the image was read.
            reason = self._reason_to_keep(before, digests)
            if reason:
                return self._left_to_review(before, reason)
            threshold = dab_threshold_of(self.recipe.steps)
            before.named = rescore(self.out / before.output, image, threshold)
            before.job = self.job_digests(before.version, digests)[0]
        message = "Its corrections and classes were kept, and scored anew."
        return replace(self._keep_labels(before, digests, message), status="done")

    def _keep_labels(self, before: Record, digests: InputDigests, message: str) -> Outcome:
        """Keep the labels that this recipe made, and bring their record up to date."""
        records = Records(self.out)
        changes = {"given": self.roles, "failure": "", "recipe": records.keep_recipe(self.recipe)}
        record = before.model_copy(update=digests.record_fields | changes)
        record.partners = digests.partners
        lacks_results = lacks_extra_results(records, before, self.recipe)
        if lacks_results or self._needs_measuring(records, before, digests):
            made = segment_input(self)
            measure_saved_labels(self, record, made)
            if lacks_results:
                set_aside = write_extra_results(
                    records, self.name, record, before.kept, made, self.recipe, only_missing=True
                )
                message = " ".join([message, *set_aside])
        if record != before:
            records.write(self.name, record)
        message = " ".join([*(record.warnings or ()), message]).strip()
        return Outcome(self.name, "skipped", self.out / record.output, message)

    def _needs_measuring(self, records: Records, before: Record, digests: InputDigests) -> bool:
        """Return whether a record's measurements are incomplete or out of date."""
        if before.is_partial or before.quality is None or before.warnings is None:
            return True
        if before.head is None and self.recipe.method in HEAD_METHODS:
            return True
        if before.objects is None and any("regions" in row for row in before.rows):
            return True
        has_new_truth = "truth" in self.companions and "truth" not in before.given
        has_new_t1 = digests.has_other_partner(before, "t1")
        return has_new_truth or has_new_t1 or not records.is_measured(before)

    def _make_labels(self, digests: InputDigests) -> Outcome:
        """Segment the input, and save its labels and its record."""
        records = Records(self.out)
        job_digest = self.job_digests(__version__, digests)[0]
        tiles = self.out / FOLDER / "tiles" / digest_of_text(self.name)[:16]
        with keeping_tiles(TileFolder(tiles / job_digest[:16])):
            made = segment_input(self)
        labels = made.result.labels
        classes = made.result.named_classes
        record = Record(
            output="", version=__version__, method=self.recipe.method, **digests.record_fields
        )
        record.given = self.roles
        record.partners = digests.partners
        # Measuring comes first, so that a reference that cannot be scored leaves no output. A
        # slide is measured later, because its rows go to a file that is named after the output.
        is_measured_first = not is_lazy(labels) and not is_slide(made.scan)
        if is_measured_first:
            measure_labels(self, record, made, labels, classes)
        progress.report("Saving")
        with self._lock_against_review(records):
            with records.locked():
                name, before = self.name_and_record(records)
                # A reviewer may have saved or accepted the labels while the new ones were made.
                reason = self._reason_to_keep(before, digests) if before else ""
                if reason:
                    return self._left_to_review(before, reason)
                suffix = ".zarr" if self.is_zarr else made.scan.labels_suffix
                record.output = self.derivative or f"{name}_labels{suffix}"
                self._reserve_name(name, record, before)
            classes = with_users_classes(classes, self.out / record.output, before)
            labelled = made.scan.with_labels(labels, made.result.kind, classes)
            set_aside = replace_output(records, name, record, before, labelled)
            earlier_results = before.kept if before else {}
            set_aside += write_extra_results(
                records, name, record, earlier_results, made, self.recipe
            )
            record.named = {label: each.name for label, each in made.result.named_classes.items()}
            if not is_measured_first or classes != made.result.named_classes:
                records.write(name, record)
                # Measuring the saved file avoids computing lazy labels a second time.
                measure_saved_labels(self, record, made)
            record.recipe = records.keep_recipe(self.recipe)
            record.job = job_digest
            records.write(name, record)
        # This also deletes the tiles of any abandoned run with other settings.
        TileFolder(tiles).delete()
        message = " ".join([*(record.warnings or ()), *set_aside])
        return Outcome(self.name, "done", self.out / record.output, message).renamed(name)

    def _reserve_name(self, name: str, record: Record, before: Record | None) -> None:
        """Store an unfinished record, so that the name stays this input's even after a crash."""
        records = Records(self.out)
        unfinished = record.model_copy(update={"rows": [], "objects": None})
        if before is not None:
            records.pin_verdict(name, before)
            # Until they are replaced, the labels on disk belong to the earlier image.
            earlier = before.model_dump(include={"written", "named", "content", "size", "stamp"})
            unfinished = unfinished.model_copy(update=earlier | {"kept": before.kept})
        records.write(name, unfinished)

    def _lock_against_review(self, records: Records) -> ExitStack:
        """Keep reviewers from opening this input until the block ends."""
        locks = ExitStack()
        if records.review_folder.exists():
            locks.callback(records.hold(self.name).release)
        return locks

    def _left_to_review(self, record: Record | None, message: str) -> Outcome:
        """Return the outcome for an input whose labels this job must leave alone."""
        output = None if record is None else self.out / record.output
        return Outcome(self.name, "skipped", output, message, is_left_to_review=True)


def _is_readable(path: Path) -> bool:
    try:
        io.read(path)
    except SegscopeError:
        return False
    return True
