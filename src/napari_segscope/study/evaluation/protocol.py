"""The choices that hold for every case of a study: the kind of labels, the pairing, the metrics.

A single image is judged by itself. In a study, an image with few objects or an empty reference must
be scored as the others are, so these choices are made once, from the first few cases.

A case is one image, and a method is one folder of labels. In a table of overlaps, `row_ids` are the
method's ids and `column_ids` are the reference's ids.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_segscope import io
from napari_segscope.core.kinds import Kind
from napari_segscope.core.signature import parameters_of
from napari_segscope.geometry.scan import kind_of
from napari_segscope.metrics.evaluation import MANY_OBJECTS, SCORES, holds_objects, needs_image
from napari_segscope.metrics.foreground import WHITE
from napari_segscope.metrics.object_matching import OBJECT_SCORES
from napari_segscope.metrics.scoring import Scoring

StudyKind = Literal["classes", "objects", "regions"]
"""Regions divide the whole image under arbitrary ids, as superpixels do."""

MASK_IDS = frozenset((1, WHITE))
"""A binary mask marks its one class with either of these, as its program prefers."""


@dataclass(frozen=True)
class Sample:
    """One method's labels of one case, from which the protocol is chosen."""

    method: str
    labels: io.Scan
    reference: io.Scan
    scoring: Scoring


@dataclass(frozen=True)
class Protocol:
    """How the labels of a study are scored."""

    kind: StudyKind
    metrics: tuple[str, ...]
    matches: Mapping[str, bool | dict[int, int]]
    """For each method, how its ids are paired with those of the reference."""
    foreground_id: int | None = None
    """The one class of binary references."""
    foreground_methods: frozenset[str] = frozenset()
    """The methods whose labels all stand for that class, as numbered lesions do."""
    class_methods: frozenset[str] = frozenset()
    """The methods that give classes where the reference numbers objects."""


def choose_protocol(
    samples: Sequence[Sample],
    kind: StudyKind | Literal["auto"],
    metrics: Sequence[str] | None,
    matches: Mapping[str, bool | dict[int, int]],
) -> Protocol:
    """Choose how to score a study. Without references there are no samples."""
    if kind == "auto":
        kind = _judge_kind(samples)
    names = tuple(dict.fromkeys(metrics)) if metrics else _default_metrics(kind, bool(samples))
    if kind == "objects":
        methods = {each.method for each in samples}
        gives_classes = {name for name in methods if _gives_classes(name, samples)}
        return Protocol(kind, names, matches, class_methods=frozenset(gives_classes))
    ids = _reference_ids(samples)
    if kind == "regions" or len(ids) != 1:
        return Protocol(kind, names, matches)
    evident = {each.method for each in samples if _is_all_foreground(each)}
    return Protocol(kind, names, matches, ids[0], frozenset(evident))


def compares_ids(metric: str) -> bool:
    """Return whether a metric depends on which id each label has."""
    return metric in SCORES and "match" in parameters_of(SCORES[metric].function)


def _default_metrics(kind: StudyKind, has_truth: bool) -> tuple[str, ...]:
    if not has_truth:
        return tuple(filter(needs_image, SCORES))
    if kind == "objects":
        return OBJECT_SCORES
    names = [name for name in SCORES if not needs_image(name)]
    if kind == "regions":
        return tuple(name for name in names if not compares_ids(name))
    return tuple(names)


def _judge_kind(samples: Sequence[Sample]) -> StudyKind:
    if any(each.labels.label_kind is Kind.SUPERPIXELS for each in samples):
        return "regions"
    references = {id(each.reference): each for each in samples}
    kinds = {_reference_kind(each) for each in references.values()}
    if Kind.SUPERPIXELS in kinds:
        return "regions"
    if Kind.OBJECTS in kinds:
        return "objects"
    for each in samples:
        if holds_objects(each.scoring, labels_are_objects=each.labels.label_kind is Kind.OBJECTS):
            return "objects"
    return "classes"


def _reference_kind(sample: Sample) -> Kind | None:
    """Return the kind of a reference, or None if the reference alone does not show it."""
    if sample.reference.label_kind:
        return sample.reference.label_kind
    n_ids = np.count_nonzero(sample.scoring.comparisons[0].table.column_ids)
    # The organs of a scan may lie apart as objects do. Only the labels' ids tell them from objects.
    if n_ids < MANY_OBJECTS or sample.reference.kind == "scan":
        return None
    return kind_of(sample.reference)


def _gives_classes(method: str, samples: Sequence[Sample]) -> bool:
    """Return whether a method's labels are classes in every sample where it found anything."""
    own = [each for each in samples if each.method == method]
    marked = [each for each in own if each.scoring.comparisons[0].table.row_ids.any()]
    if not marked:
        return False
    for each in marked:
        n_ids = np.count_nonzero(each.scoring.comparisons[0].table.row_ids)
        is_many = n_ids >= MANY_OBJECTS and not each.labels.label_kind
        if is_many or kind_of(each.labels) in (Kind.OBJECTS, Kind.SUPERPIXELS):
            return False
    return True


def _reference_ids(samples: Sequence[Sample]) -> list[int]:
    """List the classes of the references. Masks of 1 and masks of 255 have the same one."""
    held = [set(each.scoring.comparisons[0].table.column_ids.tolist()) - {0} for each in samples]
    ids = set().union(*held)
    if ids == MASK_IDS and MASK_IDS not in held:
        return [1]
    return sorted(ids)


def _is_all_foreground(sample: Sample) -> bool:
    """Return whether all of a sample's labels stand for the reference's single class."""
    are_objects = sample.labels.label_kind is Kind.OBJECTS
    comparison = sample.scoring.comparisons[0]
    row_ids = comparison.table.row_ids.tolist()
    is_white_on_one = row_ids == [0, WHITE] and comparison.table.column_ids.tolist() == [0, 1]
    return is_white_on_one or bool(comparison.evident_pairs(are_objects=are_objects))
