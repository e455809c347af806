"""Converting the positions that a mouse reports to the pixels that it passed over."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from skimage.draw import line_nd

from napari_segscope.core.parameters import Array

Indices = tuple[Array, ...]
"""Pixels as NumPy indexes them, with an array of positions for each axis."""


def trace(points: ArrayLike, shape: tuple[int, ...]) -> Indices:
    """Return the pixels of the unbroken line through (N, axes) points that are in the image.

    Parameters
    ----------
    points
        The positions that the mouse reported.
    shape
        The image's shape.

    Returns
    -------
    tuple of ndarray
        The pixels' positions along each axis.
    """
    line = np.rint(points).astype(np.intp)
    if len(line) > 1:
        legs = [line_nd(a, b, endpoint=True) for a, b in pairwise(line) if (a != b).any()]
        line = np.hstack(legs).T if legs else line[:1]
    return tuple(line[((line >= 0) & (line < shape)).all(axis=1)].T)


def swept(line: Indices, radii: ArrayLike, shape: tuple[int, ...]) -> Indices:
    """Return the pixels under a round brush, with a radius for each axis, that moved along a line.

    Parameters
    ----------
    line
        The pixels of a line, as `trace` returns them.
    radii
        The brush's radius along each axis, in pixels; 0 keeps the brush to the line's slice.
    shape
        The image's shape.

    Returns
    -------
    tuple of ndarray
        The pixels' positions along each axis.
    """
    if not len(line[0]):
        return line
    reach = np.asarray(radii, float)
    pixels = np.transpose(line)
    start = np.maximum(pixels.min(axis=0) - reach.astype(int), 0)
    stop = np.minimum(pixels.max(axis=0) + reach.astype(int) + 1, shape)
    off_line = np.ones(stop - start, bool)
    off_line[*(pixels - start).T] = False
    distance = ndimage.distance_transform_edt(off_line, 1 / np.maximum(reach, 0.5))
    return tuple((np.argwhere(distance <= 1) + start).T)
