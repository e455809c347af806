"""The file types, by suffix. This module imports no reader, so menus and help stay quick."""

import re
from pathlib import Path, PurePath

NIFTI = (".nii", ".nii.gz")
ANALYZE = (".hdr", ".img", ".hdr.gz", ".img.gz")
NIBABEL = (*NIFTI, *ANALYZE, ".mnc", ".mnc.gz", ".mgz", ".mgh")
ITK = (".nrrd", ".nhdr", ".mha", ".mhd")
DICOM = (".dcm", ".dicom", ".ima")
TIFF = (".tif", ".tiff")
PHOTO = (".png", ".jpg", ".jpeg")
ZARR = (".zarr",)

READABLE = (*NIBABEL, *ITK, *DICOM, *TIFF, *PHOTO, *ZARR)
"""DICOM is also known by its content, whatever the name, and may be a folder."""
NUMBERED_PATTERN = "*[0-9][0-9]"
"""Scanners give DICOM files names such as IM0001, or a UID, with no suffix."""
WRITABLE = (".nii.gz", ".nii", ".nrrd", *TIFF, *ZARR)

_DATA_FILE = re.compile(r"^(?:data ?file:|ElementDataFile *=) *+(?!LOCAL|LIST)([^%\n]+?)\s*$", re.M)


def suffix_of(path: PurePath) -> str:
    """The known suffix that a name ends with, in lower case; empty if there is none."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), "")


def stem_of(path: PurePath) -> str:
    """A name without its extensions: `t1.v2` for `t1.v2.nii.gz`, `cells` for `cells.ome.tif`."""
    stem = path.name[: len(path.name) - len(suffix_of(path))]
    return (stem[:-4] if stem.lower().endswith(".ome") else stem) or "image"


def parts_of(path: Path) -> dict[str, Path]:
    """The files of an image by their suffix in lower case: itself, or Analyze's that exist."""
    suffix = suffix_of(path)
    if suffix not in ANALYZE:
        return {suffix: path}
    stem, packing = path.name[: -len(suffix)], suffix[4:]
    return {
        part: file
        for part in (f".hdr{packing}", f".img{packing}", ".mat")
        for spelling in (part.title(), part.upper(), part)
        if (file := path.with_name(stem + spelling)).is_file()
    } | {suffix: path}


def detached_data(header: Path) -> list[Path]:
    """The data file that a NRRD or MetaImage header names; none for any other file."""
    if suffix_of(header) not in (".nhdr", ".mhd"):
        return []
    return [
        header.parent / name for name in _DATA_FILE.findall(header.read_text("utf-8", "replace"))
    ]


def module_for(suffix: str) -> str:
    """The module with the `read`, and perhaps the `write_labels`, of any suffix but DICOM's."""
    modules = {NIBABEL: "nifti", ITK: "itk", TIFF: "tiff", PHOTO: "photos", ZARR: "ome_zarr"}
    return next(f"{__package__}.{name}" for group, name in modules.items() if suffix in group)
