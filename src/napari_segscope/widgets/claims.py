"""List the files and folders that our reader claims, because it reads them better than napari.

napari chooses readers by file name alone, and asks the user whenever two readers claim a file.
"""

from pathlib import Path

from napari_segscope import catalog
from napari_segscope.io import formats
from napari_segscope.io.search import is_readable
from napari_segscope.io.source import files_under

# These formats hold a geometry, a pixel size or channels, all of which napari's own reader drops.
# Zarr is absent because a store is a folder, so its pattern would only match a URL, which we cannot
# read. Microscope formats are left to the plugins that read them without a further install.
_IMAGE_SUFFIXES = (*formats.NIBABEL, *formats.ITK, *formats.DICOM, *formats.TIFF)
_SUFFIXES = (*_IMAGE_SUFFIXES, *formats.OUTLINES)
# napari ignores a photograph's EXIF orientation, and reads CMYK as RGBA.
_JPEG_PATTERNS = ("*.jpg", "*.jpeg")
# A PNG is left to napari, unless it has a name that we give to labels.
_SAVED_LABELS_PATTERNS = ("*_labels.png", *(f"*_{method.name}.png" for method in catalog.LABELLING))

_DIGIT = "[0-9]"
_NO_DOT = "[!.]"
# Scanners give DICOM files no suffix. The comment after each pattern is a name that it matches.
_DICOM_PATTERNS = (
    *(_NO_DOT * length + _DIGIT for length in range(8)),  # IM1
    "*" + _NO_DOT * 3 + _DIGIT * 2,  # IM-0001-0042
    *(f"*{_DIGIT}." + _DIGIT * length for length in range(1, 5)),  # 1.2.840.113619.2.5
    "*." + _DIGIT * 3,  # I.001
    "*.??dc.*" + _DIGIT,  # i1234.MRDC.7
    # napari lowers the case of a pattern, so capitals can only be matched by what they are not.
    "[!.g-z]" * 8,  # 6F2A01BC
    "dicomdir",
)

FILE_PATTERNS = (
    *(f"*{suffix}" for suffix in _SUFFIXES),
    *_JPEG_PATTERNS,
    *_SAVED_LABELS_PATTERNS,
    *_DICOM_PATTERNS,
)


def is_claimed_folder(folder: Path) -> bool:
    """Return whether the folder holds, at any depth, a readable file that is not a plain PNG."""
    return any(is_readable(file) and not _is_plain_png(file) for file in files_under(folder))


def _is_plain_png(file: Path) -> bool:
    return formats.suffix_of(file) == ".png" and not any(map(file.match, _SAVED_LABELS_PATTERNS))
