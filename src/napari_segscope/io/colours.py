"""Palettes, inverting tables and alpha. They say how a picture looks, but change no label's id."""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_kinds import has_flat_regions

_FLAT_SHARE = 0.85
"""Of the pixels of labels, this share equal their neighbour. A posterised photograph has fewer."""
FEW_IDS = 32
_LABEL_CONTRAST = 0.8
"""A photograph shades from one colour to a like one. Labels meet in any colours."""


def holds_ids(values: Array, *, is_ground_blank: bool = False) -> bool:
    """Whether stored values are labels, rather than the shades of a picture."""
    ids, counts = np.unique(values, return_counts=True)
    if len(ids) <= 2:
        return True
    if is_ground_blank and ids[0] == 0:
        is_sparse = len(ids) <= FEW_IDS and counts[0] > values.size / 2
        return bool(is_sparse or has_flat_regions(values))
    return has_flat_regions(values) and np.mean(values[..., 1:] == values[..., :-1]) >= _FLAT_SHARE


def from_palette(indices: Array, palette: Array) -> Array:
    """The ids of labels; else the grey values or the colours of an (N, 3) 8-bit palette."""
    is_ground_blank = set(palette[0].tolist()) in ({0}, {255})
    used = palette[np.unique(indices)]
    if holds_ids(indices, is_ground_blank=is_ground_blank) or (
        len(used) <= FEW_IDS and _edge_contrast(indices, palette) > _LABEL_CONTRAST
    ):
        return indices
    return np.asarray((palette[:, 0] if (used == used[:, :1]).all() else palette)[indices])


def _edge_contrast(indices: Array, palette: Array) -> float:
    """How much unlike neighbours differ in colour, as a share of how much any two pixels do."""
    n = len(palette)
    pairs = indices[..., 1:].astype(np.intp) * n + indices[..., :-1]
    beside = np.bincount(pairs.ravel(), minlength=n * n).reshape(n, n) * (1 - np.eye(n))
    anywhere = np.outer(*[np.bincount(indices.ravel(), minlength=n)] * 2) * (1 - np.eye(n))
    distances = np.linalg.norm(palette[:, None].astype(float) - palette, axis=2)
    near, far = ((distances * each).sum() / max(each.sum(), 1) for each in (beside, anywhere))
    return float(near / far) if far else 1.0


def without_alpha(samples: Array) -> Array:
    """Grey and alpha as grey, and RGBA as it is, unless alpha alone tells what was painted."""
    colours = samples[..., :-1]
    alpha = samples[..., -1]
    if alpha.min() < alpha.max():
        paint = colours[np.unravel_index(alpha.argmax(), alpha.shape)]
        is_grey = (paint == paint[0]).all()  # and so perhaps an id
        if ((colours if is_grey else colours[alpha > 0]) == paint).all():
            return alpha
    return colours[..., 0] if colours.shape[-1] == 1 else samples
