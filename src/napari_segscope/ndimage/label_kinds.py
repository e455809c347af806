"""Telling labels from images, and objects from classes, where nothing says which they are."""

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array

_SAMPLE_SIZE = 200_000
_MOST_JUDGED = 2**24
"""Pixels. Of more, the middle is judged."""
_WHOLE_SHARE = 0.8
"""A label is one thing if its largest piece has this share of it, as must this share of labels."""
_CROWD = 8
"""So many things that touch are cells. Fewer are the parts of one thing."""
_MOST_CONTACT = 0.3
"""The share of their outline along which separate things touch."""


def middle_box(shape: tuple[int, ...], most: int) -> Box:
    """All of a shape or, if it has more than `most` pixels, about so many around its middle."""
    sides = list(shape)
    for done, axis in enumerate(np.argsort(shape)):  # what a short axis leaves goes to the others
        sides[axis] = min(shape[axis], round(most ** (1 / (len(shape) - done))))
        most //= sides[axis] or 1
    return tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(shape, sides, strict=True))


def without_nan(labels: Array) -> Array:
    """Resampling leaves NaN where there is no label."""
    return np.where(np.isnan(labels), 0, labels) if labels.dtype.kind == "f" else labels


def has_flat_regions(data: Array) -> bool:
    """Whether most pixels that are not 0 equal their neighbour along the longest axis."""
    lines = np.moveaxis(data, int(np.argmax(data.shape)), -1)
    stride = int((data.size / _SAMPLE_SIZE) ** (1 / max(data.ndim - 1, 1))) or 1
    lines = without_nan(lines[(slice(None, None, stride),) * (data.ndim - 1)])
    lines = rounded_if_ids(lines)
    set_pixels = lines[..., 1:] != 0
    same = (lines[..., 1:] == lines[..., :-1]) & set_pixels
    return bool(same.sum() >= 0.5 * set_pixels.sum())


def could_be_labels(data: Array) -> bool:
    """Whether it holds whole numbers in flat regions."""
    data = np.asarray(data)
    if not has_flat_regions(data):
        return False
    return data.dtype.kind != "f" or bool((rounded_if_ids(without_nan(data)) % 1 == 0).all())


def judge_kind(labels: Array, *, is_anatomy: bool = False) -> Kind:
    """What some program's 2D or 3D labels most likely are.

    Objects are each in one piece, and either lie apart or are many. Many pieces that fill the
    image are superpixels, and any that touch in a scan, `is_anatomy`, are the classes of an atlas.
    """
    from skimage.measure import label

    labels = np.asarray(labels[middle_box(labels.shape, _MOST_JUDGED)])
    marked = labels[labels != 0]
    if not marked.size or marked.min() == marked.max():
        return Kind.MASK if marked.size else Kind.CLASSES
    pieces = label(labels).ravel()
    sizes = np.bincount(pieces)[1:]
    owners = np.zeros(pieces.max() + 1, labels.dtype)
    owners[pieces] = labels.ravel()
    ids, owner = np.unique(owners[1:], return_inverse=True)
    largest = np.zeros(len(ids), int)
    np.maximum.at(largest, owner, sizes)
    if np.mean(largest >= _WHOLE_SHARE * np.bincount(owner, sizes)) < _WHOLE_SHARE:
        return Kind.CLASSES
    if _contact(labels) <= (0 if is_anatomy else _MOST_CONTACT):
        return Kind.OBJECTS
    if len(ids) < _CROWD or (is_anatomy and not labels.all()):
        return Kind.CLASSES
    return Kind.SUPERPIXELS if labels.all() else Kind.OBJECTS


def _contact(labels: Array) -> float:
    """The share of the labels' outlines that runs along another label."""
    shared = outline = np.intp(0)
    for axis in range(labels.ndim):
        lines = np.moveaxis(labels, axis, 0)
        first = lines[1:]
        second = lines[:-1]
        edges = first != second
        shared += (between := np.count_nonzero(edges & (first != 0) & (second != 0))) * 2
        outline += np.count_nonzero(edges) + between
    return float(shared / (outline or 1))
