"""Each voxel's chance of being lesion."""

import numpy as np
from scipy import special

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur, masked_blur
from napari_segscope.segment.brain.anatomy import WHITE, Matter
from napari_segscope.segment.brain.atlas import CENTRE, STEP_MM
from napari_segscope.segment.brain.lesions.normalising import NormalisedScan

WEIGHTS = np.array([3.4, 3.4, -1.7, 4.8, 2.1, -1.7])
BIAS = -8.0


def lesion_probability(scan: NormalisedScan) -> Array:
    """A float32 map of the box."""
    values = scan.brightness
    steps = scan.box.steps
    coarse_steps = tuple(np.multiply(steps, values.shape) / scan.priors.shape[:3])
    top = max(np.percentile(values[scan.fine(scan.priors[..., Matter.CORTEX]) > 0.6], 90), 1.2)
    scale = top - 1
    normal = (values > 0.7) & (values < top)
    white = scan.fine(gaussian_blur(scan.priors[..., WHITE].sum(axis=-1), coarse_steps, 4))
    chosen = (values > top - scale / 2) & (white > 0.25)
    midline = np.exp(-0.5 * ((scan.places[..., 0] - CENTRE[0]) * STEP_MM / 4) ** 2)
    columns = [
        (masked_blur(values[None], scan.inside, steps, 1)[0] - top) / scale,
        (values - masked_blur(values[None], normal, steps, 3)[0]) / scale,
        (values - masked_blur(values[None], normal, steps, 8)[0]) / scale,
        white,
        scan.fine(scan.priors[..., Matter.WHITE]),
        scan.fine(midline),
    ]
    probability = np.zeros(values.shape, np.float32)
    probability[chosen] = special.expit(WEIGHTS @ [each[chosen] for each in columns] + BIAS)
    return probability
