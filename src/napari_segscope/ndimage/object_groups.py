"""Cut labels that are larger than memory into boxes, so that each object is whole in one box."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_segscope.core import lazy, progress
from napari_segscope.core.errors import SegscopeError, shape_text
from napari_segscope.core.grid import Box, box_shape, overlap, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.tasks import run_tasks
from napari_segscope.ndimage.label_runs import LabelRuns

# Objects whose boxes start in one square of this many pixels per side are measured together.
_GROUP_SIDE = 2048
# No box may have more pixels than this, which keeps the work on one to about a gigabyte.
_MAX_BOX_PIXELS = 2**25
# This many groups are processed at the same time, which bounds the memory.
_GROUPS_AT_ONCE = 2
# The tables of this many groups are held in memory together.
_GROUPS_IN_A_ROUND = 64


class LabelsTooSpreadError(SegscopeError):
    """Some labels cover more of a plane than can be measured at once."""


class ObjectGroup(NamedTuple):
    """Some objects, and a box around them. The box may also hold parts of other objects."""

    ids: Array
    box: Box


def object_groups(labels: Any, margin: int = 0) -> list[ObjectGroup]:
    """Put each label of a plane in one group. A group's box has `margin` extra pixels all round."""
    image = whole_box(labels.shape)
    sides = [max(side, _GROUP_SIDE // side * side) for side in lazy.chunk_shape(labels)]
    tiles = lazy.tiles_of(image, np.minimum(sides, 2 * _GROUP_SIDE).tolist())
    parts = run_tasks("Finding the objects", partial(_bounds_in, labels), tiles, _GROUPS_AT_ONCE)
    ends = {"top": "min", "left": "min", "bottom": "max", "right": "max"}
    bounds = pd.concat(parts).groupby("label").agg(ends)
    groups = []
    for _, members in bounds.groupby([bounds["top"] // _GROUP_SIDE, bounds["left"] // _GROUP_SIDE]):
        rows = slice(int(members["top"].min()) - margin, int(members["bottom"].max()) + margin)
        columns = slice(int(members["left"].min()) - margin, int(members["right"].max()) + margin)
        box = overlap((rows, columns), image)
        if np.prod(box_shape(box)) > _MAX_BOX_PIXELS:
            raise LabelsTooSpreadError(
                f"Some of these labels spread over {shape_text(box_shape(box))} pixels, which is "
                "too much to measure at once; measure them in a region."
            )
        groups.append(ObjectGroup(members.index.to_numpy(), box))
    return groups


def tables_by_groups(
    labels: Any, table_in: Callable[[Array, Box], pd.DataFrame], margin: int = 0
) -> Iterator[pd.DataFrame]:
    """Yield `table_in(labels_in_box, box)` for each group of a plane's objects.

    `table_in` gives positions within the box. They are converted to positions in the plane.
    """
    # If there is no object, a small corner is measured, so that the empty table has its columns.
    corner = overlap((slice(0, 64), slice(0, 64)), whole_box(labels.shape))
    groups = object_groups(labels, margin) or [ObjectGroup(np.empty(0, int), corner)]
    work = partial(_table_of_group, labels, table_in)
    firsts = range(0, len(groups), _GROUPS_IN_A_ROUND)
    for number, first in enumerate(firsts):
        with progress.one_of("Objects", number, len(firsts)):
            in_round = groups[first : first + _GROUPS_IN_A_ROUND]
            tables = run_tasks("Measuring", work, in_round, _GROUPS_AT_ONCE)
        yield from tables


def joined_by_label(tables: Iterator[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the parts of a table, and sort the rows by label."""
    return pd.concat(tables).sort_values("label", ignore_index=True)


def _bounds_in(labels: Any, tile: Box) -> pd.DataFrame:
    """Return a table with the bounding box of each label in a tile."""
    runs = LabelRuns.of(np.ascontiguousarray(lazy.read_box(labels, tile)))
    if not len(runs.ids):
        return pd.DataFrame(columns=["label", "top", "left", "bottom", "right"], dtype=np.int64)
    tile_corner = [side.start for side in tile]
    starts, stops = (limits + tile_corner for limits in runs.box_limits)
    bounds = {
        "label": runs.ids,
        "top": starts[:, 0],
        "left": starts[:, 1],
        "bottom": stops[:, 0],
        "right": stops[:, 1],
    }
    return pd.DataFrame(bounds)


def _table_of_group(
    labels: Any, table_in: Callable[[Array, Box], pd.DataFrame], group: ObjectGroup
) -> pd.DataFrame:
    table = table_in(np.ascontiguousarray(lazy.read_box(labels, group.box)), group.box)
    table = table[table["label"].isin(group.ids)].copy()
    for axis, side in enumerate(group.box):
        table[f"position_{axis}"] += side.start
    return table
