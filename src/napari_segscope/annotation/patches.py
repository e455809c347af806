"""Superpixels of one size, and painting with them."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np
from scipy import ndimage
from scipy.sparse import csr_array

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import require_shape
from napari_segscope.core.parameters import Array

Part = tuple[int, int]
"""A superpixel, as the number of sizes that it is below the brush's size, and its label at that
size."""


class Patches:
    """Superpixels of one size, each of which can be looked up without searching the image."""

    def __init__(self, labels: Array) -> None:
        self.labels = labels
        self._boxes = ndimage.find_objects(labels)

    def __len__(self) -> int:
        return len(self._boxes)

    def pixels(self, patch: int) -> Indices:
        """Return the pixels of one superpixel."""
        box = self._boxes[patch - 1]
        inside = self.labels[box] == patch
        within = np.unravel_index(np.flatnonzero(inside), inside.shape)
        return tuple(axis + side.start for axis, side in zip(within, box, strict=True))

    def snap(self, painting: Array) -> Array:
        """Give each superpixel the label that covers most of it; a tie goes to paint over 0."""
        require_shape("painting", painting.shape, self.labels.shape)
        painted = painting != 0
        ids, columns = np.unique(painting[painted], return_inverse=True)
        if not len(ids):
            return np.zeros_like(painting)
        shape = len(self) + 1, len(ids)
        votes = csr_array((np.ones(len(columns), int), (self.labels[painted], columns)), shape)
        blank = np.bincount(self.labels[~painted], minlength=shape[0])
        wins = votes.max(axis=1).toarray().ravel() >= np.maximum(blank, 1)
        winners = np.where(wins, ids[votes.argmax(axis=1)], 0).astype(painting.dtype)
        return np.where(self.labels > 0, winners[self.labels], painting)


class Brush(Patches):
    """Superpixels that divide where they are painted with two labels.

    A mark is one touch of the brush. It fills the largest superpixel under it that holds no earlier
    mark of another label. So the first marks fill whole regions, and later corrections are as fine
    as they need to be.
    """

    def __init__(self, finest: Array, tables: Sequence[Array]) -> None:
        """The `tables` give the labels of the `finest` superpixels at each size, largest first."""
        super().__init__(tables[0][finest])
        self._finest = finest
        self._tables = tables
        self._marks: dict[int, dict[int, tuple[tuple[int, ...], int]]] = defaultdict(dict)
        """For each superpixel and each finest superpixel in it, the pixel and the label of the last
        mark."""

    def reordered(self, reorder: Callable[[Array], Array]) -> "Brush":
        """Return the brush for the same grid with its axes flipped or swapped."""
        finest = reorder(self._finest)
        return self if finest is self._finest else Brush(finest, self._tables)

    def along(
        self, line: Indices, label: int, painting: Array, done: Container[Part] = ()
    ) -> Iterator[tuple[Part, Indices]]:
        """Yield each part that a line's marks cover, with its pixels, unless it is `done`."""
        ids, firsts = np.unique(self._finest[line], return_index=True)
        for fine, first in zip(ids.tolist(), firsts.tolist(), strict=True):
            if fine:
                part = self._add_mark(fine, tuple(axis[first] for axis in line), label, painting)
                if part not in done:
                    yield part, self._pixels_of(part, int(self._tables[0][fine]))

    def _add_mark(self, fine: int, pixel: tuple[int, ...], label: int, painting: Array) -> Part:
        """Record a mark, and return the largest part under it that has no mark of another label."""
        marks = self._marks[int(self._tables[0][fine])]
        smallest = self._tables[-1]
        # A mark no longer counts if it was undone or painted over, or if it lies in the same
        # smallest superpixel as the new mark.
        conflicts = [
            other
            for other, (at, mark_label) in marks.items()
            if mark_label != label
            and painting[at] == mark_label
            and smallest[other] != smallest[fine]
        ]
        marks[fine] = pixel, label
        depth = next(
            n for n, table in enumerate(self._tables) if table[fine] not in table[conflicts]
        )
        return depth, int(self._tables[depth][fine])

    def _pixels_of(self, part: Part, patch: int) -> Indices:
        depth, chosen = part
        pixels = self.pixels(patch)
        if depth == 0:
            return pixels
        is_in_part = self._tables[depth][self._finest[pixels]] == chosen
        return tuple(axis[is_in_part] for axis in pixels)
