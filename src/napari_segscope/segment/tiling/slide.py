"""A large plane with its pyramid and its mask, and the level of it that is worked on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from napari_segscope.core import lazy
from napari_segscope.core.errors import require_real, require_shape
from napari_segscope.core.grid import Box, Grid, channels_first
from napari_segscope.core.parameters import Array
from napari_segscope.segment.tiling.survey import Level, Survey, mask_on, mosaic


class Part(NamedTuple):
    """Pixels in memory, as the first arguments of `PreparedImage`."""

    image: Array
    mask: Array | None
    spacing: tuple[float, ...] | None
    channel_axis: Any


@dataclass(frozen=True, eq=False)
class Slide:
    """A large 2D image with its pyramid. No pixel is read until it is needed."""

    levels: Sequence[Level]
    """The levels of the pyramid, from the full-size image to the coarsest copy."""
    work: Level
    """The level on which objects are searched for."""
    mask: lazy.LazyPixels | None
    spacing: tuple[float, ...] | None
    """The pixel size of the full-size image."""
    is_colour: bool
    is_lazy: bool

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of the full-size image, without its channels."""
        return self.levels[0].shape

    @cached_property
    def survey(self) -> Survey:
        """Return the survey that says where the slide holds tissue."""
        return Survey.of(self.work, self.levels, self.mask)

    def sample(self) -> Part:
        """Return patches from all over the tissue as one image, for choosing the settings."""
        patches = self.survey.patches()
        pixels = mosaic([self.work.read(box) for box in patches])
        if self.mask is None:
            return self._as_part(self.work, pixels, None)
        inside = mosaic([mask_on(self.work, self.mask, box) for box in patches])
        return self._as_part(self.work, pixels, inside)

    def part(self, level: Level, box: Box, channel: int | None = None) -> Part:
        """Return a box of a level, with all its channels or one."""
        pixels = level.read(box)
        inside = None if self.mask is None else mask_on(level, self.mask, box)
        return self._as_part(level, pixels if channel is None else pixels[channel, None], inside)

    def _as_part(self, level: Level, pixels: Array, inside: Array | None) -> Part:
        spacing = self.spacing and tuple(step * level.factor for step in self.spacing)
        if len(pixels) == 1:
            return Part(pixels[0], inside, spacing, None)
        if self.is_colour:
            return Part(np.moveaxis(pixels, 0, -1), inside, spacing, "auto")
        return Part(pixels, inside, spacing, 0)


def as_slide(
    image: Any,
    levels: Sequence[Any] | None,
    mask: Any,
    spacing: tuple[float, ...] | None,
    channel_axis: Any,
    stack_axis: int | None,
    largest_pixel: float,
) -> Slide | None:
    """Return the image as a `Slide`, or None if it is not a large 2D image.

    The slide is worked on at the coarsest level whose pixels are at most `largest_pixel` wide.
    """
    if not hasattr(image, "shape") or isinstance(image, np.ma.MaskedArray):
        return None
    channels, is_colour = channels_first(np.broadcast_to(False, image.shape), channel_axis)
    shape = channels.shape[1:]
    if stack_axis is not None or not lazy.is_slide(shape) or 1 in shape:
        return None
    require_real("image", image)
    grid = Grid.of(shape, spacing)
    axes = grid.axes_with_channels(len(image.shape), channel_axis)
    pyramid = [Level(lazy.LazyPixels(image, axes, len(channels)), shape, 1)]
    for coarser in levels or ():
        own_shape = (coarser.shape[axes[-2]], coarser.shape[axes[-1]])
        factor = _whole_factor(shape, own_shape)
        if factor is not None:
            # A last row of pixels that reaches beyond the image is left out.
            inner = tuple(np.minimum(own_shape, np.floor_divide(shape, factor)).tolist())
            pyramid.append(Level(lazy.LazyPixels(coarser, axes, len(channels)), inner, factor))
    pixel = max(spacing) if spacing else np.inf
    fine_enough = [each for each in pyramid if each.factor * pixel <= largest_pixel] or pyramid[:1]
    work = max(fine_enough, key=lambda each: each.factor)
    if mask is not None:
        require_shape("mask", np.shape(mask), shape)
        mask = lazy.LazyPixels(mask if hasattr(mask, "shape") else np.asarray(mask), grid.axes)
    return Slide(pyramid, work, mask, spacing, is_colour, lazy.is_lazy(image))


def _whole_factor(shape: tuple[int, ...], coarser: tuple[int, ...]) -> int | None:
    """Return the factor by which a level is shrunk, or None if that is no whole number."""
    factor = round(max(shape) / max(coarser))
    misfit = np.abs(np.divide(shape, max(factor, 1)) - coarser).max()
    return factor if factor > 1 and misfit <= 1 else None
