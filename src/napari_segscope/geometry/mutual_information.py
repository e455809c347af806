"""Refines rigid transforms by maximising Mattes' mutual information.

See Mattes et al. (2003), "PET-CT image registration in the chest using free-form deformations".
This version uses a quadratic Parzen window, and Fisher scoring as its optimiser.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.pyramid import Level

# Each image's intensities are sorted into at most this many bins.
MAX_BINS = 32
# Each bin of the joint histogram starts with this count, so that its logarithm is finite.
PRIOR_COUNT = 0.05
# One optimiser step moves at most this many pixels of the pyramid level. The gradient says little
# about what lies further away. Chosen by hand.
MAX_STEP = 1.5
# A step size starts at the first of these values. It is multiplied by the second after a success,
# and by the third after a failure. Chosen by hand.
FIRST_STEP_SIZE = 2.0
STEP_GROWTH = 1.6
STEP_SHRINKAGE = 0.3
# This fraction of the Fisher matrix's trace is added to its diagonal. Chosen by hand.
DAMPING = 1e-4


class MutualInformation:
    """The mutual information of two images, estimated at random points of the fixed image."""

    def __init__(self, fixed: Level, moving: Level, n_points: int) -> None:
        self._moving = moving
        self._pixel_size = fixed.pixel_size
        self._points = fixed.random_points(n_points)
        # A rotation is measured by how far it moves a typical point, so that it has the unit of a
        # shift.
        self._radius = float(np.sqrt(np.square(self._points).sum(axis=1).mean()))
        self._lever_arms = self._points / self._radius
        self._n_bins = min(round(n_points ** (1 / 3)), MAX_BINS)
        values, _ = fixed.read(self._points, np.eye(4))
        self._fixed_bins = (values * self._n_bins).astype(np.int64).clip(0, self._n_bins - 1)

    def maximise(self, transforms: Array, n_steps: int, tolerance: float) -> Array:
        """Refine (n, 4, 4) transforms by Fisher scoring, until steps are under `tolerance` px."""
        transforms = transforms.copy()
        information, steps = self._evaluate(transforms)
        # Each proposed step is multiplied by its step size, which adapts below.
        step_sizes = np.full(len(transforms), FIRST_STEP_SIZE)
        for _ in range(n_steps):
            lengths = np.linalg.norm(steps, axis=1) / self._pixel_size
            step_sizes = np.minimum(step_sizes, MAX_STEP / np.maximum(lengths, 1e-9))
            active = np.flatnonzero(step_sizes * lengths > tolerance)
            if not len(active):
                break
            moves = self._as_transforms(step_sizes[active, None] * steps[active])
            trials = transforms[active] @ moves
            trial_information, trial_steps = self._evaluate(trials)
            is_better = trial_information > information[active]
            improved = active[is_better]
            transforms[improved] = trials[is_better]
            information[improved] = trial_information[is_better]
            steps[improved] = trial_steps[is_better]
            step_sizes[active] *= np.where(is_better, STEP_GROWTH, STEP_SHRINKAGE)
        return transforms

    def _as_transforms(self, steps: Array) -> Array:
        """Convert rows of three rotation and three shift parameters to 4 x 4 transforms."""
        transforms = np.tile(np.eye(4), (len(steps), 1, 1))
        transforms[:, :3, :3] = Rotation.from_rotvec(steps[:, :3] / self._radius).as_matrix()
        transforms[:, :3, 3] = steps[:, 3:]
        return transforms

    def _evaluate(self, transforms: Array) -> tuple[Array, Array]:
        """Return each transform's mutual information in nats, and a step that should raise it."""
        progress.checkpoint()
        readings = [self._moving.read(self._points, transform) for transform in transforms]
        # The Parzen window of a moving value reaches one bin beyond each end of the histogram.
        counts = np.full((len(transforms), self._n_bins, self._n_bins + 3), PRIOR_COUNT)
        for histogram, (values, _) in zip(counts, readings, strict=True):
            _fill_histogram(self._fixed_bins, values, histogram)
        joint = counts / counts.sum(axis=(1, 2), keepdims=True)
        independent = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
        log_ratios = np.log(joint / independent)

        derivatives = np.empty((6, len(self._points)), np.float32)
        slopes = np.empty((len(transforms), 6, 1))
        fisher = np.empty((len(transforms), 6, 6))
        for n, (values, gradients) in enumerate(readings):
            _point_derivatives(
                self._fixed_bins, values, gradients, self._lever_arms, log_ratios[n], derivatives
            )
            _sum_derivatives(derivatives, slopes[n], fisher[n])
        # Damping freezes the parameters that the images do not determine, such as the tilt of 2D
        # images.
        damping = DAMPING * np.trace(fisher, axis1=1, axis2=2) + 1e-30
        steps = np.linalg.solve(fisher + damping[:, None, None] * np.eye(6), slopes)
        return (joint * log_ratios).sum(axis=(1, 2)), steps[..., 0]


@kernel
def _fill_histogram(fixed_bins: Array, values: Array, histogram: Array) -> None:
    """Add each point to the joint histogram, under a quadratic B-spline along the moving axis.

    A negative value marks a point outside the moving image, and is skipped.
    """
    for n in range(len(values)):
        if values[n] >= 0:
            position = values[n] * len(histogram)
            row = fixed_bins[n]
            column = int(position)
            fraction = position - column
            histogram[row, column] += 0.5 * (1 - fraction) ** 2
            histogram[row, column + 1] += 0.5 + fraction * (1 - fraction)
            histogram[row, column + 2] += 0.5 * fraction**2


@kernel
def _point_derivatives(
    fixed_bins: Array,
    values: Array,
    gradients: Array,
    lever_arms: Array,
    log_ratios: Array,
    derivatives: Array,
) -> None:
    """Write each point's derivative of the log ratio by the three rotations and three shifts."""
    for n in range(len(values)):
        position = max(values[n], 0) * len(log_ratios)
        row = fixed_bins[n]
        column = int(position)
        fraction = position - column
        below = log_ratios[row, column + 1] - log_ratios[row, column]
        above = log_ratios[row, column + 2] - log_ratios[row, column + 1]
        slope = len(log_ratios) * (below + fraction * (above - below))
        for axis in range(3):
            second = (axis + 1) % 3
            third = (axis + 2) % 3
            torque = lever_arms[n, second] * gradients[third, n]
            torque -= lever_arms[n, third] * gradients[second, n]
            derivatives[axis, n] = slope * torque
            derivatives[3 + axis, n] = slope * gradients[axis, n]


@kernel
def _sum_derivatives(derivatives: Array, slopes: Array, fisher: Array) -> None:
    """Sum the derivatives into `slopes`, and their products into the Fisher matrix.

    BLAS is not used, because its result would depend on the number of threads.
    """
    for first in range(6):
        total = 0.0
        for n in range(derivatives.shape[1]):
            total += derivatives[first, n]
        slopes[first, 0] = total
        for second in range(first + 1):
            total = 0.0
            for n in range(derivatives.shape[1]):
                total += np.float64(derivatives[first, n]) * derivatives[second, n]
            fisher[first, second] = total
            fisher[second, first] = total
