"""Cut work on a whole volume into slabs, so that it uses every core and can be cancelled."""

import math
from collections.abc import Callable
from typing import TypeVar

from napari_segscope.core.grid import Box, whole_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

T = TypeVar("T")

# A slab has about this many pixels.
SLAB_PIXELS = 2**21
# An axis is suitable for cutting if a slab then has at least this many planes.
_MIN_PLANES = 4


def slabs_of(shape: tuple[int, ...]) -> list[Box]:
    """Cut a shape into slabs along the first suitable axis, or else along the longest axis."""
    size = math.prod(shape)
    fitting = (
        axis for axis, length in enumerate(shape) if _MIN_PLANES * size <= SLAB_PIXELS * length
    )
    axis = next(fitting, shape.index(max(shape)))
    step = max(1, SLAB_PIXELS * shape[axis] // (size or 1))
    whole = whole_box(shape)
    cuts = (slice(at, min(at + step, shape[axis])) for at in range(0, shape[axis], step))
    return [(*whole[:axis], cut, *whole[axis + 1 :]) for cut in cuts]


def in_slabs(work: Callable[..., T], *arrays: Array) -> list[T]:
    """Call `work` on matching slabs of arrays of one shape. `work` may write to the slabs."""
    boxes = slabs_of(arrays[0].shape)
    return run_chunks(lambda n, _: work(*(each[boxes[n]] for each in arrays)), len(boxes), 1)
