"""The file types, by suffix. This module imports no reader, so menus and help stay quick."""

import gzip
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Literal

from napari_segscope.core.errors import SegscopeError

NIFTI = (".nii", ".nii.gz")
ANALYZE = (".hdr", ".img", ".hdr.gz", ".img.gz")
NIBABEL = (*NIFTI, *ANALYZE, ".mnc", ".mnc.gz", ".mgz", ".mgh")
NRRD = (".nrrd", ".nhdr")
METAIMAGE = (".mha", ".mhd")
ITK = (*NRRD, *METAIMAGE)
DICOM = (".dcm", ".dicom", ".ima")
TIFF = (".tif", ".tiff", ".btf", ".tf8", ".svs", ".ndpi", ".scn", ".bif", ".qptiff")
PHOTO = (".png", ".jpg", ".jpeg")
ZARR = (".zarr",)
MICROSCOPES = (".czi", ".nd2", ".lif")
"""These are read through bioio, which the user installs."""

READABLE = (*NIBABEL, *ITK, *DICOM, *TIFF, *PHOTO, *ZARR, *MICROSCOPES)
"""DICOM is also known by its content, whatever the name, and may be a folder."""
WITH_SEVERAL_IMAGES = (*TIFF, *MICROSCOPES)
"""Their modules have `titles`, and read an image by its number."""
WRITABLE = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".png", *ZARR)
"""Labels that Review and Batch may write, and that open again just as they were."""
SEG = ".dcm"
STL = ".stl"
GEOJSON = ".geojson"
ROI_SET = ".zip"
OUTLINES = (GEOJSON, ".geojson.gz", ".geojson.zip", ".roi", ROI_SET, ".json", ".json.gz")
"""A file with one of the last three endings holds outlines only if its content says so."""
GEOJSON_IN_ZIP = (GEOJSON, ".json")
WRITABLE_OUTLINES = (GEOJSON, ".geojson.gz", ROI_SET)
EXPORT_ONLY = (SEG, STL, *WRITABLE_OUTLINES)
"""Labels that are written only when a person asks for that file."""
SEG_IDENTITY_NOTICE = "carries the patient's and the study's identity"
"""What is said of a SEG wherever one is saved."""
TYPE_NAMES = {
    SEG: "DICOM SEG, with patient and study identity",
    STL: "STL surface",
    GEOJSON: "GeoJSON for QuPath",
    ROI_SET: "ImageJ ROIs",
}
"""The types that a save dialog lists by themselves."""
ORIGINAL = ".original"
"""Ends the name of the copy of another program's file that labels were saved over."""
DICOM_PREAMBLE = bytes(128) + b"DICM"
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")

# A name may have dots of its own, as in `scan.v2`, so not all that follows one is a file type.
_ENDING = re.compile(
    r"\.([a-z]{2,4}|dicom|nifti|geojson|parquet|pickle|h5|hdf5|n5|jp2|j2k|mp4|bz2|7z|3mf|3ds|x3d)$"
)
# GeoJSON names the type of its first object within this many bytes.
_GEOJSON_OPENING_BYTES = 4096
_GEOJSON_TYPE = re.compile(rb'"type"\s*:\s*"(Feature|FeatureCollection|Polygon|MultiPolygon)"')
_ROI_SET_NAME = re.compile(r"roi(s|set)?\d*\.zip$", re.IGNORECASE)
_DATA_FILE = re.compile(r"^(?:data ?file:|ElementDataFile *=) *+(?!LOCAL|LIST)([^%\n]+?)\s*$", re.M)


def suffix_of(path: PurePath) -> str:
    """The known suffix that a name ends with, in lower case; empty if there is none."""
    return next((suffix for suffix in READABLE if path.name.lower().endswith(suffix)), "")


def ending_of(path: PurePath) -> str:
    """The file type that a name asks for, known or not, in lower case; empty if there is none."""
    unknown = _ENDING.search(path.name.lower())
    return suffix_of(path) or outline_suffix_of(path) or (unknown[0] if unknown else "")


def outline_suffix_of(path: PurePath) -> str:
    """As `suffix_of`, among the endings that a file of outlines may have."""
    return next((suffix for suffix in OUTLINES if path.name.lower().endswith(suffix)), "")


