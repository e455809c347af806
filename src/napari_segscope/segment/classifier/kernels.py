"""Derivatives, eigenvalues and interpolation, for a few rows of an image at a time.

`rows` is (n, 2): the z and y of each row. Results are (planes, n * width). A gradient's planes are
x, y, z and a symmetric tensor's xx, yy, xy, zz, xz, yz, so that 2D takes the first of each.
"""

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array

f32 = np.float32
_TINY = f32(1e-12)


@kernel
def differentiate(
    padded: Array, rows: Array, left: int, gains: Array, gradient: Array, hessian: Array
) -> None:
    """Central differences of an image with a rim of one pixel, times a gain for z, y and x."""
    width, is_volume = gradient.shape[1] // len(rows), len(gradient) == 3
    gain_z, gain_y, gain_x = gains[0], gains[1], gains[2]
    for n in range(len(rows)):
        z, y, at = rows[n, 0] + is_volume, rows[n, 1] + 1, n * width
        here, above, below = padded[z, y, left:], padded[z, y - 1, left:], padded[z, y + 1, left:]
        _along(here, here[1:], here[2:], gain_x, gradient[0, at : at + width], hessian[0, at:])
        _along(
            above[1:], here[1:], below[1:], gain_y, gradient[1, at : at + width], hessian[1, at:]
        )
        _mixed(above, above[2:], below, below[2:], gain_y * gain_x, hessian[2, at : at + width])
        if is_volume:
            front, back = padded[z - 1, y, left:], padded[z + 1, y, left:]
            slope = gradient[2, at : at + width]
            _along(front[1:], here[1:], back[1:], gain_z, slope, hessian[3, at:])
            _mixed(front, front[2:], back, back[2:], gain_z * gain_x, hessian[4, at : at + width])
            _mixed(
                padded[z - 1, y - 1, left + 1 :],
                padded[z - 1, y + 1, left + 1 :],
                padded[z + 1, y - 1, left + 1 :],
                padded[z + 1, y + 1, left + 1 :],
                gain_z * gain_y,
                hessian[5, at : at + width],
            )


@kernel
def _along(before: Array, at: Array, after: Array, gain: f32, first: Array, second: Array) -> None:
    for i in range(len(first)):
        first[i] = (after[i] - before[i]) * (f32(0.5) * gain)
        second[i] = (after[i] + before[i] - f32(2) * at[i]) * (gain * gain)


@kernel
def _mixed(low: Array, across: Array, down: Array, high: Array, gain: f32, out: Array) -> None:
    for i in range(len(out)):
        out[i] = (low[i] + high[i] - across[i] - down[i]) * (f32(0.25) * gain)


@kernel
def magnitude(gradient: Array, out: Array) -> None:
    """The length of each vector."""
    x, y, z, depth = gradient[0], gradient[1], gradient[-1], f32(len(gradient) == 3)
    for i in range(len(out)):
        out[i] = np.sqrt(x[i] * x[i] + y[i] * y[i] + depth * z[i] * z[i])


@kernel
def eigenvalues(tensor: Array, out: Array) -> None:
    """Those of each symmetric tensor, falling."""
    xx, yy, xy, most, least = tensor[0], tensor[1], tensor[2], out[0], out[-1]
    if len(out) == 2:
        for i in range(len(most)):
            mean, half = f32(0.5) * (xx[i] + yy[i]), f32(0.5) * (xx[i] - yy[i])
            radius = np.sqrt(half * half + xy[i] * xy[i])
            most[i], least[i] = mean + radius, mean - radius
        return
    zz, xz, yz, middle = tensor[3], tensor[4], tensor[5], out[1]
    for i in range(len(most)):  # the trigonometric roots of the characteristic cubic
        mean = (xx[i] + yy[i] + zz[i]) * f32(1 / 3)
        a, b, c, d, e, f = xx[i] - mean, yy[i] - mean, zz[i] - mean, xy[i], xz[i], yz[i]
        radius = np.sqrt((a * a + b * b + c * c + f32(2) * (d * d + e * e + f * f)) * f32(1 / 6))
        determinant = a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - b * e)
        cosine = determinant / (f32(2) * radius * radius * radius + _TINY * _TINY)
        up, down = radius * _trisected(cosine), radius * _trisected(-cosine)
        most[i], middle[i], least[i] = mean + up, mean + down - up, mean - down


