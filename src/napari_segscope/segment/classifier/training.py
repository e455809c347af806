"""Trains a perceptron with one hidden layer, by Adam (Kingma and Ba 2015) on noisy batches."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_segscope.core import progress
from napari_segscope.core.parameters import Array
from napari_segscope.segment.classifier.products import serial_matmul

# The hidden layer has this many units. Model files depend on the number.
HIDDEN = 48

# Each phase has a batch size and a number of batches. The larger batches let the weights settle.
_PHASES = ((128, 120), (512, 30))
# Noise with this standard deviation is added to each feature of each example.
_NOISE = 0.22
# An example's noise is a random stretch of this many values, which are drawn only once.
_NOISE_VALUES = 2**14
_LEARNING_RATE = 0.015
# This weighs the L2 penalty on the weights against the summed loss of a batch.
_WEIGHT_DECAY = 0.1
# These are Adam's usual decay rates for the mean of the gradient and for its mean square.
_BETA_1 = 0.9
_BETA_2 = 0.999


class Parameters(NamedTuple):
    """The float32 weights and biases of a network, or a gradient with respect to them."""

    hidden: Array
    """The (features, units) weights."""
    hidden_bias: Array
    output: Array
    """The (units, classes) weights."""
    output_bias: Array


def train(examples: Array, classes: Array, sample_weights: Array) -> Parameters:
    """Fit a network to (n, features) float32 examples, whose classes count from 0.

    Each example is drawn in proportion to its sample weight. The seed is fixed, so the same
    examples always give the same network.
    """
    rng = np.random.default_rng(0)
    n_features = examples.shape[1]
    optimiser = _Adam(_initial_parameters(n_features, classes.max() + 1, rng))
    parameters = optimiser.parameters
    noise_values = _NOISE * rng.standard_normal(_NOISE_VALUES + n_features, np.float32)
    noise_rows = sliding_window_view(noise_values, n_features)

    for phase, (batch_size, n_batches) in enumerate(_PHASES):
        progress.report("Learning", phase / len(_PHASES))
        batches = draw(sample_weights, batch_size * n_batches, rng).reshape(n_batches, batch_size)
        noise_indices = rng.integers(_NOISE_VALUES, size=batches.shape)
        for indices, noise_index in zip(batches, noise_indices, strict=True):
            batch = examples.take(indices, axis=0) + noise_rows[noise_index]
            optimiser.step(_gradient(parameters, batch, classes[indices]))
    return parameters


def draw(sample_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` shuffled indices, each in proportion to its weight to within one draw."""
    ends = (np.cumsum(sample_weights) * (count / sample_weights.sum()) + 0.5).astype(int)
    repeats = np.diff(ends, prepend=0)
    return rng.permutation(np.repeat(np.arange(len(ends)), repeats))


def _initial_parameters(n_features: int, n_classes: int, rng: np.random.Generator) -> Parameters:
    """Return random weights, scaled as by Glorot's rule."""

    def glorot(rows: int, columns: int) -> Array:
        limit = math.sqrt(6 / (rows + columns))
        return (rng.uniform(-1, 1, (rows, columns)) * limit).astype(np.float32)

    # The hidden biases are drawn like the weights of one more feature.
    hidden = glorot(n_features + 1, HIDDEN)
    output = glorot(n_classes, HIDDEN).T.copy()
    return Parameters(hidden[:-1], hidden[-1], output, np.zeros(n_classes, np.float32))


def _gradient(parameters: Parameters, batch: Array, classes: Array) -> Parameters:
    """Return the gradient of a batch's mean cross-entropy and of the weight decay."""
    activations = serial_matmul(batch, parameters.hidden) + parameters.hidden_bias
    np.maximum(activations, 0, out=activations)
    # The classes come first, since NumPy is slow to reduce along a short last axis.
    logits = serial_matmul(activations, parameters.output).T.copy()
    logits += parameters.output_bias[:, None]
    # The small constant avoids subnormal numbers, which are slow.
    odds = np.exp(logits - logits.max(axis=0)) + np.float32(1e-12)

    # The errors are the derivatives of the loss by each layer's sums.
    output_errors = odds / odds.sum(axis=0)
    output_errors[classes, np.arange(len(batch))] -= 1
    output_errors /= len(batch)
    hidden_errors = serial_matmul(output_errors.T, parameters.output.T)
    hidden_errors *= activations > 0

    decay = _WEIGHT_DECAY / len(batch)
    return Parameters(
        hidden=serial_matmul(batch.T, hidden_errors) + decay * parameters.hidden,
        hidden_bias=hidden_errors.sum(axis=0),
        output=serial_matmul(activations.T, output_errors.T) + decay * parameters.output,
        output_bias=output_errors.sum(axis=1),
    )


class _Adam:
    """Updates parameters, scaling each step by the running moments of the gradient."""

    def __init__(self, initial: Parameters) -> None:
        # All the parameters lie in one array, since each NumPy call costs more than its work here.
        self._values = np.concatenate(initial, axis=None)
        ends = np.cumsum([each.size for each in initial])
        parts = zip(np.split(self._values, ends[:-1]), initial, strict=True)
        self.parameters = Parameters(*(part.reshape(each.shape) for part, each in parts))
        """The current parameters, which each step changes in place."""
        self._mean = np.zeros_like(self._values)
        self._mean_square = np.zeros_like(self._values)
        self._n_steps = 0

    def step(self, gradients: Parameters) -> None:
        """Take one step against the gradient."""
        self._n_steps += 1
        gradient = np.concatenate(gradients, axis=None)
        self._mean += (1 - _BETA_1) * (gradient - self._mean)
        self._mean_square += (1 - _BETA_2) * (gradient * gradient - self._mean_square)
        # The moments start at 0, and this factor corrects the bias from that.
        correction = math.sqrt(1 - _BETA_2**self._n_steps) / (1 - _BETA_1**self._n_steps)
        root_mean_square = np.sqrt(self._mean_square) + 1e-8
        self._values -= _LEARNING_RATE * correction * self._mean / root_mean_square
