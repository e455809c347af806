"""Interprets palettes and alpha channels, which may belong to an image or to labels.

The palette of an image is applied. The palette of labels is ignored, so that their ids survive.
"""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_kinds import has_flat_regions

# In labels, at least this fraction of the pixels equal their left neighbour. A posterised
# photograph has fewer such pixels. Chosen by hand.
_MIN_FLAT_FRACTION = 0.85
# An array with at most this many distinct values may be labels without large flat regions.
FEW_IDS = 32
# Labels have an `_edge_contrast` above this. In a photograph, neighbouring colours are similar,
# while in labels any two colours may meet. Chosen by hand.
_LABEL_CONTRAST = 0.8


def holds_ids(values: Array, *, is_background_blank: bool = False) -> bool:
    """Return whether stored values are label ids, rather than the shades of an image.

    `is_background_blank` says that the value 0 is shown as plain black or white. The test is then
    more lenient.
    """
    ids, counts = np.unique(values, return_counts=True)
    if len(ids) <= 2:
        return True
    if is_background_blank and ids[0] == 0:
        is_sparse = len(ids) <= FEW_IDS and counts[0] > values.size / 2
        return bool(is_sparse or has_flat_regions(values))
    return (
        has_flat_regions(values)
        and np.mean(values[..., 1:] == values[..., :-1]) >= _MIN_FLAT_FRACTION
    )


def from_palette(indices: Array, palette: Array) -> Array:
    """Apply an (N, 3) 8-bit palette to give grey or RGB values, unless the indices are labels."""
    is_background_blank = set(palette[0].tolist()) in ({0}, {255})
    used = palette[np.unique(indices)]
    if holds_ids(indices, is_background_blank=is_background_blank):
        return indices
    if len(used) <= FEW_IDS and _edge_contrast(indices, palette) > _LABEL_CONTRAST:
        return indices
    is_grey = (used == used[:, :1]).all()
    lookup_table = palette[:, 0] if is_grey else palette
    return np.asarray(lookup_table[indices])


def _edge_contrast(indices: Array, palette: Array) -> float:
    """Compare the colour distance across edges with the distance between any two colours.

    Both means are over pairs of pixels with different indices. The result is their ratio.
    """
    n = len(palette)
    pairs = indices[..., 1:].astype(np.intp) * n + indices[..., :-1]
    is_different = 1 - np.eye(n)
    neighbour_pairs = np.bincount(pairs.ravel(), minlength=n * n).reshape(n, n) * is_different
    counts = np.bincount(indices.ravel(), minlength=n)
    all_pairs = np.outer(counts, counts) * is_different
    distances = np.linalg.norm(palette[:, None].astype(float) - palette, axis=2)
    across_edges = (distances * neighbour_pairs).sum() / max(neighbour_pairs.sum(), 1)
    overall = (distances * all_pairs).sum() / max(all_pairs.sum(), 1)
    return float(across_edges / overall) if overall else 1.0


def without_alpha(samples: Array) -> Array:
    """Drop the alpha of a grey image, and leave RGBA unchanged.

    If the image is one colour painted on a transparent background, return the alpha as its mask.
    """
    colours = samples[..., :-1]
    alpha = samples[..., -1]
    if alpha.min() < alpha.max():
        paint = colours[np.unravel_index(alpha.argmax(), alpha.shape)]
        # A grey value may be a label id, so it must also be the same in the transparent pixels.
        is_grey = (paint == paint[0]).all()
        compared = colours if is_grey else colours[alpha > 0]
        if (compared == paint).all():
            return alpha
    return colours[..., 0] if colours.shape[-1] == 1 else samples
