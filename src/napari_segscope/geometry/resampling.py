"""Resamples an image onto the grid of another, according to their affines, with SimpleITK."""

import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Array, Basic, Pixels
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.label_kinds import could_be_labels

# A volume is resampled in slabs of this many voxels, so that the user can cancel between them.
_SLAB_VOXELS = 2**23


Moving = Annotated[
    ArrayLike, Pixels("any", placed=True), Basic(), Doc("The image or the labels to bring over.")
]
Like = Annotated[
    ArrayLike, Pixels("any", placed=True), Basic(), Doc("The image whose grid is wanted.")
]
Interpolation = Annotated[
    Literal["automatic", "linear", "nearest"],
    Doc("Automatic takes the nearest voxel of labels, which must not be blended, and else linear."),
]


@declared
def resample(image: Moving, like: Like, *, interpolation: Interpolation = "automatic") -> Scan:
    """Bring an image or labels onto the grid of another, by their headers.

    Nothing is fitted: each voxel keeps its place in the world. Channels and frames go along.

    Returns
    -------
    Scan
        The image on the grid of `like`, with 0 where it does not reach.

    Examples
    --------
    >>> coarse = Scan.picture(as_scan([[10, 10], [70, 70]]).data, (2.0, 2.0))
    >>> resample(coarse, like=[[0, 0]] * 3, interpolation="linear").data[:, 0].tolist()
    [10.0, 40.0, 70.0]
    """
    scan, grid = as_comparable_scans(image, like)
    return resample_scan(scan, grid, blend=uses_linear_interpolation(scan, interpolation))


def as_comparable_scans(image: ArrayLike, like: ArrayLike) -> tuple[Scan, Scan]:
    """Return both images as scans, or raise if their affines cannot be compared."""
    scan = as_scan(image)
    grid = as_scan(like)
    if scan.kind != grid.kind:
        picture, other = (scan, grid) if scan.kind == "picture" else (grid, scan)
        raise SegscopeError(
            f"{picture.name} has no place in a patient, as {other.name} has; give both as scans."
        )
    if scan.kind == "picture" and (len(scan.spacing), scan.unit) != (len(grid.spacing), grid.unit):
        raise SegscopeError(
            f"{scan.name} and {grid.name} must both be 2D or both 3D, and both or neither have a "
            "pixel size."
        )
    return scan, grid


def uses_linear_interpolation(scan: Scan, interpolation: str) -> bool:
    """Return whether to interpolate linearly. By default, labels are not interpolated."""
    if interpolation != "automatic":
        return interpolation == "linear"
    return not (scan.is_labels or (scan.channel_axis is None and could_be_labels(scan.data)))


def resample_scan(scan: Scan, like: Scan, *, blend: bool) -> Scan:
    """Return `scan` on the grid of `like`, with 0 where `scan` has no data.

    With `blend`, values are interpolated linearly and become float32. Otherwise each voxel takes
    the value of its nearest neighbour.
    """
    sides = scan.sides
    target_shape = like.sides
    require_memory(
        8 * math.prod(scan.data.shape) * (1 + math.prod(target_shape) / math.prod(sides))
    )
    mapping = np.linalg.solve(scan.affine, like.affine)
    has_data = np.ones(sides, bool) if scan.covered is None else scan.covered.reshape(sides)
    covered = resample_volume(has_data, mapping, target_shape, blend=False).reshape(like.grid_shape)
    if not covered.any():
        raise SegscopeError(
            f"By their headers, {scan.name} and {like.name} do not overlap; register them, or "
            "choose images of one subject."
        )
    data = np.moveaxis(scan.data, -1, 0) if scan.channel_axis == "auto" else np.asarray(scan.data)
    if isinstance(scan.channel_axis, int):
        data = np.moveaxis(data, scan.channel_axis, 0)
    volumes = [
        resample_volume(each, mapping, target_shape, blend=blend)
        for each in np.reshape(data, (-1, *sides))
    ]
    moved = np.reshape(volumes, data.shape[: -len(scan.spacing)] + like.grid_shape)
    # RGB keeps its data type, because viewers infer the range of the colours from the type.
    if scan.channel_axis == "auto":
        moved = np.moveaxis(moved if data.dtype.kind == "f" else moved.round(), 0, -1)
        moved = moved.astype(data.dtype)
    copied_fields = ("name", "is_labels", "label_kind", "classes", "channel_names")
    return replace(
        like.with_data(moved, 0 if isinstance(scan.channel_axis, int) else scan.channel_axis),
        covered=None if covered.all() else covered,
        **{name: getattr(scan, name) for name in copied_fields},
        **scan.display_fields,
    )


def resample_volume(volume: Array, mapping: Array, shape: tuple[int, ...], *, blend: bool) -> Array:
    """Resample a 3D array to `shape`. The 4 x 4 `mapping` takes output to input indices."""
    import SimpleITK as sitk

    # Without interpolation, values are passed as raw bits, so ITK need not support their type.
    values = np.asarray(volume, np.float32 if blend else None)
    image = sitk.GetImageFromArray(values if blend else values.view(f"u{values.itemsize}"))
    # ITK lists the axes in the reverse of NumPy's order.
    transform = sitk.AffineTransform(mapping[2::-1, 2::-1].ravel(), mapping[2::-1, 3])
    interpolator = sitk.sitkLinear if blend else sitk.sitkNearestNeighbor
    result = np.empty(shape, values.dtype)
    depth = max(1, _SLAB_VOXELS // math.prod(shape[1:]))
    for start in range(0, shape[0], depth):
        progress.report("Resampling", start / shape[0])
        slab = result[start : start + depth]
        part = sitk.Resample(image, slab.shape[::-1], transform, interpolator, (0, 0, start))
        slab[...] = sitk.GetArrayViewFromImage(part).view(values.dtype)
    return result