def outline_format(file: Path) -> Literal["geojson", "imagej"] | None:
    """Whose outlines a file holds, if any: by its name or, where that is common, by its content."""
    suffix = outline_suffix_of(file)
    if not suffix or file.is_dir():
        return None
    if suffix.startswith(GEOJSON):
        return "geojson"
    if suffix == ".roi":
        return "imagej"
    try:
        if suffix == ROI_SET:
            return _zipped_outline_format(file)
        with gzip.open(file) if suffix.endswith(".gz") else file.open("rb") as stream:
            return "geojson" if _GEOJSON_TYPE.search(stream.read(_GEOJSON_OPENING_BYTES)) else None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile):
        # A damaged set of ROIs gets an error of its own, and is not passed over as a stray file.
        return "imagej" if _ROI_SET_NAME.search(file.name) else None


def _zipped_outline_format(file: Path) -> Literal["geojson", "imagej"] | None:
    with zipfile.ZipFile(file) as archive:
        n_files = len(zip_members(archive, ("",)))
        # An archive of a whole project, with its images, is not the outlines of any one of them.
        if len(zip_members(archive, (".roi",))) == n_files:
            return "imagej"
        return "geojson" if n_files == len(zip_members(archive, (GEOJSON,))) == 1 else None


def zip_members(archive: zipfile.ZipFile, endings: tuple[str, ...]) -> list[str]:
    """The files of an archive with these endings, without the hidden ones that macOS adds."""
    return [
        name
        for name in archive.namelist()
        if name.lower().endswith(endings) and not name.endswith("/")
        if not name.rpartition("/")[2].startswith(".")
    ]


def require_label_ending(
    path: PurePath, endings: Sequence[str] = (*WRITABLE, *EXPORT_ONLY)
) -> None:
    """Refuse a name under which labels cannot be saved."""
    if ending_of(path) not in endings:
        raise SegscopeError(
            f"Labels cannot be saved as {path.name}; end the name in one of {', '.join(endings)}."
        )


def stem_of(path: PurePath) -> str:
    """A name without its extensions: `t1.v2` for `t1.v2.nii.gz`, `cells` for `cells.ome.tif`."""
    stem = path.name[: len(path.name) - len(suffix_of(path) or outline_suffix_of(path))]
    return (stem[:-4] if stem.lower().endswith(".ome") else stem) or "image"


def has_dicom_mark(file: Path) -> bool:
    """Whether it opens as DICOM does."""
    with file.open("rb") as stream:
        return stream.read(len(DICOM_PREAMBLE))[128:] == b"DICM"


def may_be_dicom(file: Path) -> bool:
    """Whether its name leaves that open. Some scanners use `.img`, as Analyze does."""
    suffix = suffix_of(file)
    return has_dicom_mark(file) if suffix == ".img" and file.is_file() else suffix in ("", *DICOM)


def is_dicom_file(file: Path) -> bool:
    """Whether a file is DICOM by its name or, where that names no other format, by its content."""
    try:
        return file.is_file() and (
            suffix_of(file) in DICOM or (may_be_dicom(file) and has_dicom_mark(file))
        )
    except OSError:
        return False


def is_zarr(path: Path) -> bool:
    """Whether it is a Zarr store, or a group or an array inside one."""
    return suffix_of(path) in ZARR or any((path / name).is_file() for name in ZARR_METADATA)


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sorted as people count: `z2` before `z10`."""
    return sorted(paths, key=lambda path: natural_key(str(path)))


def natural_key(text: str) -> list[str | int]:
    """What to sort texts by, so that the numbers in them count as numbers."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def parts_of(path: Path) -> dict[str, Path]:
    """The files of an image by their suffix in lower case: itself, or Analyze's that exist."""
    suffix = suffix_of(path)
    if suffix not in ANALYZE:
        return {suffix: path}
    stem = path.name[: -len(suffix)]
    packing = suffix[4:]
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
    modules: dict[tuple[str, ...], str] = {NIBABEL: "nifti", NRRD: "nrrd", METAIMAGE: "metaimage"}
    modules |= {TIFF: "tiff", PHOTO: "photos", ZARR: "ome_zarr", MICROSCOPES: "microscopes"}
    return next(name for group, name in modules.items() if suffix in group)
