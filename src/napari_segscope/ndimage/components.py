"""The connected components and the holes of labels on a background, found from their runs.

A run is a stretch of equal labels along x. Only the runs are stored, so after one pass over the
pixels the time depends on the number of runs. A union-find forest joins the runs that touch. The
runs are placed in a padded image, which has one more column, row and plane. A neighbouring row then
lies at a fixed offset in flat indices, and no offset leads from one edge of the image to the
opposite edge.

For labels that cover the whole image, such as superpixels, see `connectivity`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.ndimage.connectivity import number_trees, root_of
from napari_segscope.ndimage.label_runs import LabelRuns, encode_runs

# The earlier rows that can touch a row lie this far back along z and y.
_EARLIER_ROWS = (0, 1), (1, -1), (1, 0), (1, 1)


@dataclass(frozen=True, eq=False)
class Components:
    """Sets of pixels of a (Z, Y, X) image, numbered from 1 and stored as runs along x."""

    shape: tuple[int, ...]
    starts: Array
    """The flat index of each run's first pixel."""
    lengths: Array
    run_components: Array
    """The number of each run's component."""
    sizes: Array
    """Each component's number of pixels. Entry 0 is unused, and is 0."""
    labels: Array
    """The label that each component belongs to. Entry 0 is unused, and is 0."""

    @classmethod
    def of(cls, labels: Array, connectivity: int = 3) -> Self:
        """Find the connected components of each label other than 0, in raster order.

        Neighbours differ along at most `connectivity` axes, as in `skimage.measure.label`.
        """
        starts, lengths, run_labels = encode_runs(labels)
        padded_starts = _to_padded(starts, labels.shape)
        numbers, count = _number_runs(
            padded_starts, padded_starts + lengths, run_labels, labels.shape, connectivity
        )
        return cls._from_runs(labels.shape, starts, lengths, run_labels, numbers, count)

    @classmethod
    def holes_of(cls, runs: LabelRuns) -> Self:
        """Find the holes of each label: the face-connected sets of other pixels that it encloses.

        A hole includes any other labels in it, so the holes of different labels may overlap.
        """
        depth, height, width = runs.shape
        # Each label gets a padded image of its own, and those are laid end to end. The gaps
        # between consecutive runs are then the runs of everything but the label.
        padded_size = (depth + 1) * (height + 1) * (width + 1)
        label_offsets = runs.per_run(np.arange(len(runs.ids)) * padded_size)
        run_starts = _to_padded(runs.starts, runs.shape) + label_offsets
        gap_starts = np.append(-padded_size, run_starts + runs.lengths)
        gap_stops = np.append(run_starts, (len(runs.ids) + 1) * padded_size)
        same_label = np.zeros(len(gap_starts), np.int64)
        gaps, count = _number_runs(gap_starts, gap_stops, same_label, runs.shape, connectivity=1)

        # A gap that reaches past the end of its row contains padding, and so lies outside.
        leaves_its_row = gap_starts // (width + 1) != gap_stops // (width + 1)
        is_hole = np.ones(count + 1, bool)
        is_hole[0] = False
        is_hole[gaps[leaves_its_row]] = False
        in_holes = np.flatnonzero(is_hole[gaps])
        runs_before = in_holes - 1
        return cls._from_runs(
            runs.shape,
            starts=runs.starts[runs_before] + runs.lengths[runs_before],
            lengths=gap_stops[in_holes] - gap_starts[in_holes],
            run_labels=runs.per_run(runs.ids)[runs_before],
            numbers=np.cumsum(is_hole)[gaps[in_holes]],
            count=int(is_hole.sum()),
        )

    @classmethod
    def _from_runs(
        cls,
        shape: tuple[int, ...],
        starts: Array,
        lengths: Array,
        run_labels: Array,
        numbers: Array,
        count: int,
    ) -> Self:
        sizes = np.bincount(numbers, lengths, count + 1).astype(np.int64)
        labels = np.zeros(count + 1, run_labels.dtype)
        labels[numbers] = run_labels
        return cls(shape, starts, lengths, numbers, sizes, labels)

    def numbered(self) -> Array:
        """Return an int32 image of each pixel's component, with 0 elsewhere."""
        image = np.zeros(self.shape, np.int32)
        _paint(image, self.starts, self.lengths, self.run_components, overwrite=True)
        return image

    def clear(self, image: Array, is_cleared: Array) -> None:
        """Set the pixels of component n to 0 in `image`, for each n with `is_cleared[n]` true."""
        runs = np.flatnonzero(is_cleared[self.run_components])
        _paint(image, self.starts[runs], self.lengths[runs], np.zeros_like(runs), overwrite=True)

    def fill(self, image: Array, is_filled: Array, ranks: Array) -> None:
        """Give each component's label to its pixels that are 0 in `image`, where `is_filled`.

        Where components overlap, the one with the lowest of the `ranks` comes first.
        """
        runs = np.flatnonzero(is_filled[self.run_components])
        runs = runs[np.argsort(ranks[self.run_components[runs]], kind="stable")]
        values = self.labels[self.run_components[runs]]
        _paint(image, self.starts[runs], self.lengths[runs], values, overwrite=False)


