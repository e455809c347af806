"""Smooth a field within the regions of a guide image, but not across the guide's edges."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps


def diffuse(
    field: Array, confidence: Array, guide: Array, steps: Steps, reach: float, passes: int
) -> Array:
    """Smooth a float32 (Z, Y, X) `field`, staying close to it where `confidence` is high.

    This is the random walker with a prior (Grady 2005). Values spread over a distance of about
    `reach`, but hardly between neighbours that differ by more than 1 in the (channels, Z, Y, X)
    `guide`.
    """
    _, height, width = field.shape
    plane = height * width
    size = field.size
    # These weights link each pixel to the next along z, y and x. A plane of zeros comes first, so
    # that the kernel needs no bounds checks.
    weights = np.zeros((3, size + plane), np.float32)
    for axis, step in enumerate(steps):
        jumps = np.square(np.diff(guide, axis=axis + 1)).sum(axis=0)
        before_last = (slice(None),) * axis + (slice(-1),)
        weights[axis, plane:].reshape(field.shape)[before_last] = (reach / step) ** 2 / (1 + jumps)
    confidence = np.broadcast_to(confidence, field.shape).astype(np.float32).ravel()
    total = confidence + weights[:, plane:].sum(axis=0)
    for axis_weights, stride in zip(weights, (plane, width, 1), strict=True):
        total += axis_weights[plane - stride : -stride]
    values = np.zeros((2, size + 2 * plane), np.float32)
    values[:, plane:-plane] = field.ravel()
    # Chebyshev acceleration makes the Jacobi iteration converge in far fewer passes.
    spectral_radius = float((1 - confidence / total).max())
    gain = 1.0
    prior = confidence * values[0, plane:-plane]
    inverse_total = 1 / total
    for index in range(passes):
        _jacobi_pass(
            values[index % 2],
            weights,
            prior,
            inverse_total,
            plane,
            width,
            gain,
            values[1 - index % 2],
        )
        gain = 1 / (1 - spectral_radius**2 * (gain / 4 if index else 0.5))
    return np.asarray(values[passes % 2, plane:-plane].reshape(field.shape))


@kernel
def _jacobi_pass(
    current: Array,
    weights: Array,
    prior: Array,
    inverse_total: Array,
    plane: int,
    width: int,
    gain: float,
    previous: Array,
) -> None:
    """Make one accelerated Jacobi pass from `current`, and write the result over `previous`."""
    out = previous[plane:]
    step_size = np.float32(gain)
    # These shifted views hold each pixel's earlier (0) and later (1) neighbours, and their weights.
    z0 = current
    y0 = current[plane - width :]
    x0 = current[plane - 1 :]
    z1 = current[2 * plane :]
    y1 = current[plane + width :]
    x1 = current[plane + 1 :]
    wz0 = weights[0]
    wy0 = weights[1, plane - width :]
    wx0 = weights[2, plane - 1 :]
    wz1 = weights[0, plane:]
    wy1 = weights[1, plane:]
    wx1 = weights[2, plane:]
    for i in range(len(prior)):
        behind = wz0[i] * z0[i] + wy0[i] * y0[i] + wx0[i] * x0[i]
        ahead = wz1[i] * z1[i] + wy1[i] * y1[i] + wx1[i] * x1[i]
        out[i] += step_size * ((prior[i] + behind + ahead) * inverse_total[i] - out[i])
