"""ITK's conventions: an index that starts with the column, in a world of LPS millimetres."""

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

_SHEAR_TOLERANCE = 5e-5


@contextmanager
def opening(path: Path) -> Iterator[None]:
    """Let ITK find any path. It passes on UTF-8, which Windows takes for the local code page."""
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
    """ITK has one type of error for everything."""
    try:
        with opening(path):
            yield
    except RuntimeError as error:
        raise damaged_error(path) from error


def as_scan(data: Array, axes: Axes, to_lps: Array, is_picture: bool) -> Scan:
    """A volume with the axes (x, y, z), or a picture with (z, y, x), from ITK's index."""
    n_axes = len(axes.space)
    data = axes.arranged(data)
    if is_picture:
        affine = reversed_world(to_lps, n_axes)
        return Scan.placed(data, affine, n_axes, channel_axis=axes.channel_axis, kind="picture")
    data = data.swapaxes(axes.kept.index("Z"), axes.kept.index("X"))
    return Scan.placed(data, LPS_TO_RAS @ to_lps, channel_axis=axes.channel_axis)


def reversed_world(affine: Array, n_axes: int) -> Array:
    """From ITK's (x, y, z) to a picture's (z, y, x), for index and world alike, and back."""
    order = _reversal(n_axes)
    return affine[order][:, order]


def columns_first(data: Array, like: Scan) -> tuple[Array, Scan]:
    """An array and its grid, in the order in which ITK reads a picture or a DICOM series."""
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
    """The grid that ITK gives a series with gantry tilt: the same steps, at right angles."""
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    directions, triangle = np.linalg.qr(affine[:3, :3])
    upright = affine.copy()
    upright[:3, :3] = directions * np.sign(np.diag(triangle)) * steps
    return upright


def is_sheared(affine: Array) -> bool:
    """Whether its axes are too far from right angles for ITK."""
    directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(directions.T @ directions, np.eye(3), atol=_SHEAR_TOLERANCE)


def _reversal(n_axes: int) -> list[int]:
    return [*reversed(range(n_axes)), *range(n_axes, 4)]
