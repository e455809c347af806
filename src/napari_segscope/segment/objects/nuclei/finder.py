"""Running the network on one image, for the method, for clicks and for the search for doubts.

A frame is one 2D image or one 3D volume. A series has several frames. A `Block` holds the prepared
pixels of one frame. A finest pixel is a unit of length: the smallest spacing of the image. `fit`
holds the settings of a trained model, and is None for the shipped network.

Unless a comment says otherwise, the constants were chosen by hand.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.label_boxes import expand_box
from napari_segscope.segment.objects.nuclei.candidates import Candidates
from napari_segscope.segment.objects.nuclei.channels import clearest_channel, clearest_input
from napari_segscope.segment.objects.nuclei.clicks import split_between_clicks
from napari_segscope.segment.objects.nuclei.field import NO_CLICKS, predict_field, zoom_for
from napari_segscope.segment.objects.nuclei.inputs import NetworkInput
from napari_segscope.segment.objects.nuclei.model import ObjectModel
from napari_segscope.segment.objects.nuclei.network import shipped_network
from napari_segscope.segment.objects.nuclei.size import SizeEstimate, estimate_size

# The size is estimated on this many frames of a series.
_FRAMES = 3
# The size is estimated on this many planes of each volume.
_PLANES = 4
# The network sees this many widths of a nucleus on each side of a click.
_REACH = 2.5
# In a volume, the network sees this many widths on each side.
_REACH_IN_VOLUMES = 1.5
# Fibres get this many widths. Their width is that of a disc of equal area, and they are many times
# longer.
_REACH_OF_FIBRES = 8.0


class NucleusFinder:
    """Chooses an image's channel and nucleus width, and runs the network on its frames.

    A `width` in finest pixels may be given. A trained `model` knows both the channel and the width,
    so that every part of an image is labelled in the same way.
    """

    def __init__(
        self, prepared: PreparedImage, width: float | None = None, model: ObjectModel | None = None
    ) -> None:
        self.prepared = prepared
        self.blocks = [block for block in prepared.blocks if block.inside.any()]
        self.fit = model.fit if model else None
        self._network = model.network if model else shipped_network()
        self._given_width = width
        if model is not None and self.fit is not None:
            self._given_width = width or model.size.width_in(prepared)
        self._last_input: tuple[Block, NetworkInput] | None = None
        # Estimating the size runs the network on some frames without zoom. The candidates are kept,
        # because that zoom is often the right one.
        self._unzoomed: dict[Block, Candidates] = {}

    @cached_property
    def channel(self) -> int | None:
        """Return the channel that the network is shown, or None for all colours together."""
        if self.fit is not None:
            return None if self.prepared.colour else 0
        # Any one frame of a series may be blank.
        fullest = max(self._sample_blocks(), key=lambda block: block.values[..., ::4, ::4].var())
        return clearest_channel(self._network, fullest)

    @property
    def width(self) -> float:
        """Return the width of a typical nucleus, in finest pixels."""
        return self._given_width or self.estimate.width

    @cached_property
    def estimate(self) -> SizeEstimate:
        """Return the size estimate from a trial run on a few frames or planes."""
        blocks = self._sample_blocks()
        planes = [plane for b in blocks for plane in self.input_of(b).fullest_planes(_PLANES)]
        estimate = estimate_size(self._network, planes)
        is_unzoomed = self.fit is None and zoom_for(self._given_width or estimate.width) == 1
        if len(blocks[0].inside) == 1 and is_unzoomed:
            self._unzoomed = dict(zip(blocks, estimate.unzoomed, strict=True))
        return replace(estimate, unzoomed=())

    def input_of(self, block: Block) -> NetworkInput:
        """Return the network's input for a frame. The last one is cached."""
        last = self._last_input
        if last is None or last[0] is not block:
            seen = block
            if block.colour and self.fit is not None and not self.fit.is_colour:
                seen = replace(block, values=block.grey[None], colour=False)
            # The shipped network judges the glare, so that training never changes what is shown.
            last = block, clearest_input(shipped_network(), seen, self.channel)
            self._last_input = last
        return last[1]

    def candidates(self, block: Block, clicks: Array = NO_CLICKS) -> Candidates:
        """Return the candidates of a whole frame. `clicks` are (N, 3) indices into the block."""
        width = self.width
        known = self._unzoomed.pop(block, None)
        if known is not None and not len(clicks):
            return known
        return self._candidates(self.input_of(block), width, clicks)

    def around(
        self, block: Block, pixels: Array, *, are_clicks: bool, reach: float = 0.0
    ) -> tuple[Box, Array]:
        """Return a box that extends at least `reach` around (N, 3) pixels, and the nuclei in it."""
        image = self.input_of(block)
        widths = _REACH_IN_VOLUMES if image.is_volume else _REACH
        if self.fit is not None and self.fit.is_elongated:
            widths = _REACH_OF_FIBRES
        reach = max(reach, self.width * widths)
        span = tuple(map(slice, pixels.min(axis=0).tolist(), (pixels.max(axis=0) + 1).tolist()))
        box = expand_box(span, reach, image.steps, image.shape)
        clicks = pixels - [side.start for side in box] if are_clicks else NO_CLICKS
        part = image.part(box)
        found = self._candidates(part, self.width, clicks)
        return box, labels_of(found, found.chosen(), part, clicks)

    def _sample_blocks(self) -> list[Block]:
        picks = np.unique(np.linspace(0, len(self.blocks) - 1, _FRAMES).astype(int))
        return [self.blocks[pick] for pick in picks]

    def _candidates(self, image: NetworkInput, width: float, clicks: Array) -> Candidates:
        fit = self.fit
        zoom = fit.zoom_for(width) if fit else zoom_for(width, is_volume=image.is_volume)
        sees_sides = fit is None or fit.sees_sides
        field = predict_field(self._network, image, zoom, width, clicks, sees_sides=sees_sides)
        return Candidates.of(field, fit)


def labels_of(found: Candidates, is_chosen: Array, image: NetworkInput, clicks: Array) -> Array:
    """Draw the chosen and the clicked candidates on the image's grid. The ids have gaps."""
    if not len(clicks):
        return found.paint(is_chosen, image.inside)
    # All candidates are drawn first, since only that tells which candidate a click lies in.
    labels = found.paint(np.ones_like(is_chosen), image.inside)
    is_kept = is_chosen.copy()
    is_kept[labels[*clicks.T]] = True
    labels *= is_kept[labels]
    split_between_clicks(labels, clicks, image.steps)
    return labels
