"""The work that metrics share: the table of overlaps and the surface distances, made once.

A `Scoring` holds one `Comparison` for each reference. The table of overlaps has a row for each id
of the labels and a column for each id of the reference. Each of its cells counts the pixels that
two ids share. "Found" refers to the labels, and "true" to the reference. The `Window` is the
bounding box of the mask. A frame is one moment of a time series.
"""

from collections.abc import Callable
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.metrics.assignment import best_pairs, paired_ids
from napari_segscope.metrics.foreground import (
    WHITE,
    are_objects_of_mask,
    connected_pieces,
    foreground_pairs,
)
from napari_segscope.metrics.inputs import References, Window, references
from napari_segscope.metrics.intensities import Intensities
from napari_segscope.ndimage.contingency import Contingency, renumber
from napari_segscope.ndimage.label_arrays import as_numeric_array
from napari_segscope.ndimage.surface_distances import SurfaceDistances, surface

T = TypeVar("T")
Side = Literal["labels", "truth"]


class Comparison:
    """The labels and one reference, as (frames, Z, Y, X) arrays cut to the mask's bounding box.

    `match` says how label ids are paired with the reference's ids: False pairs equal ids, True
    pairs by the largest overlap, and a dict gives the reference's id for a label.
    """

    def __init__(
        self, window: Window, labels: Array, truth: Array, match: bool | dict[int, int]
    ) -> None:
        self.window = window
        self.labels = labels
        self.truth = truth
        self.match = match

    @cached_property
    def table(self) -> Contingency:
        """The overlaps, with a row for each label as given and a column for each true one."""
        return Contingency.of(self.labels, self.truth, self.window.inside)

    def with_match(self, match: bool | dict[int, int]) -> "Comparison":
        """Return the same two images, paired another way."""
        other = Comparison(self.window, self.labels, self.truth, match)
        other.table = self.table
        return other

    @cached_property
    def are_objects_of_mask(self) -> bool:
        """Whether the labels are separate objects, and the reference is a binary mask of them."""
        return are_objects_of_mask(self.labels, self.table)

    @property
    def by_object(self) -> "Comparison":
        """The comparison with an id for each true object: in a mask, for each connected piece."""
        return self._by_piece if self._needs_reference_pieces else self

    @cached_property
    def _needs_reference_pieces(self) -> bool:
        """Whether the reference must be split into connected pieces to give its objects.

        That is so if the reference has a single id. The exception is labels that also have a single
        id for several pieces: both sides are then masks, and are compared whole.
        """
        if np.count_nonzero(self.table.column_ids) != 1:
            return False
        has_one_label = np.count_nonzero(self.table.row_ids) == 1
        return not (has_one_label and connected_pieces(self.labels).max() > 1)

    @cached_property
    def _by_piece(self) -> "Comparison":
        return Comparison(self.window, self.labels, connected_pieces(self.truth), False)

    @cached_property
    def best_pairs(self) -> dict[int, int]:
        """The reference's id for each label that has a partner, for the most overlap."""
        return foreground_pairs(self.table) if self.are_objects_of_mask else best_pairs(self.table)

    def evident_pairs(self, *, are_objects: bool = False) -> dict[int, int]:
        """Pair every label with the foreground of a binary reference, where that is plainly meant.

        Comparing id with id would give a score near 0 in two cases: if the labels number objects,
        and if the reference's foreground is 255 but no label has that id. In all other cases the
        result is empty. `are_objects` says that the labels are known to be objects.
        """
        pairs = foreground_pairs(self.table)
        # Exactly two labels may be a foreground and a background, so they are not merged.
        is_white_mask = WHITE in pairs.values() and WHITE not in pairs and len(pairs) != 2
        return pairs if are_objects or is_white_mask or self.are_objects_of_mask else {}

    @cached_property
    def scored_ids(self) -> Array:
        """The id that each of the table's rows is scored under."""
        ids = self.table.row_ids
        if self.match is True:
            return paired_ids(ids, self.table.column_ids, self.best_pairs)
        if not self.match:
            return ids
        return np.array([self.match.get(label, label) for label in ids.tolist()])

    @cached_property
    def renumbered(self) -> dict[int, int]:
        """The labels that are scored under another id than their own, with that id."""
        old = self.table.row_ids
        new = self.scored_ids
        return dict(zip(old[old != new].tolist(), new[old != new].tolist(), strict=True))

    @cached_property
    def confusion(self) -> Contingency:
        """The overlaps after pairing."""
        return self.table.with_row_ids(self.scored_ids) if self.renumbered else self.table

    @cached_property
    def classes(self) -> Array:
        """The ids other than 0 on either side, after pairing."""
        ids = np.union1d(self.scored_ids, self.table.column_ids)
        return np.asarray(ids[ids != 0])

    def class_numbers(self, ids: Array) -> Array:
        """Number ids from 1 in the order of `classes`. The background stays 0."""
        dtype = np.uint8 if len(self.classes) < 256 else np.int32
        return np.where(ids == 0, 0, self.classes.searchsorted(ids) + 1).astype(dtype)

    @cached_property
    def class_counts(self) -> tuple[Array, Array, Array]:
        """For each of `classes`: its pixels in both, in the labels, and in the reference."""
        table = self.confusion
        length = len(self.classes) + 1
        found, true = (self.class_numbers(ids) for ids in table.cell_ids)
        return (
            np.bincount(found, table.counts * (found == true), length)[1:],
            np.bincount(found, table.counts, length)[1:],
            np.bincount(true, table.counts, length)[1:],
        )

    def class_image(self, side: Side) -> Array:
        """Return the labels or the reference as `class_numbers`, with 0 outside the mask."""
        if side == "labels":
            pixels = self.labels
            ids = self.table.row_ids
            new = self.class_numbers(self.scored_ids)
        else:
            pixels = self.truth
            ids = self.table.column_ids
            new = self.class_numbers(ids)
        if self.window.inside is None and pixels.dtype == new.dtype and (ids == new).all():
            return pixels
        classes = renumber(pixels, ids, new)
        if self.window.inside is not None:
            classes *= self.window.inside
        return classes

    @cached_property
    def surface_distances(self) -> tuple[SurfaceDistances, SurfaceDistances]:
        """The distances from each class's surface in the labels to the reference's, and back."""
        self.window.require_one_frame()
        # This makes the table of overlaps once, before two threads would both ask for it.
        n_classes = len(self.classes)
        sides: list[Side] = ["labels", "truth"]
        surfaces = run_each(lambda side: surface(self.class_image(side)[0]), sides)
        return self.distances_both_ways(surfaces, n_classes)

    def distances_both_ways(
        self, surfaces: list[Array], n_classes: int
    ) -> tuple[SurfaceDistances, SurfaceDistances]:
        """Measure the distances from the first of two surfaces to the second, and back.

        A surface is a (Z, Y, X) array with a class's number at each surface pixel, and 0 elsewhere.
        """
        spacing = self.window.spacing
        directions = [(surfaces[0], surfaces[1]), (surfaces[1], surfaces[0])]
        there, back = run_each(lambda pair: SurfaceDistances(*pair, n_classes, spacing), directions)
        return there, back


