"""The labelled frames that the network is trained on, and the size and shape of their objects.

A finest pixel is a unit of length: the smallest spacing of the image.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from skimage.measure import label as connected_objects

from napari_segscope.core.grid import cut
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.segment.objects.nuclei.candidates import weighted_median

# Neighbouring slices are much alike, so a volume gives at most this many along an axis.
_MAX_SLICES = 16


@dataclass(frozen=True, eq=False)
class Example:
    """One frame, 2D or 3D, with its labels. The arrays are (Z, Y, X) on the block's grid."""

    prepared: PreparedImage
    block: Block
    labels: Array
    """The objects, numbered from 1."""
    annotated: Array
    """A mask of the pixels where the labels are complete and right."""

    @property
    def steps(self) -> Array:
        """Return the size of a pixel along z, y and x, in finest pixels."""
        return np.divide(self.block.spacing, min(self.block.spacing))

    @property
    def is_volume(self) -> bool:
        """Return whether the example has more than one slice."""
        return len(self.labels) > 1

    @cached_property
    def slice_axis(self) -> int:
        """Return the axis across the only annotated slice, or else across the sharpest planes."""
        if not self.is_volume:
            return 0
        for axis in range(3):
            if self.annotated_slices(axis).sum() == 1:
                return axis
        return int(self.steps.argmax())

    @cached_property
    def has_objects(self) -> bool:
        """Return whether any object lies in the annotated region."""
        return bool(self.labels[self.annotated].any())

    @cached_property
    def digest(self) -> str:
        """Return a hash of the labels, which tells whether a model was trained on them before."""
        bits = np.packbits((self.labels > 0) & self.annotated)
        return hashlib.sha256(bits.tobytes()).hexdigest()[:12]

    def annotated_slices(self, axis: int) -> Array:
        """Return, for each plane across an axis, whether any of it is annotated."""
        return np.asarray(self.annotated.any(axis=tuple({0, 1, 2} - {axis})))

    def slices(self, axis: int) -> Iterator[tuple[int, Array]]:
        """Yield some planes across an axis, each as its index and its renumbered objects."""
        holds_objects = ((self.labels > 0) & self.annotated).any(axis=tuple({0, 1, 2} - {axis}))
        indices = np.flatnonzero(holds_objects if self.has_objects else self.annotated_slices(axis))
        for group in np.array_split(indices, min(len(indices), _MAX_SLICES)):
            index = int(group[len(group) // 2])
            yield index, connected_objects(self.labels.take(index, axis))


def examples_in(prepared: PreparedImage, labels: Array, mask: Array | None) -> list[Example]:
    """Return an example for each frame that has any annotated pixel."""
    folded = np.asarray(prepared.on_grid("labels", labels))
    annotated = None if mask is None else np.asarray(prepared.on_grid("mask", mask)) != 0
    examples = []
    for block in prepared.blocks:
        known = block.inside
        if annotated is not None:
            known = known & cut(annotated, block.frame, *block.box)
        if not known.any():
            continue
        own = np.ascontiguousarray(cut(folded, block.frame, *block.box))
        ids = np.union1d(distinct_ids(own), np.zeros(1, own.dtype))
        numbered = renumber(own, ids, (np.cumsum(ids != 0) * (ids != 0)).astype(np.int32))
        # A plain mask of all the objects has one label, whose pieces are the objects.
        if len(ids) == 2:
            numbered = connected_objects(numbered).astype(np.int32)
        examples.append(Example(prepared, block, numbered, known))
    return examples


def typical_shape(examples: Sequence[Example], ratios: Sequence[float]) -> tuple[float, float]:
    """Return the width and the thickness of a typical object's section, in pixels times `ratios`.

    The width is that of a disc of its area. The thickness is twice its area over its outline,
    which is a ribbon's breadth and a disc's radius.

    `ratios` holds the pixel size of each example relative to that of the first.
    """
    areas = []
    thicknesses = []
    for example, ratio in zip(examples, ratios, strict=True):
        axis = example.slice_axis
        pixel = ratio * math.sqrt(np.delete(example.steps, axis).prod())
        for index, labels in example.slices(axis):
            ids = np.unique(labels[example.annotated.take(index, axis) & (labels > 0)])
            counts = np.bincount(labels.ravel())[ids]
            areas.append(counts * pixel**2)
            thicknesses.append(2 * counts / _outline_lengths(labels)[ids] * pixel)
    area = np.concatenate(areas)
    # Small fragments are numerous, so each has less weight.
    weights = np.sqrt(area)
    width = math.sqrt(4 / math.pi * weighted_median(area, weights))
    return width, weighted_median(np.concatenate(thicknesses), weights)


def _outline_lengths(labels: Array) -> Array:
    """Return the perimeter of each label.

    Averaged over all directions, an outline is π/4 as long as the edges of its pixels.
    """
    padded = np.pad(labels, 1)
    edges = np.zeros(labels.max() + 1)
    for first, second in (padded[1:], padded[:-1]), (padded[:, 1:], padded[:, :-1]):
        differs = first != second
        edges += np.bincount(np.hstack([first[differs], second[differs]]), minlength=len(edges))
    return edges * math.pi / 4
