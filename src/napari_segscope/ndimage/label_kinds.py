"""Guess whether an array holds labels, and whether labels are objects or classes."""

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array

# About this many pixels are tested for flat regions. The limits below were chosen by hand.
_SAMPLE_SIZE = 200_000
# Only this many pixels, from the middle, are inspected in a larger image.
_MAX_INSPECTED_PIXELS = 2**24
# A label is connected if its largest piece holds this fraction of its pixels. Labels can be objects
# only if the same fraction of them are connected.
_MIN_CONNECTED_FRACTION = 0.8
# At least this many touching labels are taken for cells. Fewer are the parts of one object.
_MIN_TOUCHING_OBJECTS = 8
# Separate objects touch along at most this fraction of their outlines.
_MAX_CONTACT = 0.3
# A large image is judged by this many pixels in its middle, if they hold enough ids.
_CROWDED_SAMPLE_PIXELS = 2**20
# This many ids are enough: they give the fractions above to within a few percent.
_CROWDED_SAMPLE_IDS = 200


def middle_box(shape: tuple[int, ...], most: int) -> Box:
    """Return a box of about `most` pixels at the centre of a shape, or all of a smaller shape."""
    sides = list(shape)
    # Short axes come first, so that the longer ones can use the pixels that are left.
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = min(shape[axis], round(most ** (1 / (len(shape) - done))))
        most //= sides[axis] or 1
    return tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(shape, sides, strict=True))


def without_nan(labels: Array) -> Array:
    """Replace NaN by 0. Resampling leaves NaN where there is no label."""
    return np.where(np.isnan(labels), 0, labels) if labels.dtype.kind == "f" else labels


def has_flat_regions(data: Array) -> bool:
    """Return whether most pixels that are not 0 equal their neighbour along the longest axis."""
    lines = np.moveaxis(data, int(np.argmax(data.shape)), -1)
    stride = int((data.size / _SAMPLE_SIZE) ** (1 / max(data.ndim - 1, 1))) or 1
    lines = without_nan(lines[(slice(None, None, stride),) * (data.ndim - 1)])
    lines = rounded_if_ids(lines)
    set_pixels = lines[..., 1:] != 0
    same = (lines[..., 1:] == lines[..., :-1]) & set_pixels
    return bool(same.sum() >= 0.5 * set_pixels.sum())


def could_be_labels(data: Array) -> bool:
    """Return whether an array holds whole numbers in flat regions."""
    data = np.asarray(data)
    if not has_flat_regions(data):
        return False
    return data.dtype.kind != "f" or bool((rounded_if_ids(without_nan(data)) % 1 == 0).all())


def judge_kind(labels: Array, *, is_anatomy: bool = False) -> Kind:
    """Return the most likely kind of 2D or 3D labels from another program.

    Objects are each in one piece, and either lie apart or are many. Many pieces that fill the image
    are superpixels. In a medical scan (`is_anatomy`), labels that touch are the classes of an
    atlas.
    """
    from skimage.measure import label

    labels = np.asarray(labels[middle_box(labels.shape, _MAX_INSPECTED_PIXELS)])
    has_background = not labels.all()
    if labels.size > 4 * _CROWDED_SAMPLE_PIXELS:
        sample = labels[middle_box(labels.shape, _CROWDED_SAMPLE_PIXELS)]
        if len(np.unique(sample)) >= _CROWDED_SAMPLE_IDS:
            labels = sample
    marked = labels[labels != 0]
    if not marked.size or marked.min() == marked.max():
        return Kind.MASK if marked.size else Kind.CLASSES
    pieces = label(labels).ravel()
    sizes = np.bincount(pieces)[1:]
    # The owner of a connected piece is the label that the piece belongs to.
    owners = np.zeros(pieces.max() + 1, labels.dtype)
    owners[pieces] = labels.ravel()
    ids, owner = np.unique(owners[1:], return_inverse=True)
    largest = np.zeros(len(ids), int)
    np.maximum.at(largest, owner, sizes)
    is_connected = largest >= _MIN_CONNECTED_FRACTION * np.bincount(owner, sizes)
    if np.mean(is_connected) < _MIN_CONNECTED_FRACTION:
        return Kind.CLASSES
    if _contact_fraction(labels) <= (0 if is_anatomy else _MAX_CONTACT):
        return Kind.OBJECTS
    if len(ids) < _MIN_TOUCHING_OBJECTS or (is_anatomy and has_background):
        return Kind.CLASSES
    return Kind.OBJECTS if has_background else Kind.SUPERPIXELS


def _contact_fraction(labels: Array) -> float:
    """Return the share of the labels' outlines that runs along another label."""
    shared = outline = np.intp(0)
    for axis in range(labels.ndim):
        lines = np.moveaxis(labels, axis, 0)
        first = lines[1:]
        second = lines[:-1]
        edges = first != second
        n_between_labels = np.count_nonzero(edges & (first != 0) & (second != 0))
        # A face between two labels belongs to the outline of both.
        shared += 2 * n_between_labels
        outline += np.count_nonzero(edges) + n_between_labels
    return float(shared / (outline or 1))
