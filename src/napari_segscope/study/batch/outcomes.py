"""The outcome of a job, and the recording of a job that failed.

A job is the work of a batch on one input.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from napari_segscope import io
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import noting
from napari_segscope.core.text import error_message
from napari_segscope.study.batch.inputs import without_folders
from napari_segscope.study.batch.job_spec import JobSpec
from napari_segscope.study.batch.record_fields import Record, stamp_of
from napari_segscope.study.batch.records import Records
from napari_segscope.study.quality import Figures, image_quality


@dataclass(frozen=True)
class Outcome:
    """The result of the job for one input."""

    name: str
    """The NAME of the output. It is the input's own name, unless another input has that too."""
    status: Literal["done", "skipped", "failed"]
    output: Path | None = None
    message: str = ""
    private: bool = False
    """Whether the message is only for the screen, because it may quote a header or a patient."""
    planned_name: str = ""
    """The name that was planned for the output, if another batch took that name."""
    quality: Figures = field(default_factory=dict, compare=False)
    """The quality of an image that was read but not labelled, perhaps because it is damaged."""
    is_left_to_review: bool = False
    """Whether the input was skipped because its labels were accepted, drawn or open in Review."""

    @property
    def public_message(self) -> str:
        """The message in a form that may be written to a file."""
        return "Run it again to see why." if self.private else self.message

    def renamed(self, name: str) -> Self:
        """Return the outcome under the name that the output was finally given."""
        if name == self.name:
            return self
        return replace(self, name=name, planned_name=self.name)


def failed_outcome(job: JobSpec, message: str) -> Outcome:
    """Return the outcome of a job that failed with this message."""
    return Outcome(job.name, "failed", None, without_folders(message, job.sources))


def outcome_of_error(job: JobSpec, error: Exception) -> Outcome:
    """Return the outcome of a job that raised an error, with the image's quality if possible."""
    # Our own messages name no patient, but another library's message may quote anything.
    has_private_source = any(each.is_private for each in job.sources)
    private = has_private_source and not isinstance(error, SegscopeError)
    outcome = failed_outcome(job, error_message(error))
    return replace(outcome, private=private, quality=_quality_if_readable(job.source))


def record_failure(job: JobSpec, outcome: Outcome, *, over_labels: bool) -> Outcome:
    """Store why a job failed, for the tables and for Review. Return the outcome, perhaps renamed.

    An input with earlier labels is marked as failed only if `over_labels` is set, and never if a
    reviewer has accepted those labels.
    """
    records = Records(job.out)
    content = records.content_now(job.source)
    if content is None:
        return outcome
    with suppress(SegscopeError, OSError), records.locked():
        name, record = job.name_and_record(records)
        if record is None or not (job.out / record.output).exists():
            if record is not None:
                records.pin_verdict(name, record)
            fields = job.image_fields(content, stamp_of(job.source))
            record = Record(output=job.derivative or f"{name}_labels.tif", **fields)
            record.quality = outcome.quality or None
        elif not over_labels or job.is_accepted(record, content):
            return outcome
        record.failure = outcome.public_message
        records.write(name, record)
        return outcome.renamed(name)
    return outcome


def _quality_if_readable(source: io.Source) -> Figures:
    try:
        with noting():
            return image_quality(source.read())
    except progress.Cancelled:
        raise
    except Exception:
        # The outcome already reports the first error.
        return {}
