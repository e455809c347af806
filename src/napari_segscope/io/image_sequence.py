"""Reads a sequence of numbered 2D image files as one stack."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.source import Source
from napari_segscope.io.units import pixel_size


def as_stack(sources: Sequence[Source], name: str) -> Scan | None:
    """Stack planes of one shape whose names differ only in a running number, or return None."""
    by_path = {each.path: each for each in sources}
    paths = formats.natural_order(by_path)
    planes = list[Scan]()
    if len(paths) < len(sources) or not _are_numbered_pictures(paths):
        return None
    for done, path in enumerate(paths):
        progress.report("Reading the planes", done / len(paths))
        planes.append(by_path[path].read())
        first = planes[0]
        if len(first.shape) > 2 or planes[-1].data.shape != first.data.shape:
            return None
        if done == 0:
            require_memory(2 * len(paths) * first.data.nbytes, "open fewer of the files")
    data = np.stack([each.data for each in planes], 1 if first.channel_axis == 0 else 0)
    size = pixel_size([None, *first.spacing], [first.unit] * 3)
    copied_fields = ("channel_axis", "channel_names", "is_labels", "label_kind", "classes")
    return Scan.picture(
        data, name=name, **size, **{key: getattr(first, key) for key in copied_fields}
    )


def _are_numbered_pictures(paths: list[Path]) -> bool:
    """Return whether the names differ in exactly one number, which rises by one each time."""
    patterns = {re.sub("[0-9]+", "#", path.name.casefold()) for path in paths}
    if len(patterns) != 1 or formats.suffix_of(paths[0]) not in (*formats.TIFF, *formats.PHOTO):
        return False
    numbers_by_file = [[int(each) for each in re.findall("[0-9]+", path.name)] for path in paths]
    steps = []
    for numbers in zip(*numbers_by_file, strict=True):
        if len(set(numbers)) > 1:
            steps.append(set(np.diff(numbers).tolist()))
    return steps == [{1}]
