"""Filter the masks of many labels at once, each in a box around its label.

A filter call for each of thousands of small objects would spend most of its time in Python. So the
boxes of one shape are stacked into one (N, Z, Y, X) array, which the filters take in a single call.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows
from napari_segscope.ndimage.label_runs import LabelRuns

# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64


@dataclass(frozen=True, eq=False)
class BoxStack:
    """Boxes of one shape in a (Z, Y, X) image, one for each of some labels. They may overlap."""

    ids: Array
    corners: Array
    """(N, 3): the z, y and x of each box's first pixel."""
    shape: tuple[int, ...]
    """The shape of one box."""

    def masks(self, labels: Array) -> Array:
        """Return (N, Z, Y, X) float32 that is 1 where a box has its own label, and 0 elsewhere."""
        masks = np.empty((len(self.ids), *self.shape), np.float32)
        self._over_rows(partial(_crop_masks, labels, self.ids, self.corners, masks))
        return masks

    def add(self, values: Array, total: Array) -> None:
        """Add each box's float32 values to the image `total`."""
        self._over_rows(partial(_add_boxes, values, self.corners, total))

    def claim(self, scores: Array, best: Array, winners: Array) -> None:
        """Write each box's label to `winners` where its scores beat `best`, and update `best`.

        On a tie between two labels, the lower id wins. A tie with 0 in `winners` changes nothing.
        """
        self._over_rows(partial(_claim_pixels, scores, self.ids, self.corners, best, winners))

    def _over_rows(self, work: Callable[[int, int], None]) -> None:
        """Call `work(start, stop)` for the rows of all the boxes, numbered (n * Z + z) * Y + y."""
        depth, height, _ = self.shape
        if len(self.ids) == 1:
            run_rows(work, self.shape, LIGHT_CHUNK_PIXELS)
        else:
            # A stack of several boxes is small, and threads would collide where boxes overlap.
            work(0, len(self.ids) * depth * height)


def box_stacks(runs: LabelRuns, margins: Sequence[int]) -> Iterator[BoxStack]:
    """Yield stacks with each label's bounding box, widened by `margins` pixels within the image.

    The labels are grouped by the shape of their widened boxes.
    """
    if not len(runs.ids):
        return
    starts, stops = runs.box_limits
    corners = np.maximum(starts - margins, 0)
    shapes = np.minimum(stops + margins, runs.shape) - corners
    keys = np.ravel_multi_index(tuple(shapes.T - 1), runs.shape)
    order = np.argsort(keys, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        shape = tuple(shapes[group[0]].tolist())
        boxes_per_stack = max(LIGHT_CHUNK_PIXELS // math.prod(shape), 1)
        for first in range(0, len(group), boxes_per_stack):
            members = group[first : first + boxes_per_stack]
            yield BoxStack(runs.ids[members], corners[members], shape)


@kernel
def _locate(row: int, depth: int, height: int) -> tuple[int, int, int]:
    """Return the box, z and y of one row of a stack."""
    plane, y = divmod(row, height)
    box, z = divmod(plane, depth)
    return box, z, y


@kernel
def _crop_masks(
    labels: Array, ids: Array, corners: Array, masks: Array, start: int, stop: int
) -> None:
    _, depth, height, width = masks.shape
    for row in range(start, stop):
        box, z, y = _locate(row, depth, height)
        image_z = corners[box, 0] + z
        image_y = corners[box, 1] + y
        left = u64(corners[box, 2])
        label = ids[box]
        for x in range(u64(width)):
            masks[box, z, y, x] = labels[image_z, image_y, left + x] == label


@kernel
def _add_boxes(values: Array, corners: Array, total: Array, start: int, stop: int) -> None:
    _, depth, height, width = values.shape
    for row in range(start, stop):
        box, z, y = _locate(row, depth, height)
        image_z = corners[box, 0] + z
        image_y = corners[box, 1] + y
        left = u64(corners[box, 2])
        for x in range(u64(width)):
            total[image_z, image_y, left + x] += values[box, z, y, x]


@kernel
def _claim_pixels(
    scores: Array, ids: Array, corners: Array, best: Array, winners: Array, start: int, stop: int
) -> None:
    _, depth, height, width = scores.shape
    for row in range(start, stop):
        box, z, y = _locate(row, depth, height)
        image_z = corners[box, 0] + z
        image_y = corners[box, 1] + y
        left = u64(corners[box, 2])
        label = ids[box]
        for x in range(u64(width)):
            score = scores[box, z, y, x]
            best_score = best[image_z, image_y, left + x]
            winner = winners[image_z, image_y, left + x]
            wins_tie = (score == best_score) & (winner != 0) & (label < winner)
            wins = (score > best_score) | wins_tie
            best[image_z, image_y, left + x] = score if wins else best_score
            winners[image_z, image_y, left + x] = label if wins else winner
