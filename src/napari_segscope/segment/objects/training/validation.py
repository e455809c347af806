"""Leaving a part of the labels out of the training, and scoring a model on that part.

A candidate is a possible object that the network proposes. Its margin is its score minus the score
that an object needs. A leniency is added to every margin, so a higher one accepts more candidates.

The constants were chosen by hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import count_pairs
from napari_segscope.segment.objects.nuclei.candidates import mean_confidence
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.model import ObjectModel
from napari_segscope.segment.objects.training.examples import Example

# The strip that is left out of an image holds this share of its objects.
_LEFT_OUT = 0.25
# These offsets to the candidates' scores are tried. The smallest is first, so that it wins a tie.
_LENIENCIES = (0.0, 0.05, -0.05, 0.1, -0.1, 0.15, -0.15, 0.2, -0.2)
# F1 is averaged over the leniencies within this distance, which evens out the luck of single
# objects.
_NEIGHBOURHOOD = 0.075


def validation_strip(example: Example, turn: int) -> Array:
    """Return a mask of a strip through all slices of an example, which may be empty.

    The strip lies at the start of an axis for an even `turn`, and at the end for an odd one.
    """
    strip = np.zeros(example.labels.shape, bool)
    boxes = [box for box in ndimage.find_objects(example.labels * example.annotated) if box]
    if len(boxes) < 2:
        return strip
    middles = np.array([[(side.start + side.stop) / 2 for side in box] for box in boxes])
    spreads = np.ptp(middles, axis=0) * example.steps
    spreads[example.slice_axis] = -1
    axis = int(spreads.argmax())
    places = np.sort(middles[:, axis])
    count = max(round(_LEFT_OUT * len(places)), 1)
    along = np.moveaxis(strip, axis, 0)
    # The strip ends midway between the last object in it and the next object.
    if turn % 2:
        border = places[-count - 1 :][:2].mean()
        along[round(border) :] = True
    else:
        border = places[count - 1 :][:2].mean()
        along[: round(border)] = True
    return np.asarray(strip & example.annotated)


class Score(NamedTuple):
    """The accuracy of a model on some labelled objects."""

    f1: float
    overlap: float
    """The mean intersection over union of the objects that were found."""


@dataclass(frozen=True)
class Matches:
    """A model's candidates on some examples, and the labelled objects that they are to find."""

    margins: Array
    """The margin of each candidate. A candidate is accepted if its margin is above 0."""
    overlaps: Array
    """Each candidate's intersection over union with an object if that is over a half, else 0."""
    is_left_out: Array
    """For each candidate, whether it or the object that it matches lies in a left-out part."""
    is_object_left_out: Array
    """For each labelled object, whether it lies in a left-out part."""
    confidence: float

    @classmethod
    def of(cls, model: ObjectModel, examples: Sequence[Example], left_out: Sequence[Array]) -> Self:
        """Run a model on the examples."""
        columns = []
        found = []
        for example, part in zip(examples, left_out, strict=True):
            candidates = NucleusFinder(example.prepared, model=model).candidates(example.block)
            painted = candidates.paint(np.isfinite(candidates.margins), example.block.inside)
            columns.append(_match(example, part, painted, candidates.margins))
            found.append(candidates)
        margins, overlaps, is_left_out, objects = map(np.concatenate, zip(*columns, strict=True))
        return cls(margins, overlaps, is_left_out, objects, mean_confidence(found))

    def score(self, *, left_out: bool, leniency: float = 0.0) -> Score:
        """Return the score on the parts that were left out, or on the other parts."""
        is_taken = (self.margins + leniency > 0) & (self.is_left_out == left_out)
        total = is_taken.sum() + (self.is_object_left_out == left_out).sum()
        overlaps = self.overlaps[is_taken & (self.overlaps > 0)]
        return Score(2 * len(overlaps) / max(total, 1), overlaps.sum() / max(len(overlaps), 1))

    def best_leniency(self) -> float:
        """Return the leniency with the best F1 on the parts that were not left out."""
        tried = np.array(_LENIENCIES)
        scores = np.array([self.score(left_out=False, leniency=each).f1 for each in tried])
        smoothed = [scores[np.abs(tried - each) < _NEIGHBOURHOOD].mean() for each in tried]
        return float(tried[np.argmax(np.round(smoothed, 2))])


def _match(
    example: Example, left_out: Array, painted: Array, margins: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the first four fields of `Matches` for one example."""
    annotated = example.annotated
    labels = example.labels
    is_counted, is_left_out = _mostly_annotated_and_left_out(
        example, left_out, painted, len(margins)
    )
    is_object, is_object_left_out = _mostly_annotated_and_left_out(
        example, left_out, labels, int(labels.max()) + 1
    )
    found_ids, true_ids, overlaps = count_pairs(painted[annotated], labels[annotated]).T
    found_sizes = np.bincount(found_ids, overlaps)
    true_sizes = np.bincount(true_ids, overlaps)
    unions = found_sizes[found_ids] + true_sizes[true_ids] - overlaps
    is_match = (2 * overlaps > unions) & (found_ids > 0) & (true_ids > 0)
    found_ids = found_ids[is_match]
    true_ids = true_ids[is_match]
    shares = np.zeros(len(margins))
    shares[found_ids] = overlaps[is_match] / unions[is_match]
    is_counted[found_ids] = is_object[true_ids]
    is_left_out[found_ids] = is_object_left_out[true_ids]
    return (
        margins[is_counted],
        shares[is_counted],
        is_left_out[is_counted],
        is_object_left_out[is_object],
    )


def _mostly_annotated_and_left_out(
    example: Example, left_out: Array, labels: Array, n_ids: int
) -> tuple[Array, Array]:
    """Return, for each id, whether it is mostly annotated, and whether it is mostly left out."""
    axis = example.slice_axis
    in_slices = labels.compress(example.annotated_slices(axis), axis)
    whole = np.bincount(in_slices.ravel(), minlength=n_ids)
    annotated = np.bincount(labels[example.annotated], minlength=n_ids)
    is_counted = 2 * annotated > whole
    is_counted[0] = False
    return is_counted, 2 * np.bincount(labels[left_out], minlength=n_ids) > annotated
