"""PNG and JPEG, through Pillow."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.faults import require_room
from napari_segscope.ndimage.label_kinds import has_flat_regions

_PLAIN_MODE = {"1": "L", "LA": "L", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}


def read(path: Path) -> Scan:
    """Read a picture, turned upright as the camera noted."""
    try:
        opened = Image.open(path)
    except Image.DecompressionBombError as error:
        raise MemoryError from error
    with opened:
        require_room(path, opened.size, len(opened.getbands()))
        image = ImageOps.exif_transpose(opened)
    if image.mode in _PLAIN_MODE:
        image = image.convert(_PLAIN_MODE[image.mode])
    data = np.array(image)
    if image.mode == "P":
        data = from_palette(data, np.array(image.getpalette(), np.uint8).reshape(-1, 3))
    return Scan.picture(data, (1.0, 1.0), channel_axis="auto" if data.ndim == 3 else None)


def from_palette(indices: Array, palette: Array) -> Array:
    """Grey values, or colours; but flat colours on a black ground are labels and keep their ids."""
    used = palette[np.unique(indices)]
    if (used == used[:, :1]).all():
        return np.asarray(palette[:, 0][indices])
    return indices if not palette[0].any() and has_flat_regions(indices) else palette[indices]
