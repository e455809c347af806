"""Measures each cell, with its nucleus, its cytoplasm and its spots, in one row of a table."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Grid
from napari_segscope.core.label_table import size_columns, with_names
from napari_segscope.core.parameters import Array, Basic, ChannelAxis, Pixels, Spacing, StackAxis
from napari_segscope.geometry.binding import one_channel
from napari_segscope.geometry.scan import Scan
from napari_segscope.measure.channels import named_channels
from napari_segscope.measure.intensity import intensity_columns
from napari_segscope.measure.parents import on_grid_of, parent_of
from napari_segscope.measure.table import MeasuredImage
from napari_segscope.ndimage.label_arrays import as_label_array, as_numeric_array
from napari_segscope.ndimage.label_kinds import without_nan
from napari_segscope.ndimage.label_runs import LabelRuns

# These are the prefixes of the columns for a cell's two compartments.
_COMPARTMENT_PREFIXES = ("nucleus_", "cytoplasm_")

_Contents = Annotated[ArrayLike | None, Pixels("labels", placed=True), Basic()]


@declared
def cells(
    cells: Annotated[ArrayLike, Pixels("labels", placed=True), Basic()],
    image: MeasuredImage = None,
    *,
    nuclei: _Contents = None,
    spots: _Contents = None,
    spacing: Spacing = None,
    channel_axis: ChannelAxis = "auto",
    stack_axis: StackAxis = None,
) -> pd.DataFrame:
    """Measure each cell, its nucleus and its cytoplasm, and count its spots.

    Nuclei and spots are matched to cells by where they lie, so their ids need not agree. Each
    belongs to the cell that holds most of it. Sizes are in the units of the spacing.

    Parameters
    ----------
    cells
        The numbered cells. To count the spots of each nucleus, give the nuclei here.
    image
        What to measure the intensity of. A list of scans is taken as channels.
    nuclei
        The numbered nuclei. A cell's pixels under any of them are its nucleus, and the others are
        its cytoplasm.
    spots
        The numbered spots.
    channel_axis
        The image's axis that holds the channels. By default, the one that the labels lack.
    stack_axis
        Measure each slice or frame along this axis by itself. The first axis of 4D labels is always
        treated so.

    Returns
    -------
    DataFrame
        One row per cell, or a row for each cell in each `frame`. `spots`, `nucleus_spots` and
        `nuclei` are counts. `area` or `volume`, `mean` and `sum` are of the cell, and come again
        after `nucleus_` and `cytoplasm_`. `ratio` is the nucleus's mean over the cytoplasm's, and
        `size_ratio` the same of their sizes. With several channels, the columns of intensity end in
        the channel's name.

    Examples
    --------
    >>> table = cells([[4, 4, 4, 0]], [[6, 2, 4, 0]], nuclei=[[1, 0, 0, 0]], spots=[[0, 1, 2, 3]])
    >>> table[["label", "spots", "nucleus_mean", "cytoplasm_mean", "ratio"]].values.tolist()
    [[4.0, 2.0, 6.0, 3.0, 2.0]]
    """
    given: Any = one_channel(cells) if isinstance(cells, Scan) else cells
    array = as_numeric_array("cells", given)
    grid = Grid.of(array.shape, spacing, stack_axis)
    frames = grid.fold(as_label_array("cells", without_nan(array)))
    channels = named_channels(image, given, array.shape, channel_axis)
    channels = {suffix: grid.fold(each) for suffix, each in channels.items()}
    contents = {
        name: grid.fold(on_grid_of(name, labels, given, array.shape))
        for name, labels in {"nuclei": nuclei, "spots": spots}.items()
        if labels is not None
    }
    tables = []
    for index, frame in enumerate(frames):
        progress.report("Measuring the cells", index / len(frames))
        frame_channels = {suffix: each[index] for suffix, each in channels.items()}
        frame_contents = {name: each[index] for name, each in contents.items()}
        tables.append(_frame_table(frame, index, grid, frame_channels, **frame_contents))
    table = pd.concat(tables, ignore_index=True)
    return with_names(table, given.classes) if isinstance(given, Scan) else table


def named_cells(results: Mapping[str, Any], image: Any, **layout: Any) -> pd.DataFrame:
    """Measure the recipe results that are named "cells", "nuclei" and "spots".

    If there are no cells, the nuclei are measured as the cells.
    """
    nuclei = results.get("nuclei") if "cells" in results else None
    outlines = results["cells"] if "cells" in results else results["nuclei"]
    return cells(outlines, image, nuclei=nuclei, spots=results.get("spots"), **layout)


def _frame_table(
    frame: Array,
    index: int,
    grid: Grid,
    channels: Mapping[str, Array],
    nuclei: Array | None = None,
    spots: Array | None = None,
) -> pd.DataFrame:
    """Measure the (Z, Y, X) cells of frame number `index`. All arrays hold that frame alone."""
    runs = LabelRuns.of(frame)
    columns: dict[str, Any] = {"label": runs.ids}
    if grid.stack_axis is not None:
        columns["frame"] = np.full(len(runs.ids), index)
    # The whole cell and its compartments are stored under the prefixes of their columns.
    parts = {"": runs}
    if nuclei is not None:
        parts["nucleus_"] = LabelRuns.of(frame * (nuclei != 0))
        parts["cytoplasm_"] = LabelRuns.of(frame * (nuclei == 0))
    if spots is not None:
        columns |= _spot_counts(runs.ids, frame, spots, nuclei)
    if nuclei is not None:
        columns["nuclei"] = _count_children(
            runs.ids, parent_of(LabelRuns.of(nuclei).ids, nuclei, frame)
        )

    def by_cell(part: LabelRuns, values: Array, absent: float) -> Array:
        """Reorder a compartment's values to the cells' rows, with `absent` where it is empty."""
        return pd.Series(values, part.ids).reindex(runs.ids, fill_value=absent).to_numpy()

    columns |= size_columns(runs.counts, grid)
    if nuclei is not None:
        for prefix in _COMPARTMENT_PREFIXES:
            counts = by_cell(parts[prefix], parts[prefix].counts, 0)
            columns[prefix + grid.size_name] = counts * grid.pixel_size
        columns["size_ratio"] = _ratio(columns, grid.size_name)
    sums = {}
    for suffix, channel in channels.items():
        for prefix, part in parts.items():
            measured = intensity_columns(part, channel)
            columns[f"{prefix}mean{suffix}"] = by_cell(part, measured["mean"], np.nan)
            sums[f"{prefix}sum{suffix}"] = by_cell(part, measured["sum"], 0)
        if nuclei is not None:
            columns[f"ratio{suffix}"] = _ratio(columns, f"mean{suffix}")
    columns |= sums
    centroids = dict(zip(grid.axes[1:], runs.centroids, strict=True))
    for axis in range(len(grid.shape)):
        if axis != grid.stack_axis:
            columns[f"position_{axis}"] = centroids.get(axis, np.zeros(len(runs.ids)))
    return pd.DataFrame(columns)


def _spot_counts(ids: Array, frame: Array, spots: Array, nuclei: Array | None) -> dict[str, Array]:
    """Count each cell's spots. A spot is nuclear if more than half of it lies in a nucleus."""
    runs = LabelRuns.of(spots)
    parents = parent_of(runs.ids, spots, frame)
    counts = {"spots": _count_children(ids, parents)}
    if nuclei is not None:
        is_nuclear = intensity_columns(runs, nuclei != 0)["mean"] > 0.5
        counts["nucleus_spots"] = _count_children(ids, parents[is_nuclear])
    return counts


def _count_children(ids: Array, parents: Array) -> Array:
    """Count how often each id occurs among the parents."""
    return pd.Series(parents).value_counts().reindex(ids, fill_value=0).to_numpy()


def _ratio(columns: Mapping[str, Array], measure: str) -> Array:
    """Divide the nucleus's measure by the cytoplasm's, with NaN where the divisor is 0."""
    nucleus, cytoplasm = (columns[prefix + measure] for prefix in _COMPARTMENT_PREFIXES)
    return np.asarray(nucleus / np.where(cytoplasm == 0, np.nan, cytoplasm))
