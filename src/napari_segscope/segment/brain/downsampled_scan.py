"""A copy of a scan at about 2 mm, to which the atlas is fitted.

The copy is the same however the scan's file orders its axes.

The constants were chosen by hand.
"""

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

# Voxels are averaged in boxes whose sides come nearest to this length.
_STEP_MM = 1.9
# A thread averages this many voxels at a time, or the next value if the scan is lazy.
_SLAB_VOXELS = 2**21
_LAZY_SLAB_VOXELS = 2**22
# A thread works on this many planes of the copy at a time.
_SLAB_PLANES = 16
# The range of intensities is judged from about this many voxels.
_RANGE_POINTS = 60_000
# The scale is this much wider than the tissues' range, since removing a bias field may raise the
# brightest values.
_HEADROOM = 1.15
# Scaled values are clipped to this, which is far above fat and vessels. A hot pixel beyond it would
# outweigh the whole head.
_MAX_VALUE = 8.0
# These quantiles stand for the darkest and the highest values, so that stray voxels do not count.
_DARKEST_QUANTILE = 0.005
_HIGHEST_QUANTILE = 0.999
# A mask holds no air, so its zero is taken to be at most 0. The exception is a scan with a large
# offset, whose darkest values reach this share of its median.
_MIN_OFFSET_SHARE = 0.9
# This quantile of the tissue's values stands for the brightest large tissue.
_BRIGHT_QUANTILE = 0.97
# That tissue is taken to be at least this many times as far above zero as the median tissue.
_MIN_BRIGHT_RATIO = 1.3


@dataclass(frozen=True, eq=False)
class DownsampledScan:
    """Means over small boxes of voxels, on axes that run nearest to right, anterior, superior."""

    values: Array
    """The (X, Y, Z) float32 values.

    They are mostly under 1, and 0 for what is darkest, empty or masked out.
    """
    affine: Array
    """The map from an index of `values` to world coordinates."""
    zero: float
    """The value in the scan that becomes 0."""
    unit: float
    """The difference in the scan that becomes 1."""
    reorientation: Reorientation
    """The change from the scan's axes to those of `values`."""
    sides: Array
    """The number of the scan's voxels in a box, along each axis of `values`."""
    scan_shape: tuple[int, ...]
    clips_negative: bool
    """Whether the scan's negative values were counted as 0."""

    @classmethod
    def of(
        cls, volume: Array, affine: Array, mask: Array | None, *, clips_negative: bool = False
    ) -> Self:
        """Downsample a volume, which may be lazy.

        With `clips_negative`, values below 0 count as 0.
        """
        reorientation = Reorientation.between(affine, np.eye(4))
        shape = volume.shape
        affine = reorientation.affine(affine, volume.shape)
        volume = reorientation.array(volume, 0)
        mask = None if mask is None else reorientation.array(mask, 0)
        steps = np.linalg.norm(affine[:3, :3], axis=0)
        sides = np.rint(_STEP_MM / steps.round(3)).clip(1, volume.shape).astype(int)
        means = _box_means(volume, mask, sides, clips_negative)
        zero, bright = _range(means, is_masked=mask is not None)
        unit = _HEADROOM * (bright - zero) or 1
        values = np.empty(means.shape, np.float32)

        def scale(start: int, stop: int) -> None:
            values[start:stop] = np.fmax((means[start:stop] - zero) / unit, 0).clip(max=_MAX_VALUE)

        run_chunks(scale, len(values), _SLAB_PLANES)
        boxes = np.diag([*sides, 1.0])
        boxes[:3, 3] = (sides - 1) / 2
        return cls(
            values,
            (affine @ boxes).round(5),
            zero,
            unit,
            reorientation,
            sides,
            shape,
            clips_negative,
        )

    @property
    def digest(self) -> str:
        """A key that is equal for downsampled scans with equal values and geometry."""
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
        """Return values of the scan on the scale of `values`, as float32."""
        return np.asarray(np.clip((values - self.zero) / self.unit, 0, _MAX_VALUE), np.float32)

    def above_zero(self, values: Array, box: Box) -> Array:
        """Interpolate a map of this grid onto a box of the scan, and return where it is over 0."""
        in_scan_order = values.transpose(self.reorientation.moves[:, 0].astype(int))
        grid_lines = [each[side] for each, side in zip(self._scan_coordinates, box, strict=True)]
        # Only voxels next to the map's positive part need to be interpolated.
        reached = []
        for at, side in zip(grid_lines, bounding_box(in_scan_order > 0), strict=True):
            near = np.flatnonzero((at > side.start - 1) & (at < side.stop))
            reached.append(slice(near[0], near[-1] + 1) if near.size else slice(0, 0))
        used = tuple(reached)
        found = np.zeros(box_shape(box), bool)
        first, *others = (at[side] for at, side in zip(grid_lines, used, strict=True))

        def enlarge(start: int, stop: int) -> None:
            found[used][start:stop] = _interpolated(in_scan_order, [first[start:stop], *others]) > 0

        if 0 not in box_shape(used):
            run_chunks(enlarge, len(first), _SLAB_PLANES)
        return found

    @property
    def _scan_coordinates(self) -> list[Array]:
        """For each axis of the scan, the coordinate on this grid of each of its indices."""
        grid_lines = []
        for length, (axis, sign) in zip(
            self.scan_shape, self.reorientation.moves.astype(int), strict=True
        ):
            coordinates = (np.arange(length)[::sign] + 0.5) / self.sides[axis] - 0.5
            grid_lines.append(np.clip(coordinates, 0, self.values.shape[axis] - 1))
        return grid_lines

    def voxels(self, flat: Array) -> Voxels:
        """Return the voxels with these flat indices."""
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
        """Return the mask of the voxels that hold any of these (N, 3) float32 world points."""
        indices = np.rint(transform_points(points, np.linalg.inv(self.affine))).astype(int)
        marked = np.zeros(self.values.shape, bool)
        marked.flat[np.ravel_multi_index(tuple(indices.T), marked.shape, mode="clip")] = True
        return marked

    def sample(self, count: int) -> Voxels:
        """Return at most `count` voxels, spread over the whole scan."""
        return self.voxels(stratified_indices(self.values.size, count))


