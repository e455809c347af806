"""Replacing a batch's earlier output without losing what a person did to it.

`before` is the record of the earlier output, or None if there is no such record.
"""

from collections.abc import Mapping
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import LabelClass
from napari_segscope.io import label_store
from napari_segscope.io.classes import normalize_classes, read_classes, read_colours
from napari_segscope.io.corrections import corrections_path
from napari_segscope.io.digests import digest_of_files
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.verdicts import class_names_of


def with_users_classes(
    classes: Mapping[int, LabelClass], output: Path, before: Record | None
) -> dict[int, LabelClass]:
    """Return a method's classes with the names and colours that a user gave the earlier output."""
    # New objects have new labels, to which the classes of the earlier ones do not apply.
    if before is not None and before.objects:
        return {**read_colours(output), **classes}
    original_names = before.named if before else {}
    defaults = normalize_classes(classes)
    changed = {}
    for label, saved in read_classes(output).items():
        is_renamed = saved.name != original_names.get(label)
        is_same_class = label in defaults and saved.name == defaults[label].name
        if saved != defaults.get(label) and (is_renamed or is_same_class):
            changed[label] = saved
    return {**read_colours(output), **classes, **changed}


def replace_output(
    records: Records, name: str, record: Record, before: Record | None, labels: io.Scan
) -> list[str]:
    """Save labels over the earlier output, and put their digests into `record`.

    Earlier labels that a user worked on are moved to `kept/`. The function returns a message for
    each such file.
    """
    output = records.out / record.output
    earlier = output if before is None else records.out / before.output
    messages = []
    with label_store.staged_save(output, labels) as draft:
        record.written = digest_of_files([draft.path])
        record.measured = label_store.digest_with_classes(draft)
        # The earlier labels are checked as late as possible, because a user may save a correction
        # at any time.
        for path in filter(Path.exists, dict.fromkeys([earlier, output])):
            is_worth_keeping = _is_worth_keeping(records, name, before, digest_of_files([path]))
            if is_worth_keeping or has_classified_objects(path, before):
                kept = label_store.keep(path, records.out, name)
                messages.append(f"Its earlier labels are now {label_store.KEPT}/{kept.name}.")
    # If the new labels equal the old, the corrections file would otherwise stay, with an outdated
    # threshold.
    corrections_path(output).unlink(missing_ok=True)
    if earlier != output:
        label_store.delete(earlier)
    return messages


def has_classified_objects(path: Path, before: Record | None) -> bool:
    """Return whether a user has changed the classes of the objects in a batch's output."""
    return before is not None and bool(before.objects) and class_names_of(path) != before.named


def _is_worth_keeping(records: Records, name: str, before: Record | None, digest: str) -> bool:
    """Return whether a user may have edited the labels with this digest, or accepted them."""
    if before is None or before.written != digest:
        return True
    try:
        verdict = records.read_verdict(name, before)
    except SegscopeError:
        return True
    return verdict.status == "accepted" and verdict.labels == digest
