"""Derivatives, eigenvalues and interpolation, for a few rows of an image at a time.

Results are (planes, rows, width). A gradient's planes are x, y, z and a symmetric tensor's xx, yy,
xy, zz, xz, yz, so that 2D takes the first of each. Indices are unsigned where that lets a loop
vectorise.
"""

import math

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

f32, u64 = np.float32, np.uint64
_TINY = f32(1e-12)
_AXES = np.array([(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)])
"""Those of each plane of a tensor."""


@kernel
def copy_rows(pixels: Array, starts: Array, out: Array) -> None:
    """Copy the rows that begin at `starts` in a flat image into the first plane."""
    for n in range(u64(out.shape[1])):
        start = starts[n]
        for i in range(u64(out.shape[2])):
            out[0, n, i] = pixels[start + i]


@kernel
def differentiate(
    pixels: Array, starts: Array, jumps: Array, gains: Array, gradient: Array, hessian: Array
) -> None:
    """Central differences along the rows that begin at `starts` in a flat image with a rim.

    For x, y and z, `jumps` lead to the next pixel, and `gains` multiply the differences.
    """
    count, width = u64(hessian.shape[1]), u64(hessian.shape[2])
    for plane in range(u64(hessian.shape[0])):
        first, second = u64(_AXES[plane, 0]), u64(_AXES[plane, 1])
        a, b, gain, both = jumps[first], jumps[second], gains[first], gains[first] * gains[second]
        for n in range(count):
            start = starts[n]
            if first == second:
                for i in range(width):
                    before, after = pixels[start + i - a], pixels[start + i + a]
                    bend = after + before - f32(2) * pixels[start + i]
                    gradient[first, n, i] = (after - before) * (f32(0.5) * gain)
                    hessian[plane, n, i] = bend * both
            else:
                for i in range(width):
                    along = pixels[start + i - a - b] + pixels[start + i + a + b]
                    across = pixels[start + i + a - b] + pixels[start + i - a + b]
                    hessian[plane, n, i] = (along - across) * (f32(0.25) * both)


@kernel
def magnitude(gradient: Array, out: Array) -> None:
    """The length of each of (axes, n) vectors."""
    last, depth = u64(gradient.shape[0] - 1), f32(gradient.shape[0] - 2)
    for i in range(u64(out.size)):
        x, y, z = gradient[0, i], gradient[1, i], gradient[last, i]
        out[i] = math.sqrt(x * x + y * y + depth * z * z)


def eigenvalues(tensor: Array, out: Array) -> None:
    """Those of each symmetric tensor, falling."""
    solve = _eigenvalues_2d if len(out) == 2 else _eigenvalues_3d
    solve(tensor.reshape(len(tensor), -1), out.reshape(len(out), -1))


@kernel
def _eigenvalues_2d(tensor: Array, out: Array) -> None:
    for i in range(u64(out.shape[1])):
        xx, yy, xy = tensor[0, i], tensor[1, i], tensor[2, i]
        mean, half = f32(0.5) * (xx + yy), f32(0.5) * (xx - yy)
        radius = math.sqrt(half * half + xy * xy)
        out[0, i], out[1, i] = mean + radius, mean - radius


@kernel
def _eigenvalues_3d(tensor: Array, out: Array) -> None:
    """By the trigonometric roots of the characteristic cubic."""
    for i in range(u64(out.shape[1])):
        mean = (tensor[0, i] + tensor[1, i] + tensor[3, i]) * f32(1 / 3)
        a, b, c = tensor[0, i] - mean, tensor[1, i] - mean, tensor[3, i] - mean
        d, e, f = tensor[2, i], tensor[4, i], tensor[5, i]
        radius = math.sqrt((a * a + b * b + c * c + f32(2) * (d * d + e * e + f * f)) * f32(1 / 6))
        determinant = a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - b * e)
        cosine = determinant / (f32(2) * radius * radius * radius + _TINY * _TINY)
        up, down = radius * _trisected(cosine), radius * _trisected(-cosine)
        out[0, i], out[1, i], out[2, i] = mean + up, mean + down - up, mean - down


@kernel
def _trisected(cosine: f32) -> f32:
    """2 cos(arccos(cosine) / 3) to 2e-5, as a polynomial in the cosine of half the angle."""
    square = f32(0.5) + f32(0.5) * cosine
    half = f32(math.sqrt(square if square > 0 else f32(0)))
    series = f32(-0.2133481) + half * (f32(0.0772613) + half * f32(-0.0176473))
    return f32(f32(1.0000184) + half * (f32(1.1537014) + half * series))


