"""How an input stands now. Review's list, the tables, a batch and an export all go by this."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.digests import digest_of_files
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.batch.verdicts import Verdict

Problem = Literal["missing", "broken", "changed", "failed"]

PROBLEMS: tuple[Problem, ...] = ("failed", "changed", "missing", "broken")
MISSING = "Its image has been moved, renamed or deleted."
CHANGED = "Its image has changed since its labels were made."


@dataclass(frozen=True)
class InputState:
    """The verdict as far as it holds, and whatever keeps the labels from being used."""

    verdict: Verdict = field(default_factory=Verdict)
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    """The reason for the problem, or else what the method had to say."""

    @property
    def status(self) -> str:
        """The verdict, unless a problem outweighs it. Nothing with a problem is accepted."""
        status = self.verdict.status
        has_been_seen = status == "flagged" and self.problem in ("changed", "failed")
        if self.problem is None or status == "rejected" or has_been_seen:
            return status
        return self.problem

    def with_fault(self, fault: str) -> Self:
        """The same for an input that could not be read, unless a known problem explains that."""
        if not fault or self.problem in ("missing", "failed"):
            return self
        return replace(self, problem="broken", warnings=(fault,))


def state_of(
    records: Records,
    name: str,
    record: Record | None,
    content: str | None,
    labels_digest: str | None = None,
) -> InputState:
    """How an input stands whose image has this `content` now, or with None has gone.

    It is an error if the verdict or the labels' classes cannot be read.
    """
    if record is None:
        return InputState() if content is not None else InputState(Verdict(), "missing", (MISSING,))
    verdict = _holding_verdict(records, name, record, content or record.content, labels_digest)
    if content is None:
        return InputState(verdict, "missing", (MISSING,))
    is_same_image = record.content in ("", content)
    has_labels = (records.out / record.output).exists()
    if record.failure and (is_same_image or has_labels):
        return InputState(verdict, "failed", (record.failure,))
    if is_same_image:
        return InputState(verdict, None, tuple(record.warnings or ()))
    # Another program may have replaced the image together with its labels.
    is_new_pair = record.is_by_hand and not records.knows_labels(name, record)
    if has_labels and not is_new_pair:
        return InputState(verdict, "changed", (CHANGED,))
    return InputState(verdict)


def content_in_place(records: Records, record: Record, places: Collection[str] = ()) -> str | None:
    """The content of what lies where a record's input lay; None if that has gone.

    `places` are the identities of inputs that are known to belong to other records.
    """
    if record.source in places:
        return None
    try:
        anchor = records.find_input(record)
    except OSError:
        return record.content
    if anchor is None:
        return None
    # To list a series means to read all its headers, which only a verdict is worth.
    if formats.is_dicom_file(anchor) and not records.review_folder.exists():
        return record.content
    own = records.find_source(record)
    return record.content if own is None else records.content_now(own, record)


def has_lost_its_input(records: Records, record: Record, places: Collection[str] = ()) -> bool:
    """Whether the image that a record was made from has been moved, replaced or deleted."""
    content = content_in_place(records, record, places)
    return content is None or record.content not in ("", content)


def state_or_broken(
    records: Records, name: str, record: Record | None, content: str | None
) -> InputState:
    """As `state_of`, where one input that cannot be told must not stop the others."""
    try:
        return state_of(records, name, record, content)
    except SegscopeError as error:
        return InputState().with_fault(str(error))


def _holding_verdict(
    records: Records, name: str, record: Record, content: str, labels_digest: str | None
) -> Verdict:
    stored = records.read_verdict(name, record)
    if stored == Verdict():
        return stored
    output = records.out / record.output
    is_on_image = stored.is_on_image(content)
    is_on_labels = stored.is_on_labels(output, labels_digest)
    if is_on_image and is_on_labels:
        return stored
    is_edited = stored.is_edited
    if is_edited and not is_on_labels:
        is_edited = record.written != digest_of_files([output])
    return Verdict(note=stored.note if is_on_image else "", is_edited=is_edited)
