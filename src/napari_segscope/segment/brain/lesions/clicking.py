"""The outline of a lesion that the model passed over, from a click on it."""

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import widened
from napari_segscope.segment.brain.lesions.normalising import NormalisedFlair

# The lesion's peak is sought this many millimetres around the click, and its edge this far.
_AIM_MM = 2.0
_REACH_MM = 10.0
# Its surroundings are the tissue between these distances from the click, in millimetres.
_SURROUNDINGS_MM = (3.0, 7.0)
# Its edge lies at this share of its peak over its surroundings.
_EDGE_SHARE = 0.2
# The share rises by this much a millimetre, up to a limit, lest the outline run along the cortex.
_EDGE_RISE = 0.14
_HIGHEST_EDGE_SHARE = 0.9
# A peak is taken to stand at least this many of the scan's units above its surroundings.
_LEAST_HEIGHT = 0.15


def outline_at(flair: NormalisedFlair, voxel: Array) -> Array:
    """The (3, N) voxels of the bright spot at a voxel of the box; there are none in CSF."""
    steps = flair.box.steps
    window = widened(tuple(map(slice, voxel, voxel + 1)), _REACH_MM, steps, flair.box.shape)
    values = flair.brightness[window]
    is_tissue = ~flair.is_dark[window]
    indices = np.mgrid[window]
    distances = np.linalg.norm((indices.T - voxel) * steps, axis=-1).T

    is_aimed_at = is_tissue & (distances <= _AIM_MM)
    if not is_aimed_at.any():
        return np.empty((3, 0), np.intp)
    peak = np.argmax(values * is_aimed_at)
    nearest, farthest = _SURROUNDINGS_MM
    around = values[is_tissue & (distances > nearest) & (distances < farthest)]
    background = np.median(around) if around.size else 1
    height = max(values.flat[peak] - background, _LEAST_HEIGHT * flair.unit)
    share = np.minimum(_EDGE_SHARE + _EDGE_RISE * distances, _HIGHEST_EDGE_SHARE)
    edge = values.flat[peak] - height * (1 - share)

    pieces, _ = ndimage.label(is_tissue & (values >= edge) & (distances <= _REACH_MM))
    is_lesion = (pieces == pieces.flat[peak]) | (distances == 0)
    return np.asarray(indices[:, is_lesion])
