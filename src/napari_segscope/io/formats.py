"""Recognises file types. This module imports no reader, so that menus and help stay quick."""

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
# These formats are read through bioio, which the user installs.
MICROSCOPES = (".czi", ".nd2", ".lif")

# These are all the image suffixes. DICOM is also recognised by its content, and may be a folder.
READABLE = (*NIBABEL, *ITK, *DICOM, *TIFF, *PHOTO, *ZARR, *MICROSCOPES)
# A file of these types may hold several images. Its reader has `titles`, and reads by number.
WITH_SEVERAL_IMAGES = (*TIFF, *MICROSCOPES)
# Review and Batch save labels in these formats, which lose nothing when they are read again.
WRITABLE = (".nii.gz", ".nii", ".nrrd", ".tif", ".tiff", ".png", *ZARR)
SEG = ".dcm"
STL = ".stl"
GEOJSON = ".geojson"
ROI_SET = ".zip"
# These files may hold outlines. For the last three suffixes, only the content can tell.
OUTLINES = (GEOJSON, ".geojson.gz", ".geojson.zip", ".roi", ROI_SET, ".json", ".json.gz")
GEOJSON_IN_ZIP = (GEOJSON, ".json")
WRITABLE_OUTLINES = (GEOJSON, ".geojson.gz", ROI_SET)
# Labels are written in these formats only when the user asks for such a file.
EXPORT_ONLY = (SEG, STL, *WRITABLE_OUTLINES)
# The user is told this whenever a DICOM SEG is saved.
SEG_IDENTITY_NOTICE = "carries the patient's and the study's identity"
# A save dialog lists each of these types as a separate filter.
TYPE_NAMES = {
    SEG: "DICOM SEG, with patient and study identity",
    STL: "STL surface",
    GEOJSON: "GeoJSON for QuPath",
    ROI_SET: "ImageJ ROIs",
}
# Before labels replace another program's file, that file is copied to a name with this suffix.
ORIGINAL = ".original"
DICOM_PREAMBLE = bytes(128) + b"DICM"
ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")

# This pattern matches what looks like a file type. A name such as `scan.v2` has none.
_ENDING = re.compile(
    r"\.([a-z]{2,4}|dicom|nifti|geojson|parquet|pickle|h5|hdf5|n5|jp2|j2k|mp4|bz2|7z|3mf|3ds|x3d)$"
)
# GeoJSON names the type of its first object within this many bytes.
_GEOJSON_OPENING_BYTES = 4096
_GEOJSON_TYPE = re.compile(rb'"type"\s*:\s*"(Feature|FeatureCollection|Polygon|MultiPolygon)"')
# A zip file with a name such as `RoiSet.zip` is taken for ROIs even if it is damaged.
_ROI_SET_NAME = re.compile(r"roi(s|set)?\d*\.zip$", re.IGNORECASE)
# This pattern matches the header line of NRRD or MetaImage that names a separate data file.
_DATA_FILE = re.compile(r"^(?:data ?file:|ElementDataFile *=) *+(?!LOCAL|LIST)([^%\n]+?)\s*$", re.M)


def suffix_of(path: PurePath) -> str:
    """Return the known image suffix that a name ends with, in lower case, or ""."""
    return _first_suffix(path, READABLE)


def ending_of(path: PurePath) -> str:
    """Return the file type that a name asks for, even an unknown one, in lower case, or ""."""
    unknown = _ENDING.search(path.name.lower())
    return suffix_of(path) or outline_suffix_of(path) or (unknown[0] if unknown else "")


def outline_suffix_of(path: PurePath) -> str:
    """Return the outline suffix that a name ends with, in lower case, or ""."""
    return _first_suffix(path, OUTLINES)


def _first_suffix(path: PurePath, suffixes: tuple[str, ...]) -> str:
    name = path.name.lower()
    # This one call rules out most names, such as those of folders.
    if not name.endswith(suffixes):
        return ""
    return next(suffix for suffix in suffixes if name.endswith(suffix))


