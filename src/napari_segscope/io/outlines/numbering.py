"""Which outlines of a file make one layer of labels, and the id of each."""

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

UNCLASSIFIED = "Unclassified"
"""QuPath's word for what has no class."""


class NumberedOutlines(NamedTuple):
    """Outlines that are one layer of labels."""

    outlines: Sequence[Outline]
    ids: list[int]
    kind: Kind
    classes: dict[int, LabelClass]


def layers_of(drawing: OutlineFile) -> dict[str, NumberedOutlines]:
    """What a file holds, by name. The first is what it stands for as labels."""
    if drawing.stamp is not None:
        title = DETECTIONS if drawing.stamp.kind in NUMBERING_KINDS else ANNOTATIONS
        return {title: _as_stamped(drawing)}
    detections = [each for each in drawing.outlines if each.is_detection]
    annotations = [each for each in drawing.outlines if not each.is_detection]
    layers = {}
    if detections:
        cells = as_objects(detections)
        layers[DETECTIONS] = cells
        if any(each.nucleus for each in detections):
            nuclei = [each._replace(polygons=each.nucleus or []) for each in detections]
            layers[NUCLEI] = cells._replace(outlines=nuclei)
    if annotations or not detections:
        kind = drawing.kind or _kind_of(annotations)
        numbered = as_objects(annotations) if kind in NUMBERING_KINDS else as_classes(annotations)
        layers[ANNOTATIONS] = numbered._replace(kind=kind)
    return layers


def _kind_of(annotations: Sequence[Outline]) -> Kind:
    """Annotations stand for their classes if they have any, and else each for itself."""
    # Earlier exports of ROIs state no kind, but only objects share a name among several ids.
    named = {
        each.label: each.label_class.name for each in annotations if each.label_class and each.name
    }
    if len(set(named.values())) < len(named):
        return Kind.OBJECTS
    # QuPath saves a class that was exported without a name as an unnamed annotation with an id.
    has_class = (each.label_class or (each.label and not each.name) for each in annotations)
    return Kind.CLASSES if any(has_class) else Kind.OBJECTS


def _as_stamped(drawing: OutlineFile) -> NumberedOutlines:
    assert drawing.stamp is not None
    outlines = drawing.outlines
    # A script may have added to the file, and left the stamp.
    if any(each.label is None for each in outlines):
        return (
            as_objects(outlines) if drawing.stamp.kind in NUMBERING_KINDS else as_classes(outlines)
        )
    ids = [each.label or 0 for each in outlines]
    classes = {**drawing.stamp.unused_classes, **_classes_by_id(outlines, ids)}
    return NumberedOutlines(outlines, ids, drawing.stamp.kind or Kind.CLASSES, classes)


def as_objects(outlines: Sequence[Outline]) -> NumberedOutlines:
    """An id for each. It keeps its exported id unless it is a copy of another in its plane."""
    free = count(max([0, *(each.label or 0 for each in outlines)]) + 1)
    taken = set()
    ids = []
    for each in outlines:
        place = each.label, each.time, each.z, each.position
        ids.append(next(free) if each.label is None or place in taken else each.label)
        taken.add(place)
    return NumberedOutlines(outlines, ids, Kind.OBJECTS, _classes_by_id(outlines, ids))


def as_classes(outlines: Sequence[Outline]) -> NumberedOutlines:
    """An id for each class: its exported id if it has one, and else one in the order of the names.

    The name decides, since an annotation keeps its exported id when it is given another class.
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
    names.sort(key=UNCLASSIFIED.__eq__)
    by_key.update(zip(names, count(max([0, *taken]) + 1)))
    ids = [by_key[key] for key in keys]
    classes = _classes_by_id(outlines, ids)
    if UNCLASSIFIED in by_key:
        classes.setdefault(by_key[UNCLASSIFIED], LabelClass(UNCLASSIFIED))
    return NumberedOutlines(outlines, ids, Kind.CLASSES, classes)


def _class_key(outline: Outline) -> str | int:
    if outline.label_class:
        return outline.label_class.name
    return outline.label if outline.label and not outline.is_detection else UNCLASSIFIED


def _classes_by_id(outlines: Sequence[Outline], ids: Sequence[int]) -> dict[int, LabelClass]:
    pairs = zip(ids, outlines, strict=True)
    return {label: each.label_class for label, each in pairs if each.label_class}
