"""The kernels behind the features: derivatives, eigenvalues and interpolation.

They work on a few rows of an image at a time, and their results are (planes, rows, width). The
planes of a gradient are x, y, z, and those of a symmetric tensor are xx, yy, xy, zz, xz, yz. A 2D
image has only the first two or three. Indices are unsigned where that lets a loop vectorise.

A "cell" is a block of pixels that shares one value on a coarse grid. In `sum_texture`, `shape` is
not an array's shape: it holds the planes from `describe`, which describe the local shape.
"""

import math
from typing import Any

import numpy as np

from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array

f32 = np.float32
u64 = np.uint64
_TINY = f32(1e-12)
# These are the two axes of each plane of a tensor.
_AXES = np.array([(0, 0), (1, 1), (0, 1), (2, 2), (0, 2), (1, 2)])


@kernel
def mix(values: Array, out: Array, centre: Array, weights: Array, start: int, stop: int) -> None:
    """Compute `out = weights @ (values - centre)`, for a range of (channels, pixels) values."""
    for target in range(u64(centre.size)):
        for i in range(u64(start), u64(stop)):
            out[target, i] = 0
        for channel in range(u64(centre.size)):
            weight = weights[target, channel]
            middle = centre[channel]
            for i in range(u64(start), u64(stop if weight else start)):
                out[target, i] += weight * (values[channel, i] - middle)


@kernel
def copy_rows(pixels: Array, jumps: Array, rows: Array, out: Array) -> None:
    """Write only the brightness of some rows. The arguments are those of `describe`."""
    for n in range(u64(rows.shape[0])):
        start = _flat_index(jumps, rows[n, 0], rows[n, 1], rows[n, 2])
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
    """Write the brightness, the gradient's length and the Hessian's eigenvalues of some rows.

    `pixels` is a flattened image with a border of one pixel, and `rows` has the (n, 3) pixels at
    which the rows begin. `jumps` are the offsets to the next pixel along x, y and z, and `gains`
    scale the central differences along the axes in use. The results go into `out` from row `first`
    on, and the gradient itself goes into `gradient`.
    """
    x = u64(1)
    y = jumps[1]
    z = jumps[2]
    gx = gains[0]
    gy = gains[1]
    gz = gains[-1]
    for n in range(u64(rows.shape[0])):
        start = _flat_index(jumps, rows[n, 0], rows[n, 1], rows[n, 2])
        target = u64(first) + n
        for i in range(u64(out.shape[2])):
            at = start + i
            dx, xx = _differences(pixels[at - x], pixels[at], pixels[at + x], gx)
            dy, yy = _differences(pixels[at - y], pixels[at], pixels[at + y], gy)
            xy = _mixed_difference(pixels, at, x, y) * gx * gy
            out[0, target, i] = pixels[at]
            gradient[0, n, i] = dx
            gradient[1, n, i] = dy
            if len(gains) == 2:
                out[1, target, i] = math.sqrt(dx * dx + dy * dy)
                out[2, target, i], out[3, target, i] = _eigenvalues_2d(xx, yy, xy)
            else:
                dz, zz = _differences(pixels[at - z], pixels[at], pixels[at + z], gz)
                xz = _mixed_difference(pixels, at, x, z) * gx * gz
                yz = _mixed_difference(pixels, at, y, z) * gy * gz
                out[1, target, i] = math.sqrt(dx * dx + dy * dy + dz * dz)
                gradient[2, n, i] = dz
                out[2, target, i], out[3, target, i], out[4, target, i] = _eigenvalues_3d(
                    xx, yy, xy, zz, xz, yz
                )


@kernel
def _flat_index(jumps: Array, z: u64, y: u64, x: u64) -> Any:
    """Return the flat index of a pixel in an image with a border of one pixel."""
    return (z + u64(1)) * jumps[2] + (y + u64(1)) * jumps[1] + x + u64(1)


@kernel
def _differences(before: f32, at: f32, after: f32, gain: f32) -> tuple[f32, f32]:
    """Return the first and the second central difference at a pixel."""
    return (after - before) * (f32(0.5) * gain), (after + before - f32(2) * at) * (gain * gain)


@inline
def _mixed_difference(pixels: Array, at: u64, a: u64, b: u64) -> Any:
    """Return the mixed second difference along the two axes with the offsets `a` and `b`."""
    along = pixels[at - a - b] + pixels[at + a + b]
    across = pixels[at + a - b] + pixels[at - a + b]
    return f32(0.25) * (along - across)


@kernel
def _eigenvalues_2d(xx: f32, yy: f32, xy: f32) -> tuple[f32, f32]:
    """Return the eigenvalues of a symmetric 2 x 2 tensor, the larger first."""
    mean = f32(0.5) * (xx + yy)
    half = f32(0.5) * (xx - yy)
    radius = f32(math.sqrt(half * half + xy * xy))
    return mean + radius, mean - radius


