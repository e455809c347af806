"""Reads the files of Zeiss, Nikon and Leica microscopes, with bioio if that is installed."""

from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.notes import note
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.axes import Axes
from napari_segscope.io.errors import require_plausible_size
from napari_segscope.io.units import pixel_size


def titles(path: Path) -> list[str]:
    """Return the name of each scene in the file."""
    return [str(scene) for scene in _opened(path).scenes]


def read(path: Path, number: int = 0) -> list[Scan]:
    """Read one scene as (time, channel, z, y, x), without the axes that it lacks."""
    image = _opened(path)
    image.set_scene(number)
    if formats.suffix_of(path) == ".czi":
        _note_unlisted_scenes(path, image)
    require_plausible_size(path, image.shape, np.dtype(image.dtype).itemsize)
    data = np.asarray(image.data)
    axes = Axes.of(image.dims.order, data.shape, path)
    data = axes.arranged(data)
    # Zeiss stores a colour as blue, green and red, and bioio passes that on.
    if axes.channel_axis == "auto" and formats.suffix_of(path) == ".czi":
        data = data[..., [2, 1, 0]]
    steps = [getattr(image.physical_pixel_sizes, axis) for axis in axes.space]
    size = pixel_size(steps, ["micrometer"] * len(steps))
    scan = Scan.picture(np.ascontiguousarray(data), channel_axis=axes.channel_axis, **size)
    if "C" not in axes.kept:
        return [scan]
    return [replace(scan, channel_names=tuple(map(str, image.channel_names)))]


def _note_unlisted_scenes(path: Path, image: Any) -> None:
    """Warn if a CZI file has scenes that it does not describe. bioio then reads only the first."""
    claimed = int(image.metadata.findtext("./Metadata/Information/Image/SizeS") or 1)
    if claimed > len(image.scenes):
        note(f"{path.name} tells of {claimed} scenes, but bioio finds {len(image.scenes)} in it.")


def _opened(path: Path) -> Any:
    plugin = f"bioio_{formats.suffix_of(path)[1:]}"
    if find_spec("bioio") is None or find_spec(plugin) is None:
        raise SegscopeError(
            f"{path.name} is read through bioio; install it with: pip install bioio "
            f"{plugin.replace('_', '-')}"
        )
    return import_module("bioio").BioImage(path, reader=import_module(plugin).Reader)
