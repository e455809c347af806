"""Telling labels from images, in files that do not say which they are."""

import re

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.io.scan import Scan

_LABEL_WORDS = re.compile(
    r"(?<![a-z])(labels?|labelmap|[ad]?seg|segmentation|aparc|(brain)?masks?|truth|gt|atlas|rois?)"
    r"(?![a-z])"
)
_SAMPLE_SIZE = 200_000


def looks_like_labels(scan: Scan) -> bool:
    """Whole numbers in flat regions, which count up from 0 or 1 or come under a telling name."""
    if scan.is_labels or scan.channel_axis is not None:
        return scan.is_labels
    data = scan.data
    if not isinstance(data, np.ndarray) or not has_flat_regions(data):
        return False
    ids = np.unique(data).astype(float)
    if not (ids[0] >= 0 and ids[-1] < 2**32 and (ids == ids.round()).all()):
        return False
    return bool(_LABEL_WORDS.search(scan.name.lower())) or bool(ids[-1] <= min(len(ids), 32))


def has_flat_regions(data: Array) -> bool:
    """Whether most pixels that are not 0 equal their neighbour along the longest axis."""
    lines = np.moveaxis(data, int(np.argmax(data.shape)), -1)
    stride = int((data.size / _SAMPLE_SIZE) ** (1 / max(data.ndim - 1, 1))) or 1
    lines = lines[(slice(None, None, stride),) * (data.ndim - 1)]
    set_pixels = lines[..., 1:] != 0
    same = (lines[..., 1:] == lines[..., :-1]) & set_pixels
    return bool(same.sum() >= 0.5 * set_pixels.sum())