class Scoring:
    """Labels with their references, mask and spacing, all checked.

    Any metric takes one in place of `labels`, and then uses its arrays and what it has already
    worked out, whatever other arrays it is given. That is how `evaluate` shares the work. Call a
    metric through `apply`, which needs no further array.
    """

    def __init__(
        self,
        labels: ArrayLike,
        truth: References | None = None,
        *,
        image: ArrayLike | None = None,
        channel_axis: int | str | None = "auto",
        mask: ArrayLike | None = None,
        spacing: tuple[float, ...] | None = None,
        stack_axis: int | None = None,
        match: bool | dict[int, int] = False,
    ) -> None:
        progress.report("Reading the labels")
        self._given = as_numeric_array("labels", labels)
        self.window = Window(self._given, mask, spacing, stack_axis)
        self.labels = self.window.cut_ids("labels", self._given)
        self.comparisons = [
            Comparison(self.window, self.labels, self.window.cut_ids("reference", each), match)
            for each in references(truth, self._given.shape)
        ]
        self.has_image = image is not None
        self._intensities = (
            None if image is None else Intensities(self.window, self.labels, image, channel_axis)
        )

    @property
    def intensities(self) -> Intensities:
        """The image under the labels."""
        if self._intensities is None:
            raise SegscopeError("This score needs the image that was segmented; give it.")
        return self._intensities

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._given, dtype, copy=copy)

    @classmethod
    def of(cls, labels: ArrayLike, truth: References | None = None, **others: Any) -> Self:
        """Return `labels` itself if it is a `Scoring` already, and else make one."""
        return labels if isinstance(labels, cls) else cls(labels, truth, **others)

    @classmethod
    def of_table(cls, table: Contingency, match: bool | dict[int, int] = False) -> Self:
        """Make a scoring without pixels, which serves the metrics that need only the overlaps."""
        # The ids of the table's cells stand in for the two images.
        scoring = cls(*table.cell_ids, match=match)
        scoring.comparisons[0].table = table
        return scoring

    def apply(self, metric: Callable[..., T], **settings: Any) -> T:
        """Return the result of a metric on the labels, references and image that are held here."""
        # Each metric requires a reference or an image after the labels, and ignores that argument
        # when it is given a `Scoring`.
        return metric(self, None, **settings)

    def pair(self, match: bool | dict[int, int]) -> None:
        """Pair the labels this way from now on."""
        self.comparisons = [each.with_match(match) for each in self.comparisons]

    def pair_where_evident(self, *, are_objects: bool = False) -> None:
        """Pair the labels with each reference by `Comparison.evident_pairs`."""
        self.comparisons = [
            each.with_match(each.evident_pairs(are_objects=are_objects))
            for each in self.comparisons
        ]

    def required(self) -> list[Comparison]:
        """Return the comparisons, or raise an error if there is no reference."""
        if not self.comparisons:
            raise SegscopeError("This score needs reference labels; give them as truth.")
        return self.comparisons

    def mean(self, score: Callable[[Comparison], Any]) -> float:
        """Average a score of the whole image over the references."""
        return fmean(score(each) for each in self.required())

    def mean_of_tables(self, score: Callable[[Contingency], Any]) -> float:
        """Average a score that needs only the table of overlaps over the references."""
        return self.mean(lambda each: score(each.table))

    def object_tables(self) -> list[Contingency]:
        """Return the overlaps of the labels with the objects of each reference."""
        return [each.by_object.table for each in self.required()]

    def per_class(self, score: Callable[[Comparison], Array]) -> dict[int, float]:
        """Average each class's score over the references for which either side has that class."""
        if any(each.match is False and each.are_objects_of_mask for each in self.required()):
            note(
                "The labels number objects but the reference is a mask, so few ids agree; "
                "pair them by overlap (match=True) to score them as its foreground."
            )
        ids = np.concatenate([each.classes for each in self.comparisons])
        values = np.concatenate([score(each) for each in self.comparisons])
        classes, index = np.unique(ids, return_inverse=True)
        means = np.bincount(index, values) / np.bincount(index)
        return dict(zip(classes.tolist(), means.tolist(), strict=True))
