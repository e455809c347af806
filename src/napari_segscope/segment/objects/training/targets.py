"""The flows that the network is to learn for some labels, after Stringer et al. 2021.

The constants were chosen by hand.
"""

import numpy as np
from scipy import ndimage
from skimage.morphology import skeletonize

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array

# Heat spreads by one pixel in a pass. An object gets as many passes as its height plus its width,
# up to this many, and then the extra passes.
_MAX_PASSES = 200
_EXTRA_PASSES = 10


def flows_of(labels: Array, *, to_centre_line: bool = False) -> Array:
    """Return (2, Y, X) unit vectors up the gradient of heat diffused from each object's centre.

    The centre of a fibre is further away than the network can see. With `to_centre_line`, the
    vectors point to the object's centre line instead.
    """
    flows = np.zeros((2, *labels.shape), np.float32)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None:
            continue
        progress.checkpoint()
        own = labels[box] == label
        padded = np.pad(own, 1)
        if to_centre_line:
            heat = -ndimage.distance_transform_edt(~skeletonize(padded))
            heat = ndimage.gaussian_filter(heat, 1, mode="nearest")
        else:
            heat = _heat_from_middle(padded)
        slopes = np.array(np.gradient(heat))[:, 1:-1, 1:-1][:, own]
        # On a centre line the slope fades, and its direction along the line means nothing.
        shortest = 0.5 if to_centre_line else 1e-300
        flows[:, *box][:, own] = slopes / np.hypot(*slopes).clip(shortest)
    return flows


def _heat_from_middle(own: Array) -> Array:
    pixels = np.argwhere(own)
    row, column = pixels[np.linalg.norm(pixels - pixels.mean(axis=0), axis=1).argmin()]
    heats = np.zeros((2, *own.shape))
    n_passes = min(sum(own.shape), _MAX_PASSES) + _EXTRA_PASSES
    _spread_heat(np.ascontiguousarray(own), row, column, n_passes, heats)
    return np.asarray(heats[n_passes % 2])


@kernel
def _spread_heat(own: Array, row: int, column: int, n_passes: int, heats: Array) -> None:
    """Diffuse heat from one pixel within a mask.

    Each pass reads one of the two `heats`, and writes the mean of 3 x 3 pixels to the other.
    """
    for turn in range(n_passes):
        before = heats[turn % 2]
        after = heats[1 - turn % 2]
        before[row, column] += 1
        for y in range(1, own.shape[0] - 1):
            for x in range(1, own.shape[1] - 1):
                if own[y, x]:
                    total = 0.0
                    for near in range(y - 1, y + 2):
                        total += before[near, x - 1] + before[near, x] + before[near, x + 1]
                    after[y, x] = total / 9
