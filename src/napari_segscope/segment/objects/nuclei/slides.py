"""Running the network on a whole slide, with settings that were chosen on a sample of it.

There are three sizes of pixel: those of the full-size image, those of the working level of the
pyramid (`slide.work`), and the network's own after the zoom. A tile is a core with a rim around it
(see `Tiling`). The survey is a quick first pass, which divides the slide into square cells and
tells tissue from bare glass.

Unless a comment says otherwise, the constants were chosen by hand.
"""

import hashlib
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from napari_segscope.core.grid import Box, absolute, box_shape, overlap, relative, whole_box
from napari_segscope.core.intensity_range import IntensityScale
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.cracks import crack_like
from napari_segscope.segment.objects.nuclei import storage
from napari_segscope.segment.objects.nuclei.candidates import Candidates
from napari_segscope.segment.objects.nuclei.field import predict_field, zoom_for
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.inputs import NetworkInput
from napari_segscope.segment.objects.nuclei.model import ObjectModel
from napari_segscope.segment.objects.nuclei.network import shipped_network
from napari_segscope.segment.tiling.running import Tiling, label_tiles
from napari_segscope.segment.tiling.slide import Slide
from napari_segscope.segment.tiling.stitching import StitchedLabels
from napari_segscope.segment.tiling.survey import occupied_boxes

# The level that is worked on has pixels of at most this many millimetres. At a scanner's 20x, a
# lymphocyte is about 13 such pixels wide.
_LARGEST_PIXEL = 0.00055
# The network needs nuclei of about this many pixels, so no coarser level is taken.
_MIN_WIDTH = 14
# The network gives the same outputs for the same pixels if they move by a multiple of 16. Tiles
# start at multiples of twice that, in its own pixels, so that two agree on what they both see.
_PERIOD = 32
# A tile has this many of the network's pixels per side.
_TILE_SIDE = 2048
# A tile's rim extends this many of the network's pixels beyond an object's edge.
_CONTEXT = 40
# A tile has at most this many of the image's pixels per side. This bounds its memory when the
# network sees a shrunken image.
_LONGEST_SIDE = 4096
# A cell of the survey is glass if its values span less than this share of the network's range.
# The faintest nuclei that are found have about 0.1, and a scanner's glass has 0.02 to 0.05.
_MIN_SPAN = 0.06
# For fibres, the rim allows for this many object widths, since a fibre is much longer than a disc
# of its area is wide.
_WIDTHS_OF_FIBRES = 4


def largest_pixel(size: float | None, model: ObjectModel | None) -> float:
    """Return the largest pixel size at which the network does as well as at full size."""
    if model is None or model.fit is None:
        return _LARGEST_PIXEL if size is None else size / _MIN_WIDTH
    known_size = size or model.size.width * (model.size.pixel_size or 0)
    return known_size / model.fit.zoomed_width