def _interpolated(values: Array, grid_lines: list[Array]) -> Array:
    """Interpolate a volume linearly, on the grid that has these coordinates along each axis."""
    crop = tuple(slice(int(at.min()), int(np.ceil(at.max())) + 1) for at in grid_lines)
    values = values[crop]
    # Gathering along the last axis is slowest, so it is done while the array is still small.
    for axis in 2, 1, 0:
        at = grid_lines[axis] - crop[axis].start
        below = values.take(np.floor(at).astype(int), axis)
        above = values.take(np.ceil(at).astype(int), axis)
        above -= below
        above *= (at % 1).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        values = np.add(below, above, out=above)
    return values


def _box_means(volume: Array, mask: Array | None, sides: Array, clips_negative: bool) -> Array:
    """Return the mean of the usable voxels in each whole box, or NaN unless most are usable."""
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
    """Return the float64 sum of each box. The axis with the largest stride is summed first."""
    for axis in np.argsort(np.abs(values.strides))[::-1]:
        first, *others = (
            values[(slice(None),) * axis + (slice(at, None, sides[axis]),)]
            for at in range(sides[axis])
        )
        values = first.astype(float)
        for each in others:
            values += each
    return values


def _range(means: Array, *, is_masked: bool) -> tuple[float, float]:
    """Return the value that stands for no signal, and the value of the brightest large tissue."""
    every = max(round(np.cbrt(means.size / _RANGE_POINTS)), 1)
    values = np.sort(means[::every, ::every, ::every], axis=None)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 0
    darkest, middle, highest = np.quantile(values, [_DARKEST_QUANTILE, 0.5, _HIGHEST_QUANTILE])
    zero = min(darkest, 0) if is_masked and darkest < _MIN_OFFSET_SHARE * middle else darkest
    # The values are clipped, so that no hot pixel lifts their mean above all tissue.
    mean = values.clip(max=highest).mean()
    tissue = values[values >= min(mean, middle if is_masked else np.inf)]
    usual, bright = np.quantile(tissue, [0.5, _BRIGHT_QUANTILE])
    return float(zero), float(max(bright, zero + _MIN_BRIGHT_RATIO * (usual - zero)))