@kernel
def sum_texture(gradient: Array, shape: Array, line: Array, first: int, out: Array) -> None:
    """Fill (planes, cell rows, cells) from row `first` on with means over cells of pixels.

    `gradient` and `shape`, its length and the Hessian's eigenvalues, are (planes, cell rows, rows
    of a cell, width). The planes are how much the image curves up, how much down, and then the
    structure tensor divided by the gradient's length, which makes it proportional to contrast.
    """
    height, width, cells = u64(shape.shape[2]), u64(shape.shape[3]), u64(out.shape[2])
    stride = width // cells
    share = f32(1 / (height * stride))
    for n in range(u64(shape.shape[1])):
        for plane in range(out.shape[0]):
            for i in range(width):
                line[i] = 0
            for row in range(height):
                if plane < 2:
                    bend, sign = u64(1 + plane * (shape.shape[0] - 2)), f32(1 - 2 * plane)
                    for i in range(width):
                        curve = sign * shape[bend, n, row, i]
                        line[i] += curve if curve > 0 else f32(0)
                else:
                    a, b = u64(_AXES[plane - 2, 0]), u64(_AXES[plane - 2, 1])
                    for i in range(width):
                        product = gradient[a, n, row, i] * gradient[b, n, row, i]
                        line[i] += product / (shape[0, n, row, i] + _TINY)
            for phase in range(stride):
                for i in range(cells):
                    so_far = out[plane, u64(first) + n, i] if phase else f32(0)
                    out[plane, u64(first) + n, i] = so_far + share * line[i * stride + phase]


@kernel
def interpolate_rows(
    maps: Array, rows: Array, columns: Array, lines: Array, planes: Array, out: Array
) -> None:
    """Interpolate (planes, Z, Y, X) maps linearly, into those `planes` of `out`.

    `rows` holds the `BETWEEN` of each row's z and y, and `columns` that of each x. `lines` is room
    for two rows of pixels and one of cells.
    """
    width = u64(columns.size)
    for plane in range(u64(planes.size)):
        to = planes[plane]
        for n in range(u64(rows.shape[0])):
            z, y, last = rows[n, 0], rows[n, 1], rows[n - u64(n > 0), 1]
            goes_on = n > 0 and z.pixel == rows[n - u64(1), 0].pixel
            for side in range(2):
                row = y.after if side else y.before
                if goes_on and (row == last.before or row == last.after):  # it is still in `lines`
                    continue
                for i in range(u64(maps.shape[3])):
                    front = maps[plane, z.before, row, i]
                    lines[2, i] = front + z.share * (maps[plane, z.after, row, i] - front)
                for i in range(width):
                    x = columns[i]
                    left = lines[2, x.before]
                    lines[row & u64(1), i] = left + x.share * (lines[2, x.after] - left)
            upper, lower, share = y.before & u64(1), y.after & u64(1), y.share
            for i in range(width):
                out[to, n, i] = lines[upper, i] + share * (lines[lower, i] - lines[upper, i])


@kernel
def interpolate_points(maps: Array, points: Array, planes: Array, out: Array) -> None:
    """The same for single pixels, of which `points` holds the `BETWEEN` of z, y and x."""
    for plane in range(u64(planes.size)):
        for n in range(u64(points.shape[0])):
            z, y, x, total = points[n, 0], points[n, 1], points[n, 2], f32(0)
            for corner in range(4 if z.share else 2):
                deep, low = z.after if corner & 2 else z.before, y.after if corner & 1 else y.before
                weight = z.share if corner & 2 else f32(1) - z.share
                weight *= y.share if corner & 1 else f32(1) - y.share
                left = maps[plane, deep, low, x.before]
                total += weight * (left + x.share * (maps[plane, deep, low, x.after] - left))
            out[planes[plane], n, 0] = total


BETWEEN = np.dtype([("pixel", "u4"), ("before", "u4"), ("after", "u4"), ("share", "f4")])
"""The cells on either side of a pixel along one axis, and the second one's share."""


def between(cells: int, stride: int) -> Array:
    """The `BETWEEN` of each pixel of a line of cells, whose values lie at their centres."""
    pixels = np.arange(cells * stride)
    places = ((pixels + 0.5) / stride - 0.5).clip(0, cells - 1)
    found = np.empty(len(pixels), BETWEEN)
    found["pixel"], found["before"], found["share"] = pixels, places, places % 1
    found["after"] = np.minimum(found["before"] + 1, cells - 1)
    return found
