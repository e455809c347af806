"""Small images of a slice with the outlines of its labels."""

from collections.abc import Mapping
from io import BytesIO
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, channels_first
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import label_colours
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import UPRIGHT, Reorientation

# The inside of a label is tinted with its colour at this opacity.
_FILL_OPACITY = 0.2
# The outline of a label is drawn at this opacity.
_EDGE_OPACITY = 0.9
# A slide's thumbnail is chosen among this many pieces along each side.
_PIECES = 5

Classes = Mapping[int, LabelClass] | None
"""The classes of the labels. A class that has a colour is drawn in that colour."""


def outlined(
    image: Array,
    labels: Array,
    spacing: tuple[float, ...] = (1, 1),
    size: int = 256,
    limits: tuple[float, float] | None = None,
    classes: Classes = None,
) -> Array:
    """Draw labels on a 2D grey or RGB image, in true proportions, and return uint8 RGB.

    The longer side of the result has `size` pixels.
    """
    extent = np.multiply(labels.shape, spacing)
    shape = np.maximum(np.round(extent * size / extent.max()), 1).astype(int)
    # Each new pixel takes the value of the old pixel under its centre.
    indices = []
    for new_length, old_length in zip(shape, labels.shape, strict=True):
        indices.append((2 * np.arange(new_length) + 1) * old_length // (2 * new_length))
    nearest = np.ix_(*indices)
    pixels = np.nan_to_num(np.asarray(image)[nearest].astype(np.float32), posinf=0, neginf=0)
    labels = np.asarray(labels)[nearest]
    low, high = limits or np.percentile(pixels, [0.1, 99.9])
    rgb = np.atleast_3d(np.clip((pixels - low) / (high - low or 1), 0, 1) * 255)
    around = np.pad(labels, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    # One side of each border is drawn, so that thin structures stay visible.
    on_edge = np.any([labels > each for each in neighbours], axis=0)
    opacity = np.where(on_edge, _EDGE_OPACITY, _FILL_OPACITY * (labels != 0))
    opacity = opacity.astype(np.float32)[..., None]
    colours = label_colours(labels, classes)
    return np.asarray((rgb * (1 - opacity) + colours * opacity).round(), np.uint8)


def thumbnail_of(
    image: Any, labels: Any, spacing: tuple[float, ...] | None, size: int, classes: Classes = None
) -> Array:
    """Draw the middle slice with `outlined`. A colour image has its colours on the last axis."""
    long_axes = [axis for axis, length in enumerate(labels.shape) if length > 1]
    shown = long_axes[-2:] if len(long_axes) > 1 else [labels.ndim - 2, labels.ndim - 1]
    # A plane may itself be larger than memory, so no more of it is read than can be shown.
    strides = [max(1, length // (2 * size)) for length in labels.shape]
    middle = tuple(
        slice(None, None, strides[axis]) if axis in shown else length // 2
        for axis, length in enumerate(labels.shape)
    )
    # The spacing belongs to the last axes. Any axes before them have a spacing of 1.
    padded_spacing = (*np.ones(labels.ndim), *(spacing or ()))
    steps = np.multiply(padded_spacing[-labels.ndim :], strides)
    plane = image[middle][..., :3] if image.ndim > labels.ndim else image[middle]
    return outlined(plane, labels[middle], tuple(steps[shown]), size, classes=classes)


def thumbnail(scan: io.Scan, labels: Any, size: int = 256, classes: Classes = None) -> Array:
    """Draw a thumbnail of a file. A scan is shown axially, the right way up.

    No object would be visible in a whole slide, so a piece with many labels is shown.
    """
    channels, colour = channels_first(scan.data, scan.channel_axis)
    image = np.moveaxis(channels, 0, -1) if colour else channels[0]
    spacing = scan.spacing
    if lazy.is_slide(scan.shape) and lazy.is_lazy(image):
        piece = _fullest_piece(labels, 2 * size)
        return thumbnail_of(image[piece], labels[piece], spacing, size, classes)
    if scan.kind == "scan" and len(spacing) == 3 and isinstance(labels, np.ndarray):
        reorientation = Reorientation.between(scan.affine, UPRIGHT)
        first = labels.ndim - 3
        image = reorientation.array(image, first)
        labels = reorientation.array(labels, first)
        spacing = tuple(spacing[axis] for axis in reorientation.origins)
    return thumbnail_of(image, labels, spacing, size, classes)


def _fullest_piece(labels: Any, side: int) -> Box:
    """Return the square with the most labelled pixels, among some spread evenly over a plane."""
    rows, columns = (
        np.linspace(0, max(length - side, 0), _PIECES + 2)[1:-1].astype(int).tolist()
        for length in labels.shape
    )
    corners = product(rows, columns)
    pieces = [(slice(top, top + side), slice(left, left + side)) for top, left in corners]
    return max(pieces, key=lambda piece: np.count_nonzero(np.asarray(labels[piece])))


def png(rgb: Array) -> bytes:
    """Return an RGB array as the bytes of a PNG file."""
    stream = BytesIO()
    # A batch makes a thumbnail of every image, and the fastest level takes under half the time.
    Image.fromarray(rgb).save(stream, "png", compress_level=1)
    return stream.getvalue()
