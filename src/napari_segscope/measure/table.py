"""`regions`: the table of each label's size, position, shape and intensity."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from annotated_types import Ge, Le
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Grid
from napari_segscope.core.label_table import size_columns, with_millilitres, with_names
from napari_segscope.core.notes import note
from napari_segscope.core.object_names import class_of
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Pixels, Spacing, StackAxis
from napari_segscope.core.stain_names import are_colours
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.channels import named_channels
from napari_segscope.measure.columns import PATIENT_AXES
from napari_segscope.measure.diameters import Slicing, diameter_columns
from napari_segscope.measure.intensity import STATISTICS, intensity_columns
from napari_segscope.measure.parents import on_grid_of, parent_of
from napari_segscope.measure.shape import shape_columns
from napari_segscope.measure.slides import is_slide, slide_tables
from napari_segscope.measure.stains import DAB_THRESHOLD, stain_densities, with_positive
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_kinds import without_nan
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.ndimage.object_groups import joined_by_label

MeasuredImage = Annotated[ArrayLike | None, Pixels("image", several=True, placed=True), Basic()]
DabThreshold = Annotated[float, Ge(0), Le(3)]


@declared
def regions(
    labels: Annotated[ArrayLike, Pixels("labels", placed=True), Basic()],
    image: MeasuredImage = None,
    *,
    stains: bool | Literal["auto"] = False,
    dab_threshold: DabThreshold = DAB_THRESHOLD,
    parents: Annotated[ArrayLike | None, Pixels("labels", placed=True)] = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
) -> pd.DataFrame:
    """Measure each label's size, position and shape, and its intensity in each channel.

    Lengths, areas and volumes are in the units of the spacing, and positions in pixel indices.
    `longest_axial_diameter` and `perpendicular_diameter` are those of RECIST and RANO, in a scan's
    axial plane. A volume without an orientation is cut across its thickest axis, or else its first.

    Parameters
    ----------
    labels
        Any labels. All the pixels of one id are measured together, and 0 is left out.
    image
        The image whose intensity is measured. A list of scans is taken as channels.
    stains
        Add `haematoxylin` and `dab`, each object's mean optical densities to base 10 in a colour
        image, and whether it is `positive`. With "auto", only if the image is in colour.
    dab_threshold
        An object is positive above this density of DAB.
    parents
        Larger objects, such as the cells that hold spots. Adds `parent`: the label of the one that
        holds most of each object, or 0 if none touches it.
    channel_axis
        The image's axis that holds the channels. By default, the one that the labels lack.
    stack_axis
        Measure each slice or frame along this axis by itself. The first axis of 4D labels is always
        treated so.

    Returns
    -------
    DataFrame
        One row per label, or a row for each label in each `frame`. With several channels, the
        columns of intensity end in the channel's name.

    Examples
    --------
    >>> table = regions([[1, 1, 0], [0, 0, 7]], [[2, 4, 0], [0, 0, 9]], spacing=(0.5, 0.5))
    >>> table[["label", "count", "area", "mean"]].to_dict("list")
    {'label': [1, 7], 'count': [2, 1], 'area': [0.5, 0.25], 'mean': [3.0, 9.0]}
    """
    settings: dict[str, Any] = {"stains": stains, "dab_threshold": dab_threshold}
    settings |= {"spacing": spacing, "channel_axis": channel_axis, "stack_axis": stack_axis}
    if is_slide(labels) and stack_axis is None:
        return joined_by_label(regions_in_parts(labels, image, parents=parents, **settings))
    return _whole_table(labels, image, parents, **settings)


def regions_in_parts(
    labels: Any, image: Any = None, *, parents: Any = None, **settings: Any
) -> Iterator[pd.DataFrame]:
    """Yield the table of `regions` for a slide in parts, each measured when it is requested."""
    if isinstance(labels, Scan):
        labels = one_channel(labels)
        settings["spacing"] = settings.get("spacing") or labels.layout["spacing"]
    return slide_tables(_whole_table, labels, {"image": image, "parents": parents}, **settings)


def _whole_table(
    labels: Any,
    image: Any,
    parents: Any,
    *,
    stains: bool | Literal["auto"] = False,
    dab_threshold: float = DAB_THRESHOLD,
    spacing: tuple[float, ...] | None = None,
    channel_axis: int | str | None = "auto",
    stack_axis: int | None = None,
) -> pd.DataFrame:
    """Measure labels that fit in memory."""
    given: Any = one_channel(labels) if isinstance(labels, Scan) else labels
    array = as_numeric_array("labels", given)
    grid = Grid.of(array.shape, spacing, stack_axis)
    frames = grid.fold(as_label_array("labels", without_nan(array)))
    channels = named_channels(image, given, array.shape, channel_axis)
    channels = {suffix: grid.fold(each) for suffix, each in channels.items()}
    scan = next((each for each in (given, image) if isinstance(each, Scan)), None)
    slicing = Slicing.of(grid, scan)
    parent_frames = None
    if parents is not None:
        parent_frames = grid.fold(on_grid_of("parents", parents, given, array.shape))
    if stains == "auto":
        stains = are_colours([suffix.removeprefix("_") for suffix in channels])
    tables = []
    for index, frame in enumerate(frames):
        progress.report("Measuring", index / len(frames))
        table = _frame_table(frame, index, grid, channels, slicing, has_stains=stains)
        if parent_frames is not None:
            found = parent_of(table["label"].to_numpy(), frame, parent_frames[index])
            table.insert(list(table).index("count"), "parent", found)
        tables.append(table)
    table = pd.concat(tables, ignore_index=True)
    if stains:
        table = with_positive(table, dab_threshold)
    return table if scan is None else _add_scan_columns(table, scan, grid)


def _frame_table(
    frame: Array,
    index: int,
    grid: Grid,
    channels: Mapping[str, Array],
    slicing: Slicing,
    *,
    has_stains: bool,
) -> pd.DataFrame:
    """Measure the (Z, Y, X) labels of frame number `index`. `channels` hold all the frames."""
    runs = LabelRuns.of(frame)
    columns: dict[str, Any] = {"label": runs.ids}
    if grid.stack_axis is not None:
        columns["frame"] = np.full(len(runs.ids), index)
    shapes = shape_columns(runs, grid.spacing[1:] if len(frame) == 1 else grid.spacing)
    columns |= size_columns(runs.counts, grid)
    if has_stains:
        densities = stain_densities([each[index] for each in channels.values()])
        columns |= {name: intensity_columns(runs, each)["mean"] for name, each in densities.items()}
    measured = {suffix: intensity_columns(runs, each[index]) for suffix, each in channels.items()}
    for name in STATISTICS:
        for suffix, statistics in measured.items():
            columns[name + suffix] = statistics[name]
    frame_position = np.full(len(runs.ids), float(index))
    coordinates = dict(zip(grid.axes, [frame_position, *runs.centroids], strict=True))
    for axis in range(len(grid.shape)):
        if not (grid.is_series and axis == grid.stack_axis):
            columns[f"position_{axis}"] = coordinates.get(axis, np.zeros(len(runs.ids)))
    return pd.DataFrame(columns | shapes | diameter_columns(frame, runs, slicing))


def _add_scan_columns(table: pd.DataFrame, scan: Scan, grid: Grid) -> pd.DataFrame:
    """Add the labels' names and, for a patient's scan, millilitres and patient coordinates."""
    names = {label: each.name for label, each in scan.classes.items()}
    if "positive" in table:
        # A name may end in "Positive" or "Negative" from another threshold, so that is dropped.
        names = {label: class_of(name) for label, name in names.items()}
    table = with_names(table, names)
    if scan.kind != "scan" or not scan.unit:
        return table
    # A spacing that the caller gave in place of the scan's may not be in millimetres.
    if grid.steps[-3:] == scan.spacing:
        table = with_millilitres(table)
    if len(scan.spacing) == 3 and 1 in scan.grid_shape:
        note(f"{scan.name} is a single slice, so its volumes are those of that slice alone.")
    positions = [name for name in table if str(name).startswith("position_")][-len(scan.spacing) :]
    coordinates = (
        table[positions].to_numpy() @ scan.affine[:3, : len(positions)].T + scan.affine[:3, 3]
    )
    for offset, (name, values) in enumerate(zip(PATIENT_AXES, coordinates.T, strict=True), 1):
        table.insert(list(table).index(positions[-1]) + offset, name, values)
    return table
