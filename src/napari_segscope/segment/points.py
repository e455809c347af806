"""The data that methods without a spatial term are fitted on: a histogram, or sampled pixels.

A painted class is one that the user has marked with scribbles. A level is one bin of the histogram,
and a tally is the result of `histogram`, whose first column counts the pixels of each level.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage, brightness
from napari_segscope.core.sampling import sample_indices
from napari_segscope.ndimage.histogram import (
    FINEST,
    fine_histogram,
    histogram,
    level_values,
    look_up,
    merge_fine_histograms,
)
from napari_segscope.ndimage.region_sums import region_sums

# An image with several channels is fitted on about this many pixels.
SAMPLE_SIZE = 2**15
# A histogram with no more than this many levels in use may be too coarse for its image. Chosen by
# hand.
_FEW_LEVELS = 64
# A sample with too few distinct values is drawn again, this many times as large.
_SAMPLE_GROWTH = 16


@dataclass(frozen=True)
class Points:
    """Distinct pixel values with how often each occurs."""

    values: Array
    """The (channels, N) float64 values."""
    weights: Array
    """The (N,) float64 count of each value. All counts are positive."""
    painted: Array
    """The (S, channels) mean value under the scribbles of each painted class."""
    levels: Array | None = None
    """For a histogram, the value of every level, including the empty levels."""

    @classmethod
    def of(cls, prepared: PreparedImage, n_classes: int, *, grey: bool = False) -> Self:
        """Return a grey image's histogram, or a sample of any other image.

        With `grey`, the result is the histogram of the brightness for any image.
        """
        painted = painted_means(prepared, n_classes, grey=grey)
        if grey or prepared.n_channels == 1:
            return cls.of_histogram(prepared, painted, n_classes)
        size = SAMPLE_SIZE
        # A small sample may miss a rare colour, so it grows until it has enough values.
        while True:
            values, counts = _sample(prepared, size / prepared.count)
            if len(counts) >= n_classes or size >= prepared.count:
                break
            size *= _SAMPLE_GROWTH
        require_distinct(len(counts), n_classes)
        return cls(values, counts.astype(np.float64), painted)

    @classmethod
    def of_histogram(cls, prepared: PreparedImage, painted: Array, n_classes: int) -> Self:
        """Return the histogram of the brightness or, if that is too coarse, the exact values."""
        tally = np.sum(prepared.map_blocks(lambda block: histogram(block.grey, block.inside)), 0)
        if not _is_too_coarse(prepared, tally):
            return cls.from_histogram(tally, painted, n_classes)
        values, counts = merge_fine_histograms(
            prepared.map_blocks(lambda b: fine_histogram(b.grey, b.inside))
        )
        require_distinct(len(values), n_classes)
        return cls(values[None], counts, painted)

    @classmethod
    def from_histogram(cls, tally: Array, painted: Array, n_classes: int) -> Self:
        """Return the non-empty levels of a `histogram`."""
        levels = level_values(tally)
        used = tally[:, 0] > 0
        require_distinct(int(used.sum()), n_classes)
        return cls(levels[None, used], tally[used, 0].astype(np.float64), painted, levels)

    def class_means(self, classes: Array, fallback: Array) -> tuple[Array, Array]:
        """Return each class's mean and weight. An empty class keeps its mean in `fallback`."""
        sizes = np.bincount(classes, self.weights, len(fallback))
        sums = [np.bincount(classes, self.weights * row, len(fallback)) for row in self.values]
        means = np.array(fallback, np.float64)
        np.divide(np.transpose(sums), sizes[:, None], out=means, where=sizes[:, None] > 0)
        return means, sizes


def _is_too_coarse(prepared: PreparedImage, tally: Array) -> bool:
    """Return whether different pixel values are merged in the few levels that are in use.

    This happens beside a far brighter region, such as a saturated one.
    """
    if np.count_nonzero(tally[:, 0]) > _FEW_LEVELS:
        return False
    means = level_values(tally)
    share = SAMPLE_SIZE / 8 / prepared.count

    def has_merged_values(block: Block) -> bool:
        drawn = block.values.reshape(len(block.values), -1)[:, sample_indices(block, share)]
        grey = np.ascontiguousarray(brightness(drawn, block.colour))
        return bool((np.abs(look_up(means.astype(np.float32), grey) - grey) > FINEST).any())

    return any(prepared.map_blocks(has_merged_values))


def _sample(prepared: PreparedImage, share: float) -> tuple[Array, Array]:
    """Return the distinct (channels, N) values in a fraction of the pixels, and their counts."""

    def draw(block: Block) -> Array:
        return block.values.reshape(len(block.values), -1)[:, sample_indices(block, share)]

    # Sorted, the sample does not depend on the order of the blocks.
    drawn = np.hstack(prepared.map_blocks(draw))
    drawn = drawn[:, np.lexsort(drawn)]
    starts = np.flatnonzero(np.r_[True, (drawn[:, 1:] != drawn[:, :-1]).any(axis=0)])
    counts = np.diff(starts, append=drawn.shape[1])
    return np.ascontiguousarray(drawn[:, starts], np.float64), counts


def painted_means(prepared: PreparedImage, n_classes: int, *, grey: bool = False) -> Array:
    """Return the (S, channels) mean under each id of the scribbles.

    With `grey`, the mean is that of the brightness.
    """
    n_painted = len(prepared.painted_ids)
    n_channels = 1 if grey else prepared.n_channels
    if n_painted > n_classes:
        raise SegscopeError(
            f"The scribbles hold {n_painted} classes but only {n_classes} were asked for; "
            f"raise n_classes to {n_painted} or erase some."
        )
    if not n_painted:
        return np.empty((0, n_channels))

    def measure(block: Block) -> Array:
        assert block.seeds is not None
        values = block.grey[None] if grey else block.values
        return region_sums(block.seeds, n_painted, values, block.seeds > 0)[1:]

    moments = np.sum(prepared.map_blocks(measure), axis=0)
    return np.asarray(moments[:, 1:] / np.maximum(moments[:, :1], 1))


def require_distinct(n_values: int, n_classes: int) -> None:
    """Refuse more classes than there are values to fill them."""
    if n_values == 1:
        raise SegscopeError(
            "The image is constant where it is to be segmented, so it has no classes; "
            "check the image and the mask."
        )
    if n_values < n_classes:
        raise SegscopeError(
            f"The image has only {n_values} distinct values, too few for {n_classes} classes; "
            f"ask for {n_values} or fewer."
        )
