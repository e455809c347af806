"""Reading an image off at the voxels of another grid, through SimpleITK."""

import math
from dataclasses import replace

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

_SLAB_VOXELS = 2**23


def resampled(scan: Scan, like: Scan, *, blend: bool) -> Scan:
    """A scan on the grid of `like`, by their affines, with 0 where it does not reach.

    Blended values are linear and float32. Otherwise each is that of the nearest voxel.
    """
    sides = scan.sides
    wanted = like.sides
    require_memory(8 * math.prod(scan.data.shape) * (1 + math.prod(wanted) / math.prod(sides)))
    mapping = np.linalg.solve(scan.affine, like.affine)
    reached = np.ones(sides, bool) if scan.covered is None else scan.covered.reshape(sides)
    covered = read_off(reached, mapping, wanted, blend=False).reshape(like.grid_shape)
    if not covered.any():
        raise SegscopeError(
            f"By their headers, {scan.name} and {like.name} do not overlap; register them, or "
            "choose images of one subject."
        )
    data = np.moveaxis(scan.data, -1, 0) if scan.channel_axis == "auto" else np.asarray(scan.data)
    if isinstance(scan.channel_axis, int):
        data = np.moveaxis(data, scan.channel_axis, 0)
    volumes = [
        read_off(each, mapping, wanted, blend=blend) for each in np.reshape(data, (-1, *sides))
    ]
    moved = np.reshape(volumes, data.shape[: -len(scan.spacing)] + like.grid_shape)
    if scan.channel_axis == "auto":  # viewers tell colours' range by their type
        moved = np.moveaxis(moved if data.dtype.kind == "f" else moved.round(), 0, -1)
        moved = moved.astype(data.dtype)
    own = ("name", "is_labels", "label_kind", "classes", "channel_names")
    return replace(
        like.with_data(moved, 0 if isinstance(scan.channel_axis, int) else scan.channel_axis),
        covered=None if covered.all() else covered,
        **{name: getattr(scan, name) for name in own},
        **scan.display_fields,
    )


def read_off(volume: Array, mapping: Array, shape: tuple[int, ...], *, blend: bool) -> Array:
    """A 3D array of `shape`, whose index the 4 x 4 `mapping` takes to an index of `volume`."""
    import SimpleITK as sitk

    # Unblended values are carried as their bits, so that ITK need not know their type.
    values = np.asarray(volume, np.float32 if blend else None)
    image = sitk.GetImageFromArray(values if blend else values.view(f"u{values.itemsize}"))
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
