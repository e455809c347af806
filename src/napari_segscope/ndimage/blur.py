"""The Gaussian blur and the box mean. Edges are mirrored."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps, along, load_strip, store_strip, widths
from napari_segscope.ndimage.windows import RUN

_TRUNCATE = 3.0  # in standard deviations


def gaussian_blur(values: Array, steps: Steps, sigma: float) -> Array:
    """Blur the last axes, one for each of `steps`, in place. Values are float32 or float64."""
    for axis, step in enumerate(steps, values.ndim - len(steps)):
        if reach := int(_TRUNCATE * sigma / step + 0.5):
            bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / sigma) ** 2)
            along(values, axis, _correlate, (bell / bell.sum()).astype(values.dtype), reach=reach)
    return values


def masked_blur(values: Array, inside: Array, steps: Steps, sigma: float) -> Array:
    """A float32 Gaussian blur of (channels, Z, Y, X) values to which only the mask contributes."""
    if inside.all():
        return gaussian_blur(np.array(values, np.float32, order="C"), steps, sigma)
    blurred = gaussian_blur(np.multiply(values, inside, dtype=np.float32, order="C"), steps, sigma)
    blurred /= gaussian_blur(inside.astype(np.float32, order="C"), steps, sigma) + np.float32(1e-9)
    return blurred


def box_mean(values: Array, steps: Steps, width: float) -> Array:
    """The mean of a box around each pixel, in place."""
    for axis, size in widths(values.shape, steps, width):
        along(values, axis, _average, size, reach=size // 2)
    return values


@kernel
def _correlate(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, weights: Array
) -> None:
    """A weighted sum, with an odd number of symmetric weights."""
    reach = len(weights) // 2
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        size = lines.shape[1] * lanes
        for low in range(0, size, 4 * RUN):
            out, line = scratch[1, low : min(low + 4 * RUN, size)], scratch[0, low:]
            middle, weight = line[reach * lanes :], weights[reach]
            for i in range(len(out)):
                out[i] = weight * middle[i]
            for k in range(reach):
                behind, ahead = line[k * lanes :], line[(2 * reach - k) * lanes :]
                weight = weights[k]
                for i in range(len(out)):
                    out[i] += weight * (behind[i] + ahead[i])
        store_strip(lines, strip, sources, scratch[1])


@kernel
def _average(
    lines: Array, start: int, stop: int, sources: Array, scratch: Array, size: int
) -> None:
    """The mean of each `size` pixels, from a running sum."""
    line, out, totals = scratch[0], scratch[1], np.empty(scratch.shape[1] // len(sources))
    for strip in range(start, stop):
        lanes = load_strip(lines, strip, sources, scratch)
        if lanes == 1:
            total, ahead = 0.0, line[size - 1 :]
            for i in range(size - 1):
                total += line[i]
            for i in range(lines.shape[1]):
                out[i] = (total + ahead[i]) / size
                total += np.float64(ahead[i]) - line[i]
        else:
            for i in range(lanes):
                totals[i] = 0
            for row in range(size - 1):
                ahead = line[row * lanes :]
                for i in range(lanes):
                    totals[i] += ahead[i]
            for row in range(lines.shape[1]):
                behind, means = line[row * lanes :], out[row * lanes :]
                ahead = behind[(size - 1) * lanes :]
                for i in range(lanes):
                    means[i] = (totals[i] + ahead[i]) / size
                    totals[i] += np.float64(ahead[i]) - behind[i]
        store_strip(lines, strip, sources, out)
