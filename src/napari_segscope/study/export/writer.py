"""The base class and helpers of the export layouts. A layout never gets a file's header."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tifffile

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError, require_memory
from napari_segscope.core.grid import channels_first
from napari_segscope.core.lazy import is_unloadable
from napari_segscope.core.parameters import Array
from napari_segscope.study.review.items import Item


class Writer(ABC):
    """Writes the inputs of a review to a folder, in one layout."""

    title: ClassVar[str]

    def __init__(self, folder: Path, items: Sequence[Item]) -> None:
        self.folder = folder

    @abstractmethod
    def add(self, name: str, image: io.Scan, labels: io.Scan) -> None:
        """Write one input under `name`. The image's own name may be private; never write it."""

    def finish(self) -> list[str]:
        """Write any files that describe the whole data set, and return notes for the user."""
        return []


def frames(name: str, image: io.Scan, labels: io.Scan) -> Iterator[tuple[str, Array, Array]]:
    """Yield the name, the channels-first pixels and the labels of an image or of each frame."""
    channels = channels_first(image.data, image.channel_axis)[0]
    if image.stack_axis is None:
        yield name, in_memory(channels), in_memory(labels.data)
        return
    for time in range(image.shape[0]):
        yield f"{name}_t{time:03}", in_memory(channels[:, time]), in_memory(labels.data[time])


def in_memory(array: Array) -> Array:
    """Load an array into memory, or raise an error if it does not fit."""
    if is_unloadable(array, array.shape):
        raise SegscopeError(
            "A whole slide is too large for this layout; export its outlines, or open it from "
            "Start and save the labels of a region."
        )
    require_memory(2 * array.size * array.dtype.itemsize)
    return np.asarray(array)


def write_tiff(path: Path, pixels: Array, axes: str) -> None:
    """Write a TIFF file that holds only pixels and the names of their axes."""
    path.parent.mkdir(exist_ok=True)
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    options: dict[str, Any] = {"planarconfig": "contig"} if axes[-1] == "S" else {}
    is_rgb = axes[-1] == "S" and pixels.shape[-1] == 3 and pixels.dtype == np.uint8
    photometric = "rgb" if is_rgb else "minisblack"
    tifffile.imwrite(
        path,
        pixels,
        photometric=photometric,
        compression="zlib",
        metadata={"axes": axes},
        **options,
    )
