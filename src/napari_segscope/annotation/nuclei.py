"""Using the nuclei network to outline a clicked nucleus, and to list uncertain nuclei.

A frame is one 2D image or one 3D volume. A series has several frames. A `Block` holds the prepared
pixels of one frame. A finest pixel is a unit of length: the smallest spacing of the image.

The constants were chosen by hand.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.grid import Box, cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.label_runs import LabelRuns
from napari_segscope.segment.objects.nuclei.candidates import (
    Candidates,
    equivalent_diameter,
    weighted_median,
)
from napari_segscope.segment.objects.nuclei.finder import NucleusFinder
from napari_segscope.segment.objects.nuclei.method import clicks_by_frame
from napari_segscope.segment.objects.nuclei.model import ObjectModel

# The network is run around this many labelled objects, to see whether it knows their kind.
_N_EXAMPLES = 5
# The network knows the objects if its outlines have this median IoU with the labels.
_MIN_AGREEMENT = 0.5


class NetworkAssistant:
    """Runs the network on parts of one image. Labels and pixels are on the user's axes."""

    def __init__(
        self, prepared: PreparedImage, width: float | None = None, model: ObjectModel | None = None
    ) -> None:
        self.prepared = prepared
        self.finder = NucleusFinder(prepared, width, model)
        self._candidates_by_block: dict[Block, tuple[Candidates, Array]] = {}

    @classmethod
    def for_labels(
        cls,
        prepared_images: Sequence[PreparedImage],
        labels: Array,
        *,
        are_nuclei: bool = False,
        model: ObjectModel | None = None,
        size: float | None = None,
    ) -> Self | None:
        """Return an assistant for the image in which the network finds these objects best.

        The result is None if the network finds them in no image. `are_nuclei` says that the network
        made the labels, with `model` if that is given. `size` is the width that the network was
        given then, in finest pixels.
        """
        examples, width = _examples(prepared_images[0], labels)
        # A trained model knows its objects' size, however many of these labels were deleted.
        is_measured = len(examples) > 2 and (model is None or model.fit is None)
        assistants = [
            cls(prepared, width if is_measured else size, model) for prepared in prepared_images
        ]
        if are_nuclei and len(assistants) == 1:
            return assistants[0]
        if not len(examples):
            best = max(assistants, key=lambda each: each.finder.estimate.merit)
            return best if are_nuclei or best.finder.estimate.is_convincing else None
        agreements = [each._agreement(labels, examples) for each in assistants]
        best = assistants[int(np.argmax(agreements))]
        return best if are_nuclei or max(agreements) >= _MIN_AGREEMENT else None

    def around(
        self, pixels: Sequence[Sequence[int]], *, are_clicks: bool = True, reach: float = 0.0
    ) -> tuple[Box, Array]:
        """Return a box around some pixels of one frame, and the labels of the nuclei in the box.

        With `are_clicks`, each pixel gets a nucleus if the network sees anything there.
        """
        [(block, places)] = clicks_by_frame(self.prepared, pixels).items()
        box, labels = self.finder.around(block, places, are_clicks=are_clicks, reach=reach)
        grid = self.prepared.grid
        sides = [slice(0, 1)] * len(grid.shape)
        # The box is converted from (frame, Z, Y, X) within the block to the axes of the image.
        starts = block.frame, *(a.start + b.start for a, b in zip(box, block.box, strict=True))
        for axis, start, length in zip(grid.axes, starts, (1, *labels.shape), strict=True):
            if axis is not None:
                sides[axis] = slice(start, start + length)
        return tuple(sides), grid.unfold(labels[None])

    def object_at(self, pixel: Sequence[int]) -> Indices | None:
        """Return the pixels of the nucleus there, if the network sees one."""
        box, labels = self.around([pixel])
        corner = [side.start for side in box]
        label = labels[*np.subtract(pixel, corner)]
        return tuple((np.argwhere(labels == label) + corner).T) if label else None

    def all_candidates(self, block: Block) -> tuple[Candidates, Array]:
        """Return a frame's candidates, and an image of them labelled by their basins' numbers."""
        if block not in self._candidates_by_block:
            found = self.finder.candidates(block)
            self._candidates_by_block[block] = (
                found,
                found.paint(np.isfinite(found.margins), block.inside),
            )
        return self._candidates_by_block[block]

    def _agreement(self, labels: Array, examples: Array) -> float:
        """Return the median IoU of some objects with the nuclei that the network finds there."""
        overlaps = []
        for pixel in examples:
            box, found = self.around([pixel], are_clicks=False)
            own = labels[box] == labels[*pixel]
            label = found[*(pixel - [side.start for side in box])]
            predicted = (found == label) & (label > 0)
            overlaps.append(np.count_nonzero(own & predicted) / np.count_nonzero(own | predicted))
        return float(np.median(overlaps))


def _examples(prepared: PreparedImage, labels: Array) -> tuple[Array, float | None]:
    """Return a pixel in the middle of each of a few typical objects, and the typical width."""
    grid = prepared.grid
    folded = grid.fold(labels)
    block = max(prepared.blocks, key=lambda each: np.count_nonzero(folded[each.frame]))
    own = cut(folded, block.frame, *block.box)
    if not block.inside.all():
        own = own * block.inside
    runs = LabelRuns.of(np.ascontiguousarray(own))
    if not len(runs.ids):
        return np.empty((0, labels.ndim), int), None
    typical = weighted_median(runs.counts, np.sqrt(runs.counts))
    size = typical * np.prod(np.divide(grid.spacing, min(grid.spacing)))
    width = equivalent_diameter(size, is_volume=len(own) > 1)
    pixels = []
    for index in np.argsort(np.abs(np.log(runs.counts / typical)), kind="stable")[:_N_EXAMPLES]:
        places = runs.pixels_of(index)
        middle = places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()]
        middle = middle + [side.start for side in block.box]
        at = dict(zip(grid.axes, (block.frame, *middle), strict=True))
        pixels.append([at.get(axis, 0) for axis in range(labels.ndim)])
    return np.array(pixels), float(width)
