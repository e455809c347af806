"""The iteration that the three HMRF methods share: its Gaussians, its passes and its result.

Each frame of the image has a `Field`, which holds its memberships. A pass refits the `Gaussians` to
the sums from all fields, and then updates each field. The "terms" in those sums are 1, the channels
and their products, in the order of `layout.expand`.

The constants were chosen by hand.
"""

from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.errors import require_memory
from napari_segscope.core.grid import overlap, relative
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_each
from napari_segscope.core.prepared_image import Block, PreparedImage
from napari_segscope.core.result import stop_report
from napari_segscope.ndimage.colour import plain_gain
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.segment.hmrf.field import Field, Rule
from napari_segscope.segment.hmrf.start import first_centres, guide_of, require_classes
from napari_segscope.segment.hmrf.superpixel_source import SuperpixelSource
from napari_segscope.segment.model import BlockModel
from napari_segscope.segment.result import Segmentation

# No class has a lower standard deviation than this in any direction, on the scale where black and
# white lie 100 apart.
LEAST_DEVIATION = 0.1
# A class's standard deviation is also at least this share of the noise.
_LEAST_NOISE_SHARE = 0.4

# The costs of the start are multiplied by this, which makes its memberships nearly hard.
_START_SHARPNESS = 100.0

_lower_triangle = cache(np.tril_indices)


class Gaussians(NamedTuple):
    """The classes, in the units of `Field.values`."""

    means: Array
    variances: Array
    """The (K, channels) variances along each class's own principal `axes`."""
    axes: Array

    @classmethod
    def spheres(cls, centres: Array) -> Self:
        """Return classes of unit variance, under which the nearest centre is the likeliest."""
        axes = np.tile(np.eye(centres.shape[1]), (len(centres), 1, 1))
        return cls(centres, np.ones(centres.shape), axes)

    def refitted(self, sums: Array, least_deviation: float) -> "Gaussians":
        """Fit to (K, terms) weighted sums. A class without weight stays as it is."""
        n_channels = self.means.shape[1]
        unused = sums[:, 0] < 1e-3
        averages = sums / np.maximum(sums[:, :1], 1e-3)
        means = averages[:, 1 : 1 + n_channels]
        covariances = -means[:, :, None] * means[:, None]
        covariances[:, *_lower_triangle(n_channels)] += averages[:, 1 + n_channels :]
        variances, axes = np.linalg.eigh(covariances, UPLO="L")
        fitted = Gaussians(means, np.maximum(variances, least_deviation**2), axes)
        for new, old in zip(fitted, self, strict=True):
            new[unused] = old[unused]
        return fitted

    @property
    def costs(self) -> Array:
        """The negative log-densities up to a constant, as (K, terms) coefficients for `expand`."""
        precisions = self.axes / self.variances[:, None] @ self.axes.mT
        linear = (precisions * self.means[:, None]).sum(axis=2)
        constant = (linear * self.means + np.log(self.variances)).sum(axis=1, keepdims=True) / 2
        rows, columns = _lower_triangle(self.means.shape[1])
        products = precisions[:, rows, columns] / (1 + (rows == columns))
        return np.concatenate([constant, -linear, products], axis=1)


