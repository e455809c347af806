"""Telling labels from images, in files that do not say which they are."""

import re
from dataclasses import replace

import numpy as np

from napari_segscope.core.masks import is_soft_mask
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan, kind_of
from napari_segscope.io.values import as_labels
from napari_segscope.ndimage.label_kinds import (
    has_flat_regions,
    middle_box,
    without_nan,
)

_LABEL_WORDS = re.compile(
    r"(?<![a-z])(labels?|labelmap|[ad]?seg|segmentation|aparc|(brain)?masks?|truth|gt|atlas|rois?)"
    r"(?![a-z])"
)
_FEW_CLASSES = 32
_MOST_IDS_PER_LABEL = 2
"""Ids still count up after half of the objects have been deleted."""
_FEW_SHADES = 8
_MOST_RIM = 0.1
_SAMPLE_PIXELS = 2**22


def looks_like_labels(scan: Scan) -> bool:
    """Whole numbers in flat regions, which count up from 0 or 1 or come under a telling name."""
    if not isinstance(scan.data, np.ndarray) or scan.channel_axis is not None:
        return scan.is_labels
    if not (scan.is_labels or has_flat_regions(scan.data)):
        return False
    ids = np.unique(without_nan(np.unique(scan.data))).astype(float)
    if (ids != ids.round()).any():  # a header says "labels" still after they were interpolated
        return False
    telling = _LABEL_WORDS.search(scan.name.lower()) or ids[-1] <= min(len(ids), _FEW_CLASSES)
    return scan.is_labels or bool(telling and ids[0] >= 0 and ids[-1] < 2**32)


def could_be_a_labelling(scan: Scan, folder: str) -> bool:
    """A looser test, for a file in a `folder` of this name that the user takes for labels.

    It is a mask, perhaps with a soft rim, or its whole numbers count up from 0 or 1. Flat regions
    of any other values are a drawing, unless the file or the folder has a telling name.
    """
    if scan.channel_axis is not None:
        return False
    part = without_nan(scan.data) if isinstance(scan.data, np.ndarray) else _middle(scan)
    values, counts = np.unique(part, return_counts=True)
    ids, is_named = values.astype(float), bool(_LABEL_WORDS.search(f"{folder}/{scan.name}".lower()))
    if (ids != ids.round()).any() or ids[0] < -1:
        return False
    if not ids.any():  # the middle of a large image may be blank by chance
        return part.shape == scan.shape or is_named
    if len(ids) == 2 and ids[0] == 0:
        return True
    if is_soft_mask(ids, counts) and counts[1:-1].sum() < _MOST_RIM * part.size:
        return True
    counts_up = ids[-1] <= _MOST_IDS_PER_LABEL * len(ids)
    if not has_flat_regions(part):
        return bool(ids[-1] <= min(len(ids), _FEW_CLASSES))
    return bool(counts_up or (ids[0] <= 0 and is_named))


def is_shaded(scan: Scan) -> bool:
    """Whether neighbours pass from one value to the next, as in a dim image with flat patches."""
    part = _middle(scan)
    ids, ranks = np.unique(part, return_inverse=True)
    if len(ids) <= _FEW_SHADES:
        return False
    ranks = ranks.reshape(part.shape)
    steps = (np.abs(np.diff(ranks, axis=axis)) for axis in (-1, -2))
    # Labels that are numbered along rows step by one too, but along one axis alone.
    return all(2 * np.count_nonzero(each == 1) > np.count_nonzero(each) for each in steps)


def _middle(scan: Scan) -> Array:
    return without_nan(np.asarray(scan.data[middle_box(scan.data.shape, _SAMPLE_PIXELS)]))


def as_labels_if_they_are(scan: Scan) -> Scan:
    """A scan that `looks_like_labels` as whole numbers with their kind; any other as it is."""
    if not looks_like_labels(scan):
        return replace(scan, is_labels=False)
    if isinstance(scan.data, np.ndarray) and scan.data.dtype.kind not in "ui":
        scan = replace(scan, data=as_labels(without_nan(scan.data)))
    return replace(scan, is_labels=True, label_kind=kind_of(scan))
