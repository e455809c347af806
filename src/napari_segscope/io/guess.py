"""Telling labels from images, in files that do not say which they are."""

import re

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

_LABEL_WORDS = re.compile(
    r"(?<![a-z])(labels?|labelmap|[ad]?seg|segmentation|aparc|(brain)?masks?|truth|gt|atlas|rois?)"
    r"(?![a-z])"
)
_SAMPLE_SIZE = 200_000


def looks_like_labels(scan: Scan) -> bool:
    """Whole numbers in flat regions, which count up from 0 or 1 or come under a telling name."""
    if not isinstance(scan.data, np.ndarray) or scan.channel_axis is not None:
        return scan.is_labels
    if not (scan.is_labels or has_flat_regions(scan.data)):
        return False
    ids = np.unique(without_nan(np.unique(scan.data))).astype(float)
    if (ids != ids.round()).any():  # a header says "labels" still after they were interpolated
        return False
    telling = _LABEL_WORDS.search(scan.name.lower()) or ids[-1] <= min(len(ids), 32)
    return scan.is_labels or bool(telling and ids[0] >= 0 and ids[-1] < 2**32)


def without_nan(labels: Array) -> Array:
    """Resampling leaves NaN where there is no label."""
    return np.where(np.isnan(labels), 0, labels) if labels.dtype.kind == "f" else labels


def has_flat_regions(data: Array) -> bool:
    """Whether most pixels that are not 0 equal their neighbour along the longest axis."""
    lines = np.moveaxis(data, int(np.argmax(data.shape)), -1)
    stride = int((data.size / _SAMPLE_SIZE) ** (1 / max(data.ndim - 1, 1))) or 1
    lines = without_nan(lines[(slice(None, None, stride),) * (data.ndim - 1)])
    set_pixels = lines[..., 1:] != 0
    same = (lines[..., 1:] == lines[..., :-1]) & set_pixels
    return bool(same.sum() >= 0.5 * set_pixels.sum())
