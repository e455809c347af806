"""Derivatives, eigenvalues and interpolation, for a few rows of an image at a time.

Results are (planes, rows, width). A gradient's planes are x, y, z and a symmetric tensor's xx, yy,
xy, zz, xz, yz, so that 2D takes the first of each. Indices are unsigned where that lets a loop
vectorise.
"""

import math
from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array

f32 = np.float32
u64 = np.uint64
_TINY = f32(1e-12)
_AXES = np.array([(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)])
"""Those of each plane of a tensor."""


@kernel
def mix(values: Array, out: Array, centre: Array, weights: Array, start: int, stop: int) -> None:
    """`out = weights @ (values - centre)`, for a range of (channels, pixels) values."""
    for to in range(u64(centre.size)):
        for i in range(u64(start), u64(stop)):
            out[to, i] = 0
        for channel in range(u64(centre.size)):
            weight = weights[to, channel]
            middle = centre[channel]
            for i in range(u64(start), u64(stop if weight else start)):
                out[to, i] += weight * (values[channel, i] - middle)


@kernel
def copy_rows(pixels: Array, jumps: Array, rows: Array, out: Array) -> None:
    """Write the brightness alone of rows as `describe` takes them."""
    for n in range(u64(rows.shape[0])):
        start = _start(jumps, rows[n, 0], rows[n, 1], rows[n, 2])
        for i in range(u64(out.shape[2])):
            out[0, n, i] = pixels[start + i]


@kernel
def describe(
    pixels: Array,
    jumps: Array,
    rows: Array,
    gains: tuple[f32, ...],
    gradient: Array,
    first: int,
    out: Array,
) -> None:
    """Write brightness, the gradient's length and the Hessian's eigenvalues from row `first` on.

    The image is flat and has a rim, and `rows` are the (n, 3) pixels at which they begin. For x, y
    and perhaps z, `jumps` lead to the next pixel, and `gains` multiply the central differences.
    """
    x = u64(1)
    y = jumps[1]
    z = jumps[2]
    gx = gains[0]
    gy = gains[1]
    gz = gains[-1]
    for n in range(u64(rows.shape[0])):
        start = _start(jumps, rows[n, 0], rows[n, 1], rows[n, 2])
        to = u64(first) + n
        for i in range(u64(out.shape[2])):
            at = start + i
            dx, xx = _along(pixels[at - x], pixels[at], pixels[at + x], gx)
            dy, yy = _along(pixels[at - y], pixels[at], pixels[at + y], gy)
            xy = _mixed(pixels, at, x, y) * gx * gy
            out[0, to, i] = pixels[at]
            gradient[0, n, i] = dx
            gradient[1, n, i] = dy
            if len(gains) == 2:
                out[1, to, i] = math.sqrt(dx * dx + dy * dy)
                out[2, to, i], out[3, to, i] = _roots_2d(xx, yy, xy)
            else:
                dz, zz = _along(pixels[at - z], pixels[at], pixels[at + z], gz)
                xz = _mixed(pixels, at, x, z) * gx * gz
                yz = _mixed(pixels, at, y, z) * gy * gz
                out[1, to, i] = math.sqrt(dx * dx + dy * dy + dz * dz)
                gradient[2, n, i] = dz
                out[2, to, i], out[3, to, i], out[4, to, i] = _roots_3d(xx, yy, xy, zz, xz, yz)


@kernel
def _start(jumps: Array, z: u64, y: u64, x: u64) -> Any:
    return (z + u64(1)) * jumps[2] + (y + u64(1)) * jumps[1] + x + u64(1)


@kernel
def _along(before: f32, at: f32, after: f32, gain: f32) -> tuple[f32, f32]:
    return (after - before) * (f32(0.5) * gain), (after + before - f32(2) * at) * (gain * gain)


@inline
def _mixed(pixels: Array, at: u64, a: u64, b: u64) -> Any:
    along = pixels[at - a - b] + pixels[at + a + b]
    across = pixels[at + a - b] + pixels[at - a + b]
    return f32(0.25) * (along - across)


@kernel
def _roots_2d(xx: f32, yy: f32, xy: f32) -> tuple[f32, f32]:
    """The eigenvalues of a symmetric tensor, falling."""
    mean = f32(0.5) * (xx + yy)
    half = f32(0.5) * (xx - yy)
    radius = f32(math.sqrt(half * half + xy * xy))
    return mean + radius, mean - radius


@inline
def _roots_3d(xx: f32, yy: f32, d: f32, zz: f32, e: f32, f: f32) -> tuple[f32, f32, f32]:
    """The same, by the trigonometric roots of the characteristic cubic."""
    mean = (xx + yy + zz) * f32(1 / 3)
    a = xx - mean
    b = yy - mean
    c = zz - mean
    radius = f32(math.sqrt((a * a + b * b + c * c + f32(2) * (d * d + e * e + f * f)) * f32(1 / 6)))
    determinant = a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - b * e)
    cosine = determinant / (f32(2) * radius * radius * radius + _TINY * _TINY)
    up = radius * _trisected(cosine)
    down = radius * _trisected(-cosine)
    return mean + up, mean + down - up, mean - down


@kernel
def _trisected(cosine: f32) -> f32:
    """2 cos(arccos(cosine) / 3) to 2e-5, as a polynomial in the cosine of half the angle."""
    square = f32(0.5) + f32(0.5) * cosine
    half = f32(math.sqrt(square if square > 0 else f32(0)))
    series = f32(-0.2133481) + half * (f32(0.0772613) + half * f32(-0.0176473))
    return f32(f32(1.0000184) + half * (f32(1.1537014) + half * series))


