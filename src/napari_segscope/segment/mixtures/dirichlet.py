"""The Dirichlet mixture (Nguyen and Wu 2011): Gaussians whose prior follows the neighbours.

A class's prior at a pixel is proportional to exp(beta * m), where m is the class's mean membership
in the window around the pixel. Beta is called `smoothing` here. A "sweep" updates every pixel once.

The constants were chosen by hand.
"""

import math
from copy import copy
from typing import Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import box_shape
from napari_segscope.core.jit import inline, kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.pool import CHUNK_PIXELS, run_rows
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.segment.mixtures.em import run_em, start_from_kmeans
from napari_segscope.segment.model import BlockModel, most_likely_class, one_hot
from napari_segscope.segment.points import Points

# The model is fitted on patches with about this many pixels in all.
SAMPLE_SIZE = 2**17
# Labelling updates each pixel from its neighbours this many times.
SWEEPS = 6
# Beta is limited to this, since it grows without end where neighbours predict a pixel perfectly.
MAX_SMOOTHING = 30.0

# A class with fewer pixels than this in the sample keeps its fit from k-means.
_MIN_SAMPLED_PIXELS = 20
# If every pixel is used, only a class with less weight than this, in pixels, keeps that fit.
_MIN_WEIGHT = 1e-3
# A sampled patch reaches this many pixels from its centre, in a volume and in a plane.
_PATCH_REACH_3D = 5
_PATCH_REACH_2D = 10
# One Newton step changes beta by at most this much.
_MAX_BETA_STEP = 2