@inline
def _trisected(cosine: f32) -> f32:
    """2 cos(arccos(cosine) / 3) to 2e-5, as a polynomial in the cosine of half the angle."""
    half = np.sqrt(max(f32(0.5) + f32(0.5) * cosine, f32(0)))
    series = f32(-0.2133481) + half * (f32(0.0772613) + half * f32(-0.0176473))
    return f32(f32(1.0000184) + half * (f32(1.1537014) + half * series))


@kernel
def sum_texture(
    gradient: Array, steepness: Array, curvatures: Array, height: int, stride: int, out: Array
) -> None:
    """Fill (planes, cell rows, cells) with sums over cells of `height` rows by `stride` pixels.

    The planes are how much the image curves up, how much down, and then the structure tensor
    divided by the gradient's length, which like the other two is proportional to contrast.
    """
    width = out.shape[2] * stride
    line = np.empty(width, f32)
    for plane in range(len(out)):
        first, second = (0, 1, 0, 2, 0, 1)[plane - 2], (0, 1, 1, 2, 2, 2)[plane - 2]
        for cell_row in range(out.shape[1]):
            for i in range(width):
                line[i] = 0
            for row in range(cell_row * height, (cell_row + 1) * height):
                at = row * width
                if plane < 2:
                    bend, sign = curvatures[-plane, at:], f32(1 - 2 * plane)
                    for i in range(width):
                        line[i] += max(sign * bend[i], f32(0))
                else:
                    one, other, length = gradient[first, at:], gradient[second, at:], steepness[at:]
                    for i in range(width):
                        line[i] += one[i] * other[i] / (length[i] + _TINY)
            cells = out[plane, cell_row]
            for i in range(len(cells)):
                cells[i] = line[np.uint64(i * stride)]
            for phase in range(1, stride):
                for i in range(len(cells)):
                    cells[i] += line[np.uint64(i * stride + phase)]


@kernel
def interpolate(maps: Array, strides: Array, rows: Array, left: int, out: Array) -> None:
    """Linear interpolation in (planes, Z, Y, X) maps, whose values lie at the centres of cells."""
    width = out.shape[1] // len(rows)
    lefts, rights, shares = (
        np.empty(width, np.uint32),
        np.empty(width, np.uint32),
        np.empty(width, f32),
    )
    for i in range(width):
        lefts[i], rights[i], shares[i] = _between(left + i, strides[2], maps.shape[3])
    blend, lines = np.empty(maps.shape[3], f32), np.empty((2, width), f32)
    for plane in range(len(maps)):
        held = np.full(2, -1)  # which rows of cells `lines` hold; neighbouring rows share them
        for n in range(len(rows)):
            front, back, deep = _between(rows[n, 0], strides[0], maps.shape[1])
            above, below, low = _between(rows[n, 1], strides[1], maps.shape[2])
            for y in (above, below):
                key = rows[n, 0] * maps.shape[2] + y
                if held[y % 2] != key:
                    held[y % 2], line = key, lines[y % 2]
                    _blend(maps[plane, front, y], maps[plane, back, y], deep, blend)
                    for i in range(width):
                        line[i] = blend[lefts[i]] + shares[i] * (blend[rights[i]] - blend[lefts[i]])
            _blend(lines[above % 2], lines[below % 2], low, out[plane, n * width : (n + 1) * width])


@kernel
def _between(pixel: int, stride: int, count: int) -> tuple[int, int, f32]:
    """The cells on either side of a pixel, and the second one's share."""
    place = min(max((pixel + 0.5) / stride - 0.5, 0.0), count - 1.0)
    return int(place), min(int(place) + 1, count - 1), f32(place - int(place))


@kernel
def _blend(first: Array, second: Array, share: f32, out: Array) -> None:
    for i in range(len(out)):
        out[i] = first[i] + share * (second[i] - first[i])