def outline_format(file: Path) -> Literal["geojson", "imagej"] | None:
    """Return the format of a file's outlines, if any. An ambiguous suffix is settled by content."""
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
        opener = gzip.open if suffix.endswith(".gz") else open
        with opener(file, "rb") as stream:
            opening = stream.read(_GEOJSON_OPENING_BYTES)
        return "geojson" if _GEOJSON_TYPE.search(opening) else None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile):
        # A damaged ROI set is still reported as one, so that it gives an error and is not skipped.
        return "imagej" if _ROI_SET_NAME.search(file.name) else None


def _zipped_outline_format(file: Path) -> Literal["geojson", "imagej"] | None:
    with zipfile.ZipFile(file) as archive:
        n_files = len(zip_members(archive, ("",)))
        # Every file must be an outline file. An archive of a whole project, with images, is not
        # accepted.
        if len(zip_members(archive, (".roi",))) == n_files:
            return "imagej"
        return "geojson" if n_files == len(zip_members(archive, (GEOJSON,))) == 1 else None


def zip_members(archive: zipfile.ZipFile, endings: tuple[str, ...]) -> list[str]:
    """Return an archive's files with these endings, except the hidden ones that macOS adds."""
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
    """Strip a name's extensions: `t1.v2` for `t1.v2.nii.gz`, and `cells` for `cells.ome.tif`."""
    suffix = suffix_of(path) or outline_suffix_of(path)
    stem = path.name[: len(path.name) - len(suffix)]
    if stem.lower().endswith(".ome"):
        stem = stem[: -len(".ome")]
    return stem or "image"


def has_dicom_mark(file: Path) -> bool:
    """Return whether the file starts with DICOM's preamble."""
    with file.open("rb") as stream:
        return stream.read(len(DICOM_PREAMBLE))[128:] == b"DICM"


def may_be_dicom(file: Path) -> bool:
    """Return whether the file's name allows DICOM. Both Analyze and some scanners use `.img`."""
    suffix = suffix_of(file)
    if suffix == ".img" and file.is_file():
        return has_dicom_mark(file)
    return suffix in ("", *DICOM)


def is_dicom_file(file: Path) -> bool:
    """Return whether a file is DICOM by its name or, if that is ambiguous, by its content."""
    try:
        return file.is_file() and (
            suffix_of(file) in DICOM or (may_be_dicom(file) and has_dicom_mark(file))
        )
    except OSError:
        return False


def is_zarr(path: Path) -> bool:
    """Return whether the path is a Zarr store, or a group or an array inside one."""
    return suffix_of(path) in ZARR or any((path / name).is_file() for name in ZARR_METADATA)


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """Sort paths with their numbers in numerical order: `z2` before `z10`."""
    return sorted(paths, key=lambda path: natural_key(str(path)))


def natural_key(text: str) -> list[str | int]:
    """Return a sort key under which the numbers in a text compare as numbers."""
    parts = re.split(r"([0-9]+)", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def parts_of(path: Path) -> dict[str, Path]:
    """Return an image's files by lower-case suffix. Only an Analyze image has several."""
    suffix = suffix_of(path)
    if suffix not in ANALYZE:
        return {suffix: path}
    stem = path.name[: -len(suffix)]
    compression = ".gz" if suffix.endswith(".gz") else ""
    parts = {}
    for part in (f".hdr{compression}", f".img{compression}", ".mat"):
        for spelling in (part.title(), part.upper(), part):
            file = path.with_name(stem + spelling)
            if file.is_file():
                parts[part] = file
    parts[suffix] = path
    return parts


def detached_data(header: Path) -> list[Path]:
    """Return the data files that a NRRD or MetaImage header names. Other files have none."""
    if suffix_of(header) not in (".nhdr", ".mhd"):
        return []
    return [
        header.parent / name for name in _DATA_FILE.findall(header.read_text("utf-8", "replace"))
    ]


def module_for(suffix: str) -> str:
    """Return the name of the module that reads and writes a suffix. DICOM is not covered."""
    modules: dict[tuple[str, ...], str] = {
        NIBABEL: "nifti",
        NRRD: "nrrd",
        METAIMAGE: "metaimage",
        TIFF: "tiff",
        PHOTO: "photos",
        ZARR: "ome_zarr",
        MICROSCOPES: "microscopes",
    }
    return next(name for group, name in modules.items() if suffix in group)
