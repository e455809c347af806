"""Pictures that are the numbered planes of one stack."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.geometry.scan import Scan
from napari_segscope.io import formats
from napari_segscope.io.source import Source
from napari_segscope.io.units import pixel_size


def as_stack(sources: Sequence[Source], name: str) -> Scan | None:
    """Planes of one shape whose names differ in a number alone, in the order of that number."""
    if len(sources) < 2:
        return None
    by_path = {each.path: each for each in sources}
    patterns = {re.sub("[0-9]+", "#", path.name.casefold()) for path in by_path}
    is_picture = formats.suffix_of(sources[0].path) in (*formats.TIFF, *formats.PHOTO)
    numbers = zip(*(re.findall("[0-9]+", path.name) for path in by_path), strict=False)
    counters = [each for each in numbers if len(set(each)) > 1]
    if not (
        is_picture and len(patterns) == len(counters) == 1 and len(set(counters[0])) == len(sources)
    ):
        return None
    planes: list[Scan] = []
    for done, path in enumerate(formats.natural_order(by_path)):
        progress.report("Reading the planes", done / len(sources))
        planes.append(by_path[path].read())
        first = planes[0]
        if len(first.shape) > 2 or planes[-1].data.shape != first.data.shape:
            return None
        if done == 0:
            require_memory(2 * len(sources) * first.data.nbytes, "open fewer of the files")
    steps = [None, *first.spacing]
    data = np.stack([each.data for each in planes], 1 if first.channel_axis == 0 else 0)
    stack = Scan.picture(data, name=name, **pixel_size(steps, [first.unit] * 3))
    return replace(
        stack,
        channel_axis=first.channel_axis,
        channel_names=first.channel_names,
        is_labels=first.is_labels,
        label_kind=first.label_kind,
        classes=first.classes,
    )
