"""Outlines a lesion that the model has missed, from a click on it.

Contrasts are in the scan's units. One unit is the difference between white matter and the brightest
cortex (`NormalisedFlair.unit`).

The constants were tuned on clicks on the lesions that the model missed (see
`docs/figures/brain.md`).
"""

import numpy as np
from scipy import ndimage

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.segment.brain.lesions.normalised_flair import NormalisedFlair

# The lesion's peak is sought within this distance of the click.
_AIM_MM = 2.0
# The lesion reaches at most this far from the click.
_REACH_MM = 12.0
# A small and a large outline are tried, and each has three settings. The first is the edge, as a
# share of the peak's height over its surroundings. The second is the radius in millimetres at which
# that share has risen to 1, which keeps the outline from running along the cortex. The third is the
# contrast, in the scan's units, by which the peak must exceed the outline's rim.
_OUTLINE_SETTINGS = ((0.2, 5.7, 0.15), (0.4, 15.0, 0.7))
# The surroundings are the tissue between these shares of that radius.
_SURROUNDINGS = (0.5, 1.2)
# A peak is taken to stand at least this many of the scan's units above its surroundings.
_MIN_HEIGHT = 0.15
# An outline's rim is the band of this width around it.
_RIM_MM = 2.0
# An outline's score is its mean minus its rim's upper quartile, times its size to this power.
_SIZE_POWER = 0.2
# Voxels touch by a face, an edge or a corner.
_ALL_NEIGHBOURS = np.ones((3, 3, 3))
# This quantile of a rim's values stands for the rim.
_RIM_QUANTILE = 0.75


def outline_at(flair: NormalisedFlair, voxel: Array, labels: Array) -> Array:
    """Return the (3, N) voxels of the bright spot at an unlabelled voxel of the box.

    The voxels form one piece that holds the clicked voxel, and have none of the box's `labels`.
    There are none if nothing stands out there.
    """
    steps = flair.box.steps
    window = expand_box(tuple(map(slice, voxel, voxel + 1)), _REACH_MM, steps, flair.box.shape)
    values = flair.brightness[window]
    is_tissue = flair.inside[window] & ~flair.is_dark[window]
    indices = np.mgrid[window]
    distances = np.linalg.norm((indices.T - voxel) * steps, axis=-1).T
    is_clicked = distances == 0
    is_by_click = ndimage.binary_dilation(is_clicked, _ALL_NEIGHBOURS)

    is_aimed_at = is_tissue & (distances <= _AIM_MM)
    if not is_aimed_at.any():
        return np.empty((3, 0), np.intp)
    peak = np.argmax(values * is_aimed_at)

    def outline(share: float, radius_mm: float) -> Array:
        nearest, farthest = np.multiply(_SURROUNDINGS, radius_mm)
        around = values[is_tissue & (distances > nearest) & (distances < farthest)]
        background = np.median(around) if around.size else 1
        height = max(values.flat[peak] - background, _MIN_HEIGHT * flair.unit)
        edge = values.flat[peak] - height * (1 - share) * (1 - distances / radius_mm)
        pieces, _ = ndimage.label(is_tissue & (values >= edge) & (distances <= _REACH_MM))
        return np.asarray(pieces == pieces.flat[peak])

    def rim_level(is_lesion: Array) -> float:
        to_lesion = ndimage.distance_transform_edt(~is_lesion, steps)
        rim = values[is_tissue & ~is_lesion & (to_lesion <= max(_RIM_MM, min(steps)))]
        return float(np.quantile(rim, _RIM_QUANTILE)) if rim.size else 1

    def score(is_lesion: Array) -> float:
        contrast = values[is_lesion].mean() - rim_level(is_lesion)
        return float(contrast * is_lesion.sum() ** _SIZE_POWER)

    outlines = []
    for share, radius_mm, min_contrast in _OUTLINE_SETTINGS:
        is_lesion = outline(share, radius_mm)
        stands_out = values.flat[peak] - rim_level(is_lesion) >= min_contrast * flair.unit
        if stands_out and is_lesion[is_by_click].any():
            outlines.append(is_lesion)
    if not outlines:
        return np.empty((3, 0), np.intp)

    # The clicked voxel belongs to the lesion, even where it lies just beyond the edge.
    is_added = (max(outlines, key=score) | is_clicked) & (labels[window] == 0)
    pieces, _ = ndimage.label(is_added, _ALL_NEIGHBOURS)
    return np.asarray(indices[:, pieces == pieces[is_clicked]])