class DirichletModel(BlockModel):
    """A model that is fitted by EM on patches of an image, and applied by a few sweeps."""

    def __init__(
        self,
        prepared: PreparedImage,
        n_classes: int,
        window: int,
        smoothing: float | None,
        tolerance: float,
        max_iterations: int,
    ) -> None:
        points = Points.of(prepared, n_classes)
        self._window = window
        self._lay_out(prepared)
        self.smoothing = 1.0 if smoothing is None else smoothing
        values, inside = _mosaic(prepared, gap=int(self._reach[2]))
        used = np.flatnonzero(inside)
        sample = Points(
            values.reshape(len(values), -1)[:, used], np.ones(used.size), points.painted
        )
        membership_planes = np.zeros((n_classes, inside.size), np.float32)

        def prior(memberships: Array) -> Array:
            membership_planes[:, used] = memberships
            neighbour_means = _neighbourhoods(membership_planes, inside, self._reach).take(
                used, axis=1
            )
            if smoothing is None:
                self.smoothing = _updated_smoothing(self.smoothing, memberships, neighbour_means)
            neighbour_means *= self.smoothing
            return np.asarray(neighbour_means - np.log(np.exp(neighbour_means).sum(axis=0)))

        start = start_from_kmeans(points, n_classes)
        min_weight = _MIN_SAMPLED_PIXELS if used.size < prepared.count else _MIN_WEIGHT
        fit = run_em(start, sample, prior, tolerance, max_iterations, min_weight)
        self.components = fit.components
        self.report = fit.report
        self._first_prior = start.log_prior
        self.centres = self.components.centres
        self.sizes = self.components.posterior(sample.values, fit.log_prior).sum(axis=1)

    def _lay_out(self, prepared: PreparedImage) -> None:
        """Set the window's radius along each axis, and the halo, for an image's grid."""
        steps = np.array(prepared.grid.spacing)
        extent = np.array(box_shape(prepared.box[1:]))
        reach = np.round(self._window // 2 * steps.min() / steps).astype(np.int64)
        self._reach = np.minimum(reach, extent - 1)
        self.halo = SWEEPS * int(self._reach.max())

    def adapted_to(self, prepared: PreparedImage) -> Self:
        """Return the same classes, with the window on the grid of another image."""
        other = copy(self)
        other._lay_out(prepared)
        return other

    def classify(self, block: Block) -> Array:
        """Return each pixel's likeliest class."""
        return most_likely_class(self.memberships(block))

    def memberships(self, block: Block) -> Array:
        """Return the posterior under the prior that the last sweep left."""
        n_classes = len(self.centres)
        require_memory(8 * n_classes * block.inside.size, "ask for fewer classes or use a mask")
        values = block.values.reshape(len(block.values), -1)
        seeds = np.empty(0, np.uint8) if block.seeds is None else block.seeds.reshape(-1)
        painted = np.flatnonzero(seeds)
        memberships = self.components.posterior(values, self._first_prior)
        for _ in range(SWEEPS):
            progress.checkpoint()
            memberships[:, painted] = one_hot(seeds[painted] - 1, n_classes)
            log_prior = _neighbourhoods(memberships, block.inside, self._reach, self.smoothing)
            del memberships
            memberships = self.components.posterior(values, log_prior)
            del log_prior
        return memberships.reshape(n_classes, *block.inside.shape)


def _mosaic(prepared: PreparedImage, gap: int) -> tuple[Array, Array]:
    """Return the values and the mask of patches laid side by side, `gap` pixels apart.

    A small image is taken whole.
    """
    frames, *extent = box_shape(prepared.box)
    if frames * math.prod(extent) <= SAMPLE_SIZE:
        first = prepared.box[0].start
        blocks = [prepared.block(first + frame, prepared.box[1:]) for frame in range(frames)]
        values = np.stack([block.values for block in blocks], axis=-2)
        inside = np.stack([block.inside for block in blocks], axis=-2)
    else:
        n_axes = sum(length > 1 for length in extent)
        half = _PATCH_REACH_3D if n_axes == 3 else _PATCH_REACH_2D
        count = SAMPLE_SIZE // (2 * half + 1) ** n_axes
        patches = Patches.of(prepared, count, half, half)
        values = patches.values.swapaxes(-1, -2)
        inside = patches.inside.swapaxes(-1, -2)
    margins = [(0, 0)] * 4 + [(0, gap)]
    values = np.pad(values, margins)
    inside = np.pad(inside, margins[1:])
    return values.reshape(*values.shape[:3], -1), inside.reshape(*inside.shape[:2], -1)


def _updated_smoothing(beta: float, memberships: Array, neighbour_means: Array) -> float:
    """Return beta after one Newton step towards the maximum of sum z ln pi.

    Here z is a pixel's membership, and pi is the prior that its neighbours give it.
    """
    prior = np.exp(beta * neighbour_means)
    prior /= prior.sum(axis=0)
    expected = (prior * neighbour_means).sum(axis=0)
    slope = ((memberships * neighbour_means).sum(axis=0) - expected).sum(dtype=np.float64)
    curvature = (prior * (neighbour_means - expected) ** 2).sum(dtype=np.float64)
    step = np.clip(slope / (curvature + 1e-9), -_MAX_BETA_STEP, _MAX_BETA_STEP)
    return float(np.clip(beta + step, 0, MAX_SMOOTHING))


def _neighbourhoods(memberships: Array, inside: Array, reach: Array, gain: float = 1.0) -> Array:
    """Return (K, N): `gain` times each class's mean membership in each pixel's window.

    Only pixels inside the mask count.
    """
    depth, height, width = inside.shape
    planes = memberships.reshape(-1, depth, height * width)
    keep = inside.reshape(depth, -1)
    means = np.empty((len(planes), depth, height, width), np.float32)

    def fill(start: int, stop: int) -> None:
        for z in range(start // height, (stop - 1) // height + 1):
            rows = max(start - z * height, 0), min(stop - z * height, height)
            _window_means(planes, keep, reach, float(gain), z, *rows, means)

    run_rows(fill, inside.shape, 4 * CHUNK_PIXELS // len(planes))
    return means.reshape(memberships.shape)


@kernel
def _window_means(
    planes: Array,
    inside: Array,
    reach: Array,
    gain: float,
    z: int,
    start: int,
    stop: int,
    out: Array,
) -> None:
    """Compute the rows `start` to `stop` of one plane, by summing along z, then y, then x."""
    _, depth, height, width = out.shape
    top = max(start - reach[1], 0)
    bottom = min(stop + reach[1], height)
    padded = np.zeros(width + 2 * reach[2], np.float32)
    column = padded[reach[2] : reach[2] + width]
    totals = np.zeros((stop - start, width), np.float32)
    for k in range(len(planes)):
        slab = np.zeros((bottom - top) * width, np.float32)
        for near in range(max(z - reach[0], 0), min(z + reach[0] + 1, depth)):
            plane = planes[k, near, top * width :]
            is_inside = inside[near, top * width :]
            for i in range(len(slab)):
                slab[i] += plane[i] * np.float32(is_inside[i])
        for y in range(start, stop):
            sums = out[k, z, y]
            for x in range(width):
                column[x] = 0
                sums[x] = 0
            for near in range(max(y - reach[1], 0), min(y + reach[1] + 1, height)):
                _add(column, slab[(near - top) * width :])
            for shift in range(2 * reach[2] + 1):
                _add(sums, padded[shift:])
            _add(totals[y - start], sums)
    for k in range(len(planes)):
        for y in range(start, stop):
            sums = out[k, z, y]
            total = totals[y - start]
            for x in range(width):
                sums[x] *= np.float32(gain) / (total[x] + np.float32(1e-30))


@inline
def _add(sums: Array, line: Array) -> None:
    for x in range(len(sums)):
        sums[x] += line[x]
