"""Slides that are tiled from the H&E crops of MoNuSeg."""

from functools import cache

import numpy as np
import tifffile

from napari_segscope import io
from support import datasets

CROP = 512
# The crops lie this far off the tiles' own seams, so that those run through whole nuclei.
SHIFT = 200
_FACTORS = 1, 4, 16


@cache
def crops():
    """Each in its eight turns and mirror images."""
    files = sorted(datasets.folder("cells/monuseg").glob("*.png"))
    images = [io.read(file).data[..., :3] for file in files if "_label" not in file.name]
    return [np.rot90(each, turns) for e in images for each in (e, e[::-1]) for turns in range(4)]


def pixels(top, left, side, factor=1):
    """A square of an endless slide, with every `factor`-th pixel."""
    rows = (top + np.arange(side)) * factor + SHIFT
    columns = (left + np.arange(side)) * factor + SHIFT
    square = np.empty((side, side, 3), np.uint8)
    for row in np.unique(rows // CROP):
        own_rows = np.flatnonzero(rows // CROP == row)
        for column in np.unique(columns // CROP):
            own_columns = np.flatnonzero(columns // CROP == column)
            crop = crops()[np.random.default_rng([row, column]).integers(len(crops()))]
            part = crop[rows[own_rows] % CROP][:, columns[own_columns] % CROP]
            square[own_rows[0] : own_rows[-1] + 1, own_columns[0] : own_columns[-1] + 1] = part
    return square


def write_slide(path, side, micrometres=0.5):
    """A square pyramid of JPEG tiles, without any glass."""
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in _FACTORS:
            length = side // factor
            corners = [(y, x) for y in range(0, length, CROP) for x in range(0, length, CROP)]
            file.write(
                (pixels(y, x, CROP, factor) for y, x in corners),
                shape=(length, length, 3),
                dtype=np.uint8,
                tile=(CROP, CROP),
                compression="jpeg",
                photometric="rgb",
                resolution=(1e4 / micrometres / factor,) * 2,
                resolutionunit="centimeter",
                subfiletype=int(factor > 1),
                subifds=len(_FACTORS) - 1 if factor == 1 else None,
            )
