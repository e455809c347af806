"""The colour quantisation of `adaptive_slic`, and the entropy and texture measured on it."""

import numpy as np
from scipy.special import entr

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks, run_rows
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.colour import lab
from napari_segscope.superpixels.lattice import Lattice

# A colour's level is 16 L + 4 a + 4 b, with L from 0 to 15 and a and b from 0 to 3.
N_LEVELS = 265
# Texture measures are stored as int16, in which this value stands for 1.
TEXTURE_UNIT = 30_000

# These are the bin edges for L, and for a and b. The uneven ones are our reading of Liang, Wang and
# Cui (2024), and lie closest where most colours are.
_UNEVEN_EDGES = (10, 18, 25, 31, 36, 41, 46, 50, 54, 59, 64, 69, 75, 82, 90), (-20, 0, 20)
_EVEN_EDGES = np.arange(1, 16) * 100 / 16, (-64, 0, 64)
# The number of superpixels is the image's side times its entropy in bits, divided by this. The
# value gives 180 to 367 superpixels on the Berkeley images, where the paper's examples have about
# 170 and 290.
_ENTROPY_DIVISOR = 6
# The co-occurrence measures use this many grey levels.
_TEXTURE_LEVELS = 8
# The texture's window extends this many pixels to each side.
_WINDOW_REACH = 2
# Haralick's homogeneity weights a pair of pixels by the difference of their levels.
_HOMOGENEITY_WEIGHTS = 1 / (1 + np.arange(_TEXTURE_LEVELS) ** 2)


def quantise_colours(colours: Array, colour: bool, uneven: bool) -> Array:
    """Return (Z, Y, X) levels 16 L + 4 a + 4 b. Without colours, L is the mean of the channels."""
    edges = _UNEVEN_EDGES if uneven else _EVEN_EDGES
    light_edges, hue_edges = (np.array(each, np.float32) for each in edges)
    planes = colours.reshape(len(colours), -1)
    levels = np.zeros(colours[0].size, np.uint16)

    def quantise(start: int, stop: int) -> None:
        part = planes[:, start:stop]
        out = levels[start:stop]
        light = part[0] if colour else part.sum(axis=0) / np.float32(np.sqrt(len(part)))
        _add_steps(light, light_edges, 16, out)
        if colour:
            for hue in part[1:]:
                _add_steps(hue, hue_edges, 4, out)

    run_chunks(quantise, levels.size)
    return levels.reshape(colours.shape[1:])


def count_from_entropy(prepared: PreparedImage, uneven: bool) -> int:
    """Return the paper's number of superpixels for a frame, from the entropy of its levels.

    A volume gets that number to the power 3/2, so that a slice through the volume shows as many
    superpixels as a 2D image would.
    """
    counts = np.array(prepared.map_blocks(lambda block: _level_counts(block, uneven)))
    bits = entr(counts.sum(axis=0) / counts.sum()).sum() / np.log(2)
    pixels = int(counts.sum(axis=1).max())
    n_axes = 3 if min(prepared.blocks[0].inside.shape) > 1 else 2
    count = (pixels ** (1 / n_axes) * bits / _ENTROPY_DIVISOR) ** (n_axes / 2)
    return int(min(max(round(count), 1), pixels))


def _level_counts(block: Block, uneven: bool) -> Array:
    levels = quantise_colours(lab(block, snap=True), block.colour, uneven).ravel()
    is_inside = block.inside.ravel()

    def count(start: int, stop: int) -> Array:
        return np.bincount(levels[start:stop][is_inside[start:stop]], minlength=N_LEVELS)

    return np.asarray(sum(run_chunks(count, is_inside.size)))


def texture(levels: Array, inside: Array, lattice: Lattice) -> Array:
    """Return the (2, points) co-occurrence homogeneity and correlation, in `TEXTURE_UNIT`."""
    shape = lattice.inside.shape
    found = np.zeros((2, *shape), np.int16)
    coarse = (levels * _TEXTURE_LEVELS // N_LEVELS).astype(np.int8)
    pixels = coarse.reshape(-1), inside.reshape(-1), levels.shape[1], levels.shape[2]
    arrays = *pixels, lattice.corner, lattice.strides, found
    run_rows(lambda a, b: _texture(*arrays, a, b), shape, 2**13)
    return found.reshape(2, -1)


@kernel
def _add_steps(values: Array, edges: Array, step: int, levels: Array) -> None:
    """Add `step` to a pixel's level for each bin edge that its value reaches."""
    for edge in edges:
        for i in range(len(values)):
            # The margin keeps greys, whose a and b are 0 but for rounding, on one side.
            levels[i] += np.uint16(step * (values[i] >= edge - np.float32(0.06)))


@kernel
def _texture(
    levels: Array,
    inside: Array,
    height: int,
    width: int,
    corner: Array,
    strides: Array,
    out: Array,
    start: int,
    stop: int,
) -> None:
    """Write the texture around the lattice points in rows `start:stop`.

    Both measures are sums over pairs of pixels, so the co-occurrence matrix is never built.
    """
    for row in range(start, stop):
        plane = row // out.shape[2]
        line = row % out.shape[2]
        z = corner[0] + plane * strides[0]
        y = corner[1] + line * strides[1]
        top = max(y - _WINDOW_REACH, 0)
        bottom = min(y + _WINDOW_REACH + 1, height)
        for point in range(out.shape[3]):
            x = corner[2] + point * strides[2]
            if not inside[(z * height + y) * width + x]:
                continue
            left = max(x - _WINDOW_REACH, 0)
            right = min(x + _WINDOW_REACH + 1, width)
            pairs = total = squares = products = 0
            weight_sum = 0.0
            for dy, dx in (0, 1), (1, 0), (1, 1), (1, -1):
                for j in range(z * height + top, z * height + bottom - dy):
                    for i in range(left + (dx < 0), right - (dx > 0)):
                        here = np.uint64(j * width + i)
                        there = np.uint64((j + dy) * width + i + dx)
                        if inside[here] & inside[there]:
                            a = levels[here]
                            b = levels[there]
                            pairs = pairs + 1
                            total = total + a + b
                            squares = squares + a * a + b * b
                            products = products + a * b
                            weight_sum += _HOMOGENEITY_WEIGHTS[np.uint64(a - b if a > b else b - a)]
            spread = 2 * pairs * squares - total * total
            homogeneity = weight_sum / pairs if pairs else 1
            correlation = (4 * pairs * products - total * total) / spread if spread else 1
            out[0, plane, line, point] = np.rint(homogeneity * TEXTURE_UNIT)
            out[1, plane, line, point] = np.rint(correlation * TEXTURE_UNIT)
