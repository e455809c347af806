"""Converts between a `Scan` and the planes that QuPath and ImageJ show for the same file.

Both programs show an image as it is stored. They neither turn a photograph upright, nor sort the
slices of a DICOM series by position.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from napari_segscope.core.errors import require_memory
from napari_segscope.core.lazy import is_slide
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

# To get the stored pixels back from an upright photograph, it is transposed for these EXIF
# orientations, and then flipped along the axes in `_EXIF_FLIPPED_AXES`.
_EXIF_TRANSPOSED = (5, 6, 7, 8)
_EXIF_FLIPPED_AXES = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-2,), 7: (-2, -1), 8: (-1,)}


def columns_last(array: Array, like: Scan) -> Array:
    """Reorder the spatial axes to ([slice,] row, column), as ImageJ and QuPath show the file."""
    if like.kind == "picture" or like.is_slice_first:
        return array
    space = range(array.ndim)[-len(like.spacing) :]
    return np.moveaxis(array, space, space[::-1])


def has_frames(like: Scan) -> bool:
    """Return whether the stored image has a time axis. A DICOM series is always one stack."""
    return like.stack_axis is not None and not like.stored_planes


def has_slices(like: Scan) -> bool:
    """Return whether the stored image has an axis of slices."""
    return len(like.spacing) == 3 or len(like.stored_planes) > 1


def stored_shape(like: Scan) -> tuple[int, ...]:
    """Return the shape of the stored image: ([frames,] [slices,] rows, columns)."""
    shape = _turned_as_stored(np.broadcast_to(False, like.shape), like).shape
    if not like.stored_planes:
        return shape
    last_image, last_top, last_left = np.max(like.stored_planes, axis=0).tolist()
    plane_shape = (last_top + shape[-2], last_left + shape[-1])
    return (last_image + 1, *plane_shape) if has_slices(like) else plane_shape


def time_and_z(index: tuple[int, ...], like: Scan) -> tuple[int, int]:
    """Return the frame and the slice of the plane that has this index in `stored_shape`."""
    time = index[0] if has_frames(like) else 0
    z = index[-1] if has_slices(like) else 0
    return time, z


def stored_planes(labels: Scan) -> Iterator[tuple[int, int, Any]]:
    """Yield the frame, the slice and the pixels of each plane. A slide's pixels may be lazy."""
    stored = _turned_as_stored(labels.data, labels)
    if labels.stored_planes:
        planes = np.asarray(stored).reshape(-1, *stored.shape[-2:])
        stored = np.zeros(stored_shape(labels), planes.dtype)
        for plane, place in zip(planes, _dicom_places(labels), strict=True):
            stored[place] = plane
    for index in np.ndindex(stored.shape[:-2]):
        plane = stored[index] if index else stored
        if not is_slide(plane.shape):
            plane = np.asarray(plane)
        time, z = time_and_z(index, labels)
        yield time, z, plane


def from_stored(stored: Array, like: Scan) -> Array:
    """Convert an array of `stored_shape` to the shape and the voxel order of the scan."""
    if like.stored_planes:
        require_memory(2 * stored.nbytes, "open a series of fewer images")
        shape = _turned_as_stored(np.broadcast_to(False, like.shape), like).shape
        stored = np.stack([stored[place] for place in _dicom_places(like)]).reshape(shape)
    for axis in _EXIF_FLIPPED_AXES.get(like.exif_orientation, ()):
        stored = np.flip(stored, axis)
    if like.exif_orientation in _EXIF_TRANSPOSED:
        stored = stored.swapaxes(-1, -2)
    return columns_last(stored, like)


def pixel_indices(points: Array, like: Scan) -> Array:
    """Convert outline points (x, y) to a 2D image's (row, column), whole at pixel centres."""
    indices = points[:, ::-1] - 0.5
    for axis in _EXIF_FLIPPED_AXES.get(like.exif_orientation, ()):
        indices[:, axis] = stored_shape(like)[axis] - 1 - indices[:, axis]
    return indices[:, ::-1] if like.exif_orientation in _EXIF_TRANSPOSED else indices


def is_stored_as_read(like: Scan) -> bool:
    """Return whether a picture's rows and columns are the same as in its file."""
    is_turned = like.exif_orientation in (*_EXIF_TRANSPOSED, *_EXIF_FLIPPED_AXES)
    return like.kind == "picture" and not is_turned and not like.stored_planes


def _turned_as_stored(data: Array, like: Scan) -> Array:
    data = columns_last(data, like)
    if like.exif_orientation in _EXIF_TRANSPOSED:
        data = data.swapaxes(-1, -2)
    for axis in _EXIF_FLIPPED_AXES.get(like.exif_orientation, ()):
        data = np.flip(data, axis)
    return data


def _dicom_places(like: Scan) -> Iterator[tuple[int | slice, ...]]:
    """Yield the index of each slice in the stack of all the images of its series."""
    height, width = columns_last(np.broadcast_to(False, like.shape), like).shape[-2:]
    for image, top, left in like.stored_planes:
        box = (slice(top, top + height), slice(left, left + width))
        yield (image, *box) if has_slices(like) else box
