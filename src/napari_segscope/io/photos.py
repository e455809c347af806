"""Reads PNG and JPEG, and writes PNG, with Pillow. 16-bit colour PNG is read with imagecodecs."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence
from PIL.PngImagePlugin import PngInfo

from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan
from napari_segscope.io.colours import from_palette, without_alpha
from napari_segscope.io.errors import explain_errors, require_plausible_size
from napari_segscope.io.label_metadata import encode_label_metadata, labels_from_metadata

# Images in these Pillow modes are converted to a mode with plain grey or RGB values.
_PLAIN_MODE = {"1": "L", "PA": "RGBA", "CMYK": "RGB", "YCbCr": "RGB"}
# The byte at this offset of a PNG file holds its bits per sample.
_PNG_DEPTH_OFFSET = 24
# The metadata of saved labels is stored in a PNG text chunk with this keyword.
_METADATA_KEY = "segscope"
# Of EXIF's eight orientations, only the first is upright.
_TURNED = range(2, 9)


def read(path: Path) -> list[Scan]:
    """Read an image, turned upright by its EXIF orientation. An animated PNG is a time series."""
    try:
        opened = Image.open(path)
    except Image.DecompressionBombError as error:
        raise MemoryError from error
    with opened:
        is_png = opened.format == "PNG"
        # Any further frames of a JPEG are previews.
        n_frames = getattr(opened, "n_frames", 1) if is_png else 1
        require_plausible_size(path, (n_frames, *opened.size), len(opened.getbands()))
        depth = _png_depth(path) if is_png else 8
        is_coloured = len(opened.getbands()) > 1
        if depth == 16 and is_coloured:
            frames = [_read_16_bit_colour(path, opened)]
        else:
            stored = zip(range(n_frames), ImageSequence.Iterator(opened), strict=False)
            frames = [_samples(frame, depth) for _, frame in stored]
        data = np.stack(frames)
        palette = opened.getpalette()
        metadata = opened.info.get(_METADATA_KEY)
        orientation = _orientation(opened)
    if palette and data.ndim == 3:
        data = from_palette(data, np.array(palette, np.uint8).reshape(-1, 3))
    elif data.ndim == 4 and data.shape[-1] != 3:
        data = without_alpha(data)
    channel_axis = "auto" if data.ndim == 4 else None
    data = data if len(data) > 1 else data[0]
    labels = labels_from_metadata(data, metadata) if metadata else None
    photo = Scan.picture(data, (1.0, 1.0), channel_axis=channel_axis, exif_orientation=orientation)
    return [labels or photo]


def is_stored_turned(path: Path) -> bool:
    """Return whether `read` turns or mirrors the stored pixels to bring them upright."""
    with explain_errors(path), Image.open(path) as opened:
        return _orientation(opened) in _TURNED


def _png_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_DEPTH_OFFSET + 1)[-1]


def _orientation(opened: Image.Image) -> int:
    orientation: int = opened.getexif().get(ExifTags.Base.Orientation, 1)
    return orientation


def _samples(frame: Image.Image, depth: int) -> Array:
    # `exif_transpose` would copy even an image that is upright.
    image = ImageOps.exif_transpose(frame) if _orientation(frame) in _TURNED else frame
    if image.mode in _PLAIN_MODE:
        image = image.convert(_PLAIN_MODE[image.mode])
    # Pillow stretches values of fewer than 8 bits to 255, which would change label ids.
    if image.mode == "L" and depth < 8:
        return np.asarray(np.array(image) // (255 // (2**depth - 1)))
    return np.array(image)


def _read_16_bit_colour(path: Path, opened: Image.Image) -> Array:
    """Read a 16-bit colour PNG, which Pillow would reduce to 8 bits."""
    import imagecodecs

    planes = []
    for plane in np.moveaxis(imagecodecs.png_decode(path.read_bytes()), -1, 0):
        image = Image.fromarray(plane)
        image.getexif()[ExifTags.Base.Orientation] = _orientation(opened)
        planes.append(_samples(image, 16))
    return np.stack(planes, axis=-1)


def write_labels(path: Path, labels: Array, like: Scan) -> None:
    """Write a grey PNG of 8 or 16 bits, whose values are the ids in every program."""
    plane = labels if labels.ndim == 2 else labels.squeeze()
    if plane.ndim != 2 or labels.dtype not in (np.uint8, np.uint16):
        raise SegscopeError(
            f"PNG holds one plane of ids from 0 to 65535, but these labels are "
            f"{shape_text(labels.shape)}, from {labels.min()} to {labels.max()}; save them as .tif."
        )
    texts = PngInfo()
    texts.add_text(_METADATA_KEY, encode_label_metadata(labels, like))
    Image.fromarray(np.ascontiguousarray(plane)).save(path, "PNG", pnginfo=texts)
