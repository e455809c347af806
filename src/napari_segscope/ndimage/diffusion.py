"""Smoothing a field within the regions of an image, and not across its edges."""

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.separable import Steps


def diffuse(
    field: Array, trust: Array, guide: Array, steps: Steps, reach: float, passes: int
) -> Array:
    """Smooth float32 (Z, Y, X) values that stay near `field`, as far as it has `trust`.

    It is the random walker with a prior (Grady 2005). Values spread over about `reach`, and hardly
    between neighbours that differ by more than 1 in the (channels, Z, Y, X) `guide`.
    """
    _, height, width = field.shape
    plane = height * width
    size = field.size
    ties = np.zeros((3, size + plane), np.float32)  # to the next pixel, after a margin of zeros
    for axis, step in enumerate(steps):
        jumps = np.square(np.diff(guide, axis=axis + 1)).sum(axis=0)
        before_last = (slice(None),) * axis + (slice(-1),)
        ties[axis, plane:].reshape(field.shape)[before_last] = (reach / step) ** 2 / (1 + jumps)
    trust = np.broadcast_to(trust, field.shape).astype(np.float32).ravel()
    total = trust + ties[:, plane:].sum(axis=0)
    for tie, stride in zip(ties, (plane, width, 1), strict=True):
        total += tie[plane - stride : -stride]
    values = np.zeros((2, size + 2 * plane), np.float32)
    values[:, plane:-plane] = field.ravel()
    # Chebyshev's weights make each Jacobi pass count for many.
    radius = float((1 - trust / total).max())
    gain = 1.0
    pull = trust * values[0, plane:-plane]
    share = 1 / total
    for index in range(passes):
        _relax(values[index % 2], ties, pull, share, plane, width, gain, values[1 - index % 2])
        gain = 1 / (1 - radius**2 * (gain / 4 if index else 0.5))
    return np.asarray(values[passes % 2, plane:-plane].reshape(field.shape))


@kernel
def _relax(
    now: Array,
    ties: Array,
    pull: Array,
    share: Array,
    plane: int,
    width: int,
    gain: float,
    earlier: Array,
) -> None:
    """One pass, whose outcome replaces the values from the pass before `now`."""
    out = earlier[plane:]
    weight = np.float32(gain)
    z0 = now
    y0 = now[plane - width :]
    x0 = now[plane - 1 :]
    z1 = now[2 * plane :]
    y1 = now[plane + width :]
    x1 = now[plane + 1 :]
    a0 = ties[0]
    b0 = ties[1, plane - width :]
    c0 = ties[2, plane - 1 :]
    a1 = ties[0, plane:]
    b1 = ties[1, plane:]
    c1 = ties[2, plane:]
    for i in range(len(pull)):
        behind = a0[i] * z0[i] + b0[i] * y0[i] + c0[i] * x0[i]
        ahead = a1[i] * z1[i] + b1[i] * y1[i] + c1[i] * x1[i]
        out[i] += weight * ((pull[i] + behind + ahead) * share[i] - out[i])
