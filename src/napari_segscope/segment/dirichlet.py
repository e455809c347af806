"""The Dirichlet mixture's model: Gaussian classes whose prior follows the neighbours."""

import math

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import box_shape
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.patches import Patches
from napari_segscope.core.picture import Block, Picture
from napari_segscope.core.pool import CHUNK_PIXELS, run_chunks, run_rows
from napari_segscope.segment.em import run_em, start_from_kmeans
from napari_segscope.segment.model import Model, one_hot
from napari_segscope.segment.points import Points

SAMPLE_SIZE = 2**17
SWEEPS = 6
"""How often labelling updates each pixel from its neighbours."""
STRONGEST = 30.0
"""The limit of beta, which grows without end where neighbours predict a pixel perfectly."""

_FEWEST_SAMPLED = 20  # with fewer pixels in the sample, a class keeps its fit from k-means


class DirichletModel(Model):
    """Fitted by EM on a mosaic of patches; applied by a fixed number of sweeps."""

    def __init__(
        self,
        picture: Picture,
        n_classes: int,
        window: int,
        smoothing: float | None,
        tolerance: float,
        max_iterations: int,
    ) -> None:
        points = Points.of(picture, n_classes)
        steps, extent = np.array(picture.grid.spacing), np.array(box_shape(picture.box[1:]))
        reach = np.round(window // 2 * steps.min() / steps).astype(np.int64)
        self._reach = np.minimum(reach, extent - 1)
        self.halo = SWEEPS * int(self._reach.max())
        self.smoothing = 1.0 if smoothing is None else smoothing
        values, inside = _mosaic(picture, gap=int(self._reach[2]))
        used = np.flatnonzero(inside)
        sample = Points(
            values.reshape(len(values), -1)[:, used], np.ones(used.size), points.painted
        )
        spread = np.zeros((n_classes, inside.size), np.float32)

        def prior(memberships: Array) -> Array:
            spread[:, used] = memberships
            around = _neighbourhoods(spread, inside, self._reach).take(used, axis=1)
            if smoothing is None:
                self.smoothing = _better_strength(self.smoothing, memberships, around)
            around *= self.smoothing
            return np.asarray(around - np.log(np.exp(around).sum(axis=0)))

        start = start_from_kmeans(points, n_classes)
        least = _FEWEST_SAMPLED if used.size < picture.count else 1e-3
        fit = run_em(start, sample, prior, tolerance, max_iterations, least)
        self.components, self.report = fit.components, fit.report
        self._first_prior = start.log_prior
        self.centres = self.components.centres
        self.sizes = self.components.posterior(sample.values, fit.log_prior).sum(axis=1)

    def classify(self, block: Block) -> Array:
        """Each pixel's likeliest class."""
        memberships = self.memberships(block).reshape(len(self.centres), -1)
        classes = np.empty(memberships.shape[1], np.uint8)

        def choose(start: int, stop: int) -> None:
            classes[start:stop] = memberships[:, start:stop].argmax(axis=0)

        run_chunks(choose, classes.size)
        return classes.reshape(block.inside.shape)

    def memberships(self, block: Block) -> Array:
        """The posterior under the prior that the last sweep left."""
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


def _mosaic(picture: Picture, gap: int) -> tuple[Array, Array]:
    """Values and mask of patches side by side, `gap` apart. A small picture is taken whole."""
    frames, *extent = box_shape(picture.box)
    if frames * math.prod(extent) <= SAMPLE_SIZE:
        first = picture.box[0].start
        blocks = [picture.block(first + frame, picture.box[1:]) for frame in range(frames)]
        values = np.stack([block.values for block in blocks], axis=-2)
        inside = np.stack([block.inside for block in blocks], axis=-2)
    else:
        n_axes = sum(length > 1 for length in extent)
        half = 5 if n_axes == 3 else 10
        count = SAMPLE_SIZE // (2 * half + 1) ** n_axes
        patches = Patches.of(picture, count, before=half, after=half)
        values, inside = patches.values.swapaxes(-1, -2), patches.inside.swapaxes(-1, -2)
    margins = [(0, 0)] * 4 + [(0, gap)]
    values, inside = np.pad(values, margins), np.pad(inside, margins[1:])
    return values.reshape(*values.shape[:3], -1), inside.reshape(*inside.shape[:2], -1)


def _better_strength(beta: float, memberships: Array, around: Array) -> float:
    """One Newton step towards the beta that maximises sum z ln pi."""
    prior = np.exp(beta * around)
    prior /= prior.sum(axis=0)
    expected = (prior * around).sum(axis=0)
    slope = ((memberships * around).sum(axis=0) - expected).sum(dtype=np.float64)
    curvature = (prior * (around - expected) ** 2).sum(dtype=np.float64)
    return float(np.clip(beta + np.clip(slope / (curvature + 1e-9), -2, 2), 0, STRONGEST))


def _neighbourhoods(memberships: Array, inside: Array, reach: Array, gain: float = 1.0) -> Array:
    """(K, N): `gain` times each class's mean membership over the inside pixels of each window."""
    planes = memberships.reshape(-1, *inside.shape)
    means = np.empty_like(planes)
    pixels = 64 * CHUNK_PIXELS // (len(planes) * int(np.prod(2 * reach[:2] + 1)))
    run_rows(
        lambda a, b: _window_means(planes, inside, reach, gain, a, b, means), inside.shape, pixels
    )
    return means.reshape(memberships.shape)


@kernel
def _window_means(
    planes: Array, inside: Array, reach: Array, gain: float, start: int, stop: int, out: Array
) -> None:
    depth, height, width = inside.shape
    padded = np.zeros(width + 2 * reach[2], np.float32)
    column, total = padded[reach[2] : reach[2] + width], np.empty(width, np.float32)
    zero = np.float32(0)
    for row in range(start, stop):
        z, y = divmod(row, height)
        for x in range(width):
            total[x] = 1e-30
        for k in range(len(planes)):
            sums = out[k, z, y]
            for x in range(width):
                column[x] = sums[x] = zero
            for near_z in range(max(z - reach[0], 0), min(z + reach[0] + 1, depth)):
                for near_y in range(max(y - reach[1], 0), min(y + reach[1] + 1, height)):
                    line, keep = planes[k, near_z, near_y], inside[near_z, near_y]
                    for x in range(width):
                        column[x] += line[x] * np.float32(keep[x])
            for shift in range(2 * reach[2] + 1):
                shifted = padded[shift:]
                for x in range(width):
                    sums[x] += shifted[x]
            for x in range(width):
                total[x] += sums[x]
        for k in range(len(planes)):
            sums = out[k, z, y]
            for x in range(width):
                sums[x] *= np.float32(gain) / total[x]
