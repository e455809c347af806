"""Several annotators' labels of one image, reduced to the distinct ways in which they vote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import Contingency, renumber


@dataclass(frozen=True, eq=False)
class Votes:
    """The distinct patterns in an image.

    A pattern is the ids that the annotators gave one pixel. Millions of pixels share a few
    patterns, so every score and every consensus is worked out on the patterns, and only then
    painted back.
    """

    ids: Array
    """A row for each pattern, and a column for each annotator."""
    counts: Array
    """How many pixels have each pattern."""
    marked: Array
    """True on the pixels that any annotator gave an id other than 0."""
    pattern_of_pixel: Array
    """For each marked pixel, its row in `ids`."""

    @classmethod
    def of(cls, annotations: Sequence[Array], inside: Array | None = None) -> Self:
        """Count the patterns of integer arrays of one shape, where `inside` is true."""
        marked = np.zeros(annotations[0].shape, bool)
        for labels in annotations:
            marked |= labels != 0
        if inside is not None:
            marked &= inside
        n_marked = np.count_nonzero(marked)
        n_counted = marked.size if inside is None else np.count_nonzero(inside)

        pattern_of_pixel = np.zeros(n_marked, np.int64)
        ids = np.zeros((0, len(annotations)), np.int64)
        counts = np.zeros(0, np.int64)
        if n_marked:
            # All marked pixels start in one pattern. Each annotator then splits the patterns
            # further.
            ids = np.zeros((1, 0), np.int64)
            for number, labels in enumerate(annotations):
                progress.report("Counting the votes", number / len(annotations))
                table, pattern_of_pixel = _split_patterns(pattern_of_pixel, labels[marked])
                ids = np.column_stack([ids[table.rows], table.cell_ids[1]])
                counts = table.counts
        # The pixels that nobody marked form one more pattern, of all zeros.
        if n_counted > n_marked:
            ids = np.vstack([ids, np.zeros(len(annotations), np.int64)])
            counts = np.append(counts, n_counted - n_marked)
        return cls(ids, counts, marked, pattern_of_pixel)

    @property
    def n_annotators(self) -> int:
        """How many people voted."""
        return int(self.ids.shape[1])

    def overlaps(self, first: int, second: int) -> Contingency:
        """Count the pixels that each id of one annotator shares with each id of another."""
        return Contingency.from_cells(self.ids[:, first], self.ids[:, second], self.counts)

    def painted(self, values: Array) -> Array:
        """Return an image with the value of each pixel's pattern. Unmarked pixels are 0."""
        low = int(values.min())
        dtype = np.min_scalar_type(int(values.max())) if low >= 0 else np.dtype(np.int64)
        image = np.zeros(self.marked.shape, dtype)
        image[self.marked] = values.astype(dtype)[self.pattern_of_pixel]
        return image


def _split_patterns(pattern_of_pixel: Array, labels: Array) -> tuple[Contingency, Array]:
    """Return the table of patterns against one more annotator's ids, and each pixel's cell."""
    table = Contingency.of(pattern_of_pixel, labels)
    n_columns = len(table.column_ids)
    column_of_pixel = renumber(labels, table.column_ids, np.arange(n_columns))
    cell_keys = table.rows.astype(np.int64) * n_columns + table.columns
    pixel_keys = pattern_of_pixel * n_columns + column_of_pixel
    return table, renumber(pixel_keys, cell_keys, np.arange(len(cell_keys)))
