"""The scan as the atlas sees it: at about 2 mm, and the same however its file orders the axes."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core import lazy, progress
from napari_segscope.core.grid import Box, bounding_box, box_shape, slowest_axis
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.geometry.orientation import Reorientation
from napari_segscope.segment.brain.voxels import (
    Voxels,
    map_chunks,
    stratified_indices,
    transform_points,
    world_points,
)

_STEP_MM = 1.9
_SLAB_VOXELS = 2**21
_LAZY_SLAB_VOXELS = 2**22
_SLAB_PLANES = 16
_RANGE_POINTS = 60_000
_HEADROOM = 1.15
"""Room above the brightest values, which removing a bias field may raise."""
_HOTTEST = 8.0
"""Far above fat and vessels. A hot pixel beyond it would outweigh the whole head."""


@dataclass(frozen=True, eq=False)
class DownsampledScan:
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
    clips_negative: bool

    @classmethod
    def of(
        cls, volume: Array, affine: Array, mask: Array | None, *, clips_negative: bool = False
    ) -> Self:
        """Of a volume, which may be lazy. If it `clips_negative` values, they count as 0."""
        turn = Reorientation.between(affine, np.eye(4))
        shape = volume.shape
        affine = turn.affine(affine, volume.shape)
        volume = turn.array(volume, 0)
        mask = None if mask is None else turn.array(mask, 0)
        steps = np.linalg.norm(affine[:3, :3], axis=0)
        sides = np.rint(_STEP_MM / steps.round(3)).clip(1, volume.shape).astype(int)
        means = _box_means(volume, mask, sides, clips_negative)
        zero, bright = _range(means, is_cut_out=mask is not None)
        unit = _HEADROOM * (bright - zero) or 1
        values = np.empty(means.shape, np.float32)

        def scale(start: int, stop: int) -> None:
            values[start:stop] = np.fmax((means[start:stop] - zero) / unit, 0).clip(max=_HOTTEST)

        run_chunks(scale, len(values), _SLAB_PLANES)
        boxes = np.diag([*sides, 1.0])
        boxes[:3, 3] = (sides - 1) / 2
        return cls(
            values, (affine @ boxes).round(5), zero, unit, turn, sides, shape, clips_negative
        )

    @property
    def digest(self) -> str:
        """The same for overviews that are the same."""
        parts = run_chunks(
            lambda start, stop: hashlib.sha256(self.values[start:stop].data).hexdigest(),
            len(self.values),
            _SLAB_PLANES,
        )
        return repr((self.values.shape, self.affine.tolist(), parts))

    @property
    def steps(self) -> Array:
        """The millimetres between voxels along each axis."""
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    def scaled(self, values: Array) -> Array:
        """Values of the scan on the overview's scale, as float32."""
        return np.asarray(np.clip((values - self.zero) / self.unit, 0, _HOTTEST), np.float32)

    def above_zero(self, values: Array, box: Box) -> Array:
        """Where in a box of the scan a map on this grid is positive, if interpolated linearly."""
        turned = values.transpose(self.turn.moves[:, 0].astype(int))
        places = [each[side] for each, side in zip(self._places, box, strict=True)]
        used = tuple(
            slice(*np.flatnonzero(reached)[[0, -1]] + [0, 1]) if reached.any() else slice(0, 0)
            for at, side in zip(places, bounding_box(turned > 0), strict=True)
            for reached in [(at > side.start - 1) & (at < side.stop)]
        )
        found = np.zeros(box_shape(box), bool)
        first, *others = (at[side] for at, side in zip(places, used, strict=True))

        def enlarge(start: int, stop: int) -> None:
            found[used][start:stop] = _interpolated(turned, [first[start:stop], *others]) > 0

        if 0 not in box_shape(used):
            run_chunks(enlarge, len(first), _SLAB_PLANES)
        return found

    @property
    def _places(self) -> list[Array]:
        """For each axis of the scan, where on this grid each of its indices lies."""
        return [
            np.clip((np.arange(n)[::sign] + 0.5) / self.sides[a] - 0.5, 0, self.values.shape[a] - 1)
            for n, (a, sign) in zip(self.scan_shape, self.turn.moves.astype(int), strict=True)
        ]

    def voxels(self, flat: Array) -> Voxels:
        """Those with these flat indices."""
        points = np.empty((len(flat), 3), np.float32)
        values = np.empty(len(flat), np.float32)

        def place(part: slice) -> None:
            points[part] = world_points(
                self.affine, np.unravel_index(flat[part], self.values.shape)
            )
            values[part] = self.values.take(flat[part])

        map_chunks(place, len(flat))
        return Voxels(points, values)

    def marked(self, points: Array) -> Array:
        """Which voxels hold any of these (N, 3) float32 millimetres."""
        indices = np.rint(transform_points(points, np.linalg.inv(self.affine))).astype(int)
        marked = np.zeros(self.values.shape, bool)
        marked.flat[np.ravel_multi_index(tuple(indices.T), marked.shape, mode="clip")] = True
        return marked

    def drawn(self, count: int) -> Voxels:
        """At most `count` voxels, from all over."""
        return self.voxels(stratified_indices(self.values.size, count))


