"""Head phantoms with other contrasts."""

import numpy as np
from scipy import ndimage


def with_brain(phantom, levels, noise, scalp=1):
    """The phantom with other levels of CSF, grey and white matter, and its `scalp` scaled."""
    brain = ndimage.gaussian_filter(np.array([levels[0], *levels], float)[phantom.truth], 0.4)
    brain += np.random.default_rng(0).normal(0, noise, brain.shape)
    return phantom.scan.with_data(np.where(phantom.truth > 0, brain, scalp * phantom.image))
