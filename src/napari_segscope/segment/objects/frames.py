"""Frames: the 2D or 3D parts of an image, with one value per pixel, in which objects are found.

A 2D image or a volume is one frame, and a series has one frame for each time point or separate
slice. A `Block` holds the scaled pixels of a frame, and `block.inside` is its mask.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Doc

from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import bounding_box, cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.coarse_grid import CoarseGrid
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.ndimage.morphology import fill_unknown
from napari_segscope.ndimage.separable import Steps

# A ball fills this fraction of its bounding box in 0, 1, 2 and 3 dimensions.
_BALL_IN_BOX = 1, 1, math.pi / 4, math.pi / 6
# These are the fixed random positions of a sample, as fractions of an image's size.
_SAMPLE_PLACES = np.sort(np.random.default_rng(0).random(2**14))
# A mask that covers at most one pixel in this many is read whole, since few of those positions
# would fall in it. Chosen by hand.
_SPARSE_MASK_RATIO = 32

FrameAxis = Annotated[
    int | None,
    Doc(
        "Treat the image as separate slices or frames along this axis, each with objects of its "
        "own. The first axis of a 4D image is always treated so."
    ),
]


@dataclass(frozen=True, eq=False)
class Frame:
    """One block of an image, with its sign chosen so that the objects are bright.

    Lengths are in finest pixels, which means in units of the smallest spacing.
    """

    prepared: PreparedImage
    block: Block
    sign: int

    @cached_property
    def steps(self) -> Steps:
        """Return the size of a pixel along z, y and x."""
        return tuple(step / min(self.block.spacing) for step in self.block.spacing)

    @property
    def n_axes(self) -> int:
        """Return the number of axes that are longer than one pixel, but at least 1."""
        return max(sum(length > 1 for length in self.block.inside.shape), 1)

    @cached_property
    def extent(self) -> float:
        """Return the length of the longest side."""
        return float(np.multiply(self.block.inside.shape, self.steps).max())

    def part_of(self, folded: Array) -> Array:
        """Return a view of this frame's pixels in a (frames, Z, Y, X) array on the image's grid."""
        return cut(folded, self.block.frame, *self.block.box)

    def coarse(self, step: float) -> CoarseGrid:
        """Return a grid of this frame's pixels that are about `step` apart."""
        return CoarseGrid.of(self.block.inside.shape, self.steps, step)

    def pixels_in_ball(self, width: float) -> float:
        """Return about how many pixels a round object of that width covers."""
        sides = zip(self.steps, self.block.inside.shape, strict=True)
        diameters = [min(width / step, length) for step, length in sides]
        diameters = [diameter for diameter in diameters if diameter > 1]
        return math.prod(diameters) * _BALL_IN_BOX[len(diameters)]

    @cached_property
    def sample(self) -> Array:
        """Return the flat indices of enough pixels inside the mask for statistics."""
        return sample_of(self.block.inside)

    def values(self) -> Array:
        """Return a new image of the brightness. Outside the mask, it repeats values from inside."""
        return fill_unknown(self._grey * np.float32(self.sign), self.block.inside)

    def pixels(self) -> Array:
        """Return the same as `values`, often without a copy. The result must not be changed."""
        return self._grey if self.sign > 0 and self.block.inside.all() else self.values()

    @cached_property
    def _grey(self) -> Array:
        return self.block.grey


def frames_of(prepared: PreparedImage, sign: int = 1) -> list[Frame]:
    """Return a frame for each block that has any pixel inside."""
    return [Frame(prepared, block, sign) for block in prepared.blocks if block.inside.any()]


def prepare_image(
    image: ArrayLike,
    mask: ArrayLike | None,
    spacing: tuple[float, ...] | None,
    channel_axis: int | str | None,
    stack_axis: int | None,
    bytes_per_pixel: int,
) -> PreparedImage:
    """Return the image prepared for finding objects, after checking that there is memory."""
    # Bright outliers that form a chain may be a thin object, such as a crack, so they are kept.
    layout = spacing, channel_axis, stack_axis
    prepared = PreparedImage(
        image, mask, *layout, is_real_outlier=crack_like, unscanned="for objects"
    )
    require_memory(bytes_per_pixel * prepared.blocks[0].inside.size)
    n_pixels = len(prepared.blocks) * prepared.blocks[0].inside.size
    # `prepared.count` is the number of pixels that are inside the mask and finite.
    are_all_pixels_valid = prepared.count == n_pixels
    if mask is not None or are_all_pixels_valid:
        return prepared
    # A margin of NaN is cropped like a mask's margin, so that it does not affect the sizes.
    inside = prepared.restore([block.inside for block in prepared.blocks])
    has_no_margin = bounding_box(prepared.grid.fold(inside)) == prepared.box
    if has_no_margin:
        return prepared
    return PreparedImage(image, inside, *layout, is_real_outlier=crack_like)


def sample_of(inside: Array) -> Array:
    """Return the flat indices of enough true pixels for statistics."""
    inside = inside.reshape(-1)
    if np.count_nonzero(inside) <= max(len(_SAMPLE_PLACES), inside.size // _SPARSE_MASK_RATIO):
        return np.flatnonzero(inside)
    drawn = (_SAMPLE_PLACES * inside.size).astype(np.intp)
    return drawn[inside[drawn]]


def join_frames(frames: list[Frame], labels: Iterable[Array]) -> Array:
    """Join the frames' labels on the user's axes, with ids that continue from frame to frame."""
    prepared = frames[0].prepared
    parts = {}
    count = 0
    for frame, part in zip(frames, labels, strict=True):
        if count:
            np.add(part, count, out=part, where=part > 0)
        parts[frame.block] = part
        count = max(count, int(part.max()))
    for block in prepared.blocks:
        if block not in parts:
            parts[block] = np.zeros(block.inside.shape, np.int32)
    return prepared.restore([parts[block] for block in prepared.blocks])
