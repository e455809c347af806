"""Saves a computed image, such as a registered scan, as NIfTI."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core import lazy
from napari_segscope.core.errors import SegscopeError, require_memory, require_shape, shape_text
from napari_segscope.core.grid import channels_first
from napari_segscope.core.result import Result
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.io import formats, nifti
from napari_segscope.io.atomic import atomic_path


def write_image(
    path: str | Path, image: ArrayLike | Scan, like: Scan | Result | None = None
) -> None:
    """Save an image as NIfTI. A failed save leaves an earlier file whole.

    Parameters
    ----------
    path
        The file, ending in `.nii.gz` or `.nii`.
    image
        A `Scan`, or an array on the grid of `like`, such as a result's `corrected`, `field` or
        `fractions`. Channels, classes or frames come first, and are saved along the fourth axis.
    like
        The image that gives the grid, or a result of that image. Only its geometry is copied.
    """
    if formats.suffix_of(Path(path)) not in formats.NIFTI:
        raise SegscopeError(f"An image cannot be saved as {Path(path).name}; end it in .nii.gz.")
    grid = None if like is None else as_scan(like, None)
    if isinstance(image, Scan):
        grid = align(image, grid, is_labels=False) if grid else image
        channels = channels_first(grid.data, grid.channel_axis)[0]
        image = channels if len(channels) > 1 else channels[0]
    if lazy.is_lazy(image):
        require_memory(8 * math.prod(np.shape(image)), "NIfTI is saved whole, so save a region")
    data = np.asarray(image)
    if data.dtype.kind not in "buif":
        raise SegscopeError(f"An image must hold real numbers, not {data.dtype}.")
    grid = grid or as_scan(data, None)
    n_leading = data.ndim - len(grid.spacing)
    require_shape("image to save", data.shape[max(n_leading, 0) :], grid.grid_shape)
    if n_leading > 1:
        raise SegscopeError(
            f"The image is {shape_text(data.shape)}, with frames as well as channels or classes; "
            "save one channel or class at a time."
        )
    # NIfTI has neither a boolean type nor a 16-bit float.
    if data.dtype in (bool, np.float16):
        data = data.astype(np.float32)
    with atomic_path(path) as draft:
        nifti.write_image(draft, data, grid)
