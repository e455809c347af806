"""The objects of one tile, packed so that those of a whole slide fit in memory."""

import io
from dataclasses import dataclass
from typing import Self

import imagecodecs
import numpy as np

from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.contingency import renumber
from napari_segscope.ndimage.label_runs import LabelRuns

OVERVIEW_STEP = 8
"""A tile also keeps every so many of its pixels, for the coarse levels of a pyramid."""


@dataclass(frozen=True, eq=False)
class TileObjects:
    """Objects numbered from 1, which lie in or very near the tile's own part of the image."""

    box: Box
    """What the labels cover: the tile's own part and a rim around it."""
    depths: Array
    """For each object, how far its centre lies inside the tile's own part; negative outside."""
    packed: bytes
    packed_overview: bytes

    @classmethod
    def of(cls, labels: Array, box: Box, core: Box, slack: float) -> Self:
        """Of the labels of a box, those whose centre is within `slack` pixels of its `core`.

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
        """The reverse of `to_bytes`."""
        with np.load(io.BytesIO(data)) as arrays:
            box = tuple(slice(*side) for side in arrays["box"].tolist())
            packed = arrays["packed"].tobytes()
            return cls(box, arrays["depths"], packed, arrays["overview"].tobytes())

    def to_bytes(self) -> bytes:
        """All of it as plain arrays."""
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
        """Its labels at the image's pixels whose indices are multiples of `step`."""
        if step % OVERVIEW_STEP:
            return self._unpack(self.packed, box_shape(self.box))[lattice_in(self.box, step)]
        coarse = coarser_box(self.box, OVERVIEW_STEP)
        overview = self._unpack(self.packed_overview, box_shape(coarse))
        return overview[lattice_in(coarse, step // OVERVIEW_STEP)]

    def _unpack(self, packed: bytes, shape: tuple[int, ...]) -> Array:
        flat = np.frombuffer(imagecodecs.zstd_decode(packed), _dtype_for(len(self.depths)))
        return flat.reshape(shape)


def coarser_box(box: Box, step: int) -> Box:
    """The pixels of a box whose indices are multiples of `step`, on the grid of those alone."""
    return tuple(slice(-(-side.start // step), -(-side.stop // step)) for side in box)


def lattice_in(box: Box, step: int) -> Box:
    """The same pixels, as an index into the array that the box cuts out."""
    return tuple(slice(-side.start % step, None, step) for side in box)


def cuts_an_object(labels: Array, box: Box, core: Box, image: Box) -> bool:
    """Whether an object with a pixel in `core` reaches an edge of `box` that lies in the image."""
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
    # An object that is in one piece cannot get from the core to the edge but across its border.
    inner = labels[rows, columns]
    return bool(is_at_edge[np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]])].any())


def _depths(runs: LabelRuns, box: Box, core: Box) -> Array:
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
