"""Converts the stored samples of a TIFF to grey values, labels or RGB."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from napari_segscope.core.parameters import Array
from napari_segscope.io.colours import FEW_IDS, from_palette, holds_ids, without_alpha
from napari_segscope.io.errors import unsupported_error

# The decoders of these JPEG compressions convert YCbCr to RGB themselves.
_JPEG = (6, 7, 33007, 34892)
_ALPHA = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
# ImageJ stores signed values as unsigned ones with this calibration.
_SIGNED_IN_IMAGEJ = {"cf": 0, "c0": -32768, "c1": 1}


def is_plain(page: Any) -> bool:
    """Return whether the decoded samples are grey values or RGB, and need no conversion."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression in _JPEG
    return page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)


def sample_letter(page: Any) -> str:
    """Return "S" if a pixel's decoded samples are a colour, or "C" if they are channels."""
    is_colour = page.photometric != PHOTOMETRIC.MINISBLACK and page.samplesperpixel in (3, 4)
    has_a_fourth_band = page.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,)
    return "S" if is_colour and not has_a_fourth_band else "C"


def interpreted(data: Array, letters: str, page: Any, path: Path) -> tuple[Array, str]:
    """Return the converted values and their axis letters. Any axis of samples comes last."""
    file = page.parent
    colour_space = page.photometric
    if "S" in letters:
        samples = _colours(np.moveaxis(data, letters.index("S"), -1), page, path)
        letters = letters.replace("S", "")
        last = "S" if colour_space == PHOTOMETRIC.SEPARATED else sample_letter(page)
        has_samples = samples.ndim > len(letters)
        return samples, letters + last if has_samples else letters
    data = data.view(np.uint8) if data.dtype == bool else data
    # ImageJ's lookup tables only colour the display, so they are not applied.
    if file.is_imagej:
        if data.dtype == np.uint16 and _SIGNED_IN_IMAGEJ.items() <= file.imagej_metadata.items():
            data = (data ^ np.uint16(2**15)).view(np.int16)
    elif colour_space == PHOTOMETRIC.PALETTE:
        # A palette should have 16 bits, but some files hold 8-bit values.
        palette = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
        data = from_palette(data, palette.astype(np.uint8))
    elif colour_space == PHOTOMETRIC.MINISWHITE and data.dtype.kind == "u":
        # Such low values would make a blank image, so they must be labels.
        is_dim = page.bitspersample >= 8 and data.max() <= FEW_IDS
        is_labels = is_dim or holds_ids(data, is_background_blank=True)
        data = data if is_labels else 2**page.bitspersample - 1 - data
    became_rgb = data.ndim > len(letters)
    return data, letters + "S" if became_rgb else letters


def _colours(samples: Array, page: Any, path: Path) -> Array:
    """Convert samples on the last axis from the page's colour space to grey or RGB."""
    colour_space = page.photometric
    n_samples = samples.shape[-1]
    if is_plain(page) or colour_space == PHOTOMETRIC.MINISWHITE:
        extras = page.extrasamples
        has_alpha = n_samples in (2, 4) and len(extras) == 1 and extras[0] in _ALPHA
        return without_alpha(samples) if has_alpha else samples
    # SEPARATED is the TIFF name for CMYK.
    if colour_space == PHOTOMETRIC.SEPARATED and n_samples >= 4 and samples.dtype.kind == "u":
        white = np.float32(2**page.bitspersample - 1)
        rgb = (white - samples[..., :3]) * (1 - samples[..., 3:4] / white)
        return np.asarray(rgb.round(), samples.dtype)
    mode = {PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}.get(colour_space)
    if mode is None or samples.dtype != np.uint8 or n_samples != 3:
        name = getattr(colour_space, "name", colour_space)
        raise unsupported_error(path, f"{page.bitspersample}-bit {name} colours", "save it as RGB")
    from PIL import Image  # Only these rare colour spaces need Pillow.

    image = Image.frombytes(mode, (samples.shape[-2], samples[..., 0, 0].size), samples.tobytes())
    return np.array(image.convert("RGB")).reshape(samples.shape)
