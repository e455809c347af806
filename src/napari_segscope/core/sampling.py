"""A random sample of pixels that is the same on every run, however the image is cut into blocks."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import LIGHT_CHUNK_PIXELS, run_rows
from napari_segscope.core.prepared_image import Block


def sample_indices(block: Block, share: float) -> Array:
    """Return the flat indices of about the fraction `share` of a block's pixels in the mask."""
    _, height, width = block.inside.shape
    corner = np.array([block.frame, *(side.start for side in block.box)], np.int64)
    rows = block.inside.reshape(-1, width)
    limit = int(min(share, 1.0) * 2**32)

    def choose(start: int, stop: int) -> Array:
        chosen = np.empty((stop - start, width), bool)
        _choose(rows, height, corner, limit, start, chosen)
        return np.asarray(np.flatnonzero(chosen) + start * width)

    return np.concatenate(run_rows(choose, block.inside.shape, 2 * LIGHT_CHUNK_PIXELS))


def positions(block: Block, indices: Array) -> Array:
    """Return the (4, n) frame, z, y and x in the whole image of a block's flat `indices`."""
    local = np.unravel_index(indices, block.inside.shape)
    space = [at + side.start for at, side in zip(local, block.box, strict=True)]
    return np.array([np.full(len(indices), block.frame), *space])


@kernel
def _choose(rows: Array, height: int, corner: Array, limit: int, start: int, out: Array) -> None:
    """Mark the pixels in the mask whose position has a 32-bit hash below `limit`.

    Three primes fold the position into one number, which multiplications and shifts then mix.
    """
    for row in range(start, start + len(out)):
        z = corner[1] + row // height
        y = corner[2] + row % height
        base = ((corner[0] * 7919 + z) * 104_729 + y) * 1_299_709 + corner[3]
        for x in range(rows.shape[1]):
            hashed = np.uint32(np.uint32(base + x) * np.uint32(0x9E3779B1))
            hashed = np.uint32(np.uint32(hashed ^ (hashed >> 15)) * np.uint32(0x85EBCA77))
            hashed = np.uint32(np.uint32(hashed ^ (hashed >> 13)) * np.uint32(0xC2B2AE3D))
            out[row - start, x] = rows[row, x] & (np.int64(hashed) < limit)