def pieces_and_sizes(labels: Array, connectivity: int = 3) -> tuple[Array, Array]:
    """Return `Components.numbered` and `Components.sizes` for (Z, Y, X) labels."""
    components = Components.of(labels, connectivity)
    return components.numbered(), components.sizes


def _to_padded(indices: Array, shape: tuple[int, ...]) -> Array:
    """Convert flat indices in an image to flat indices in the padded image."""
    _, height, width = shape
    rows = indices // width
    planes = rows // height
    return np.asarray(indices + rows + planes * (width + 1))


def _number_runs(
    starts: Array, stops: Array, labels: Array, shape: tuple[int, ...], connectivity: int
) -> tuple[Array, int]:
    """Return the component of each sorted run of the padded image, and the number of components."""
    depth, height, width = shape
    neighbours = []
    for dz, dy in _EARLIER_ROWS:
        n_axes = abs(dz) + abs(dy)
        if n_axes <= connectivity and abs(dz) < depth and abs(dy) < height:
            offset = (dz * (height + 1) + dy) * (width + 1)
            # If one more axis may differ, runs also touch diagonally along x.
            diagonal = 1 if n_axes < connectivity else 0
            neighbours.append((offset, diagonal))
    labels = labels.astype(np.int64, copy=False)
    # Run i is node i + 1, because `number_trees` keeps node 0 for the background.
    parents = np.arange(len(starts) + 1, dtype=np.uint32)

    def join(first: int, last: int) -> None:
        for offset, diagonal in neighbours:
            earliest = int(stops.searchsorted(starts[first] - offset - diagonal))
            _join_runs(starts, stops, labels, offset, diagonal, earliest, first, last, parents)

    run_chunks(join, len(starts), CHUNK_PIXELS, most_threads=1)
    count = number_trees(parents)
    return parents[1:], count


@kernel
def _join_runs(
    starts: Array,
    stops: Array,
    labels: Array,
    offset: int,
    diagonal: int,
    earliest: int,
    first: int,
    last: int,
    parents: Array,
) -> None:
    """Unite the runs `first:last` with the runs of equal label that lie `offset` before them.

    The search begins at run `earliest`, and moves on with the runs since those are sorted.
    """
    for run in range(first, last):
        low = starts[run] - offset - diagonal
        high = stops[run] - offset + diagonal
        while earliest < run and stops[earliest] <= low:
            earliest += 1
        other = earliest
        while other < run and starts[other] < high:
            if labels[other] == labels[run]:
                a = root_of(parents, np.uint32(run + 1))
                b = root_of(parents, np.uint32(other + 1))
                parents[max(a, b)] = min(a, b)
            other += 1


def _paint(image: Array, starts: Array, lengths: Array, values: Array, *, overwrite: bool) -> None:
    """Write each run's value to a (Z, Y, X) image. Unless `overwrite`, only zeros are replaced."""
    values = values.astype(np.int64)

    def paint(first: int, last: int) -> None:
        _paint_runs(image, starts[first:last], lengths[first:last], values[first:last], overwrite)

    # Without `overwrite` the order of the runs matters, so one thread paints them all.
    run_chunks(paint, len(starts), CHUNK_PIXELS // 8, most_threads=None if overwrite else 1)


@kernel
def _paint_runs(
    image: Array, starts: Array, lengths: Array, values: Array, overwrite: bool
) -> None:
    _, height, width = image.shape
    for run in range(len(starts)):
        row, left = divmod(starts[run], width)
        z, y = divmod(row, height)
        for x in range(left, left + lengths[run]):
            if overwrite or image[z, y, x] == 0:
                image[z, y, x] = values[run]
