"""Several annotators' labels of one image, brought onto one grid and one set of ids.

The labels are of one kind: a mask, classes whose ids have a meaning, numbered objects on a
background, or partitions, whose regions fill the image under arbitrary ids.

The constants were chosen by hand.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from statistics import fmean
from typing import Any, Literal

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.kinds import NUMBERING_KINDS, Kind, LabelClass
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.result import Result
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.crops import enclosing_grid
from napari_segscope.geometry.scan import Scan, as_scan, kind_of
from napari_segscope.metrics.assignment import best_pairs
from napari_segscope.metrics.foreground import WHITE, connected_pieces
from napari_segscope.metrics.votes import Votes
from napari_segscope.ndimage.contingency import Contingency, distinct_ids, renumber
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array

AnnotationKind = Literal["auto", "mask", "classes", "objects", "partitions"]

# Annotators use the same ids if this fraction of their best-overlapping labels have equal ids.
_LEAST_SHARE_OF_SAME_IDS = 0.7
# If annotators use the same ids and fewer than this many, the ids are classes, such as organs.
_FEWEST_OBJECTS = 5
# Counting the votes takes this many bytes for each pixel, beside the labels themselves.
_WORKING_BYTES = 16


class Annotations:
    """The checked labels of each annotator, on the grid of `like` or of the first annotator."""

    def __init__(
        self, given: Sequence[Any] | Mapping[str, Any], mask: Any = None, like: Scan | None = None
    ) -> None:
        progress.report("Reading the labels")
        scans = _by_name(given)
        self.names = list(scans)
        self.grid = like or enclosing_grid(list(scans.values()))
        require_memory(int(np.prod(self.grid.shape)) * (_WORKING_BYTES + len(scans)))
        self._scans = list(scans.values())
        self._labels = [self._on_grid(f"labels of {name}", each) for name, each in scans.items()]
        self._ids = [np.setdiff1d(distinct_ids(each), [0]).tolist() for each in self._labels]
        self._inside = None
        if mask is not None:
            self._inside = self._on_grid("mask", _as_scan("mask", mask)) != 0
            if not self._inside.any():
                raise SegscopeError("The mask is empty; choose one that covers part of the labels.")

    @property
    def empty(self) -> list[str]:
        """The annotators who marked nothing."""
        return [name for name, ids in zip(self.names, self._ids, strict=True) if not ids]

    @cached_property
    def evident_kind(self) -> AnnotationKind | None:
        """The kind that the labels seem to be, or None if no annotator used more than one id."""
        if any(each.label_kind is Kind.OBJECTS for each in self._scans):
            return "objects"
        if all(len(ids) < 2 for ids in self._ids):
            return None
        if any(self._named_classes(number) for number in range(len(self.names))):
            return "classes"
        most_ids = max(map(len, self._ids))
        if all(each.all() for each in self._labels):
            return "classes" if self._have_same_ids else "partitions"
        if self._have_same_ids and most_ids < _FEWEST_OBJECTS:
            return "classes"
        kinds = [
            kind_of(self.grid.with_labels(labels, scan.label_kind))
            for scan, labels, ids in zip(self._scans, self._labels, self._ids, strict=True)
            if len(ids) > 1
        ]
        n_numbering = sum(kind in NUMBERING_KINDS for kind in kinds)
        return "objects" if 2 * n_numbering > len(kinds) else "classes"

    def votes(
        self, kind: AnnotationKind, known: Mapping[int, LabelClass] | None = None
    ) -> tuple[Votes, dict[int, LabelClass]]:
        """Return the annotators' votes, with the labels taken as this kind, and the classes.

        In a study, `known` holds the classes of the earlier images, so that all images share ids.
        """
        classes: dict[int, LabelClass] = {}
        if kind == "mask":
            labels = [(each != 0).view(np.uint8) for each in self._labels]
        elif kind == "objects":
            labels = [self._numbered(number) for number in range(len(self.names))]
        elif kind == "partitions":
            # Here 0 is a region like any other.
            labels = [each.astype(np.int64) - int(each.min()) + 1 for each in self._labels]
        else:
            classes = dict(known or {})
            labels = self._with_shared_ids(classes, is_in_study=known is not None)
        return Votes.of(labels, self._inside), classes

    def _on_grid(self, title: str, scan: Scan) -> Array:
        return as_label_array(title, as_numeric_array(title, labels_on(scan, self.grid)))

    @cached_property
    def _have_same_ids(self) -> bool:
        return _have_same_ids(self._labels)

    def _named_classes(self, annotator: int) -> dict[int, LabelClass]:
        return {label: each for label, each in self._scans[annotator].classes.items() if each.name}

    def _numbered(self, annotator: int) -> Array:
        """Return an annotator's objects. A mask is split into its connected pieces."""
        labels = self._labels[annotator]
        if len(self._ids[annotator]) != 1 or self._scans[annotator].label_kind is Kind.OBJECTS:
            return labels
        n_frames = 1 if self.grid.stack_axis is None else len(labels)
        sides = (1, 1, *self.grid.grid_shape)[-3:]
        return connected_pieces(labels.reshape(n_frames, *sides)).reshape(labels.shape)

    def _with_shared_ids(self, classes: dict[int, LabelClass], is_in_study: bool) -> list[Array]:
        """Renumber the labels so that a class has one id for everyone, and add it to `classes`."""
        others = {label for ids in self._ids if ids != [WHITE] for label in ids}
        shared = []
        for annotator, ids in enumerate(self._ids):
            new_ids = self._ids_by_name(annotator, classes)
            # A black and white mask marks the one class that the others have.
            has_one_class = len(others) == 1 or (is_in_study and not others)
            if ids == [WHITE] and not new_ids and has_one_class:
                new_ids = {WHITE: min(others, default=1)}
            new = [new_ids.get(label, label) for label in ids]
            if len(set(new)) < len(new):
                raise SegscopeError(
                    f"The classes of {self.names[annotator]} fit those of the others neither by "
                    "name nor by id; give each class one name."
                )
            labels = self._labels[annotator]
            shared.append(labels if new == ids else renumber(labels, np.array(ids), np.array(new)))
        if not _have_same_ids(shared):
            note(
                "The annotators seem to give one thing different ids, which counts as a dispute. "
                "If the ids mean nothing, choose the kind mask, objects or partitions."
            )
        return shared

    def _ids_by_name(self, annotator: int, classes: dict[int, LabelClass]) -> dict[int, int]:
        """Map an annotator's named ids to the ids in `classes`, and add any new classes there."""
        person = self.names[annotator]
        earlier = {each.name.casefold(): label for label, each in classes.items()}
        new_ids = {}
        for label, own in self._named_classes(annotator).items():
            shared = classes.get(label)
            if shared is not None and shared.name.casefold() == own.name.casefold():
                new_ids[label] = label
            elif own.name.casefold() in earlier:
                new_ids[label] = earlier[own.name.casefold()]
                note(f"{person} has {own.name} under another id, so it was paired by its name.")
            else:
                new_ids[label] = label
                classes.setdefault(label, own)
                if shared is not None:
                    note(f"The class {own.name} of {person} was taken to be {shared.name}.")
        return new_ids


