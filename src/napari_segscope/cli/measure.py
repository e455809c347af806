"""The command `segscope measure`, for one file of labels or for a folder."""

from pathlib import Path
from typing import Any

import pandas as pd

from napari_segscope import io
from napari_segscope.cli.options import require_suffix
from napari_segscope.cli.terminal import errors, output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.io import formats
from napari_segscope.io.sites import Site, joined_sites
from napari_segscope.io.units import MILLIMETRES, SYMBOLS
from napari_segscope.measure.columns import convert_units
from napari_segscope.measure.counts import class_counts
from napari_segscope.measure.stains import DAB_THRESHOLD
from napari_segscope.study.cases import is_folder_of_cases
from napari_segscope.study.folder import without_labels
from napari_segscope.study.measuring import measure_folder, measure_labels, with_unit


def measure(
    labels: Path,
    /,
    *,
    image: list[Path] | None = None,
    join_channels: bool | None = None,
    stains: bool = False,
    dab_threshold: float | None = None,
    stack_axis: int | None = None,
    out: Path | None = None,
) -> int:
    """Measure each label's size, position and shape, and its intensity in each channel.

    Parameters
    ----------
    labels
        Any labels, or a folder of them, which gives one table with the column `case`.
    image
        What to measure the intensity of. Repeat it for further channels. For a site that is stored
        as one file per channel, give their folder. For a folder of labels, give folders.
    join_channels
        Whether files that are named like the channels of one site are one image. For
        files that are given one by one, the columns then end as in a batch's tables.
    stains
        Add each object's haematoxylin and DAB, and tell the percent positive and the H-score.
    dab_threshold
        Do so with this optical density as the threshold, in place of 0.25.
    stack_axis
        Measure each slice along this axis by itself.
    out
        Save the table, as .csv or .tsv, instead of printing it. Its sizes are in millimetres,
        and for a micrograph in micrometres too.
    """
    require_suffix(out, "a table", ".csv", ".tsv")
    options: dict[str, Any] = {
        "stains": stains or dab_threshold is not None,
        "dab_threshold": DAB_THRESHOLD if dab_threshold is None else dab_threshold,
        "stack_axis": stack_axis,
    }
    if is_folder_of_cases(labels):
        return _measure_folder(labels, image or [], options, out)
    with progress_bar(), noting() as notes:
        scan = io.read(labels)
        images = _read_images(image or [], labels, join_channels)
        scan, table = measure_labels(scan, images, **options)
    if out:
        notes.append(_save(out, with_unit(table, scan)))
    else:
        print_table(_in_file_units(table, scan))
    if "positive" in table or (scan.label_kind is Kind.OBJECTS and scan.classes):
        print_table(class_counts(table))
    for sentence in notes:
        output.print(sentence)
    return 0


def _measure_folder(
    labels: Path, images: list[Path], options: dict[str, Any], out: Path | None
) -> int:
    with progress_bar():
        measured = measure_folder(labels, images, **options)
    if out:
        output.print(_save(out, measured.table))
    else:
        print_table(measured.table)
    for sentence in measured.notes:
        output.print(sentence)
    for fault in measured.faults:
        errors.print(fault)
    return 1 if measured.faults else 0


def _save(out: Path, table: pd.DataFrame) -> str:
    """Write the table, and return a sentence that says so."""
    io.write_table(out, table)
    return f"Wrote {len(table):,} {'row' if len(table) == 1 else 'rows'} to {out}."


def _read_images(paths: list[Path], labels: Path, join_channels: bool | None) -> list[io.Scan]:
    """Read the images. The files of one site become one image, with a batch's channel names.

    A site is one field of view that is stored as one file for each channel.
    """
    if len(paths) == 1 and paths[0].is_dir():
        found = without_labels(io.find_scans(paths))
        sites = [each for each in joined_sites(found, join_channels) if isinstance(each, Site)]
        if sites:
            return [_site_of(labels, sites).read()]
    if len(paths) > 1 and join_channels:
        joined = joined_sites(io.find_scans(paths), join_channels)
        if len(joined) == 1:
            return [joined[0].read()]
    return [io.read(path) for path in paths]


def _site_of(labels: Path, sites: list[Site]) -> Site:
    """Find the site that the labels are named after, as `a_labels` and `a_spots` after `a`."""
    name = formats.stem_of(labels)
    for site in sites:
        if site.name in (name, name.rpartition("_")[0]):
            return site
    raise SegscopeError(
        f"{labels.name} has the name of no site in that folder, such as {sites[0].name}; give "
        "each of its files with --image."
    )


def _in_file_units(table: pd.DataFrame, scan: io.Scan) -> pd.DataFrame:
    if not scan.unit:
        return table
    unit = scan.file_units[-1] if scan.file_units else "millimeter"
    return convert_units(table, SYMBOLS[unit], MILLIMETRES[unit])
