"""Random training patches, augmented by rotation, mirroring, zoom and changes of brightness.

A patch is a small square that is cut from a `Plane`. The left-out parts are those that are kept for
validation.

The constants were chosen by hand.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from napari_segscope.core.parameters import Array
from napari_segscope.segment.objects.training.planes import (
    ANNOTATED,
    COLOURS,
    FLOWS,
    INSIDE,
    LEFT_OUT,
    Plane,
)

# A patch is this many of the network's pixels wide, which is about four objects.
SIDE = 96
# This share of the patches is centred on an object, and the rest on the background.
_ON_OBJECTS = 0.75
# The zoom varies by e to the power of up to this much, since other images have other sizes.
_ZOOM_RANGE = 0.35
# The logarithm of the gain has this standard deviation.
_GAIN = 0.25
# The logarithm of the gamma has this standard deviation.
_GAMMA = 0.15
# The offset has this standard deviation, as a fraction of the range.
_OFFSET = 0.08
# In colour images, the logarithm of each colour's own gain has this standard deviation, since
# stains vary between slides.
_TINT = 0.06
# Half of the patches get noise, with up to this share of the range as its standard deviation.
_NOISE = 0.04
# This share of the patches has a click, so that the network does not forget what a click means.
_CLICKED = 0.15
# A click is a Gaussian dot of this sigma, in pixels.
_CLICK_SIGMA = 2.0
# The masks are interpolated. A pixel lies wholly inside one above the first of these values, and
# wholly outside below the second.
_WHOLLY_INSIDE = 0.99
_WHOLLY_OUTSIDE = 0.01


class Batch(NamedTuple):
    """Some patches. Each field has the shape (n, layers, SIDE, SIDE)."""

    inputs: Tensor
    flows: Tensor
    inside: Tensor
    is_known: Tensor


class Patches:
    """Draws patches from the annotated regions. `with_left_out` includes the left-out parts."""

    def __init__(self, planes: Sequence[Plane], *, with_left_out: bool, is_colour: bool) -> None:
        self._layers = [torch.from_numpy(plane.layers)[None] for plane in planes]
        self._centres = [plane.centres(with_left_out=with_left_out) for plane in planes]
        self._with_left_out = with_left_out
        self._is_colour = is_colour
        # A crowded plane is drawn more often than a sparse one, but not in proportion.
        self._shares = np.sqrt([[len(each) for each in pair] for pair in self._centres]).T
        self._offsets = torch.stack(
            torch.meshgrid(*[torch.arange(SIDE) - SIDE / 2] * 2, indexing="ij")
        )

    def draw(self, count: int, random: np.random.Generator) -> Batch:
        """Return `count` patches, which depend only on the state of `random`."""
        patches = [self._patch(random) for _ in range(count)]
        return Batch(*(torch.stack(each) for each in zip(*patches, strict=True)))

    def _patch(self, random: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # Kind 0 is a patch on an object, and kind 1 is a patch on the background.
        kind = int(random.random() > _ON_OBJECTS)
        if not self._shares[kind].any():
            kind = 1 - kind
        plane = random.choice(len(self._layers), p=self._shares[kind] / self._shares[kind].sum())
        centres = self._centres[plane][kind]
        layers, is_on_plane = self._cut(plane, centres[random.integers(len(centres))], random)
        is_known = is_on_plane & (layers[ANNOTATED] > _WHOLLY_INSIDE)
        if not self._with_left_out:
            is_known &= layers[LEFT_OUT] < _WHOLLY_OUTSIDE
        clicks = _click_on(layers[INSIDE][0] * is_known[0], self._offsets, random)
        inputs = torch.cat([self._augment_intensity(layers[COLOURS], random), clicks])
        return inputs, layers[FLOWS], layers[INSIDE], is_known.float()

    def _cut(self, plane: int, centre: Array, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Return the layers around a place, randomly transformed, and a mask of valid pixels."""
        angle = random.uniform(0, 2 * math.pi)
        mirror = float(random.choice([-1, 1]))
        cos = math.cos(angle)
        sin = math.sin(angle)
        rotation = torch.tensor([[cos, -sin * mirror], [sin, cos * mirror]])
        step = math.exp(random.uniform(-_ZOOM_RANGE, _ZOOM_RANGE))
        middle = torch.tensor(centre + random.uniform(-SIDE / 4, SIDE / 4, 2), dtype=torch.float32)
        places = torch.einsum("ij,jyx->yxi", step * rotation, self._offsets) + middle
        # PyTorch's grids run from -1 to 1, with x first.
        sides = torch.tensor(self._layers[plane].shape[2:])
        grid = ((2 * places + 1) / sides - 1).flip(-1)
        layers = functional.grid_sample(
            self._layers[plane], grid[None], padding_mode="border", align_corners=False
        )[0]
        layers[FLOWS] = torch.einsum("ij,iyx->jyx", rotation, layers[FLOWS])
        return layers, (grid.abs() <= 1).all(-1)[None]

    def _augment_intensity(self, colours: Tensor, random: np.random.Generator) -> Tensor:
        """Return the colours with a random gamma, gain, tint, offset and noise."""
        colours = colours.sign() * colours.abs() ** math.exp(random.normal(0, _GAMMA))
        tint_spread = _TINT if self._is_colour else 0.0
        tints = random.normal(0, tint_spread, (3, 1, 1))
        gains = torch.tensor(np.exp(random.normal(0, _GAIN) + tints), dtype=torch.float32)
        mean = colours.mean()
        colours = (colours - mean) * gains + mean + random.normal(0, _OFFSET)
        if random.random() < 0.5:
            noise = random.standard_normal((SIDE, SIDE), np.float32)
            colours += random.uniform(0, _NOISE) * torch.from_numpy(noise)
        return colours


def _click_on(inside: Tensor, offsets: Tensor, random: np.random.Generator) -> Tensor:
    """Return the plane of clicks, which is usually empty, and otherwise has a dot on an object."""
    clicks = torch.zeros(1, SIDE, SIDE)
    if random.random() > _CLICKED:
        return clicks
    places = offsets[:, inside > _WHOLLY_INSIDE]
    if not places.shape[1]:
        return clicks
    place = places[:, int(random.integers(places.shape[1])), None, None]
    return torch.exp(-((offsets - place) ** 2).sum(0, keepdim=True) / (2 * _CLICK_SIGMA**2))
