"""What the classifier sees of a pixel: brightness, edges, ridges and texture at several widths.

Lengths are in the finest side of a pixel. Every feature is proportional to the image's contrast,
and only brightness follows its offset.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.pyramid import TRUNCATE

WIDTHS = {2: (0, 1, 2, 4, 8, 16), 3: (0, 1, 2, 4, 8)}
"""The standard deviations of the blurs, in 2D and 3D."""
_GRAINS = {2: (0, 1, 2, 4), 3: (0, 1, 2)}
"""The blurs whose edges and ridges are averaged into texture."""
WINDOWS = {2: ((4, 4), (16, 8)), 3: ((4, 4), (8, 4))}
"""The standard deviation of each such average, and the side of its cells."""


class Feature(NamedTuple):
    """What one row of a table of features stands for."""

    channel: int
    kind: Literal["brightness", "shape", "texture"]
    width: int
    grain: int | None = None
    """Of a texture, the width of the blur that it was measured at."""


@dataclass(frozen=True)
class FeatureBank:
    """The features of one kind of image."""

    n_channels: int
    colour: bool
    """The channels are then brightness and two of hue. Only brightness has texture."""
    steps: tuple[float, ...]
    """The sides of a pixel along [z,] y and x, of which the least is 1."""
    pixel_size: float | None = None
    """That least side in the units of the spacing, where it is known."""
    channel_names: tuple[str, ...] = ()
    """A name for each channel, or none."""

    @property
    def ndim(self) -> int:
        """2 or 3."""
        return len(self.steps)

    @cached_property
    def features(self) -> list[Feature]:
        """In the order in which `Tile.rows` gives them."""
        listed = []
        for channel in range(self.n_channels):
            listed.append(Feature(channel, "brightness", 0))
            for width in WIDTHS[self.ndim][1:]:
                listed.append(Feature(channel, "brightness", width))
                listed += [Feature(channel, "shape", width)] * (1 + self.ndim)
            for grain in self.grains(channel):
                for window, _ in WINDOWS[self.ndim]:
                    if window > grain:
                        listed += [Feature(channel, "texture", window, grain)] * (2 + self.ndim)
        return listed

    @cached_property
    def index(self) -> dict[Feature, int]:
        """Where each first stands among the `features`."""
        return {feature: at for at, feature in reversed(list(enumerate(self.features)))}

    @cached_property
    def _columns(self) -> tuple[Array, ...]:
        return tuple(map(np.array, zip(*self.features, strict=True)))

    @property
    def channels(self) -> Array:
        """That of each feature."""
        return self._columns[0]

    def are(self, kind: str, width: int | None = None) -> Array:
        """Which features are of a kind, and perhaps of a width."""
        _, kinds, widths, _ = self._columns
        return np.asarray((kinds == kind) & (width is None or widths == width))

    def grains(self, channel: int) -> tuple[int, ...]:
        """The widths at which a channel's texture is measured."""
        return () if self.colour and channel else _GRAINS[self.ndim]

    def strides(self, side: float) -> tuple[int, ...]:
        """How many pixels along z, y and x make a cell of about this side: powers of two."""
        powers = [max(0, math.floor(math.log2(max(side, 1) / step) + 0.25)) for step in self.steps]
        return (1,) * (3 - self.ndim) + tuple(2**power for power in powers)

    @cached_property
    def alignment(self) -> Array:
        """The largest cell. A tile starts and ends at multiples of it."""
        return np.array(self.strides(WIDTHS[self.ndim][-1] / 2))

    @cached_property
    def reach(self) -> Array:
        """How many pixels away, along z, y and x, a pixel's features can be changed."""
        widths = WIDTHS[self.ndim]
        blurs = sum(math.sqrt(wide**2 - narrow**2) for narrow, wide in pairwise(widths))
        along = np.array([0] * (3 - self.ndim) + [TRUNCATE * blurs / step for step in self.steps])
        return np.where(along > 0, np.ceil(along).astype(int) + 3 * self.alignment, 0)
