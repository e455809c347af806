"""Fitted models of classes, which can label any block of an image.

A block is a box of one 2D or 3D frame of a `PreparedImage`, with its scaled values and its mask. K
is the number of classes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.histogram import LEVELS, look_up
from napari_segscope.segment.points import Points

# A thread computes the memberships of this many pixels at a time.
_POINT_CHUNK = 2**14


class BlockModel(ABC):
    """Classes fitted once on a whole image, which can then label any block of it.

    Classes are indexed from 0, those painted in the scribbles first and in the order of their ids.
    `Segmentation` numbers them, blanks what is outside the mask and keeps the scribbles.
    """

    centres: Array
    """The (K, channels) mean of each class's pixels, on the prepared image's scale."""
    sizes: Array
    """The (K,) size of each class, in any unit."""
    halo: int = 0
    """The labels of a block depend on this many pixels around the block."""
    is_local: bool = True
    """Whether the labels depend on nothing beyond the halo, so that an image can be labelled tile
    by tile."""

    @abstractmethod
    def classify(self, block: Block) -> Array:
        """Return the (Z, Y, X) uint8 class index of each pixel."""

    def memberships(self, block: Block) -> Array:
        """Return (K, Z, Y, X) float32 memberships that sum to 1. By default they are 0 or 1."""
        return one_hot(self.classify(block), len(self.centres))

    def usual_mask(self, image: ArrayLike, channel_axis: int | str | None) -> Array | None:
        """Return the pixels to label where no mask is given; None for all."""
        return None

    def detached(self) -> Self:
        """Return the model without any pixels of the image that it was fitted on."""
        return self

    def adapted_to(self, prepared: PreparedImage) -> Self:
        """Return the same classes, laid out on the grid of another image."""
        return self


class PointModel(BlockModel):
    """A model in which a pixel's class follows from its own value alone.

    `posterior` takes (channels, N) values to (K, N) memberships. For a grey image it is called
    once, on the histogram's levels.
    """

    def __init__(self, points: Points, centres: Array, posterior: Callable[[Array], Array]) -> None:
        self.points = points
        self.posterior = posterior
        classes = posterior(points.values).argmax(axis=0)
        self.centres, self.sizes = points.class_means(classes, centres)

    @cached_property
    def _memberships_by_level(self) -> Array:
        assert self.points.levels is not None
        return self.posterior(self.points.levels.reshape(1, LEVELS))

    def classify(self, block: Block) -> Array:
        """Return each pixel's likeliest class."""
        if self.points.levels is not None:
            return look_up(self._memberships_by_level.argmax(axis=0).astype(np.uint8), block.grey)
        classes = np.empty(block.inside.shape, np.uint8)
        self._fill(classes.reshape(-1), block, most_likely_class)
        return classes

    def memberships(self, block: Block) -> Array:
        """Return the posterior at each pixel."""
        memberships = np.empty((len(self.centres), *block.inside.shape), np.float32)
        if self.points.levels is None:
            self._fill(memberships.reshape(len(memberships), -1), block, lambda each: each)
            return memberships
        grey = block.grey
        for plane, table in zip(memberships, self._memberships_by_level, strict=True):
            plane[...] = look_up(table.astype(np.float32), grey)
        return memberships

    def _fill(self, out: Array, block: Block, reduce: Callable[[Array], Array]) -> None:
        """Write `reduce` of the posterior of each pixel along the last axis of `out`."""
        values = block.values.reshape(len(block.values), -1)

        def fill(start: int, stop: int) -> None:
            out[..., start:stop] = reduce(self.posterior(values[:, start:stop].astype(np.float64)))

        run_chunks(fill, values.shape[1], _POINT_CHUNK)


def one_hot(classes: Array, n_classes: int) -> Array:
    """Return (K, ...) float32 memberships of 0 or 1."""
    return np.equal.outer(np.arange(n_classes), classes).astype(np.float32)


def most_likely_class(memberships: Array) -> Array:
    """Return the uint8 `argmax` over the first axis, ten times as fast as NumPy does."""
    rows = np.ascontiguousarray(memberships, np.float32).reshape(len(memberships), -1)
    classes = np.zeros(rows.shape[1], np.uint8)
    run_chunks(lambda a, b: _argmax(rows, a, classes[a:b]), classes.size)
    return classes.reshape(memberships.shape[1:])


@kernel
def _argmax(rows: Array, start: int, classes: Array) -> None:
    best = np.zeros(len(classes), np.float32)
    for k in range(len(rows)):
        line = rows[k, start:]
        for i in range(len(classes)):
            classes[i] = k if line[i] > best[i] else classes[i]
            best[i] = max(line[i], best[i])
