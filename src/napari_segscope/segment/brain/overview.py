"""The scan as the atlas sees it: at about 2 mm, and the same however its file orders the axes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core import lazy, progress
from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.orientation import Reorientation

_STEP_MM = 1.9
_SLAB_VOXELS = 2**22
_HEADROOM = 1.15
"""Room above the brightest values, which removing a bias field may raise."""


@dataclass(frozen=True, eq=False)
class Overview:
    """Means over small boxes of voxels, on axes that run nearest to right, anterior, superior."""

    values: Array
    """(X, Y, Z) float32: 0 for what is darkest, empty or masked out, and mostly under 1."""
    affine: Array
    """From an index here to the patient's millimetres."""
    zero: float
    """The scan's value that is 0 here."""
    unit: float
    """The scan's difference that is 1 here."""
    turn: Reorientation
    """From the scan's axes to these."""
    sides: Array
    """How many of the scan's voxels a box has along each of these axes."""
    scan_shape: tuple[int, ...]

    @classmethod
    def of(cls, volume: Array, affine: Array, mask: Array | None) -> Self:
        """Of a volume, which may be lazy."""
        turn = Reorientation.between(affine, np.eye(4))
        shape, affine = volume.shape, turn.affine(affine, volume.shape)
        volume, mask = turn.array(volume, 0), None if mask is None else turn.array(mask, 0)
        steps = np.linalg.norm(affine[:3, :3], axis=0)
        sides = np.rint(_STEP_MM / steps.round(3)).clip(1, volume.shape).astype(int)
        sums, counts = _box_sums(volume, mask, sides)
        filled = 2 * counts > sides.prod()
        means = sums[filled] / counts[filled]
        values = np.zeros(filled.shape, np.float32)
        zero, bright = _range(means, is_cut_out=mask is not None) if means.size else (0, 0)
        unit = _HEADROOM * (bright - zero) or 1
        values[filled] = np.maximum(means - zero, 0) / unit
        boxes = np.diag([*sides, 1.0])
        boxes[:3, 3] = (sides - 1) / 2
        return cls(values, (affine @ boxes).round(5), zero, unit, turn, sides, shape)

    @property
    def steps(self) -> Array:
        """The millimetres between voxels along each axis."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def scaled(self, values: Array) -> Array:
        """Values of the scan on the overview's scale, as float32."""
        return np.asarray(np.maximum((values - self.zero) / self.unit, 0), np.float32)

    def enlarged(self, values: Array, box: Box) -> Array:
        """A map on this grid, interpolated linearly at the voxels in a box of the scan."""
        for axis, origin in enumerate(self.turn.origins):
            indices = np.arange(self.scan_shape[origin])[:: int(self.turn.moves[origin, 1])]
            at = (indices[box[origin]] - (self.sides[axis] - 1) / 2) / self.sides[axis]
            at = at.clip(0, values.shape[axis] - 1)
            below, above = (values.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            above -= below
            above *= (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
            values = np.add(below, above, out=above)
        return values.transpose(self.turn.moves[:, 0].astype(int))

    def points(self, flat: Array) -> Array:
        """(N, 3) float32: where in the patient the voxels with these flat indices lie."""
        return in_world(self.affine, np.unravel_index(flat, self.values.shape))


def in_world(affine: Array, indices: Iterable[Array]) -> Array:
    """(N, 3) float32: the millimetres of the voxels at three arrays of indices."""
    i, j, k = (each.astype(np.float32) for each in indices)
    return np.stack([a * i + b * j + c * k + d for a, b, c, d in affine[:3].tolist()], axis=1)


def _box_sums(volume: Array, mask: Array | None, sides: Array) -> tuple[Array, Array]:
    """The sum and the count of the usable voxels in each whole box."""
    shape = np.array(volume.shape) // sides
    sums, counts = np.zeros(shape), np.zeros(shape, np.int32)
    thickness = max(1, _SLAB_VOXELS // int(sides.prod() * shape[1:].prod()))
    for start in range(0, shape[0], thickness):
        progress.report("Reading the image", start / shape[0])
        rows = slice(start, min(start + thickness, shape[0]))
        lengths = (slice(0, n * side) for n, side in zip(shape[1:], sides[1:], strict=True))
        box = (slice(rows.start * sides[0], rows.stop * sides[0]), *lengths)
        slab = lazy.read_box(volume, box)
        usable = np.isfinite(slab)
        if mask is not None:
            usable &= lazy.read_box(mask, box)
        slab = np.where(usable, slab, 0)
        for corner in np.ndindex(*sides):
            lattice = tuple(slice(at, None, side) for at, side in zip(corner, sides, strict=True))
            sums[rows] += slab[lattice]
            counts[rows] += usable[lattice]
    return sums, counts


def _range(values: Array, *, is_cut_out: bool) -> tuple[float, float]:
    """The value that stands for no signal, and that of the brightest tissue of any size."""
    values = values[:: len(values) // 200_000 | 1]
    darkest, middle = np.quantile(values, [0.005, 0.5])
    zero = min(darkest, 0) if is_cut_out and darkest < 0.9 * middle else darkest
    tissue = values[values >= min(values.mean(), middle if is_cut_out else np.inf)]
    usual, bright = np.quantile(tissue, [0.5, 0.97])
    return float(zero), float(max(bright, zero + 1.3 * (usual - zero)))
