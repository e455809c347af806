"""Lists the features of a pixel: brightness, edges, ridges and texture at several scales.

Lengths are in units of a pixel's shortest side. Every feature is proportional to the image's
contrast, and only brightness follows the image's offset. `tile` computes the features.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.pyramid import TRUNCATE

# These are the standard deviations of the blurs, in 2D and in 3D.
WIDTHS = {2: (0, 1, 2, 4, 8, 16), 3: (0, 1, 2, 4, 8)}
# Texture is the local average of edges and ridges. These are the blurs, called grains, at which the
# edges and ridges are found.
_GRAINS = {2: (0, 1, 2, 4), 3: (0, 1, 2)}
# A window is the blur that takes that average. Each pair holds its standard deviation, and the side
# of the cells (blocks of pixels) in which the result is stored.
WINDOWS = {2: ((4, 4), (16, 8)), 3: ((4, 4), (8, 4))}


class Feature(NamedTuple):
    """The description of one feature."""

    channel: int
    kind: Literal["brightness", "shape", "texture"]
    width: int
    grain: int | None = None
    """For a texture, the width of the blur whose edges and ridges are averaged."""


@dataclass(frozen=True)
class FeatureBank:
    """The features of one kind of image."""

    n_channels: int
    colour: bool
    """Whether the channels are brightness and two of hue. Only brightness then has texture."""
    steps: tuple[float, ...]
    """The sides of a pixel along [z,] y and x, scaled so that the shortest is 1."""
    pixel_size: float | None = None
    """The shortest side in the units of the spacing, if that is known."""
    channel_names: tuple[str, ...] = ()
    """A name for each channel, or none."""

    @property
    def ndim(self) -> int:
        """The number of spatial axes, which is 2 or 3."""
        return len(self.steps)

    @cached_property
    def features(self) -> list[Feature]:
        """All features, in the order in which `Tile.rows` gives them."""
        listed = []
        for channel in range(self.n_channels):
            listed.append(Feature(channel, "brightness", 0))
            for width in WIDTHS[self.ndim][1:]:
                listed.append(Feature(channel, "brightness", width))
                # These are the gradient's length and the Hessian's eigenvalues.
                listed += [Feature(channel, "shape", width)] * (1 + self.ndim)
            for grain in self.grains(channel):
                for window, _ in WINDOWS[self.ndim]:
                    if window > grain:
                        # These are the two mean curvatures, upwards and downwards, and the
                        # structure tensor's eigenvalues.
                        listed += [Feature(channel, "texture", window, grain)] * (2 + self.ndim)
        return listed

    @cached_property
    def index(self) -> dict[Feature, int]:
        """The first position of each description in `features`."""
        return {feature: at for at, feature in reversed(list(enumerate(self.features)))}

    @cached_property
    def _columns(self) -> tuple[Array, ...]:
        return tuple(map(np.array, zip(*self.features, strict=True)))

    @property
    def channels(self) -> Array:
        """The channel of each feature."""
        return self._columns[0]

    def mask_of(self, kind: str, width: int | None = None) -> Array:
        """Return the mask of the features that have this kind, and this width if one is given."""
        _, kinds, widths, _ = self._columns
        return np.asarray((kinds == kind) & (width is None or widths == width))

    def grains(self, channel: int) -> tuple[int, ...]:
        """Return the widths of the blurs at which a channel's texture is measured."""
        return () if self.colour and channel else _GRAINS[self.ndim]

    def strides(self, side: float) -> tuple[int, ...]:
        """Return the powers of two, along z, y and x, of pixels in a cell of about this side."""
        powers = [max(0, math.floor(math.log2(max(side, 1) / step) + 0.25)) for step in self.steps]
        return (1,) * (3 - self.ndim) + tuple(2**power for power in powers)

    @cached_property
    def alignment(self) -> Array:
        """The shape of the largest cell. A tile starts and ends at multiples of it."""
        return np.array(self.strides(WIDTHS[self.ndim][-1] / 2))

    @cached_property
    def reach(self) -> Array:
        """The distance in pixels, along z, y and x, from which a pixel's features are affected."""
        widths = WIDTHS[self.ndim]
        blurs = sum(math.sqrt(wide**2 - narrow**2) for narrow, wide in pairwise(widths))
        along = np.array([0] * (3 - self.ndim) + [TRUNCATE * blurs / step for step in self.steps])
        return np.where(along > 0, np.ceil(along).astype(int) + 3 * self.alignment, 0)