def label_slide(
    slide: Slide,
    channel: int | None,
    finder: NucleusFinder,
    model: ObjectModel | None,
    sensitivity: float = 0.5,
    widths: tuple[float, float] = (0, np.inf),
) -> StitchedLabels:
    """Label a whole slide with the settings of `finder`, which was made on `slide.sample()`.

    `channel` is the channel that the finder's image was taken from, or None for all channels.
    """
    width = finder.width
    fit = finder.fit
    wanted_zoom = fit.zoom_for(width) if fit else zoom_for(width)
    # `period` is `_PERIOD` in pixels of the working level. It must be whole, so the zoom is
    # adjusted to it.
    period = max(round(_PERIOD / wanted_zoom), 1)
    shown = finder.input_of(finder.blocks[0])
    labeller = _TileLabeller(
        slide,
        channel,
        finder.prepared.scale,
        finder.channel,
        shown.value_range,
        model,
        width,
        period,
        sensitivity,
        widths,
    )
    factor = slide.work.factor
    zoom = _PERIOD / period
    reach = width * (_WIDTHS_OF_FIBRES if fit and fit.is_elongated else 1)
    rim = math.ceil((_CONTEXT / zoom + reach) / period) * period
    side = min(_TILE_SIDE / max(zoom, 1 / 2), _LONGEST_SIDE / factor)
    side = max(int(side // period) * period, rim)
    tiling = Tiling(slide.shape, side * factor, rim * factor, slack=width * factor / 2)
    cores = [core for core in tiling.cores() if labeller.occupied_parts(core)]
    noun = "objects" if fit else "nuclei"
    return label_tiles(f"Finding {noun}", labeller, tiling, cores, labeller.key(tiling))


@dataclass(frozen=True, eq=False)
class _TileLabeller:
    """Labels one tile. It holds no pixels, so it is cheap to send to the workers of a cluster."""

    slide: Slide
    channel: int | None
    """The channel that is read from the slide, or None for all."""
    scale: IntensityScale
    shown_channel: int | None
    """Of the channels that are read, the one that the network sees, or None for all colours."""
    value_range: tuple[float, float]
    model: ObjectModel | None
    width: float
    """The width of a typical object, in pixels of the working level."""
    period: int
    sensitivity: float
    widths: tuple[float, float]
    """The smallest and the largest width of an object that is kept."""

    def key(self, tiling: Tiling) -> str:
        """Return a digest of all the settings, which identifies cached tiles."""
        model_digest = self.model and storage.digest(self.model)
        scale = self.scale.low.tolist(), self.scale.span.tolist(), self.value_range
        choice = self.channel, self.shown_channel, self.sensitivity, self.widths
        settings = (
            tiling,
            self.slide.work.factor,
            self.width,
            self.period,
            model_digest,
            scale,
            choice,
        )
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:16]

    @cached_property
    def _is_occupied(self) -> Array:
        """Return a mask of the survey's cells that hold tissue in the network's channel."""
        spans = self.slide.survey.spans_for(self.width)
        spans = spans if self.channel is None else spans[self.channel, None]
        spans = spans / self.scale.span.reshape(-1, 1, 1)
        if self.shown_channel is not None:
            spans = spans[self.shown_channel, None]
        low, high = self.value_range
        return np.asarray(spans.max(axis=0) >= _MIN_SPAN * (high - low))

    def occupied_parts(self, box: Box) -> list[Box]:
        """Return the parts of a box of the image that hold tissue, on the working level."""
        work = self.slide.work
        on_level = tuple(slice(side.start // work.factor, side.stop // work.factor) for side in box)
        within = overlap(on_level, whole_box(work.shape))
        return occupied_boxes(within, self._is_occupied, self.period)

    def __call__(self, box: Box) -> Array:
        """Return the objects in a box of the image, under any ids."""
        labels = np.zeros(box_shape(box), np.int32)
        highest = 0
        for occupied in self.occupied_parts(box):
            found = self._label_part(occupied)
            if found is not None:
                covered, own = found
                np.add(own, highest, out=labels[relative(covered, box)], where=own > 0)
                highest += int(own.max())
        return labels

    def _label_part(self, occupied: Box) -> tuple[Box, Array] | None:
        """Return a box of the image and its objects, or None if the part has no usable pixel."""
        part = self.slide.part(self.slide.work, occupied, self.channel)
        is_usable = np.isfinite(part.image).any() if part.image.dtype.kind == "f" else True
        if not is_usable or (part.mask is not None and not part.mask.any()):
            return None
        prepared = PreparedImage(
            *part, scale=self.scale, is_real_outlier=crack_like, unscanned="for objects"
        )
        [block] = prepared.blocks
        if block.colour and self.model and self.model.fit and not self.model.fit.is_colour:
            block = replace(block, values=block.grey[None], colour=False)
        shown = NetworkInput.of(block, self.shown_channel, value_range=self.value_range)
        factor = self.slide.work.factor
        seen = absolute(block.box[1:], occupied)
        covered = tuple(slice(side.start * factor, side.stop * factor) for side in seen)
        return covered, self._objects_in(shown, covered)

    def _objects_in(self, shown: NetworkInput, covered: Box) -> Array:
        """Return the objects drawn at full size, so that a coarse level leaves no jagged edges."""
        network = self.model.network if self.model else shipped_network()
        field = predict_field(network.for_two_callers, shown, _PERIOD / self.period, self.width)
        found = Candidates.of(field, self.model.fit if self.model else None)
        is_chosen = found.chosen(self.sensitivity)
        is_chosen &= (self.widths[0] <= found.widths) & (found.widths <= self.widths[1])
        factor = self.slide.work.factor
        inside = shown.inside
        if factor > 1:
            inside = inside.repeat(factor, axis=1).repeat(factor, axis=2)
            if self.slide.mask is not None:
                inside &= np.abs(self.slide.mask[0, slice(0, 1), *covered]) > 0
        return np.asarray(found.paint(is_chosen, inside)[0])
