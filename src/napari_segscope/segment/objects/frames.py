"""What the search for objects sees of a picture: one value a pixel."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import bounding_box, cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.ndimage.morphology import fill_unknown
from napari_segscope.ndimage.separable import Steps
from napari_segscope.segment.objects.sample import sample_of

FrameAxis = Annotated[
    int | None,
    Doc(
        "Treat the image as separate slices or frames along this axis, each with objects of its "
        "own. The first axis of a 4D image always is one."
    ),
]


@dataclass(frozen=True, eq=False)
class Frame:
    """A block of a picture, whose objects are high. Its lengths are in finest pixels."""

    prepared: PreparedImage
    block: Block
    sign: int

    @cached_property
    def steps(self) -> Steps:
        """The size of a pixel along z, y and x."""
        return tuple(step / min(self.block.spacing) for step in self.block.spacing)

    @property
    def n_axes(self) -> int:
        """How many are longer than a pixel; one at least."""
        return max(sum(length > 1 for length in self.block.inside.shape), 1)

    @cached_property
    def extent(self) -> float:
        """The longest side."""
        return float(np.multiply(self.block.inside.shape, self.steps).max())

    def part_of(self, folded: Array) -> Array:
        """A view of its pixels in a (frames, Z, Y, X) array on the picture's grid."""
        return cut(folded, self.block.frame, *self.block.box)

    def coarse(self, step: float) -> CoarseGrid:
        """Its pixels about `step` apart."""
        return CoarseGrid.of(self.block.inside.shape, self.steps, step)

    def ball(self, width: float) -> float:
        """About how many pixels a round object of that width covers."""
        sides = zip(self.steps, self.block.inside.shape, strict=True)
        across = [n for step, length in sides if (n := min(width / step, length)) > 1]
        return math.prod(across) * (1, 1, math.pi / 4, math.pi / 6)[len(across)]

    @cached_property
    def sample(self) -> Array:
        """Flat indices of inside pixels, enough for statistics."""
        return sample_of(self.block.inside)

    def values(self) -> Array:
        """A new image of the brightness. Outside the mask it repeats the inside."""
        return fill_unknown(self._signal * np.float32(self.sign), self.block.inside)

    def pixels(self) -> Array:
        """The same, only to be read, which often spares the copy."""
        return self._signal if self.sign > 0 and self.block.inside.all() else self.values()

    @cached_property
    def _signal(self) -> Array:
        return self.block.grey


def frames_of(prepared: PreparedImage, sign: int = 1) -> list[Frame]:
    """A frame for each block that has any pixel inside."""
    return [Frame(prepared, block, sign) for block in prepared.blocks if block.inside.any()]


def prepare_image(
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: int | str | None,
    stack_axis: int | None,
    bytes_per_pixel: int,
) -> PreparedImage:
    """The picture, once it is clear that there is room to work on it."""
    layout = spacing, channel_axis, stack_axis
    prepared = PreparedImage(image, mask, *layout, spare=crack_like, unscanned="for objects")
    require_memory(bytes_per_pixel * prepared.blocks[0].inside.size)
    if mask is not None or prepared.count == len(prepared.blocks) * prepared.blocks[0].inside.size:
        return prepared
    # A margin of NaN is cropped as a mask's is, so that it has no say in the sizes.
    inside = prepared.restore([block.inside for block in prepared.blocks])
    is_cropped = bounding_box(prepared.grid.fold(inside)) == prepared.box
    return prepared if is_cropped else PreparedImage(image, inside, *layout, spare=crack_like)


def each_frame(frames: list[Frame], stage: str) -> Iterator[Frame]:
    """The frames, with progress reported."""
    for index, frame in enumerate(frames):
        progress.report(stage, index / len(frames))
        yield frame


def join_frames(frames: list[Frame], labels: Iterable[Array]) -> Array:
    """Each frame's labels, with the numbers running on, on the user's axes."""
    prepared = frames[0].prepared
    parts = {}
    count = 0
    for frame, part in zip(frames, labels, strict=True):
        parts[frame.block] = np.add(part, count, out=part, where=part > 0) if count else part
        count = max(count, int(part.max()))
    return prepared.restore(
        [parts[b] if b in parts else np.zeros(b.inside.shape, np.int32) for b in prepared.blocks]
    )
