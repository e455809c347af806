"""Reads the pixel size and the channel names of a TIFF image."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_segscope.io.tiff.scanners import scanner_pixel_size
from napari_segscope.io.units import pixel_size, unit_named

# This private TIFF tag holds the metadata of the labels that Segscope saves.
LABEL_METADATA_TAG = 65105

# The keys are values of ResolutionUnit. Inches are left out, since they are a setting for printing
# and not a measurement.
_TAG_UNITS = {3: "cm", 4: "mm", 5: "um"}
# These resolutions, in dots per inch, are printing settings and not pixel sizes, even if a program
# stores them per centimetre. The first is one dot per centimetre, which some programs write when
# the size is unknown.
_PRINTING_DPI = (2.54, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
# Nobody prints at this many dots per inch, so in a pyramid such a resolution is the scanner's.
_MIN_SLIDE_DPI = 5000
_MICROMETRES_PER_INCH = 25_400
_CENTIMETRES_PER_INCH = 2.54


def read_pixel_size(file: tifffile.TiffFile, series: Any, space: str) -> dict[str, Any]:
    """Return the spacing and its unit, as `pixel_size` does, for the axes in `space`, such as "YX".

    The OME metadata are tried first, then a slide scanner's own, and last the resolution tags.
    """
    pixels = _ome_pixels(file, series)
    if pixels is not None:
        return pixel_size(
            [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in space],
            [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in space],
        )
    steps = scanner_pixel_size(file, series) if space == "YX" else None
    if steps:
        return pixel_size(steps, ["µm", "µm"])
    page = series.keyframe
    description: Any = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    # The resolution is in pixels per unit, so its inverse is the pixel size.
    x, y = (1 / (density or 1) for density in page.resolution)
    unit = description.get("unit")
    z = description.get("spacing")
    if unit is None and not np.isclose(_CENTIMETRES_PER_INCH / x, _PRINTING_DPI, rtol=5e-3).any():
        unit = _TAG_UNITS.get(page.resolutionunit)
    is_in_inches = page.resolutionunit == tifffile.RESUNIT.INCH
    if unit is None and is_in_inches and series.is_pyramidal and 1 / x >= _MIN_SLIDE_DPI:
        unit = "µm"
        x *= _MICROMETRES_PER_INCH
        y *= _MICROMETRES_PER_INCH
    # Without a unit of length, only the aspect ratio of the pixels is kept.
    if not unit_named(unit) and page.resolutionunit != tifffile.RESUNIT.NONE:
        x, y = 1.0, y / x
    if not isinstance(z, int | float):
        # ImageJ omits a slice spacing of 1.
        z = 1.0 if file.is_imagej and "unit" in description else None
    units = [description.get("zunit", unit), description.get("yunit", unit), unit]
    return pixel_size([z, y, x][-len(space) :], units[-len(space) :])


def channel_names(file: tifffile.TiffFile, series: Any, n_channels: int) -> tuple[str, ...]:
    """Return a name for each channel, or an empty tuple if the file names none."""
    pixels = _ome_pixels(file, series)
    if pixels is not None:
        names = [each.get("Name", "") for each in pixels.findall("{*}Channel")]
    else:
        # ImageJ labels each plane. The labels name channels only if they repeat in every slice.
        labels = (file.imagej_metadata or {}).get("Labels", [])
        titles = [str(label).partition("\n")[0] for label in labels]
        names = titles[:n_channels]
        if titles != names * (len(titles) // n_channels):
            return ()
    if len(names) != n_channels or names == [""] * n_channels:
        return ()
    return tuple(name or str(number) for number, name in enumerate(names))


def _ome_pixels(file: tifffile.TiffFile, series: Any) -> ElementTree.Element | None:
    """Return the series' `Pixels` element in the OME metadata, if the file has any."""
    if not file.ome_metadata:
        return None
    described = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    # The metadata may also describe images without pixel data, which are not among the series.
    stored = [pixels for pixels in described if pixels.find("{*}TiffData") is not None] or described
    index = next(n for n, each in enumerate(file.series) if each is series)
    return stored[min(index, len(stored) - 1)] if stored else None
