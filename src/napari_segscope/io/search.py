"""Listing the scans among files and folders, without reading pixels."""

import re
from collections.abc import Iterable
from pathlib import Path

from napari_segscope.io import formats
from napari_segscope.io.dicom_series import group_series, is_dicom_file
from napari_segscope.io.source import Source, files_under

_DATA_FILE = re.compile(r"^(?:data ?file:|ElementDataFile *=) *(.+?)\s*$", re.MULTILINE)


def find_scans(paths: str | Path | Iterable[str | Path]) -> list[Source]:
    """Every scan and picture in these files and, at any depth, folders.

    A DICOM series, a header with its data and an OME-Zarr folder are one item each. Hidden and
    stray files in a folder are passed over. A file that is broken or missing, or was named
    although it is no image, is listed and fails on its own `read`.
    """
    named: dict[Path, Path] = {}
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser().absolute()
        if path.is_dir() and formats.suffix_of(path) not in formats.ZARR:
            found |= {file.parent.resolve() / file.name: file for file in files_under(path)}
        else:
            named[path.parent.resolve() / path.name] = path
    in_folders = list(found.values())
    by_name = [file for key, file in named.items() if key not in found]
    sources: list[Source] = []
    for files, by_folder in ((by_name, False), (in_folders, True)):
        dicom = {file: None for file in files if is_dicom_file(file)}
        series = group_series(dicom, by_folder)
        others = [file for file in files if file not in dicom]
        if by_folder:
            others = [file for file in others if formats.suffix_of(file)]
        elif not series:
            others = files
        sources += [*series, *map(_source, others)]
    return list({source.files or source.path: source for source in sources}.values())


def _source(path: Path) -> Source:
    suffix = formats.suffix_of(path)
    files = [path]
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if file.is_file())
    elif suffix in formats.ANALYZE:
        stem, packing = path.name[: -len(suffix)], suffix[4:]
        case = str.upper if path.name[len(stem) :].isupper() else str.lower
        parts = (f".hdr{packing}", f".img{packing}", ".mat")
        files = [file for part in parts if (file := path.with_name(stem + case(part))).is_file()]
    elif suffix in (".nhdr", ".mhd"):
        files += _detached_data(path)
    return Source(formats.stem_of(path), path, tuple(files))


def _detached_data(header: Path) -> list[Path]:
    try:
        names = _DATA_FILE.findall(header.read_text("utf-8", "replace"))
        return [file for name in names if (file := header.parent / name).is_file()]
    except OSError:
        return []
