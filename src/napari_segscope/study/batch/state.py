"""The current state of an input, as Review's list, the tables, a batch and an export show it.

A verdict is a reviewer's decision. It is valid only for the image and the labels that the reviewer
saw. Here `content` is the digest of the image as it is now: None if the image is gone, and an empty
string if the digest is not known.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.digests import digest_of_files
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.verdicts import Verdict

Problem = Literal["missing", "broken", "changed", "failed"]

PROBLEMS: tuple[Problem, ...] = ("failed", "changed", "missing", "broken")
MISSING = "Its image has been moved, renamed or deleted."
CHANGED = "Its image has changed since its labels were made."


@dataclass(frozen=True)
class InputState:
    """The part of an input's verdict that is still valid, and any problem with its labels."""

    verdict: Verdict = field(default_factory=Verdict)
    problem: Problem | None = None
    warnings: tuple[str, ...] = ()
    """The reason for the problem, or else the method's notes."""

    @property
    def status(self) -> str:
        """The verdict, unless a problem overrides it. An input with a problem is never accepted."""
        status = self.verdict.status
        is_known_to_reviewer = status == "flagged" and self.problem in ("changed", "failed")
        if self.problem is None or status == "rejected" or is_known_to_reviewer:
            return status
        return self.problem

    def with_fault(self, fault: str) -> Self:
        """Mark the input as broken by a read error, unless a known problem explains the error."""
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
    """Return the state of an input. `content` is its image's digest, or None if the image is gone.

    The function raises an error if the verdict or the classes of the labels cannot be read.
    """
    if record is None:
        if content is None:
            return InputState(Verdict(), "missing", (MISSING,))
        return InputState()
    verdict = _valid_verdict(records, name, record, content or record.content, labels_digest)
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
    """Return the digest of the image at a record's location, or None if there is no image.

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
    # Listing a DICOM series reads all its headers, which is worth the time only if there are
    # verdicts.
    if formats.is_dicom_file(anchor) and not records.review_folder.exists():
        return record.content
    source = records.find_source(record)
    return record.content if source is None else records.content_now(source, record)


def has_lost_its_input(records: Records, record: Record, places: Collection[str] = ()) -> bool:
    """Return whether the image that a record was made from was moved, replaced or deleted."""
    content = content_in_place(records, record, places)
    return content is None or record.content not in ("", content)


def state_or_broken(
    records: Records, name: str, record: Record | None, content: str | None
) -> InputState:
    """Like `state_of`, but return the state "broken" in place of raising an error."""
    try:
        return state_of(records, name, record, content)
    except SegscopeError as error:
        return InputState().with_fault(str(error))


def states_of(
    records: Records,
    stored: Mapping[str, Record],
    sources: Mapping[str, io.Source],
    failures: Mapping[str, str],
    faults: Mapping[str, str],
) -> dict[str, InputState]:
    """Return the state of every input that has a record or a source, sorted by name.

    `failures` holds the messages of the jobs that have just failed, and `faults` holds the errors
    of the inputs that cannot be read.
    """
    places = {records.identity(source) for source in sources.values()}
    states = {}
    for name in sorted({*stored, *sources}):
        record = stored.get(name)
        if record is None:
            content = "" if sources[name].path.exists() else None
        elif name in sources:
            content = records.content_now(sources[name], record)
        else:
            content = content_in_place(records, record, places)
        state = state_or_broken(records, name, record, content)
        if name in failures and state.status != "accepted":
            state = InputState(state.verdict, "failed", (failures[name],))
        states[name] = state.with_fault(faults.get(name, ""))
    return states


def _valid_verdict(
    records: Records, name: str, record: Record, content: str, labels_digest: str | None
) -> Verdict:
    """Return the stored verdict, reopened if its image or its labels have changed since."""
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
