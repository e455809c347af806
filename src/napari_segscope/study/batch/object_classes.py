"""Changing the classes or the threshold of saved objects, and leaving their pixels as they are.

DAB is the brown stain of immunohistochemistry. An object's "call" is "Positive" or "Negative", by
whether its mean DAB density passes the threshold.
"""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from napari_segscope import io
from napari_segscope.annotation.object_classes import ObjectClasses
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.object_names import class_of, with_class, without_calls
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io import label_store
from napari_segscope.io.classes import described_classes, read_colours
from napari_segscope.io.corrections import read_object_classes, replace_object_classes
from napari_segscope.measure.positivity import score_dab, scored_classes
from napari_segscope.study.batch.record_fields import Record
from napari_segscope.study.batch.records import Records
from napari_segscope.study.batch.verdicts import class_names_of


def rescore(output: Path, image: io.Scan, threshold: float | None) -> dict[int, str]:
    """Classify saved objects as positive or negative at a new DAB threshold.

    A threshold of None removes that classification. The function returns the names that the objects
    would have if the user had given them no classes.
    """
    saved = io.read(output)
    classes = without_calls(saved.classes)
    calls: Mapping[int, LabelClass] = {}
    if threshold is not None:
        objects = image.with_labels(labels_on(saved, image), Kind.OBJECTS)
        table = score_dab(objects, image, dab_threshold=threshold).table
        dab = table.groupby("label")["dab"].mean()
        calls = scored_classes({}, dab, threshold)
        classes = scored_classes(classes, dab, threshold)
    stored_classes = read_object_classes(output)
    label_store.save_classes(output, {**read_colours(output), **classes})
    if stored_classes is not None:
        replace_object_classes(output, stored_classes.changed(dab_threshold=threshold))
    return {label: each.name for label, each in calls.items()}


def rename_everywhere(records: Records, trained: ObjectClasses) -> list[str]:
    """Apply the class renamings of `trained` to a study, and return the inputs that changed.

    An input that is damaged or open in Review is skipped. It is updated when its objects are next
    classified.
    """
    changed = []
    for name, record in records.without_thumbnails().items():
        with suppress(SegscopeError), ExitStack() as locks:
            saved_classes = read_object_classes(records.out / record.output)
            if saved_classes is not None and saved_classes.missed_renamings(trained):
                locks.callback(records.hold(name).release)
                _follow_renamings(records, name, record, trained)
                changed.append(name)
    return changed


def _follow_renamings(records: Records, name: str, record: Record, trained: ObjectClasses) -> None:
    output = records.out / record.output
    saved_classes = read_object_classes(output)
    if saved_classes is None:
        return
    classes = described_classes(output)
    # The objects of a class that was removed keep their name until they are classified again.
    for renaming in saved_classes.missed_renamings(trained):
        for label, each in classes.items():
            if renaming.new is not None and class_of(each.name) == renaming.old:
                classes[label] = each._replace(name=with_class(each.name, renaming.new))
    verdict = records.read_verdict(name, record)
    was_seen = verdict.class_names == class_names_of(output)
    label_store.save_classes(output, classes)
    # Each object is in the class that the reviewer saw, so the verdict still holds.
    if was_seen:
        records.write_verdict(name, verdict.changed(class_names=class_names_of(output)))
    replace_object_classes(output, saved_classes.renamed_like(trained))