class FieldModel(BlockModel):
    """Gaussian classes under a spatial prior.

    Fitting labels every pixel of the image on the way, so a block of that image is only cut out of
    the result. Any other block is iterated with the classes held fixed.
    """

    is_local = False

    def __init__(
        self,
        prepared: PreparedImage,
        n_classes: int,
        rule: Rule,
        superpixel_source: SuperpixelSource,
        noise: Array,
        tolerance: float,
        max_iterations: int,
    ) -> None:
        self._rule = rule
        self._superpixel_source = superpixel_source
        self._noise = float(noise.max())
        self.n_classes = n_classes
        """How many classes were asked for."""
        self._tolerance = tolerance
        self._max_iterations = max_iterations
        self._least_deviation = max(
            LEAST_DEVIATION, _LEAST_NOISE_SHARE * noise.min() * plain_gain(len(noise))
        )
        require_classes(prepared, n_classes)
        n_neighbours = rule.window ** sum(n > 1 for n in prepared.blocks[0].inside.shape)
        planes = 2 * n_classes + n_neighbours // 2 + 3 * prepared.n_channels + 8
        require_memory(4 * planes * sum(block.inside.size for block in prepared.blocks))
        fields = [Field(block, rule) for block in prepared.blocks]
        self.report = self._fit(prepared, fields)
        self.fields = {field.block.frame: field for field in fields}
        """The finished field of each frame."""
        self._classes = {frame: field.classes for frame, field in self.fields.items()}
        n_left = len(self.gaussians.means)
        moments = sum(
            region_sums(self._classes[block.frame], n_left - 1, block.values, block.inside)
            for block in prepared.blocks
        )
        self.sizes = np.asarray(moments)[:, 0]
        self.centres = np.asarray(moments)[:, 1:] / np.maximum(self.sizes, 1)[:, None]

    def detached(self) -> Self:
        """Return the classes without the image, and without any superpixels that were given."""
        other = copy(self)
        other.fields = {}
        other._classes = {}
        other._superpixel_source = self._superpixel_source.for_any_image()
        return other

    def classify(self, block: Block) -> Array:
        """Return each pixel's likeliest class."""
        box = self._place_of(block)
        if box is None:
            return self._apply(block).classes
        return np.ascontiguousarray(self._classes[block.frame][box])

    def memberships(self, block: Block) -> Array:
        """Return the memberships of the last pass."""
        box = self._place_of(block)
        if box is None:
            return self._apply(block).memberships
        return self.fields[block.frame].memberships[:, *box]

    def _place_of(self, block: Block) -> tuple[slice, ...] | None:
        """Return where a block lies in its fitted frame, or None if it is not part of one."""
        field = self.fields.get(block.frame)
        if field is None or overlap(block.box, field.block.box) != block.box:
            return None
        box = relative(block.box, field.block.box)
        same = block is field.block or np.array_equal(block.values, field.block.values[:, *box])
        return box if same else None

    def _start(self, fields: list[Field], paint: Array, n_pixels: int) -> Array:
        """Give the fields their superpixels and first memberships, and return the class sums."""

        def add_superpixels() -> None:
            for field in fields:
                field.use_superpixels(self._superpixel_source(field.block))

        def choose_classes() -> tuple[list[Array], Array]:
            with progress.muted():
                guides = [guide_of(field, self._noise) for field in fields]
                return guides, first_centres(fields, guides, paint, self.n_classes, n_pixels)

        progress.report("Choosing a start")
        # The two jobs are independent, and k-means alone would leave all cores but one idle.
        jobs: list[Callable[[], Any]] = [add_superpixels, choose_classes]
        _, (guides, centres) = run_each(lambda job: job(), jobs)
        self.gaussians = Gaussians.spheres(centres)
        costs = self.gaussians.costs * _START_SHARPNESS
        sums = [field.begin(guide, costs) for field, guide in zip(fields, guides, strict=True)]
        return np.asarray(sum(sums))

    def _fit(self, prepared: PreparedImage, fields: list[Field]) -> dict[str, Any]:
        """Alternate between refitting the Gaussians and updating the fields. Return the report."""
        n_painted = len(prepared.painted_ids)
        painted_sums = np.sum([field.paint_sums(n_painted) for field in fields], axis=0)
        sums = self._start(fields, painted_sums, prepared.count)
        for iteration in range(1, self._max_iterations + 1):
            progress.report("Fitting classes", iteration / self._max_iterations)
            # The scribbles weigh as much as the rest of their class, so the class cannot drift from
            # them.
            sums[:n_painted, :-1] += (
                painted_sums * sums[:n_painted, :1] / np.maximum(painted_sums[:, :1], 1)
            )
            self.gaussians = self.gaussians.refitted(sums[:, :-1], self._least_deviation)
            costs = self.gaussians.costs
            parts, changes = zip(*(field.update(costs) for field in fields), strict=True)
            sums = np.sum(parts, axis=0)
            # The last column counts the pixels with each label. A painted class is never dropped.
            is_in_use = (sums[:, -1] > 0) | (np.arange(len(sums)) < n_painted)
            if self._rule.dominance < 1 and not is_in_use.all():
                sums = sums[is_in_use]
                self.gaussians = Gaussians(*(each[is_in_use] for each in self.gaussians))
                for field in fields:
                    field.keep(is_in_use)
            converged = bool(sum(changes) <= self._tolerance * prepared.count)
            if converged:
                break
        for field in fields:
            field.finish()
        return stop_report(iteration, converged)

    def _apply(self, block: Block) -> Field:
        """Iterate the memberships of a new block, with the classes held fixed."""
        field = Field(block, self._rule)
        costs = self.gaussians.costs
        field.use_superpixels(self._superpixel_source(block))
        field.begin(
            guide_of(field, self._noise),
            Gaussians.spheres(self.gaussians.means).costs * _START_SHARPNESS,
        )
        for _ in range(self._max_iterations):
            if field.update(costs)[1] <= self._tolerance * block.inside.sum():
                break
        return field


class Clustering(Segmentation):
    """The classes of an HMRF method, some of which may have fallen out of use."""

    @property
    def outcome(self) -> str:
        """One sentence on the run, for a status line."""
        left = self.report["classes_left"]
        asked = self.report["parameters"]["n_classes"]
        if left < asked:
            return f"{left} of {asked} classes in use. {super().outcome}"
        return super().outcome
