"""The objects of one tile, compressed so that the objects of a whole slide fit in memory.

A tile is a core with a rim around it. The cores do not overlap, and the rims do.
"""

import io
from dataclasses import dataclass
from typing import Self

import imagecodecs
import numpy as np

from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import renumber
from napari_segscope.ndimage.label_runs import LabelRuns

# A tile also stores every n-th pixel, with this n, for the coarse levels of a pyramid.
OVERVIEW_STEP = 8


@dataclass(frozen=True, eq=False)
class TileObjects:
    """The objects in or very near a tile's core, numbered from 1."""

    box: Box
    """The part of the image that the labels cover, which is the core and a rim around it."""
    depths: Array
    """For each object, how many pixels its centre lies inside the core; negative outside."""
    packed: bytes
    packed_overview: bytes

    @classmethod
    def of(cls, labels: Array, box: Box, core: Box, slack: float) -> Self:
        """Keep those objects of a box whose centre is within `slack` pixels of its `core`.

        Two tiles may disagree a little on where a centre is, so both keep an object on their seam.
        """
        runs = LabelRuns.of(labels)
        depths = _depths(runs, box, core)
        is_kept = depths >= -slack
        numbers = np.arange(1, is_kept.sum() + 1, dtype=np.int32)
        kept = renumber(labels, runs.ids[is_kept], numbers) if len(numbers) else labels * 0
        kept = kept.astype(_dtype_for(len(numbers)))
        return cls(box, depths[is_kept], _pack(kept), _pack(kept[lattice_in(box, OVERVIEW_STEP)]))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Rebuild a tile from the result of `to_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            box = tuple(slice(*side) for side in arrays["box"].tolist())
            packed = arrays["packed"].tobytes()
            return cls(box, arrays["depths"], packed, arrays["overview"].tobytes())

    def to_bytes(self) -> bytes:
        """Return the tile as a NumPy archive of plain arrays."""
        buffer = io.BytesIO()
        np.savez(
            buffer,
            box=[(side.start, side.stop) for side in self.box],
            depths=self.depths,
            packed=np.frombuffer(self.packed, np.uint8),
            overview=np.frombuffer(self.packed_overview, np.uint8),
        )
        return buffer.getvalue()

    def labels(self, step: int = 1) -> Array:
        """Return the labels at the image's pixels whose indices are multiples of `step`."""
        if step % OVERVIEW_STEP:
            return self._unpack(self.packed, box_shape(self.box))[lattice_in(self.box, step)]
        coarse = coarser_box(self.box, OVERVIEW_STEP)
        overview = self._unpack(self.packed_overview, box_shape(coarse))
        return overview[lattice_in(coarse, step // OVERVIEW_STEP)]

    def _unpack(self, packed: bytes, shape: tuple[int, ...]) -> Array:
        flat = np.frombuffer(imagecodecs.zstd_decode(packed), _dtype_for(len(self.depths)))
        return flat.reshape(shape)


def coarser_box(box: Box, step: int) -> Box:
    """Return a box in the coordinates of the grid that has only every `step`-th pixel."""
    return tuple(slice(-(-side.start // step), -(-side.stop // step)) for side in box)


def lattice_in(box: Box, step: int) -> Box:
    """Return the index that takes that grid's pixels from an array that covers the box."""
    return tuple(slice(-side.start % step, None, step) for side in box)


def cuts_an_object(labels: Array, box: Box, core: Box, image: Box) -> bool:
    """Return whether `box` cuts off a part of any object that has a pixel in `core`."""
    edges = []
    for axis, (side, whole) in enumerate(zip(box, image, strict=True)):
        if side.start > whole.start:
            edges.append(labels.take(0, axis))
        if side.stop < whole.stop:
            edges.append(labels.take(-1, axis))
    if not edges:
        return False
    is_at_edge = np.zeros(labels.max() + 1, bool)
    is_at_edge[np.concatenate(edges)] = True
    is_at_edge[0] = False
    rows, columns = (
        slice(own.start - side.start, own.stop - side.start)
        for own, side in zip(core, box, strict=True)
    )
    # A connected object must cross the core's border to get from the core to the edge.
    inner = labels[rows, columns]
    return bool(is_at_edge[np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]])].any())


def _depths(runs: LabelRuns, box: Box, core: Box) -> Array:
    """Return how far the centre of each object lies inside the core; negative outside."""
    if not len(runs.ids):
        return np.empty(0, np.float32)
    distances = []
    for centres, side, own in zip(runs.centroids, box, core, strict=True):
        places = centres + side.start + 0.5
        distances += [places - own.start, own.stop - places]
    return np.asarray(np.min(distances, axis=0), np.float32)


def _dtype_for(count: int) -> np.dtype[np.unsignedinteger]:
    return np.dtype("<u2" if count < 2**16 else "<u4")


def _pack(labels: Array) -> bytes:
    return bytes(imagecodecs.zstd_encode(np.ascontiguousarray(labels).tobytes(), level=1))
