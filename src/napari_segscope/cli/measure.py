"""`segscope measure`."""

from pathlib import Path

import pandas as pd

from napari_segscope import io
from napari_segscope.cli.options import require_suffix
from napari_segscope.cli.terminal import output, print_table, progress_bar
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.kinds import Kind
from napari_segscope.core.notes import noting
from napari_segscope.geometry.binding import labels_on
from napari_segscope.io import formats
from napari_segscope.io.sites import Site, joined_sites
from napari_segscope.io.units import MILLIMETRES, SYMBOLS
from napari_segscope.measure import regions
from napari_segscope.measure.columns import convert_units, with_micrometres
from napari_segscope.measure.counts import class_counts
from napari_segscope.measure.stains import DAB_THRESHOLD
from napari_segscope.metrics.wording import length_unit
from napari_segscope.study.folder import without_labels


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
) -> None:
    """Measure each label's size, position and shape, and its intensity in each channel.

    Parameters
    ----------
    labels
        Any labels.
    image
        What to measure the intensity of. Repeat it for further channels. For a site that is stored
        as a file a channel, give their folder.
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
    with progress_bar(), noting() as notes:
        scan = io.read(labels)
        images = _read_images(image or [], labels, join_channels)
        scan = scan.drawn_on(images[0]) if images else scan
        if images and images[0].unit and not scan.unit:  # a PNG has no pixel size of its own
            scan = images[0].with_labels(labels_on(scan, images[0]), scan.label_kind, scan.classes)
        channels = images if images[1:] else next(iter(images), None)
        table = regions(
            scan,
            channels,
            stains=stains or dab_threshold is not None,
            dab_threshold=DAB_THRESHOLD if dab_threshold is None else dab_threshold,
            stack_axis=stack_axis,
        )
    if out:
        unit = length_unit(scan.spacing, scan.unit)
        io.write_table(out, with_micrometres(table.assign(unit=unit)))
        notes.append(f"Wrote {len(table):,} {'row' if len(table) == 1 else 'rows'} to {out}.")
    else:
        print_table(_as_shown(table, scan))
    if "positive" in table or (scan.label_kind is Kind.OBJECTS and scan.classes):
        print_table(class_counts(table))
    for sentence in notes:
        output.print(sentence)


def _read_images(paths: list[Path], labels: Path, join_channels: bool | None) -> list[io.Scan]:
    """The images, with the files of a site as one whose channels are named as a batch's are."""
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
    """The site whose name the labels have, as `a_labels` and `a_spots` have that of `a`."""
    name = formats.stem_of(labels)
    for site in sites:
        if site.name in (name, name.rpartition("_")[0]):
            return site
    raise SegscopeError(
        f"{labels.name} has the name of no site in that folder, such as {sites[0].name}; give "
        "each of its files with --image."
    )


def _as_shown(table: pd.DataFrame, scan: io.Scan) -> pd.DataFrame:
    if not scan.unit:
        return table
    unit = scan.file_units[-1] if scan.file_units else "millimeter"
    return convert_units(table, SYMBOLS[unit], MILLIMETRES[unit])
