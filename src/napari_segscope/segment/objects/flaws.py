"""Dark flaws on a lit surface: telling them from stains, and outlining cracks."""

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.grid import box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.label_boxes import expand_box, label_boxes
from napari_segscope.segment.objects.frames import Frame

# The surface around a mark lies between these many pixels from it.
_SURROUND = 2, 5
# At the usual significance a mark needs this much evidence, and it grows with the significance.
_LEAST_EVIDENCE = 1.35
_USUAL_SIGNIFICANCE = 6.0
# Beside a much plainer flaw, a mark needs this share of its evidence, up to twice the least.
_RIVAL = 0.5
# The blur makes a hairline seem pale, so a mark keeps at least this share of its own depth.
_HAIRLINE_SHARE = 0.5

# A crack is at most this many pixels from its middle to its side, and this many times as long.
_THICKEST = 3.2
_LEAST_ELONGATION = 2.5
# It goes on for as long as it keeps this share of its depth, if it stays thin and does not grow
# to more than so many times its size.
_FAINTEST_STRETCH = 0.35
_THICKEST_STRETCH = 4.5
_MOST_GROWTH = 4
# The blur widens a sharp crack, so each pixel must itself reach this share of the crack's depth.
_OWN_SHARE = 0.1


def flaws_among(labels: Array, frame: Frame, surface: Array, significance: float) -> Array:
    """The marks that are flaws, numbered from 1. `surface` is the level of the bare surface."""
    darkest = frame.pixels().max()
    depths = np.where(frame.block.inside, frame.pixels() - surface, np.float32(0))
    blurred = gaussian_blur(depths.copy(), frame.steps, 1)
    boxes = {
        label: expand_box(box, _SURROUND[1] + 1, frame.steps, labels.shape)
        for label, box in label_boxes(labels).items()
        if label
    }
    evidence = np.zeros(max(boxes) + 1)
    for label, box in boxes.items():
        progress.checkpoint()
        own = labels[box] == label
        deepest = darkest - surface[box][own].mean()
        depth = max(blurred[box][own].mean(), _HAIRLINE_SHARE * depths[box][own].mean(), 0)
        swallowed = depth / max(deepest, 1e-6)
        evidence[label] = _evidence(own, labels[box] == 0, blurred[box], swallowed, frame)
    least = _LEAST_EVIDENCE * significance / _USUAL_SIGNIFICANCE
    is_flaw = evidence >= np.clip(_RIVAL * evidence.max(), least, 2 * least)
    ids = (np.cumsum(is_flaw) * is_flaw).astype(np.int32)
    flaws = ids[labels]
    for label in np.flatnonzero(is_flaw).tolist():
        progress.checkpoint()
        if _is_crack(flaws[boxes[label]] == ids[label], frame):
            reach = max(box_shape(boxes[label]))
            box = expand_box(boxes[label], reach, frame.steps, labels.shape)
            _follow_crack(flaws[box], ids[label], depths[box], blurred[box], frame)
    return np.asarray(flaws)


def _evidence(own: Array, is_bare: Array, depths: Array, swallowed: float, frame: Frame) -> float:
    """A flaw swallows much of the light, lies on a clean surface, and is no mere speck.

    A stain is paler and has smudges around it. `swallowed` is 1 at the image's darkest pixel.
    """
    distances = ndimage.distance_transform_edt(~own, frame.steps)
    is_around = is_bare & (distances > _SURROUND[0]) & (distances <= _SURROUND[1])
    roughness = depths[is_around].std() if is_around.any() else 0.0
    clearness = depths[own].max() / max(roughness, 1e-6)
    length = np.linalg.norm(np.ptp(np.argwhere(own), axis=0) * frame.steps + 1)
    return float(swallowed**3 * clearness * np.sqrt(length))


def _is_crack(own: Array, frame: Frame) -> bool:
    half_width = ndimage.distance_transform_edt(own, frame.steps).max()
    # In a volume, it is judged by the slice that holds most of it.
    area = own.sum(axis=(1, 2)).max()
    return bool(half_width <= _THICKEST and area >= _LEAST_ELONGATION * (2 * half_width) ** 2)


def _follow_crack(labels: Array, label: int, depths: Array, blurred: Array, frame: Frame) -> None:
    """Add its sloping sides, and the stretches that are too faint to be found by themselves."""
    own = labels == label
    least = _FAINTEST_STRETCH * blurred[own].mean()
    is_dark = (blurred > least) & (depths > _OWN_SHARE * depths[own].mean()) & (labels == 0)
    pieces, _ = ndimage.label(is_dark | own, np.ones((3, 3, 3)))
    grown = np.isin(pieces, np.unique(pieces[own]))
    is_thin = ndimage.distance_transform_edt(grown, frame.steps).max() <= _THICKEST_STRETCH
    if is_thin and grown.sum() <= _MOST_GROWTH * own.sum():
        labels[grown] = label
