"""Between a `Scan` and the planes that QuPath and ImageJ show of its file.

Both show an image as it is stored: they neither turn a photograph upright, nor sort the slices of a
DICOM series by their position.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from napari_segscope.core.errors import require_memory
from napari_segscope.core.lazy import is_slide
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan

# For each EXIF orientation, an upright photograph is as it was stored once it has been transposed,
# if need be, and then flipped along these axes.
_EXIF_TRANSPOSED = (5, 6, 7, 8)
_EXIF_FLIPPED_AXES = {2: (-1,), 3: (-2, -1), 4: (-2,), 6: (-2,), 7: (-2, -1), 8: (-1,)}


def columns_last(array: Array, like: Scan) -> Array:
    """With its last axes as (slice,) row, column, as ImageJ and QuPath show the image's file."""
    if like.kind == "picture" or like.is_slice_first:
        return array
    space = range(array.ndim)[-len(like.spacing) :]
    return np.moveaxis(array, space, space[::-1])


def has_frames(like: Scan) -> bool:
    """Whether the stored image has an axis of time. The volumes of a series make one stack."""
    return like.stack_axis is not None and not like.stored_planes


def has_slices(like: Scan) -> bool:
    """Whether the stored image has an axis of slices."""
    return len(like.spacing) == 3 or len(like.stored_planes) > 1


def stored_shape(like: Scan) -> tuple[int, ...]:
    """([frames,] [slices,] rows, columns)."""
    shape = _turned_as_stored(np.broadcast_to(False, like.shape), like).shape
    if not like.stored_planes:
        return shape
    last_image, last_top, last_left = np.max(like.stored_planes, axis=0).tolist()
    return (*[last_image + 1] * has_slices(like), last_top + shape[-2], last_left + shape[-1])


def time_and_z(index: tuple[int, ...], like: Scan) -> tuple[int, int]:
    """The frame and the slice of the plane that has this index in `stored_shape`."""
    return index[0] if has_frames(like) else 0, index[-1] if has_slices(like) else 0


def stored_planes(labels: Scan) -> Iterator[tuple[int, int, Any]]:
    """The frame, the slice and the pixels of each plane. Those of a slide may be lazy."""
    stored = _turned_as_stored(labels.data, labels)
    if labels.stored_planes:
        planes = np.asarray(stored).reshape(-1, *stored.shape[-2:])
        stored = np.zeros(stored_shape(labels), planes.dtype)
        for plane, place in zip(planes, _dicom_places(labels), strict=True):
            stored[place] = plane
    for index in np.ndindex(stored.shape[:-2]):
        plane = stored[index] if index else stored
        yield *time_and_z(index, labels), plane if is_slide(plane.shape) else np.asarray(plane)


def from_stored(stored: Array, like: Scan) -> Array:
    """An array of `stored_shape` in the shape and the voxel order of the scan."""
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
    """The (x, y) of outlines as a flat picture's (row, column), which are whole at the centres."""
    indices = points[:, ::-1] - 0.5
    for axis in _EXIF_FLIPPED_AXES.get(like.exif_orientation, ()):
        indices[:, axis] = stored_shape(like)[axis] - 1 - indices[:, axis]
    return indices[:, ::-1] if like.exif_orientation in _EXIF_TRANSPOSED else indices


def is_stored_as_read(like: Scan) -> bool:
    """Whether a picture's rows and columns are those of its file."""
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
    """Where each slice lies in the stack of all the images of its series."""
    height, width = columns_last(np.broadcast_to(False, like.shape), like).shape[-2:]
    for image, top, left in like.stored_planes:
        yield *[image] * has_slices(like), slice(top, top + height), slice(left, left + width)
