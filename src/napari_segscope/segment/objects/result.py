"""The result of finding objects: their labels, and a row of measures for each."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.grid import cut
from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.core.result import Result
from napari_segscope.ndimage.blur import box_mean
from napari_segscope.ndimage.contingency import renumber
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.ndimage.region_table import moments_table, original_moments
from napari_segscope.segment.objects.frames import frames_of

# The blur around an object ends this many pixels from the object.
_HALO = 2
BACKGROUND_REACH = 12
"""The background is measured up to this many pixels from an object."""


class Objects(Result):
    """The objects' `labels`, on a background of 0, with their `table` and the `report`."""

    kind = Kind.OBJECTS
    _nouns = "object", "objects"

    def __init__(self, prepared: PreparedImage, labels: Array, report: dict[str, Any]) -> None:
        self.prepared = prepared
        self._labels = labels
        self.report = report

    @property
    def labels(self) -> Array:
        """Return the objects, each with its number, in the image's spatial shape."""
        return self._labels

    @property
    def outcome(self) -> str:
        """Return a sentence that says how many objects there are."""
        count = len(LabelRuns.of(self.prepared.grid.fold(self.labels)).ids)
        return count_sentence(count, self._nouns)

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return a row for each object, with its size, position, mean, contrast and length.

        The position is the centroid, in pixel indices along the image's axes. The contrast is the
        object's mean brightness minus that of the background around it. The length is the object's
        extent along its long axis, in the units of the spacing.
        """
        prepared = self.prepared.covering(labels)
        labels = np.asarray(labels)
        grid = prepared.grid
        runs = LabelRuns.of(np.asarray(prepared.on_grid("labels", labels)))
        ids = np.union1d(runs.ids, 0)
        # The objects are renumbered from 1 without gaps, so that each number is a row of `moments`.
        row_numbers = (np.cumsum(ids != 0) * (ids != 0)).astype(np.int32)
        rows = renumber(grid.fold(labels), ids, row_numbers)
        moments = np.zeros((len(ids) - 1, 1 + 2 * prepared.n_channels))
        for block in prepared.blocks:
            own = np.ascontiguousarray(cut(rows, block.frame, *block.box))
            moments += original_moments(prepared, block, own, len(ids))[1:]
        covered = np.logical_or(rows, grid.fold(self.labels))
        backgrounds = _local_backgrounds(prepared, rows, len(ids) - 1, covered)
        del covered
        table = moments_table(prepared, moments)
        means = moments[:, 1 : 1 + prepared.n_channels].T / moments[:, 0].clip(1)
        table["contrast"] = (brightness(means, prepared.colour) - backgrounds) * prepared.span[0]

        in_space = [a for a in (1, 2) if grid.axes[a] is not None] + [3]
        table["length"] = runs.long_extents(np.diag([0, *grid.spacing])[in_space])
        positions = dict(zip(grid.axes, runs.centroids, strict=True))
        for axis in range(len(grid.shape)):
            table[f"position_{axis}"] = positions.get(axis, 0.0)
        table.insert(0, "label", runs.ids)
        return table[moments[:, 0] > 0].reset_index(drop=True)


class Nuclei(Objects):
    """Objects that the network has found."""

    _nouns = "nucleus", "nuclei"


def count_sentence(count: int, nouns: tuple[str, str]) -> str:
    """Return a sentence that says how many were found. `nouns` are the singular and the plural."""
    singular, plural = nouns
    return f"Found {count or 'no'} {singular if count == 1 else plural}."


def _local_backgrounds(prepared: PreparedImage, labels: Array, count: int, covered: Array) -> Array:
    """Return the mean brightness of the pixels near each object that are not `covered`.

    The mean is NaN for an object that has no such pixel nearby.
    """
    sums = np.zeros((2, count + 1))
    for frame in frames_of(prepared):
        own = np.ascontiguousarray(frame.part_of(labels))
        near = frame.part_of(covered).astype(np.float32, order="C")
        # This comparison is true for the pixels inside the mask that have no object within the
        # halo.
        is_background = box_maximum(near, frame.steps, 2 * _HALO) < frame.block.inside
        for total, values in zip(sums, [frame.block.grey, np.ones(1, np.float32)], strict=True):
            np.multiply(is_background, values, out=near)
            box_mean(near, frame.steps, 2 * BACKGROUND_REACH)
            total += region_sums(own, count, near[None])[:, 1]
    return np.asarray(sums[0] / np.where(sums[1] > 1e-3, sums[1], np.nan))[1:]
