"""Small windows around a sample of pixels, the same however the picture is cut into blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.grid import box_shape, overlap
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import positions, sample_indices


@dataclass(frozen=True)
class Patches:
    """N windows. They are one pixel wide along an axis that the picture does not have."""

    values: Array
    """(channels, z, y, x, N) float32; 0 outside the mask."""
    inside: Array
    """(z, y, x, N) bool."""
    positions: Array
    """(4, N): the frame, z, y and x of the sampled pixels, sorted."""

    @classmethod
    def of(
        cls,
        picture: PreparedImage,
        count: int,
        before: int | Array,
        after: int | Array,
        choose: Callable[[Block, float], Array] = sample_indices,
    ) -> Self:
        """Windows around about `count` pixels, reaching `before` and `after` them on z, y and x.

        `choose` gives the flat indices of a share of a block's inside pixels.
        """
        extent = picture.box[1:]
        present = np.array(box_shape(extent)) > 1
        back, ahead = before * present, after * present
        window = tuple(back + 1 + ahead)

        def gather(block: Block) -> tuple[Array, Array, Array]:
            at = positions(block, choose(block, count / picture.count))
            sides = zip(block.box, back.tolist(), ahead.tolist(), strict=True)
            grown = overlap(tuple(slice(s.start - b, s.stop + a) for s, b, a in sides), extent)
            if grown != block.box:
                block = picture.block(block.frame, grown)
            corners = at[1:].T - [side.start for side in block.box] - back
            values = np.zeros((len(block.values), *window, len(corners)), np.float32)
            inside = np.zeros(values.shape[1:], bool)
            _gather(block.values, block.inside, np.ascontiguousarray(corners), values, inside)
            return values, inside, at

        parts = picture.map_blocks(gather, int(max(*back, *ahead)))
        if len(parts) == 1:
            return cls(*parts[0])
        values, inside, at = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
        order = np.lexsort(at[::-1])
        return cls(*(each.take(order, axis=-1) for each in (values, inside, at)))


@kernel
def _gather(image: Array, mask: Array, corners: Array, values: Array, inside: Array) -> None:
    depth, height, width = mask.shape
    for n in range(len(corners)):
        for k in range(inside.shape[0]):
            for j in range(inside.shape[1]):
                for i in range(inside.shape[2]):
                    z, y, x = corners[n, 0] + k, corners[n, 1] + j, corners[n, 2] + i
                    if 0 <= z < depth and 0 <= y < height and 0 <= x < width:
                        inside[k, j, i, n] = mask[z, y, x]
                        for channel in range(len(image)):
                            values[channel, k, j, i, n] = image[channel, z, y, x]
