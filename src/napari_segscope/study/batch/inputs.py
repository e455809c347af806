"""Telling a study's inputs from the other files in its folders, for a batch and for a review."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from napari_segscope import io
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.folders import can_write_in
from napari_segscope.io import formats
from napari_segscope.io.dicom.series import Series
from napari_segscope.io.file_source import OutlineSource
from napari_segscope.study.batch.records import FOLDER, Records

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

# Labels lie at most this deep in a batch's folder: `sub-01/ses-1/anat/labels.nii.gz`.
_OUTPUT_DEPTH = 4


def listed_paths(given: Paths) -> list[Path]:
    """Return one path or several as a list of absolute paths."""
    listed = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(each).expanduser().absolute() for each in listed]


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written to."""
    nearest = next((each for each in (folder, *folder.parents) if each.exists()), folder)
    if not can_write_in(nearest):
        raise SegscopeError(f"{nearest} is not a folder that can be written to; choose another.")


def without(sources: list[io.Source], others: list[io.Source]) -> list[io.Source]:
    """Return the sources that are not among the `others`."""
    unwanted = {each.anchor for each in others}
    return [each for each in sources if each.anchor not in unwanted]


def records_above(sources: Sequence[io.Source]) -> list[Records]:
    """Return the records of each batch folder that may hold some of these files."""
    paths = (each.path.resolve() for each in sources)
    folders = {folder for path in paths for folder in path.parents[:_OUTPUT_DEPTH]}
    return [Records(folder) for folder in folders if (folder / FOLDER).is_dir()]


def without_outputs(sources: list[io.Source]) -> list[io.Source]:
    """Drop the files that a batch has written, unless there are no other files."""
    outputs = {output for records in records_above(sources) for output in records.outputs()}
    inputs = [each for each in sources if each.path.resolve() not in outputs]
    return inputs or sources


def place_of(source: io.Source) -> str:
    """Return the location of an input. It may name a patient, so never write it to a file."""
    is_part = source.number is not None and not formats.is_zarr(source.path)
    return f"{source.path}, series {source.number}" if is_part else str(source.path)


def without_folders(message: str, sources: Sequence[io.Source]) -> str:
    """Remove the folders of these files, and the names of private files, from a message."""
    for source in sources:
        message = source.without_names(message)
    for folder in sorted({f"{each.path.parent}{os.sep}" for each in sources}, reverse=True):
        message = message.replace(folder, "")
    return message


def is_segmentation(source: io.Source) -> bool:
    """Return whether a source is a DICOM SEG or a file of outlines."""
    is_seg = isinstance(source, Series) and source.segmented_uids is not None
    return is_seg or isinstance(source, OutlineSource)


def without_segmentations(sources: list[io.Source]) -> list[io.Source]:
    """Drop DICOM SEG files and files of outlines, unless there are no other files."""
    return [each for each in sources if not is_segmentation(each)] or sources
