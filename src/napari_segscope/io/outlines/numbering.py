"""Divides the outlines of a file into layers of labels, and gives each outline a label id.

As in QuPath, "detections" are computed objects and "annotations" are drawn ones.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.io.formats import natural_key
from napari_segscope.io.outlines.model import Outline, OutlineFile

DETECTIONS = "detections"
NUCLEI = "nuclei"
ANNOTATIONS = "annotations"
OBJECTS = "objects"
CLASSES = "classes"

# QuPath uses this name for objects that have no class.
UNCLASSIFIED = "Unclassified"


class NumberedOutlines(NamedTuple):
    """The outlines of one layer of labels, with the label id of each."""

    outlines: Sequence[Outline]
    ids: list[int]
    kind: Kind
    classes: dict[int, LabelClass]


def layers_of(outline_file: OutlineFile) -> dict[str, NumberedOutlines]:
    """Return the layers of a file by name. The first is the one that is read by default."""
    if outline_file.metadata is not None:
        title = DETECTIONS if outline_file.metadata.kind in NUMBERING_KINDS else ANNOTATIONS
        return {title: _as_exported(outline_file)}
    detections = [each for each in outline_file.outlines if each.is_detection]
    annotations = [each for each in outline_file.outlines if not each.is_detection]
    layers = {}
    if detections:
        cells = as_objects(detections)
        layers[DETECTIONS] = cells
        if any(each.nucleus for each in detections):
            nuclei = [each._replace(polygons=each.nucleus or []) for each in detections]
            layers[NUCLEI] = cells._replace(outlines=nuclei)
    if annotations or not detections:
        kind = outline_file.kind or _kind_of(annotations)
        numbered = as_objects(annotations) if kind in NUMBERING_KINDS else as_classes(annotations)
        layers[ANNOTATIONS] = numbered._replace(kind=kind)
    return layers


def _kind_of(annotations: Sequence[Outline]) -> Kind:
    """Return CLASSES if the annotations have classes, and OBJECTS if each stands for itself."""
    # Earlier exports of ROIs state no kind, but only objects share a name among several ids.
    named = {
        each.label: each.label_class.name for each in annotations if each.label_class and each.name
    }
    if len(set(named.values())) < len(named):
        return Kind.OBJECTS
    # QuPath saves a class that was exported without a name as an unnamed annotation with an id.
    has_class = (each.label_class or (each.label and not each.name) for each in annotations)
    return Kind.CLASSES if any(has_class) else Kind.OBJECTS


def _as_exported(outline_file: OutlineFile) -> NumberedOutlines:
    """Number the outlines of a file that Segscope exported, with the ids that it stored."""
    assert outline_file.metadata is not None
    outlines = outline_file.outlines
    # A script may have added outlines without ids to the file, and kept the metadata.
    if any(each.label is None for each in outlines):
        are_objects = outline_file.metadata.kind in NUMBERING_KINDS
        return as_objects(outlines) if are_objects else as_classes(outlines)
    ids = [each.label or 0 for each in outlines]
    classes = {**outline_file.metadata.unused_classes, **_classes_by_id(outlines, ids)}
    return NumberedOutlines(outlines, ids, outline_file.metadata.kind or Kind.CLASSES, classes)


def as_objects(outlines: Sequence[Outline]) -> NumberedOutlines:
    """Give each outline an id. An exported id is kept, unless it is already used in that plane."""
    free = count(max([0, *(each.label or 0 for each in outlines)]) + 1)
    taken = set()
    ids = []
    for each in outlines:
        place = each.label, each.time, each.z, each.position
        ids.append(next(free) if each.label is None or place in taken else each.label)
        taken.add(place)
    return NumberedOutlines(outlines, ids, Kind.OBJECTS, _classes_by_id(outlines, ids))


def as_classes(outlines: Sequence[Outline]) -> NumberedOutlines:
    """Give each class an id: its exported id, or else a new one in the order of the names.

    Outlines are grouped by class name and not by id, because an annotation keeps its exported id
    when the user gives it another class.
    """
    keys = [_class_key(each) for each in outlines]
    by_key: dict[str | int, int] = {key: key for key in keys if isinstance(key, int)}
    taken = set(by_key.values())
    for key, each in zip(keys, outlines, strict=True):
        if each.label and not each.is_detection and key not in by_key and each.label not in taken:
            by_key[key] = each.label
            taken.add(each.label)
    names = sorted(
        map(str, set(keys) - by_key.keys()), key=lambda name: (natural_key(name.lower()), name)
    )
    # The unclassified outlines get the last id.
    names.sort(key=lambda name: name == UNCLASSIFIED)
    by_key.update(zip(names, count(max([0, *taken]) + 1)))
    ids = [by_key[key] for key in keys]
    classes = _classes_by_id(outlines, ids)
    if UNCLASSIFIED in by_key:
        classes.setdefault(by_key[UNCLASSIFIED], LabelClass(UNCLASSIFIED))
    return NumberedOutlines(outlines, ids, Kind.CLASSES, classes)


def _class_key(outline: Outline) -> str | int:
    """Return the key that groups an outline: its class name, its exported id, or UNCLASSIFIED."""
    if outline.label_class:
        return outline.label_class.name
    return outline.label if outline.label and not outline.is_detection else UNCLASSIFIED


def _classes_by_id(outlines: Sequence[Outline], ids: Sequence[int]) -> dict[int, LabelClass]:
    pairs = zip(ids, outlines, strict=True)
    return {label: each.label_class for label, each in pairs if each.label_class}
