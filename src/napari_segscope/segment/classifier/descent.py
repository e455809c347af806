"""Fitting a perceptron with one hidden layer, by Adam (Kingma and Ba 2015) on noisy batches."""

import math

import numpy as np

from napari_segscope.core import progress
from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, if_less, load, repeat, store, total, zero_planes
from napari_segscope.segment.classifier.products import ROWS, multiply, rounded_up

HIDDEN = 3 * WIDTH

f32 = np.float32
u64 = np.uint64
_ROUNDS = ((128, 120), (512, 30))
"""The size and the number of the batches. The larger ones let the weights settle."""
_NOISE = 0.22
_NOISE_VALUES = 2**14
"""The deviation of what is added to each feature of each example, and how many are drawn."""
_RATE = 0.015
_PENALTY = 0.1
_MOMENTUM = 0.9
_MEMORY = 0.999
"""How much of the running mean of the gradient, and of its square, outlasts a step."""


def descend(examples: Array, classes: Array, chances: Array) -> tuple[Array, Array, Array, Array]:
    """Fit to (n, features) float32 examples of classes from 0, each drawn with its chance.

    Returns the (features, units) weights, the units' biases, and the same from units to classes.
    """
    rng = np.random.default_rng(0)
    n_features = examples.shape[1]
    n_classes = classes.max() + 1
    # One table holds it all: a row for each feature, the units' biases, then a row for each class,
    # and the classes' biases.
    inputs = rounded_up(n_features + 1, ROWS)
    outputs = rounded_up(n_classes, ROWS)
    shape = inputs + outputs + math.ceil(n_classes / HIDDEN), HIDDEN
    state = zero_planes(5, math.prod(shape))
    weights, slopes, penalties, _, _ = state.reshape(-1, *shape)
    hidden = weights[:inputs]
    output = weights[inputs : inputs + n_classes]
    bias, bias_slopes = (each[inputs + outputs :].ravel()[:n_classes] for each in (weights, slopes))
    for layer in hidden[: n_features + 1], output:
        layer[:] = rng.uniform(-1, 1, layer.shape) * math.sqrt(6 / sum(layer.shape))
    penalties[:n_features] = penalties[inputs : inputs + n_classes] = _PENALTY
    noise = _NOISE * rng.standard_normal(_NOISE_VALUES + n_features, f32)
    step = 0
    for index, (size, count) in enumerate(_ROUNDS):
        progress.report("Learning", index / len(_ROUNDS))
        drawn = draw(chances, size * count, rng).reshape(count, size)
        offsets = rng.integers(_NOISE_VALUES, size=drawn.shape)
        batch = np.zeros((size, inputs), f32)
        errors = np.zeros((size, outputs), f32)
        batch[:, n_features] = 1
        units = zero_planes(size, HIDDEN)
        blame = zero_planes(size, HIDDEN)
        flat_batch = batch.ravel()
        flat_errors = errors.ravel()
        hidden_slopes = slopes[:inputs]
        output_slopes = slopes[inputs : inputs + outputs]
        for chosen, offset, truth in zip(drawn, offsets, classes[drawn], strict=True):
            step += 1
            _fill_batch(examples, chosen, noise, offset, batch)
            multiply(flat_batch, inputs, 1, hidden, units)
            _score(units, output, bias, errors)
            _compare(truth, errors, bias_slopes)
            _pass_back(errors, output, units, blame)
            multiply(flat_batch, 1, inputs, blame, hidden_slopes)
            multiply(flat_errors, 1, outputs, units, output_slopes)
            rate = _RATE * math.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
            _adam(state, 1 / size, rate)
    return hidden[:n_features], hidden[n_features], output.T, bias


def draw(chances: Array, count: int, rng: np.random.Generator) -> Array:
    """Indices in a random order, each as often as its chance says to within one."""
    ends = (np.cumsum(chances) * (count / chances.sum()) + 0.5).astype(int)
    return rng.permutation(np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)))


@kernel
def _fill_batch(examples: Array, chosen: Array, noise: Array, offsets: Array, batch: Array) -> None:
    for n in range(u64(chosen.size)):
        example = u64(chosen[n])
        offset = u64(offsets[n])
        for i in range(u64(examples.shape[1])):
            batch[n, i] = examples[example, i] + noise[offset + i]


@kernel
def _score(units: Array, output: Array, bias: Array, scores: Array) -> None:
    """Rectify the (examples, units) levels, and weigh them into a score for each class."""
    for n in range(units.shape[0]):
        for k in range(bias.size):
            score = repeat(0)
            for at in range(0, HIDDEN, WIDTH):
                level = load(units, n, at)
                level = if_less(level, 0, 0, level)
                store(units, n, at, level)
                score += level * load(output, k, at)
            scores[n, k] = total(score) + bias[k]


@kernel
def _compare(truth: Array, scores: Array, sums: Array) -> None:
    """Turn scores into the slopes of the cross-entropy, and sum those for each class."""
    count = u64(sums.size)
    for k in range(count):
        sums[k] = 0
    for n in range(u64(truth.size)):
        highest = scores[n, 0]
        odds = f32(0)
        for k in range(count):
            highest = scores[n, k] if scores[n, k] > highest else highest
        for k in range(count):
            scores[n, k] = math.exp(scores[n, k] - highest) + f32(1e-12)  # tinier is slow
            odds += scores[n, k]
        for k in range(count):
            scores[n, k] = scores[n, k] / odds - f32(k == u64(truth[n]))
            sums[k] += scores[n, k]


@kernel
def _pass_back(errors: Array, output: Array, units: Array, blame: Array) -> None:
    for n in range(len(units)):
        for k in range(len(output)):
            error = errors[n, k]
            for j in range(HIDDEN):
                slope = output[k, j] * error if units[n, j] > 0 else f32(0)
                blame[n, j] = blame[n, j] + slope if k else slope


@kernel
def _adam(state: Array, share: float, rate: float) -> None:
    """`state` holds weights, slopes, penalties, and the slopes' running mean and mean square."""
    for i in range(u64(state.shape[1])):
        slope = (state[1, i] + state[2, i] * state[0, i]) * f32(share)
        mean = f32(_MOMENTUM) * state[3, i] + f32(1 - _MOMENTUM) * slope
        square = f32(_MEMORY) * state[4, i] + f32(1 - _MEMORY) * slope * slope
        state[3, i] = mean
        state[4, i] = square
        state[0, i] -= f32(rate) * mean / (f32(math.sqrt(square)) + f32(1e-8))
