"""Small windows around a sample of pixels. The sample does not depend on the image's tiling."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.grid import box_shape, overlap
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import positions, sample_indices

# One thread copies at most this many patches at a time.
_MAX_PATCHES_PER_CHUNK = 1024


@dataclass(frozen=True)
class Patches:
    """N windows, each one pixel wide along any axis that the image does not have."""

    values: Array
    """(channels, z, y, x, N) float32; 0 outside the mask."""
    inside: Array
    """(z, y, x, N) bool: whether each pixel lies in the mask."""
    positions: Array
    """(4, N): the frame, z, y and x of the sampled pixels, sorted."""

    @classmethod
    def of(
        cls,
        prepared: PreparedImage,
        count: int,
        before: int | Array,
        after: int | Array,
        choose: Callable[[Block, float], Array] = sample_indices,
    ) -> Self:
        """Sample about `count` windows that reach `before` and `after` a pixel on z, y and x.

        `choose` returns the flat indices of a given fraction of a block's pixels in the mask.
        """
        extent = prepared.box[1:]
        is_long_axis = np.array(box_shape(extent)) > 1
        back = before * is_long_axis
        ahead = after * is_long_axis
        window = tuple(back + 1 + ahead)

        def gather(block: Block) -> tuple[Array, Array, Array]:
            centres = positions(block, choose(block, count / prepared.count))
            sides = zip(block.box, back.tolist(), ahead.tolist(), strict=True)
            wider = tuple(slice(side.start - low, side.stop + high) for side, low, high in sides)
            with_halo = overlap(wider, extent)
            if with_halo != block.box:
                block = prepared.block(block.frame, with_halo)
            corners = centres[1:] - np.array([[side.start] for side in block.box]) - back[:, None]
            return *_windows(block, corners, window), centres

        parts = prepared.map_blocks(gather, int(max(*back, *ahead)))
        if len(parts) == 1:
            return cls(*parts[0])
        values, inside, centres = (
            np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
        )
        order = np.lexsort(centres[::-1])
        return cls(*(each.take(order, axis=-1) for each in (values, inside, centres)))


def _windows(block: Block, corners: Array, window: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the values and the mask in the windows that begin at (3, N) corners of a block."""
    depth, height, width = block.inside.shape
    values = np.empty((len(block.values), *window, corners.shape[1]), np.float32)
    inside = np.empty(values.shape[1:], bool)
    steps = [each[..., None] for each in np.indices(window, sparse=True)]

    def gather(start: int, stop: int) -> None:
        z, y, x = (step + at for step, at in zip(steps, corners[:, start:stop], strict=True))
        within = ((z >= 0) & (z < depth)) & ((y >= 0) & (y < height)) & ((x >= 0) & (x < width))
        flat = (z * height + y) * width + x
        np.logical_and(block.inside.take(flat, mode="clip"), within, out=inside[..., start:stop])
        for channel, out in zip(block.values, values, strict=True):
            np.multiply(channel.take(flat, mode="clip"), within, out=out[..., start:stop])

    run_chunks(
        gather, corners.shape[1], min(CHUNK_PIXELS // math.prod(window), _MAX_PATCHES_PER_CHUNK)
    )
    return values, inside