@inline
def _eigenvalues_3d(xx: f32, yy: f32, xy: f32, zz: f32, xz: f32, yz: f32) -> tuple[f32, f32, f32]:
    """Return the eigenvalues of a symmetric 3 x 3 tensor, the largest first.

    They are the trigonometric roots of the characteristic cubic.
    """
    mean = (xx + yy + zz) * f32(1 / 3)
    a = xx - mean
    b = yy - mean
    c = zz - mean
    radius = f32(
        math.sqrt((a * a + b * b + c * c + f32(2) * (xy * xy + xz * xz + yz * yz)) * f32(1 / 6))
    )
    determinant = a * (b * c - yz * yz) - xy * (xy * c - xz * yz) + xz * (xy * yz - b * xz)
    cosine = determinant / (f32(2) * radius * radius * radius + _TINY * _TINY)
    up = radius * _trisect(cosine)
    down = radius * _trisect(-cosine)
    return mean + up, mean + down - up, mean - down


@kernel
def _trisect(cosine: f32) -> f32:
    """Return 2 cos(arccos(cosine) / 3) to 2e-5, by a polynomial in the cosine of half the angle."""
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
                    # Plane 0 takes the largest eigenvalue, and plane 1 the smallest, negated.
                    eigenvalue = u64(2 + plane * (shape.shape[0] - 3))
                    sign = f32(1 - 2 * plane)
                    for i in range(width):
                        curve = sign * shape[eigenvalue, row, i]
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
    """Copy the (planes, cells) means of `sum_texture`, with eigenvalues in place of the tensor."""
    for i in range(u64(out.shape[1])):
        out[0, i] = means[0, i]
        out[1, i] = means[1, i]
        out[2, i], out[3, i] = _eigenvalues_2d(means[2, i], means[3, i], means[4, i])


@kernel
def finish_texture_3d(means: Array, out: Array) -> None:
    """Do what `finish_texture_2d` does, for a volume."""
    for i in range(u64(out.shape[1])):
        out[0, i] = means[0, i]
        out[1, i] = means[1, i]
        out[2, i], out[3, i], out[4, i] = _eigenvalues_3d(
            means[2, i], means[3, i], means[4, i], means[5, i], means[6, i], means[7, i]
        )


@kernel
def interpolate_rows(
    maps: Array, cells: Array, shares: Array, planes: Array, rows: Array, lines: Array, out: Array
) -> None:
    """Interpolate (planes, Z, Y, X) maps linearly, into those `planes` of `out`.

    Each of (n, 3) `rows` gives the z, y and x at which it begins, and all have the same x. `cells`
    and `shares` are from `interpolation_weights`. `lines` is scratch space for two rows of pixels
    and one of cells.
    """
    width = u64(out.shape[2])
    left = rows[0, 2]
    for plane in range(u64(planes.size)):
        target = planes[plane]
        last_z = u64(0)
        last_upper = u64(0)
        last_lower = u64(0)
        for n in range(u64(rows.shape[0])):
            z = rows[n, 0]
            y = rows[n, 1]
            front = cells[0, 0, z]
            back = cells[0, 1, z]
            z_weight = shares[0, z]
            upper = u64(cells[1, 0, y])
            lower = u64(cells[1, 1, y])
            y_weight = shares[1, y]
            for side in range(2):
                row = lower if side else upper
                # A row of cells that the previous row of pixels used is still in `lines`.
                if n and z == last_z and (row == last_upper or row == last_lower):  # noqa: SIM109
                    continue
                for i in range(u64(maps.shape[3])):
                    lines[2, i] = _blend(
                        maps[plane, front, row, i], maps[plane, back, row, i], z_weight
                    )
                for i in range(width):
                    near = lines[2, cells[2, 0, left + i]]
                    far = lines[2, cells[2, 1, left + i]]
                    lines[row & u64(1), i] = _blend(near, far, shares[2, left + i])
            for i in range(width):
                out[target, n, i] = _blend(
                    lines[upper & u64(1), i], lines[lower & u64(1), i], y_weight
                )
            last_z = z
            last_upper = upper
            last_lower = lower


@kernel
def interpolate_points(
    maps: Array, cells: Array, shares: Array, planes: Array, points: Array, out: Array
) -> None:
    """Do what `interpolate_rows` does, for (n, 3) single pixels."""
    for plane in range(u64(planes.size)):
        for n in range(u64(points.shape[0])):
            z = points[n, 0]
            y = points[n, 1]
            x = points[n, 2]
            total = f32(0)
            z_weight = shares[0, z]
            y_weight = shares[1, y]
            x_weight = shares[2, x]
            for side in range(2 if z_weight else 1):
                layer = cells[0, side, z]
                upper = cells[1, 0, y]
                lower = cells[1, 1, y]
                a = cells[2, 0, x]
                b = cells[2, 1, x]
                near = _blend(maps[plane, layer, upper, a], maps[plane, layer, upper, b], x_weight)
                far = _blend(maps[plane, layer, lower, a], maps[plane, layer, lower, b], x_weight)
                total = _blend(total, _blend(near, far, y_weight), z_weight if side else f32(1))
            out[planes[plane], n, 0] = total


@kernel
def _blend(first: f32, second: f32, share: f32) -> f32:
    return first + share * (second - first)


def interpolation_weights(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Array, Array]:
    """Locate the pixels along z, y and x among cells whose values lie at their centres.

    Return the (3, 2, pixels) cells on either side of each pixel, and the (3, pixels) weight of the
    second of them.
    """
    steps = np.array(strides)[:, None]
    last = np.array(shape)[:, None] // steps - 1
    places = ((np.arange(max(shape)) + 0.5) / steps - 0.5).clip(0, last)
    cells = np.stack([places, np.minimum(places + 1, last)], axis=1)
    return cells.astype(np.uint32), (places % 1).astype(f32)
