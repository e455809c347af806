"""Summarises the labels within each drawn region: its size, and its objects or classes.

An object's "call" is the "Positive" or "Negative" at the end of its name, if its stain was scored.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core import lazy, progress
from napari_segscope.core.grid import Box, overlap, whole_box
from napari_segscope.core.object_names import NEGATIVE, POSITIVE, call_of, class_of
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.regions import Region, inside_any
from napari_segscope.ndimage.label_runs import LabelRuns

# The labels are read this many pixels beyond a region, to find the centres of the objects on its
# edge. That is several times the width of a nucleus at a scanner's 40x.
_MARGIN = 256
# For 2D and for 3D, these are the name of the size, its physical unit and its unit in pixels.
_SIZE_NAMES = {2: ("area", "mm²", "pixels"), 3: ("volume", "mm³", "voxels")}
# These are the names of two columns in the table of sums.
_PIXELS = "pixels"
_OBJECTS = "objects"


def sums_by_region(
    labels: Any,
    regions: Sequence[Region],
    *,
    are_objects: bool,
    names: Mapping[int, str],
    labelled: Sequence[Region] = (),
) -> pd.DataFrame:
    """Count each region's pixels, and its objects or the pixels of each class.

    The table is indexed by the regions' numbers. If only some regions of the image were segmented,
    pass those as `labelled`, and only pixels within them count. An object counts in every region
    that holds its centroid. Lazy labels are read one tile at a time.
    """
    rows = []
    for index, region in enumerate(regions):
        progress.report("Measuring the regions", index / len(regions))
        row = _pixel_sums(labels, region, labelled, None if are_objects else names)
        if are_objects:
            ids = _objects_in(labels, region)
            named = [names[each] for each in ids.tolist() if each in names]
            row[_OBJECTS] = len(ids)
            row |= Counter(f"{name} {_OBJECTS}" for name in map(class_of, named) if name)
            row |= Counter(filter(None, map(call_of, named)))
        rows.append(row)
    return pd.DataFrame(rows, index=[region.number for region in regions])


def table_by_region(
    sums: Sequence[pd.DataFrame], regions: Sequence[Region], n_axes: int, pixel_mm: float | None
) -> pd.DataFrame:
    """Combine the `sums_by_region` of non-overlapping labels into one row for each region.

    `pixel_mm` is a pixel's area in mm² or its volume in mm³, if that is known.
    """
    total = pd.concat(sums).groupby(level=0).sum().astype(np.int64)
    pixels = total.pop(_PIXELS)
    size, unit, pixel_unit = _SIZE_NAMES[n_axes]
    table = pd.DataFrame({"region": total.index}, index=total.index)
    if any(region.name for region in regions):
        table["name"] = pd.Series({region.number: region.name for region in regions})
    if pixel_mm is None:
        table[f"{size} ({pixel_unit})"] = pixels
        density_unit = f"per million {pixel_unit}"
        region_size = pixels / 1e6
    else:
        density_unit = f"per {unit}"
        region_size = pixels * pixel_mm
        table[f"{size} ({unit})"] = region_size
    if _OBJECTS in total:
        table[_OBJECTS] = total.pop(_OBJECTS)
        table[f"{_OBJECTS} {density_unit}"] = table[_OBJECTS] / region_size
        if POSITIVE in total or NEGATIVE in total:
            calls = total.reindex(columns=[POSITIVE, NEGATIVE], fill_value=0)
            total = total.drop(columns=calls.columns, errors="ignore")
            # Objects that were never scored must not pass for negative ones.
            table["percent_positive"] = 100 * calls[POSITIVE] / calls.sum(axis=1)
            table["positive"] = calls[POSITIVE]
    else:
        total = 100 * total.div(pixels, axis=0)
    return table.join(total.sort_index(axis=1)).reset_index(drop=True)


def _tiles(box: Box) -> list[Box]:
    side = math.floor(lazy.TILE_VALUES ** (1 / len(box)))
    # A power of two keeps the tiles on the chunks of a file.
    sides = [2 ** math.floor(math.log2(side))] * len(box)
    is_empty = any(each.start >= each.stop for each in box)
    return [] if is_empty else lazy.tiles_of(box, sides)


def _pixel_sums(
    labels: Any, region: Region, labelled: Sequence[Region], names: Mapping[int, str] | None
) -> dict[str, int]:
    """Count the region's pixels. If class `names` are given, count those of each class too."""
    sums = {_PIXELS: 0}
    for tile in _tiles(region.box_in(labels.shape)):
        progress.checkpoint()
        inside = region.inside(tile)
        if labelled:
            inside = inside & inside_any(labelled, tile)
        sums[_PIXELS] += int(np.count_nonzero(inside))
        if names is None:
            continue
        runs = LabelRuns.of(np.where(inside, lazy.read_box(labels, tile), 0))
        for label, count in zip(runs.ids.tolist(), runs.counts.tolist(), strict=True):
            heading = f"{names.get(label) or f'class {label}'} (%)"
            sums[heading] = sums.get(heading, 0) + count
    return sums


def _objects_in(labels: Any, region: Region) -> Array:
    """Return the ids of the objects whose centroids lie in the region."""
    box = region.box_in(labels.shape)
    if not _tiles(box):
        return np.empty(0, np.int64)
    wider = tuple(slice(side.start - _MARGIN, side.stop + _MARGIN) for side in box)
    parts = []
    for tile in _tiles(overlap(wider, whole_box(labels.shape))):
        progress.checkpoint()
        runs = LabelRuns.of(np.ascontiguousarray(lazy.read_box(labels, tile)))
        if len(runs.ids):
            centres = np.transpose(runs.centroids) + [side.start for side in tile]
            # An object may span several tiles, so its count and its summed coordinates are kept.
            moments = np.column_stack([runs.counts, centres * runs.counts[:, None]])
            parts.append(pd.DataFrame(moments, index=runs.ids))
    if not parts:
        return np.empty(0, np.int64)
    total = pd.concat(parts).groupby(level=0).sum()
    centres = total.to_numpy()[:, 1:] / total.to_numpy()[:, :1]
    return np.asarray(total.index[region.holds(centres, labels.shape)])
