"""Dark flaws on a lit surface: telling them from stains, and outlining cracks.

A mark is any dark object that was found, and a flaw is a mark with enough evidence (see
`_evidence`). The frame is inverted, so a darker pixel has a higher value. The depth of a pixel is
how much darker it is than the surface.

The constants were chosen by hand. The method as a whole was tuned on part of the magnetic tiles in
`docs/figures/objects.md`.
"""

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.label_boxes import expand_box, label_boxes
from napari_segscope.segment.objects.frames import Frame

# The surface around a mark is measured between these distances from it, in pixels.
_SURROUND = 2, 5
# At the default significance, a mark needs this much evidence. The limit is proportional to the
# significance.
_MIN_EVIDENCE = 1.35
_DEFAULT_SIGNIFICANCE = 6.0
# A mark also needs this fraction of the evidence of the clearest flaw, but never more than twice
# the usual limit.
_MIN_RELATIVE_EVIDENCE = 0.5
# The blur makes a hairline seem pale, so a mark keeps at least this share of its own depth.
_HAIRLINE_SHARE = 0.5
# A mark that runs along the image's border for more than this many times its reach into the image
# is the dark surroundings of the part. The value is that of a disc with its centre on the border.
# On the magnetic tiles used for tuning, flaws stay under 1, and the surroundings have 3 or more.
_MAX_BORDER_RATIO = 2.0

# A crack is at most this many pixels from its middle to its side.
_MAX_CRACK_HALF_WIDTH = 3.2
# A crack is at least this many times as long as it is wide.
_MIN_ELONGATION = 2.5
# A crack is extended through pixels that have this fraction of its depth.
_MIN_EXTENSION_DEPTH = 0.35
# The extension is dropped if it is more than this many pixels from middle to side.
_MAX_EXTENDED_HALF_WIDTH = 4.5
# The extension is also dropped if it makes the crack more than this many times as large.
_MAX_GROWTH = 4
# The blur widens a sharp crack, so each pixel must itself reach this share of the crack's depth.
_OWN_SHARE = 0.1


def flaws_among(labels: Array, frame: Frame, surface: Array, significance: float) -> Array:
    """Return the marks that are flaws, numbered from 1. `surface` is the background's level."""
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
        if _is_surroundings(own, box, labels.shape):
            continue
        deepest = darkest - surface[box][own].mean()
        depth = max(blurred[box][own].mean(), _HAIRLINE_SHARE * depths[box][own].mean(), 0)
        darkness = depth / max(deepest, 1e-6)
        evidence[label] = _evidence(own, labels[box] == 0, blurred[box], darkness, frame)
    threshold = _MIN_EVIDENCE * significance / _DEFAULT_SIGNIFICANCE
    is_flaw = evidence >= np.clip(_MIN_RELATIVE_EVIDENCE * evidence.max(), threshold, 2 * threshold)
    ids = (np.cumsum(is_flaw) * is_flaw).astype(np.int32)
    flaws = ids[labels]
    for label in np.flatnonzero(is_flaw).tolist():
        progress.checkpoint()
        if _is_crack(flaws[boxes[label]] == ids[label], frame):
            reach = max(box_shape(boxes[label]))
            box = expand_box(boxes[label], reach, frame.steps, labels.shape)
            _follow_crack(flaws[box], ids[label], depths[box], blurred[box], frame)
    return np.asarray(flaws)


def _is_surroundings(own: Array, box: Box, shape: tuple[int, ...]) -> bool:
    """Return whether a mark lies along the border, where an image shows past the part's edge."""
    corner = [side.start for side in box[1:]]
    pixels = np.argwhere(own.any(axis=0)) + corner
    to_border = np.minimum(pixels + 1, shape[1:] - pixels).min(axis=1)
    return bool(np.count_nonzero(to_border == 1) > _MAX_BORDER_RATIO * to_border.max())


def _evidence(
    own: Array, is_background: Array, depths: Array, darkness: float, frame: Frame
) -> float:
    """Return a score that is high for a dark, long mark on a clean surface.

    A stain is paler than a flaw, and has smudges around it. `darkness` is 0 at the surface's level
    and 1 at the image's darkest pixel.
    """
    distances = ndimage.distance_transform_edt(~own, frame.steps)
    is_around = is_background & (distances > _SURROUND[0]) & (distances <= _SURROUND[1])
    roughness = depths[is_around].std() if is_around.any() else 0.0
    clearness = depths[own].max() / max(roughness, 1e-6)
    length = np.linalg.norm(np.ptp(np.argwhere(own), axis=0) * frame.steps + 1)
    return float(darkness**3 * clearness * np.sqrt(length))


def _is_crack(own: Array, frame: Frame) -> bool:
    half_width = ndimage.distance_transform_edt(own, frame.steps).max()
    # In a volume, a mark is judged by the slice that holds most of it.
    area = own.sum(axis=(1, 2)).max()
    return bool(
        half_width <= _MAX_CRACK_HALF_WIDTH and area >= _MIN_ELONGATION * (2 * half_width) ** 2
    )


def _follow_crack(labels: Array, label: int, depths: Array, blurred: Array, frame: Frame) -> None:
    """Extend a crack by its sloping sides, and by stretches too faint to be found alone."""
    own = labels == label
    threshold = _MIN_EXTENSION_DEPTH * blurred[own].mean()
    is_dark = (blurred > threshold) & (depths > _OWN_SHARE * depths[own].mean()) & (labels == 0)
    pieces, _ = ndimage.label(is_dark | own, np.ones((3, 3, 3)))
    grown = np.isin(pieces, np.unique(pieces[own]))
    is_thin = ndimage.distance_transform_edt(grown, frame.steps).max() <= _MAX_EXTENDED_HALF_WIDTH
    if is_thin and grown.sum() <= _MAX_GROWTH * own.sum():
        labels[grown] = label
