"""The pixel size and the channel names of a TIFF image."""

from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_segscope.io.tiff.scanners import scanner_pixel_size
from napari_segscope.io.units import pixel_size, unit_named

STAMP_TAG = 65105
"""A private tag, for the stamp of our labels."""

_TAG_UNITS = {3: "cm", 4: "mm", 5: "um"}
"""By ResolutionUnit. Dots per inch are a wish about printing, not a measurement."""
_PRINTING_DPI = (2.54, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 400, 600, 1200)
"""Some programs store these, and one dot a centimetre for no size, as dots per centimetre."""
# Nobody prints at this many dots an inch, so in a pyramid it is the scanner's pixel size.
_LEAST_SLIDE_DPI = 5000
_MICROMETRES_AN_INCH = 25_400


def size_of(file: tifffile.TiffFile, series: Any, space: str) -> dict[str, Any]:
    """The `pixel_size` along the axes of `space`."""
    if (pixels := _ome_pixels(file, series)) is not None:
        return pixel_size(
            [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in space],
            [pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in space],
        )
    if space == "YX" and (steps := scanner_pixel_size(file, series)):
        return pixel_size(steps, ["µm", "µm"])
    page = series.keyframe
    described: Any = file.imagej_metadata or (file.shaped_metadata or [{}])[0]
    x, y = (1 / (density or 1) for density in page.resolution)
    unit = described.get("unit")
    z = described.get("spacing")
    if unit is None and not np.isclose(2.54 / x, _PRINTING_DPI, rtol=5e-3).any():
        unit = _TAG_UNITS.get(page.resolutionunit)
    is_in_inches = page.resolutionunit == tifffile.RESUNIT.INCH
    if unit is None and is_in_inches and series.is_pyramidal and 1 / x >= _LEAST_SLIDE_DPI:
        unit = "µm"
        x *= _MICROMETRES_AN_INCH
        y *= _MICROMETRES_AN_INCH
    if not unit_named(unit) and page.resolutionunit != tifffile.RESUNIT.NONE:
        x, y = 1.0, y / x
    if not isinstance(z, int | float):
        z = 1.0 if file.is_imagej and "unit" in described else None  # ImageJ leaves out a 1
    units = [described.get("zunit", unit), described.get("yunit", unit), unit]
    return pixel_size([z, y, x][-len(space) :], units[-len(space) :])


def channel_names(file: tifffile.TiffFile, series: Any, n_channels: int) -> tuple[str, ...]:
    """A name for each channel, or none. In ImageJ it is the label that all its planes share."""
    if (pixels := _ome_pixels(file, series)) is not None:
        names = [each.get("Name", "") for each in pixels.findall("{*}Channel")]
    else:
        labels = (file.imagej_metadata or {}).get("Labels", [])
        titles = [str(label).partition("\n")[0] for label in labels]
        names = titles[:n_channels]
        if titles != names * (len(titles) // n_channels):
            return ()
    if len(names) != n_channels or names == [""] * n_channels:
        return ()
    return tuple(name or str(number) for number, name in enumerate(names))


def _ome_pixels(file: tifffile.TiffFile, series: Any) -> ElementTree.Element | None:
    if not file.ome_metadata:
        return None
    described = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
    stored = [pixels for pixels in described if pixels.find("{*}TiffData") is not None] or described
    index = next(n for n, each in enumerate(file.series) if each is series)
    return stored[min(index, len(stored) - 1)] if stored else None
