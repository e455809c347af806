"""Saving an image that was worked out, such as a registered scan."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.grid import channels_first
from napari_segscope.geometry.grids import align
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.io import formats, nifti
from napari_segscope.io.atomic import atomic_path


def write_image(path: str | Path, image: ArrayLike, like: Scan | None = None) -> None:
    """Save an image as NIfTI. A failed save leaves an earlier file whole.

    Parameters
    ----------
    path
        The file, ending in `.nii.gz` or `.nii`.
    image
        A `Scan`, or an array on the grid of `like`. Channels or frames come first, and are saved
        along the file's fourth axis.
    like
        The image whose grid it lies on. Only its geometry is copied.
    """
    if formats.suffix_of(Path(path)) not in formats.NIFTI:
        raise SegscopeError(f"An image cannot be saved as {Path(path).name}; end it in .nii.gz.")
    if isinstance(image, Scan):
        like = align(image, like, is_labels=False) if like else image
        channels = channels_first(like.data, like.channel_axis)[0]
        image = channels if len(channels) > 1 else channels[0]
    data = np.asarray(image)
    like = like or as_scan(data, None)
    require_shape("image to save", data.shape[data.ndim > len(like.spacing) :], like.grid_shape)
    if data.dtype in (bool, np.float16):  # which NIfTI lacks
        data = data.astype(np.float32)
    with atomic_path(path) as draft:
        nifti.write_image(draft, data, like)
