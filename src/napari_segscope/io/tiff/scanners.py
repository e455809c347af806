"""Reads the pixel size of slides whose scanner stores it outside TIFF's standard tags."""

import re
from typing import Any
from xml.etree import ElementTree

import tifffile

# This TIFF tag holds XMP metadata.
_XMP_TAG = 700
_NUMBER = r"\d+(?:[.,]\d+)?"


def scanner_pixel_size(file: tifffile.TiffFile, series: Any) -> tuple[float, float] | None:
    """Return the pixel's height and width in micrometres, or None if no known scanner gives it."""
    if file.is_svs:
        return _square(re.search(rf"\|\s*MPP\s*=\s*({_NUMBER})", file.pages.first.description))
    if file.is_bif:
        pages = (series.keyframe, file.pages.first)
        xmp = " ".join(str(page.tags.valueof(_XMP_TAG, "")) for page in pages)
        return _square(re.search(rf"ScanRes\s*=\s*\W({_NUMBER})", xmp))
    if file.is_philips:
        return _of_philips(ElementTree.fromstring(file.pages.first.description))
    if file.is_scn:
        return _of_leica(ElementTree.fromstring(file.pages.first.description), series)
    return None


def _square(found: re.Match[str] | None) -> tuple[float, float] | None:
    # Scanners in some countries write a decimal comma.
    size = float(found[1].replace(",", ".")) if found else 0.0
    return (size, size) if size else None


def _of_philips(description: ElementTree.Element) -> tuple[float, float] | None:
    """Return the pixel size of a Philips slide, whose first level states it in millimetres."""
    level = './/DataObject[@ObjectType="PixelDataRepresentation"]'
    steps = description.findtext(f'{level}/Attribute[@Name="DICOM_PIXEL_SPACING"]')
    if not steps:
        return None
    down, across = (1000 * float(step) for step in steps.replace('"', "").split())
    return down, across


def _of_leica(description: ElementTree.Element, series: Any) -> tuple[float, float] | None:
    """Return the pixel size of a Leica slide, whose images state their extent in nanometres."""
    page = series.keyframe
    for image in description.iterfind(".//{*}image"):
        pages = {int(each.attrib["ifd"]) for each in image.iterfind("{*}pixels/{*}dimension")}
        view = image.find("{*}view")
        if page.index in pages and view is not None:
            down = float(view.attrib["sizeY"]) / page.imagelength
            across = float(view.attrib["sizeX"]) / page.imagewidth
            return down / 1000, across / 1000
    return None
