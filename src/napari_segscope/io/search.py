"""Lists the scans among files and folders, without reading their pixels."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_segscope.core.errors import SegscopeError
from napari_segscope.io import formats
from napari_segscope.io.file_source import FileSource, file_sources, import_reader
from napari_segscope.io.formats import is_dicom_file
from napari_segscope.io.source import Source, files_under


def find_scans(
    paths: str | Path | Iterable[str | Path], *, keep_names: bool = False, outlines: bool = False
) -> list[Source]:
    """Find every image in these files, and at any depth of these folders.

    A DICOM series, a header with its data and each image of a TIFF or OME-Zarr are one item each.
    Hidden and stray files in a folder are passed over. A file that is broken or missing, or was
    named although it is no image, is listed and fails on its own `read`.

    Parameters
    ----------
    paths
        A file or a folder, or several.
    keep_names
        Name each DICOM series after its folder or file, although that may name the patient.
    outlines
        Also list the files of QuPath's and ImageJ's outlines in the folders, as for labels.

    Returns
    -------
    list of Source
        Each has a `name`, its `files` and `read()`. No pixel has been read.
    """
    named: dict[Path, Path] = {}
    found: dict[Path, Path] = {}
    for given in [paths] if isinstance(paths, str | Path) else paths:
        path = Path(given).expanduser().absolute()
        if path.is_dir() and not formats.is_zarr(path):
            found |= {file.parent.resolve() / file.name: file for file in files_under(path)}
        else:
            named[path.parent.resolve() / path.name] = path
    sources = _named([file for key, file in named.items() if key not in found], keep_names)
    sources += _series(found.values(), keep_names, by_folder=True)
    known = (
        file
        for file in found.values()
        if formats.is_zarr(file)
        or _is_other_image(file)
        or (outlines and formats.outline_format(file))
    )
    sources += [source for file in known for source in _sources(file)]
    # A header and its data file give the same source twice.
    distinct = {(source.files or source.path, source.number): source for source in sources}
    return list(distinct.values())


def is_readable(path: Path) -> bool:
    """Return whether the path exists, and has the name or first bytes of a known format."""
    return path.exists() and bool(
        formats.suffix_of(path) or formats.is_zarr(path) or is_dicom_file(path)
    )


def _is_other_image(file: Path) -> bool:
    """Return whether a file has the suffix of an image and is not DICOM."""
    return formats.suffix_of(file) not in ("", *formats.DICOM) and not is_dicom_file(file)


def _series(files: Iterable[Path], keep_names: bool, *, by_folder: bool) -> list[Source]:
    dicom = list(filter(is_dicom_file, files))
    if not dicom:
        return []
    return list(
        import_reader("dicom.grouping", Path("DICOM")).group_series(dicom, by_folder, keep_names)
    )


def _named(files: list[Path], keep_names: bool) -> list[Source]:
    """Return the sources for files that the user named one by one.

    A shell wildcard also names the copies and reports beside a DICOM series. Those are skipped.
    """
    series = _series(files, keep_names, by_folder=False)
    used = {file for each in series for file in each.files}
    folders = {file.parent for file in used}
    rest = [
        file
        for file in files
        if file not in used and not (file.parent in folders and is_dicom_file(file))
    ]
    return [*series, *(source for file in rest for source in _sources(file))]


def _sources(path: Path) -> list[Source]:
    """Return a file's sources. A broken file still gets one, which fails when it is read."""
    try:
        found = file_sources(path)
    except SegscopeError:
        found = [FileSource(formats.stem_of(path), path, ())]
    return [replace(each, files=_files(each.path)) for each in found]


def _files(path: Path) -> tuple[Path, ...]:
    """Return all the files that hold an image's data."""
    if path.is_dir():
        return tuple(sorted(file for file in path.rglob("*") if file.is_file()))
    files = list(formats.parts_of(path).values())
    with suppress(OSError):
        files += filter(Path.is_file, formats.detached_data(path))
    return tuple(files)