def _interpolated(values: Array, places: list[Array]) -> Array:
    """A volume at the crossings of these places along each axis."""
    crop = tuple(slice(int(at.min()), int(np.ceil(at.max())) + 1) for at in places)
    values = values[crop]
    for axis in 2, 1, 0:  # the slowest way to gather comes while the array is small
        at = places[axis] - crop[axis].start
        below, above = (values.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
        above -= below
        above *= (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        values = np.add(below, above, out=above)
    return values


def _box_means(volume: Array, mask: Array | None, sides: Array, clips_negative: bool) -> Array:
    """The mean of the usable voxels in each whole box; NaN unless they are most of it."""
    shape = tuple(np.array(volume.shape) // sides)
    is_lazy = lazy.is_lazy(volume)
    means = np.empty(shape) if is_lazy else np.empty_like(volume, float, subok=False, shape=shape)
    axis = slowest_axis(means, 3) % 3

    def average(start: int, stop: int) -> None:
        boxes = tuple(slice(start, stop) if a == axis else slice(0, shape[a]) for a in range(3))
        box = tuple(slice(s.start * n, s.stop * n) for s, n in zip(boxes, sides, strict=True))
        slab = lazy.read_box(volume, box)
        usable = np.isfinite(slab)
        if clips_negative:
            slab = slab.clip(min=0)
        if mask is not None:
            usable &= lazy.read_box(mask, box)
        if usable.all():
            means[boxes] = _box_sums(slab, sides) / sides.prod()
        else:
            counts = _box_sums(usable, sides)
            counts[2 * counts <= sides.prod()] = np.nan
            means[boxes] = _box_sums(np.where(usable, slab, 0), sides) / counts

    progress.report("Reading the image")
    plane = int(sides.prod() * means.size // shape[axis])
    run_chunks(average, shape[axis], (_LAZY_SLAB_VOXELS if is_lazy else _SLAB_VOXELS) // plane)
    return means


def _box_sums(values: Array, sides: Array) -> Array:
    """The float64 sum of each box, halving the longest stretches of memory first."""
    for axis in np.argsort(np.abs(values.strides))[::-1]:
        first, *others = (
            values[(slice(None),) * axis + (slice(at, None, sides[axis]),)]
            for at in range(sides[axis])
        )
        values = first.astype(float)
        for each in others:
            values += each
    return values


def _range(means: Array, *, is_cut_out: bool) -> tuple[float, float]:
    """The value that stands for no signal, and that of the brightest tissue of any size."""
    every = max(round(np.cbrt(means.size / _RANGE_POINTS)), 1)
    values = np.sort(means[::every, ::every, ::every], axis=None)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 0
    darkest, middle, highest = np.quantile(values, [0.005, 0.5, 0.999])
    zero = min(darkest, 0) if is_cut_out and darkest < 0.9 * middle else darkest
    mean = values.clip(max=highest).mean()  # which no hot pixel carries above all tissue
    tissue = values[values >= min(mean, middle if is_cut_out else np.inf)]
    usual, bright = np.quantile(tissue, [0.5, 0.97])
    return float(zero), float(max(bright, zero + 1.3 * (usual - zero)))
