"""Small images of a slice with the outlines of its labels."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import imagecodecs
import numpy as np

from napari_segscope import io
from napari_segscope.core import lazy
from napari_segscope.core.grid import Box, channels_first
from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.label_colours import label_colours
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import UPRIGHT, Reorientation
from napari_segscope.ndimage.histogram import quantiles

# The inside of a label is tinted with its colour at this opacity.
_FILL_OPACITY = 0.2
# The outline of a label is drawn at this opacity.
_EDGE_OPACITY = 0.9
# These quantiles of the pixels are drawn black and white, so that outliers do not dim the rest.
_CONTRAST_QUANTILES = 0.001, 0.999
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
    pixels = _resized(image, shape).astype(np.float32)
    pixels[~np.isfinite(pixels)] = 0
    labels = _resized(labels, shape)
    low, high = limits or _contrast_limits(pixels)
    levels = (np.clip((pixels - low) / (high - low or 1), 0, 1) * 255).round().astype(np.uint8)
    rgb = levels if levels.ndim == 3 else np.dstack([levels] * 3)

    # Only labelled pixels are blended, since most of an image is often background.
    labelled = np.flatnonzero(labels)
    on_edge = _edges(labels).take(labelled)
    opacity = np.where(on_edge, np.float32(_EDGE_OPACITY), np.float32(_FILL_OPACITY))[:, None]
    colours = label_colours(labels.take(labelled), classes)
    flat = rgb.reshape(-1, 3)
    flat[labelled] = (flat.take(labelled, axis=0) * (1 - opacity) + colours * opacity).round()
    return flat.reshape(rgb.shape)


def _contrast_limits(pixels: Array) -> tuple[float, float]:
    """Return the values that are drawn black and white. Blank glass stays white."""
    low, high = quantiles(pixels.ravel(), *_CONTRAST_QUANTILES)
    if low == high:
        low = pixels.min()
        high = pixels.max()
    # An image of one value is drawn against zero.
    if low == high:
        low = min(low, 0)
    return low, high


def _resized(plane: Array, shape: Array) -> Array:
    """Resize the first two axes. Each new pixel takes the value of the old one under its centre."""
    plane = np.asarray(plane)
    for axis, length in enumerate(shape):
        centres = (2 * np.arange(length) + 1) * plane.shape[axis] // (2 * length)
        plane = plane.take(centres, axis)
    return plane


def _edges(labels: Array) -> Array:
    """Mark one side of each border, that of the higher label, so thin structures stay visible."""
    on_edge = np.zeros(labels.shape, bool)
    on_edge[1:] |= labels[1:] > labels[:-1]
    on_edge[:-1] |= labels[:-1] > labels[1:]
    on_edge[:, 1:] |= labels[:, 1:] > labels[:, :-1]
    on_edge[:, :-1] |= labels[:, :-1] > labels[:, 1:]
    return on_edge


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
    # A batch makes a thumbnail of every image. Without a filter, the fastest level gives smaller
    # files than with one.
    return bytes(imagecodecs.png_encode(rgb, level=1, filter=imagecodecs.PNG.FILTER.NONE))
