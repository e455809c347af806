"""Replacing a batch's earlier output without losing what a person did to it."""

from collections.abc import Mapping
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.io import label_store
from napari_segscope.io.classes import normalize_classes, read_classes, read_colours
from napari_segscope.io.corrections import corrections_path
from napari_segscope.io.digests import digest_of_files
from napari_segscope.study.batch.records import Record, Records
from napari_segscope.study.batch.verdicts import class_names_of


def with_users_classes(
    classes: Mapping[int, LabelClass], output: Path, before: Record | None
) -> dict[int, LabelClass]:
    """A method's classes, under the names and in the colours that a person gave to its output."""
    # New objects have new labels, to which the classes of the earlier ones do not apply.
    if before is not None and before.objects:
        return {**read_colours(output), **classes}
    methods_names = before.named if before else {}
    usual = normalize_classes(classes)
    changed = {}
    for label, saved in read_classes(output).items():
        is_renamed = saved.name != methods_names.get(label)
        is_same_class = label in usual and saved.name == usual[label].name
        if saved != usual.get(label) and (is_renamed or is_same_class):
            changed[label] = saved
    return {**read_colours(output), **classes, **changed}


def replace_output(
    records: Records, name: str, record: Record, before: Record | None, labels: io.Scan
) -> list[str]:
    """Write labels and note their digests in `record`. Returns a sentence for any that are kept."""
    output = records.out / record.output
    earlier = output if before is None else records.out / before.output
    said = []
    with label_store.staged_save(output, labels) as draft:
        record.written = digest_of_files([draft.path])
        record.measured = label_store.digest_with_classes(draft)
        # They are looked at only now, since a correction may have been saved at any moment.
        for path in filter(Path.exists, dict.fromkeys([earlier, output])):
            is_worth_keeping = _is_worth_keeping(records, name, before, digest_of_files([path]))
            if is_worth_keeping or has_classified_objects(path, before):
                kept = label_store.keep(path, records.out, name)
                said.append(f"Its earlier labels are now {label_store.KEPT}/{kept.name}.")
    # It would stay beside labels that came out the same, with a threshold that is not theirs.
    corrections_path(output).unlink(missing_ok=True)
    if earlier != output:
        label_store.delete(earlier)
    return said


def has_classified_objects(path: Path, before: Record | None) -> bool:
    """Whether a person has given the objects in a batch's output other classes."""
    return before is not None and bool(before.objects) and class_names_of(path) != before.named


def _is_worth_keeping(records: Records, name: str, before: Record | None, digest: str) -> bool:
    """Whether a person may have edited the labels with this digest, or once accepted them."""
    if before is None or before.written != digest:
        return True
    try:
        verdict = records.read_verdict(name, before)
    except SegscopeError:
        return True
    return verdict.status == "accepted" and verdict.labels == digest
