"""Splits the image that labels are measured on into named channels."""

from typing import Any

from napari_segscope.core.errors import require_shape
from napari_segscope.core.grid import channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import align, join_channels
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.label_arrays import as_numeric_array


def named_channels(
    image: Any, labels: Any, shape: tuple[int, ...], channel_axis: int | str | None
) -> dict[str, Array]:
    """Return each channel on the labels' grid, by its column suffix: "", "_red" or "_DAPI"."""
    if image is None:
        return {}
    if isinstance(image, list | tuple) and any(isinstance(each, Scan) for each in image):
        scans = [as_scan(each, None) for each in image]
        names = [name for each in scans for name in _names_in(each)]
        image = join_channels(scans)
    else:
        names = list(image.channel_names) if isinstance(image, Scan) else []
    if isinstance(image, Scan):
        image = align(image, labels, is_labels=False) if isinstance(labels, Scan) else image
        pixels = as_numeric_array("image", image.data)
        channel_axis = image.channel_axis
    else:
        pixels = as_numeric_array("image", image)
        if not isinstance(channel_axis, int):
            channel_axis = infer_channel_axis(pixels.shape, shape)
    planes, is_colour = channels_first(pixels, channel_axis)
    require_shape("labels", shape, planes.shape[1:])
    if len(planes) == 1:
        return {"": planes[0]}
    if len(names) != len(planes):
        names = ["red", "green", "blue"] if is_colour else list(map(str, range(len(planes))))
    if len(set(names)) < len(names):
        names = [f"{name}_{number}" for number, name in enumerate(names)]
    return {f"_{name}": plane for name, plane in zip(names, planes, strict=True)}


def _names_in(scan: Scan) -> list[str]:
    if scan.n_channels == 1:
        return [*scan.channel_names] or [scan.name]
    return [*scan.channel_names] or [f"{scan.name}_{each}" for each in range(scan.n_channels)]


def infer_channel_axis(image: tuple[int, ...], labels: tuple[int, ...]) -> int | str | None:
    """Return the axis that the shape of the image has in addition to the shape of its labels.

    Both arguments are shapes. The result is "auto" for RGB or RGBA, and None if no axis fits.
    """
    if image[:-1] == labels and image[-1] in (3, 4):
        return "auto"
    for axis in range(len(image)):
        if image[:axis] + image[axis + 1 :] == labels:
            return axis
    return None
