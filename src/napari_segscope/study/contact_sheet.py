"""One image of evenly spaced slices with the outlines of their labels."""

import math

import numpy as np
from PIL import Image, ImageDraw

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.study.thumbnails import Classes, outlined


def contact_sheet(
    image: Array,
    labels: Array,
    spacing: tuple[float, ...],
    count: int = 20,
    size: int = 320,
    classes: Classes = None,
) -> Array:
    """Return an RGB grid of up to `count` numbered slices that span the labelled part.

    The slices are taken along the first axis. `spacing` is the pixel size down and across a slice.
    A colour image has its colours on the last axis.
    """
    used = np.flatnonzero(labels.any(axis=(1, 2)))
    first = used[0] if used.size else 0
    last = used[-1] if used.size else len(labels) - 1
    count = min(count, last - first + 1)
    indices = (first + (np.arange(count) + 0.5) * (last - first + 1) / count).astype(int)
    planes = image[indices][..., :3] if image.ndim > labels.ndim else image[indices]
    finite = planes[np.isfinite(planes)].astype(float)
    low, high = np.percentile(finite, [0.1, 99.9]) if finite.size else (0, 1)

    tiles: list[Image.Image] = []
    for plane, index in zip(planes, indices, strict=True):
        progress.report("Drawing the slices", len(tiles) / count)
        rgb = outlined(plane, labels[index], spacing, size, (low, high), classes)
        tiles.append(Image.fromarray(rgb))
    width, height = tiles[0].size
    columns = math.ceil(math.sqrt(count))
    sheet = Image.new("RGB", (columns * width, math.ceil(count / columns) * height))
    for place, (tile, index) in enumerate(zip(tiles, indices, strict=True)):
        ImageDraw.Draw(tile).text(
            (4, 2), str(index), "white", stroke_width=2, stroke_fill="black", font_size=16
        )
        row, column = divmod(place, columns)
        sheet.paste(tile, (column * width, row * height))
    return np.asarray(sheet)
