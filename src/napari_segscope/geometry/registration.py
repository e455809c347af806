"""Rigid registration of two scans. This module converts between world and search coordinates.

Every reader imports the `geometry` package. So the search, which needs numba and SciPy, is imported
only inside the functions that use it.
"""

import logging
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.grid import channels_first
from napari_segscope.core.notes import note
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.geometry.resampling import (
    Interpolation,
    as_comparable_scans,
    resample_scan,
    uses_linear_interpolation,
)
from napari_segscope.geometry.scan import Scan

if TYPE_CHECKING:
    from napari_segscope.geometry.pyramid import Pyramid

Moving = Annotated[ArrayLike, Pixels("image", placed=True), Basic(), Doc("The image to move.")]
Fixed = Annotated[
    ArrayLike,
    Pixels("image", placed=True),
    Basic(),
    Doc("The image to fit it to, in any contrast."),
]

# This percentage of the pixels is clipped at each end of the intensity range, to remove outliers.
CLIPPED_PERCENT = 0.2
# The percentiles are estimated from this many random pixels.
PERCENTILE_SAMPLES = 2**17


@declared
def register(image: Moving, like: Fixed, *, interpolation: Interpolation = "automatic") -> Scan:
    """Fit an image rigidly to another of the same subject, and bring it onto that one's grid.

    Every turn and shift is searched by the directions of the edges, and the best are improved by
    mutual information, so the contrasts may differ. It refuses images that fit nowhere, and a
    mirror image. Of several channels or frames the first is fitted, and the others go along.

    Returns
    -------
    Scan
        The image on the grid of `like`, with 0 where it does not reach.

    References
    ----------
    Mattes, Haynor, Vesselle, Lewellen and Eubank, "PET-CT image registration in the chest using
    free-form deformations", 2003, with a quadratic window and Fisher scoring.

    Haber and Modersitzki, "Intensity gradient based registration and fusion of multi-modal images",
    2006, whose measure is centred here and normalised to a correlation.

    Examples
    --------
    >>> from napari_segscope import samples
    >>> nuclei = samples.nuclei_phantom().image
    >>> back = register(np.roll(nuclei, 5, axis=1), like=nuclei)
    >>> bool(np.abs(back.data - nuclei)[:, 9:-9].mean() < 0.2 * nuclei.std())
    True
    """
    scan, grid = as_comparable_scans(image, like)
    transform = rigid_fit(scan, grid)
    centre = _centre(grid)
    shift = np.linalg.norm(transform @ centre - centre)
    # The trace of a rotation matrix is 1 + 2 cos(angle).
    angle = math.degrees(math.acos(np.clip((np.trace(transform[:3, :3]) - 1) / 2, -1, 1)))
    moved = f"{shift:.3g} {grid.unit or 'pixels'} and {angle:.1f}°"
    note(f"{scan.name} was registered to {grid.name}, by {moved}.", logging.INFO)
    placed = replace(scan, affine=np.linalg.solve(transform, scan.affine))
    return resample_scan(placed, grid, blend=uses_linear_interpolation(scan, interpolation))


def rigid_fit(scan: Scan, like: Scan) -> Array:
    """Return the 4 x 4 world transform from a point of `like` to the same point of `scan`."""
    from napari_segscope.geometry.rigid_search import best_fit

    if {len(_long_axes(scan)), len(_long_axes(like))} == {2, 3}:
        raise SegscopeError(
            "A single slice cannot be registered with a volume; give two of a kind."
        )
    # The search samples the smaller image, and looks for those samples in the larger one.
    smaller, larger = sorted((like, scan), key=_size)
    axes = _axes_of(smaller)
    fixed = _pyramid(smaller, axes)
    moving = _pyramid(larger, axes)
    fixed_to_world = _search_to_world(smaller, axes)
    moving_to_world = _search_to_world(larger, axes)
    header_transform = np.linalg.solve(moving_to_world, fixed_to_world)
    header_transform[: 3 - fixed.n_axes, 3] = 0  # Two slices are fitted within their plane.
    fit = best_fit(fixed, moving, header_transform)
    if fit is None:
        raise SegscopeError(
            f"{scan.name} could not be fitted to {like.name}: no turn and shift fits clearly "
            "better than the others; choose two images of one subject, at one scale."
        )
    if fit.is_mirrored:
        raise SegscopeError(
            f"{scan.name} could not be fitted to {like.name}: it is a mirror image of it; flip "
            "one of them along an axis, or correct its header."
        )
    transform = moving_to_world @ fit.transform @ np.linalg.inv(fixed_to_world)
    return np.asarray(transform if smaller is like else np.linalg.inv(transform))


def _long_axes(scan: Scan) -> list[int]:
    """Return the spatial axes that are longer than one pixel."""
    return [axis for axis, length in enumerate(scan.grid_shape) if length > 1]


def _size(scan: Scan) -> float:
    """Return the area of a 2D scan, or the volume of a 3D scan."""
    return math.prod(scan.grid_shape[axis] * scan.spacing[axis] for axis in _long_axes(scan))


def _centre(scan: Scan) -> Array:
    return np.asarray(scan.affine @ [*(np.array(scan.sides) - 1) / 2, 1])


def _axes_of(scan: Scan) -> Array:
    """Return three orthogonal axes along the grid, as columns. A 2D scan spans the last two."""
    long_axes = _long_axes(scan)
    axes, _ = np.linalg.qr(scan.affine[:3, long_axes], mode="complete")
    return np.roll(axes, 3 - len(long_axes), axis=1)


def _search_to_world(scan: Scan, axes: Array) -> Array:
    """Return the affine to the world from coordinates along `axes`, centred on the scan."""
    frame = np.eye(4)
    frame[:3, :3] = axes
    frame[:, 3] = _centre(scan)
    return frame


def _pyramid(scan: Scan, axes: Array) -> "Pyramid":
    """Return the pyramid of a scan's brightness, in the coordinates of `_search_to_world`."""
    from napari_segscope.geometry.pyramid import Pyramid

    values = _clipped_brightness(scan)
    n_axes = values.ndim
    steps = np.eye(3)
    steps[-n_axes:, -n_axes:] = (axes.T @ scan.affine[:3, _long_axes(scan)])[-n_axes:]
    if np.linalg.matrix_rank(steps[-n_axes:, -n_axes:], rtol=1e-6) < n_axes:
        raise SegscopeError("These two slices are at right angles; give two of one plane.")
    return Pyramid(values.reshape(-1, *values.shape[-2:]), steps)


def _clipped_brightness(scan: Scan) -> Array:
    """Return the brightness of the first frame, without outliers and without axes of length 1."""
    from napari_segscope.core.prepared_image import brightness

    require_memory(16 * math.prod(scan.grid_shape))
    channels, is_colour = channels_first(scan.data, scan.channel_axis)
    channels = channels[:, 0] if scan.stack_axis is not None else channels
    values = np.array(brightness(channels, is_colour), np.float32, order="C").squeeze()
    is_finite = np.isfinite(values)
    finite = values[is_finite]
    if values.ndim < 2 or not finite.size or finite.min() == finite.max():
        raise SegscopeError(f"{scan.name} is blank or a mere line, so it cannot be registered.")
    sample = np.random.default_rng(0).choice(finite, PERCENTILE_SAMPLES)
    low, high = np.percentile(sample, [CLIPPED_PERCENT, 100 - CLIPPED_PERCENT])
    values[~is_finite] = low
    # If the background is constant, the few outliers are the content, so they are not clipped.
    return values.clip(low, high, out=values) if low < high else values
