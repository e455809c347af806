"""An image's superpixels at every size, made once and shared by the tools.

A frame is one 2D image or one 3D volume. A series has several frames.

The constants were chosen by hand.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope import superpixels
from napari_segscope.annotation.patches import Brush, Patches
from napari_segscope.core.declare import bind
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import Grid, channels_first
from napari_segscope.core.notes import noting
from napari_segscope.core.parameters import Array, ChannelAxis
from napari_segscope.ndimage.colour import lab
from napari_segscope.ndimage.merging import Merges, merge
from napari_segscope.ndimage.region_graph import RegionGraph, region_graph
from napari_segscope.ndimage.region_sums import region_sums

# The superpixels come in this many sizes, numbered from 0 for the finest.
N_SIZES = 9
# The brush starts at this size.
DEFAULT_SIZE = 2

# The finest superpixels have about this many pixels each.
_PIXELS_PER_SUPERPIXEL = 40
# A frame gets between these numbers of the finest superpixels.
_MIN_SUPERPIXELS = 1_000
_MAX_SUPERPIXELS = 40_000
# At the largest size, a frame has this many superpixels.
_COARSEST_COUNT = 12
_INPUTS = "image", "mask", "spacing", "channel_axis", "stack_axis"
# This is added to the squared Lab distance of two regions, so that small regions merge first.
_EVENNESS = 100.0
# The cost of a merge is divided by 1 plus this times the length of the shared border.
_SMOOTHNESS = 0.1


class Mosaic:
    """Fine SLIC superpixels with their mean colours and borders, and the order they merge in.

    Parameters
    ----------
    image
        An array or a `Scan`.
    mask, spacing, channel_axis, stack_axis
        As for `superpixels.slic`.
    """

    def __init__(
        self,
        image: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        spacing: tuple[float, ...] | None = None,
        channel_axis: ChannelAxis = "auto",
        stack_axis: int | None = None,
    ) -> None:
        given: dict[str, Any] = {"mask": mask, "spacing": spacing, "stack_axis": stack_axis}
        if channel_axis != "auto":
            given["channel_axis"] = channel_axis
        bound, self.like = bind(superpixels.slic, image, **given)
        """`like` is the `Scan` that the superpixels were made on, if any."""
        image, mask, spacing, channel_axis, stack_axis = (bound[name] for name in _INPUTS)
        require_memory(8 * math.prod(np.shape(image)))
        image = np.asarray(image)
        grid = Grid.of(channels_first(image, channel_axis)[0].shape[1:], spacing, stack_axis)
        n_pixels = math.prod(grid.folded_shape[1:])
        if mask is not None:
            n_pixels = min(int(np.count_nonzero(mask)), n_pixels)
        fewest = min(_MIN_SUPERPIXELS, n_pixels // 4 + 1)
        wanted = int(np.clip(n_pixels // _PIXELS_PER_SUPERPIXEL, fewest, _MAX_SUPERPIXELS))
        layout = {"spacing": spacing, "channel_axis": channel_axis, "stack_axis": stack_axis}
        with noting():
            fine = superpixels.slic(image, wanted, mask=mask, **layout)
        if fine.prepared.has_unscanned:
            # A person may paint anywhere, and may well put the background's stroke there.
            fine = superpixels.slic(image, wanted, mask=np.ones(grid.shape, bool), **layout)
        self.labels = fine.labels
        self.count = fine.count
        """The finest superpixels have the `labels` 1 to `count`, and 0 is outside the mask."""
        blocks = fine.prepared.blocks
        frames = grid.fold(self.labels)
        parts = [np.ascontiguousarray(frames[block.frame][block.box]) for block in blocks]
        self.sums: Array = np.sum(
            [region_sums(p, self.count, lab(b)) for p, b in zip(parts, blocks, strict=True)], axis=0
        )
        """Each superpixel has a row, with its size and the sums of its colours."""
        graphs = [region_graph(part, self.count, grid.spacing) for part in parts]
        columns = zip(*((g.pairs, g.lengths, g.strengths) for g in graphs), strict=True)
        self.graph = RegionGraph(self.count, *map(np.concatenate, columns))
        self._n_frames = len(blocks)

    @cached_property
    def _merges(self) -> Merges:
        return merge(self.graph, self.sums, settings=(_EVENNESS, _SMOOTHNESS))

    def patches(self, size: int = DEFAULT_SIZE) -> Patches:
        """Return the superpixels of a size in `range(N_SIZES)`. Each is a union of smaller ones."""
        return Patches(self._table(size)[self.labels])

    def brush(self, size: int = DEFAULT_SIZE) -> Brush:
        """Return a brush that paints superpixels. Above the default size they can be divided."""
        finest = 0 if size > DEFAULT_SIZE else size
        return Brush(self.labels, [self._table(each) for each in range(size, finest - 1, -1)])

    def _table(self, size: int) -> Array:
        """Return the label at this size of each of the finest superpixels."""
        default_count = max(self.count / 2**DEFAULT_SIZE, 1)
        # The number of superpixels falls geometrically with the size, in two ranges.
        log_counts = np.log(
            [self.count, default_count, min(_COARSEST_COUNT * self._n_frames, default_count)]
        )
        count = round(math.exp(np.interp(size, [0, DEFAULT_SIZE, N_SIZES - 1], log_counts)))
        table = self._merges.cut(count)
        return table.astype(np.min_scalar_type(table.max()))
