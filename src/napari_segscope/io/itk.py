"""Converts to and from ITK's conventions: column-first indices, and LPS millimetres."""

import locale
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import LPS_TO_RAS, Scan
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import damaged_error

# Two axes count as perpendicular if the cosine of their angle is below this value.
_SHEAR_TOLERANCE = 5e-5


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Let ITK open a non-ASCII path. ITK uses UTF-8, which Windows reads as the local code page."""
    if sys.platform != "win32" or str(path).isascii():
        yield
        return
    before = locale.setlocale(locale.LC_CTYPE)
    locale.setlocale(locale.LC_CTYPE, ".UTF8")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_CTYPE, before)


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report a failure of ITK as a damaged file. ITK raises RuntimeError whatever the cause."""
    try:
        with opening(path):
            yield
    except RuntimeError as error:
        raise damaged_error(path) from error


def as_scan(data: Array, axes: Axes, to_lps: Array, is_picture: bool) -> Scan:
    """Make a volume with the axes (x, y, z), or a picture with (z, y, x), from ITK's data."""
    n_axes = len(axes.space)
    data = axes.arranged(data)
    if is_picture:
        affine = reversed_world(to_lps, n_axes)
        return Scan.placed(data, affine, n_axes, channel_axis=axes.channel_axis, kind="picture")
    data = data.swapaxes(axes.kept.index("Z"), axes.kept.index("X"))
    return Scan.placed(data, LPS_TO_RAS @ to_lps, channel_axis=axes.channel_axis)


def reversed_world(affine: Array, n_axes: int) -> Array:
    """Reverse the order of an affine's index and world axes, between (x, y, z) and (z, y, x)."""
    order = _reversal(n_axes)
    return affine[order][:, order]


def columns_first(data: Array, like: Scan) -> tuple[Array, Scan]:
    """Transpose a picture or a DICOM series, and its grid, to the order in which ITK reads it."""
    if like.kind == "scan" and not like.is_slice_first:
        return data, like
    n_axes = len(like.spacing)
    if like.kind == "scan":
        affine = like.affine[:, _reversal(n_axes)]
    else:
        affine = LPS_TO_RAS @ reversed_world(like.affine, n_axes)
    data = data.swapaxes(-1, -n_axes)
    grid = replace(like, affine=affine, spacing=like.spacing[::-1], is_slice_first=False)
    return data, replace(grid, data=data, channel_axis=None)


def without_shear(affine: Array) -> Array:
    """Return the affine that ITK gives a tilted CT series: the same steps, at right angles."""
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    directions, triangle = np.linalg.qr(affine[:3, :3])
    upright = affine.copy()
    upright[:3, :3] = directions * np.sign(np.diag(triangle)) * steps
    return upright


def is_sheared(affine: Array) -> bool:
    """Return whether an affine's axes are too far from right angles for ITK."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=_SHEAR_TOLERANCE)


def _reversal(n_axes: int) -> list[int]:
    return [*reversed(range(n_axes)), *range(n_axes, 4)]
