"""Improving rigid motions by Mattes' mutual information, each to its nearest maximum."""

import numpy as np
from scipy.spatial.transform import Rotation

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.pyramid import Level

MAX_BINS = 32
# Each bin of the joint histogram starts with this count, so that its logarithm is finite.
PRIOR_COUNT = 0.05
# In pixels of the level: the gradient says little about what lies further away.
MAX_STEP = 1.5


class MutualInformation:
    """How much the brightness at points of one image tells about that of another."""

    def __init__(self, fixed: Level, moving: Level, n_points: int) -> None:
        self._moving = moving
        self._pixel_size = fixed.pixel_size
        self._points = fixed.random_points(n_points)
        # A turn is measured by how far it moves a typical point, so that it compares with a shift.
        self._radius = float(np.sqrt(np.square(self._points).sum(axis=1).mean()))
        self._levers = self._points / self._radius
        self._n_bins = min(round(n_points ** (1 / 3)), MAX_BINS)
        values, _ = fixed.read(self._points, np.eye(4))
        self._fixed_bins = (values * self._n_bins).astype(np.int64).clip(0, self._n_bins - 1)

    def maximise(self, motions: Array, n_steps: int, tolerance: float) -> Array:
        """The (n, 4, 4) motions after Fisher scoring, until a step is under `tolerance` pixels."""
        motions = motions.copy()
        information, steps = self._evaluate(motions)
        gains = np.full(len(motions), 2.0)
        for _ in range(n_steps):
            lengths = np.linalg.norm(steps, axis=1) / self._pixel_size
            gains = np.minimum(gains, MAX_STEP / np.maximum(lengths, 1e-9))
            active = np.flatnonzero(gains * lengths > tolerance)
            if not len(active):
                break
            trials = motions[active] @ self._as_motions(gains[active, None] * steps[active])
            trial_information, trial_steps = self._evaluate(trials)
            is_better = trial_information > information[active]
            improved = active[is_better]
            motions[improved] = trials[is_better]
            information[improved] = trial_information[is_better]
            steps[improved] = trial_steps[is_better]
            gains[active] *= np.where(is_better, 1.6, 0.3)
        return motions

    def _as_motions(self, steps: Array) -> Array:
        motions = np.tile(np.eye(4), (len(steps), 1, 1))
        motions[:, :3, :3] = Rotation.from_rotvec(steps[:, :3] / self._radius).as_matrix()
        motions[:, :3, 3] = steps[:, 3:]
        return motions

    def _evaluate(self, motions: Array) -> tuple[Array, Array]:
        """The information of each motion in nats, and the turn and shift that should raise it."""
        progress.checkpoint()
        readings = [self._moving.read(self._points, motion) for motion in motions]
        # The window of a moving value reaches one bin beyond each end.
        counts = np.full((len(motions), self._n_bins, self._n_bins + 3), PRIOR_COUNT)
        for histogram, (values, _) in zip(counts, readings, strict=True):
            _count(self._fixed_bins, values, histogram)
        joint = counts / counts.sum(axis=(1, 2), keepdims=True)
        independent = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
        log_ratios = np.log(joint / independent)

        scores = np.empty((6, len(self._points)), np.float32)
        slopes = np.empty((len(motions), 6, 1))
        fisher = np.empty((len(motions), 6, 6))
        for n, (values, gradients) in enumerate(readings):
            _score(self._fixed_bins, values, gradients, self._levers, log_ratios[n], scores)
            _sum_scores(scores, slopes[n], fisher[n])
        # Damping leaves alone what the images do not settle, such as the tilt of a flat pair.
        damping = 1e-4 * np.trace(fisher, axis1=1, axis2=2) + 1e-30
        steps = np.linalg.solve(fisher + damping[:, None, None] * np.eye(6), slopes)
        return (joint * log_ratios).sum(axis=(1, 2)), steps[..., 0]


@kernel
def _count(fixed_bins: Array, values: Array, histogram: Array) -> None:
    """Add each point to the joint histogram, under a quadratic B-spline along the moving axis."""
    for n in range(len(values)):
        if values[n] >= 0:
            position = values[n] * len(histogram)
            row = fixed_bins[n]
            column = int(position)
            part = position - column
            histogram[row, column] += 0.5 * (1 - part) ** 2
            histogram[row, column + 1] += 0.5 + part * (1 - part)
            histogram[row, column + 2] += 0.5 * part**2


@kernel
def _score(
    fixed_bins: Array,
    values: Array,
    gradients: Array,
    levers: Array,
    log_ratios: Array,
    scores: Array,
) -> None:
    """The derivative of each point's log ratio by the three turns and the three shifts."""
    for n in range(len(values)):
        position = max(values[n], 0) * len(log_ratios)
        row = fixed_bins[n]
        column = int(position)
        part = position - column
        below = log_ratios[row, column + 1] - log_ratios[row, column]
        above = log_ratios[row, column + 2] - log_ratios[row, column + 1]
        slope = len(log_ratios) * (below + part * (above - below))
        for axis in range(3):
            second = (axis + 1) % 3
            third = (axis + 2) % 3
            torque = levers[n, second] * gradients[third, n]
            torque -= levers[n, third] * gradients[second, n]
            scores[axis, n] = slope * torque
            scores[3 + axis, n] = slope * gradients[axis, n]


@kernel
def _sum_scores(scores: Array, slopes: Array, fisher: Array) -> None:
    """Their sums, and the sums of their products. BLAS's would depend on its threads."""
    for first in range(6):
        total = 0.0
        for n in range(scores.shape[1]):
            total += scores[first, n]
        slopes[first, 0] = total
        for second in range(first + 1):
            total = 0.0
            for n in range(scores.shape[1]):
                total += np.float64(scores[first, n]) * scores[second, n]
            fisher[first, second] = total
            fisher[second, first] = total