def _have_same_ids(annotations: Sequence[Array]) -> bool:
    """Whether labels that cover the same place mostly have the same id."""
    shares = []
    for first, second in combinations(annotations, 2):
        table = Contingency.of(first, second)
        pairs = {label: other for label, other in best_pairs(table).items() if label and other}
        n_same = sum(label == other for label, other in pairs.items())
        # If neither image has a background, an unpaired region counts as a disagreement too.
        is_filled = 0 not in table.row_ids and 0 not in table.column_ids
        n_compared = max(len(table.row_ids), len(table.column_ids)) if is_filled else len(pairs)
        if n_compared:
            shares.append(n_same / n_compared)
    return not shares or fmean(shares) >= _LEAST_SHARE_OF_SAME_IDS


def _by_name(given: Sequence[Any] | Mapping[str, Any]) -> dict[str, Scan]:
    """Return each annotator's labels under a unique name: the key, the file's name or a number."""
    if not isinstance(given, Mapping | list | tuple):
        raise SegscopeError("Give a list of labels, with an item for each annotator.")
    if len(given) < 2:
        raise SegscopeError(f"It takes the labels of two or more annotators, not {len(given)}.")
    if isinstance(given, Mapping):
        names = list(map(str, given))
        given = list(given.values())
    else:
        names = [each.name if isinstance(each, Scan) else "" for each in given]
        if not all(names) or len(set(names)) < len(names):
            names = [f"annotator {number}" for number in range(1, len(given) + 1)]
    return {name: _as_scan(name, each) for name, each in zip(names, given, strict=True)}


def _as_scan(name: str, labels: Any) -> Scan:
    if not isinstance(labels, Scan | Result):
        labels = as_numeric_array(f"labels of {name}", labels)
        if labels.ndim < 2 or not labels.size:
            raise SegscopeError(f"The labels of {name} must be a 2D or 3D image.")
    return replace(as_scan(labels, None), name=name)
