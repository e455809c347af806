"""Chooses where the HMRF iteration starts: k-means on a copy blurred according to its noise.

That blurred copy is called the guide.

The constants were chosen by hand.
"""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.sampling import sample_indices
from napari_segscope.ndimage.blur import masked_blur
from napari_segscope.segment.hmrf.field import Field
from napari_segscope.segment.kmeans import fit_centres, starting_centres
from napari_segscope.segment.points import Points, painted_means

# k-means runs on about this many pixels.
_SAMPLE_SIZE = 2**11
# The copy is blurred until its noise is this share of the range.
_TARGET_NOISE = 0.015
# The blur's standard deviation is at most this many pixels along any axis.
_MAX_BLUR = 3
# A blur of fewer pixels than this is skipped.
_MIN_BLUR = 0.4
# A sample with too few distinct values is drawn again, this many times as large.
_SAMPLE_GROWTH = 16
# k-means stops after this many passes, or when no centre moves by more than this, on the scale
# where black and white are 100 apart.
_KMEANS_PASSES = 20
_KMEANS_TOLERANCE = 0.1
# The quick count of distinct values reads about this many pixels, rounded to this many levels.
_COUNTED_PIXELS = 4096
_COUNTED_LEVELS = 1024


def require_classes(prepared: PreparedImage, n_classes: int) -> None:
    """Refuse more classes than the image has distinct values.

    A few pixels nearly always show that there are enough, which saves reading them all.
    """
    # `painted_means` and `Points.of` are called only for the errors that they raise.
    painted_means(prepared, n_classes)
    values = prepared.blocks[len(prepared.blocks) // 2].values[0].reshape(-1)
    sample = values[:: len(values) // _COUNTED_PIXELS + 1]
    if len(np.unique((sample * _COUNTED_LEVELS).astype(int))) <= n_classes + 1:
        Points.of(prepared, n_classes)


def guide_of(field: Field, noise: float) -> Array:
    """Return the field's values, blurred until their noise no longer decides the nearest class."""
    n_axes = max(sum(length > 1 for length in field.layout.shape), 1)
    width = (noise / _TARGET_NOISE) ** (2 / n_axes) / (2 * np.sqrt(np.pi))
    if width < _MIN_BLUR:
        return field.values
    return field.layout.planes(blurred(field.layout.view(field.values), field.block, width))


def blurred(values: Array, block: Block, width: float) -> Array:
    """Blur (channels, Z, Y, X) values within the mask, by `width` times the mean pixel side."""
    steps = np.array(block.spacing)
    present = steps[np.array(block.inside.shape) > 1]
    sigma = width * present.prod() ** (1 / max(len(present), 1))
    return masked_blur(values, block.inside, tuple(np.maximum(steps, sigma / _MAX_BLUR)), sigma)


def first_centres(
    fields: list[Field], guides: list[Array], paint: Array, n_classes: int, n_pixels: int
) -> Array:
    """Return the centres of k-means on a sample of the guides.

    With scribbles, the painted classes start at their means, and the others far from those.
    """
    size = _SAMPLE_SIZE
    # The sample grows while it has few distinct values, since it may have missed a rare colour.
    while True:
        drawn = []
        for field, guide in zip(fields, guides, strict=True):
            z, y, x = np.unravel_index(
                sample_indices(field.block, size / n_pixels), field.layout.shape
            )
            drawn.append(field.layout.view(guide)[:, z, y, x])
        values = np.hstack(drawn).astype(np.float64)
        if len(np.unique(values.sum(axis=0).round(2))) >= 2 * n_classes or size >= n_pixels:
            break
        size *= _SAMPLE_GROWTH
    counts: Array = np.ones(values.shape[1])
    # Such a sample is large but has few distinct values, so each value is kept once with its count.
    if size > _SAMPLE_SIZE:
        values, counts = np.unique(values, axis=1, return_counts=True)
    painted = paint[:, 1 : 1 + len(values)] / np.maximum(paint[:, :1], 1)
    points = Points(values, counts.astype(np.float64), painted)
    if len(paint):
        return starting_centres(points, n_classes)
    return fit_centres(points, n_classes, _KMEANS_TOLERANCE, _KMEANS_PASSES)[0]