@kernel
def sum_texture(
    gradient: Array, shape: Array, height: int, line: Array, first: int, out: Array
) -> None:
    """Fill (planes, cell rows, cells) from row `first` on with means over cells of pixels.

    `gradient` and `shape` are from `describe`, with `height` rows for each row of cells. The planes
    are how much the image curves up, how much down, and then the structure tensor divided by the
    gradient's length, which makes it proportional to contrast.
    """
    rows = u64(height)
    width = u64(shape.shape[2])
    cells = u64(out.shape[2])
    stride = width // cells
    share = f32(1 / (rows * stride))
    for n in range(u64(shape.shape[1]) // rows):
        for plane in range(out.shape[0]):
            for i in range(width):
                line[i] = 0
            for row in range(n * rows, n * rows + rows):
                if plane < 2:
                    bend = u64(2 + plane * (shape.shape[0] - 3))
                    sign = f32(1 - 2 * plane)
                    for i in range(width):
                        curve = sign * shape[bend, row, i]
                        line[i] += curve if curve > 0 else f32(0)
                else:
                    a = u64(_AXES[plane - 2, 0])
                    b = u64(_AXES[plane - 2, 1])
                    for i in range(width):
                        product = gradient[a, row, i] * gradient[b, row, i]
                        line[i] += product / (shape[1, row, i] + _TINY)
            for phase in range(stride):
                for i in range(cells):
                    so_far = out[plane, u64(first) + n, i] if phase else f32(0)
                    out[plane, u64(first) + n, i] = so_far + share * line[i * stride + phase]


@kernel
def finish_texture_2d(means: Array, out: Array) -> None:
    """Copy (planes, cells) of `sum_texture`, with its tensor's eigenvalues for the tensor."""
    for i in range(u64(out.shape[1])):
        out[0, i] = means[0, i]
        out[1, i] = means[1, i]
        out[2, i], out[3, i] = _roots_2d(means[2, i], means[3, i], means[4, i])


@kernel
def finish_texture_3d(means: Array, out: Array) -> None:
    """The same for a volume."""
    for i in range(u64(out.shape[1])):
        out[0, i] = means[0, i]
        out[1, i] = means[1, i]
        out[2, i], out[3, i], out[4, i] = _roots_3d(
            means[2, i], means[3, i], means[4, i], means[5, i], means[6, i], means[7, i]
        )


@kernel
def interpolate_rows(
    maps: Array, cells: Array, shares: Array, planes: Array, rows: Array, lines: Array, out: Array
) -> None:
    """Interpolate (planes, Z, Y, X) maps linearly, into those `planes` of `out`.

    Each of (n, 3) `rows` gives the z, y and x at which it begins, and all have the same x. `cells`
    and `shares` are from `between`. `lines` is room for two rows of pixels and one of cells.
    """
    width = u64(out.shape[2])
    left = rows[0, 2]
    for plane in range(u64(planes.size)):
        to = planes[plane]
        last_z = u64(0)
        last_upper = u64(0)
        last_lower = u64(0)
        for n in range(u64(rows.shape[0])):
            z = rows[n, 0]
            y = rows[n, 1]
            front = cells[0, 0, z]
            back = cells[0, 1, z]
            deep = shares[0, z]
            upper = u64(cells[1, 0, y])
            lower = u64(cells[1, 1, y])
            low = shares[1, y]
            for side in range(2):
                row = lower if side else upper
                if n and z == last_z and (row == last_upper or row == last_lower):  # noqa: SIM109
                    continue  # it is still in `lines`
                for i in range(u64(maps.shape[3])):
                    lines[2, i] = _blend(
                        maps[plane, front, row, i], maps[plane, back, row, i], deep
                    )
                for i in range(width):
                    near = lines[2, cells[2, 0, left + i]]
                    far = lines[2, cells[2, 1, left + i]]
                    lines[row & u64(1), i] = _blend(near, far, shares[2, left + i])
            for i in range(width):
                out[to, n, i] = _blend(lines[upper & u64(1), i], lines[lower & u64(1), i], low)
            last_z = z
            last_upper = upper
            last_lower = lower


@kernel
def interpolate_points(
    maps: Array, cells: Array, shares: Array, planes: Array, points: Array, out: Array
) -> None:
    """The same for (n, 3) single pixels."""
    for plane in range(u64(planes.size)):
        for n in range(u64(points.shape[0])):
            z = points[n, 0]
            y = points[n, 1]
            x = points[n, 2]
            total = f32(0)
            deep = shares[0, z]
            low = shares[1, y]
            right = shares[2, x]
            for side in range(2 if deep else 1):
                layer = cells[0, side, z]
                upper = cells[1, 0, y]
                lower = cells[1, 1, y]
                a = cells[2, 0, x]
                b = cells[2, 1, x]
                near = _blend(maps[plane, layer, upper, a], maps[plane, layer, upper, b], right)
                far = _blend(maps[plane, layer, lower, a], maps[plane, layer, lower, b], right)
                total = _blend(total, _blend(near, far, low), deep if side else f32(1))
            out[planes[plane], n, 0] = total


@kernel
def _blend(first: f32, second: f32, share: f32) -> f32:
    return first + share * (second - first)


def between(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Array, Array]:
    """Where the pixels along z, y and x lie among cells, whose values are at their centres.

    Returns the (3, 2, pixels) cells on either side, and the second one's (3, pixels) share.
    """
    steps = np.c_[list(strides)]
    last = np.c_[list(shape)] // np.c_[list(strides)] - 1
    places = ((np.arange(max(shape)) + 0.5) / steps - 0.5).clip(0, last)
    cells = np.stack([places, np.minimum(places + 1, last)], axis=1)
    return cells.astype(np.uint32), (places % 1).astype(f32)
