"""A neural network with one hidden layer. `training` fits it, and a kernel here applies it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, decay, if_less, load, repeat, store, zero_planes
from napari_segscope.segment.classifier.features import WIDTHS, FeatureBank
from napari_segscope.segment.classifier.products import Neighbours
from napari_segscope.segment.classifier.training import HIDDEN, train

# Kernels cast indices to this type, so that numba leaves out its check for a negative index.
u64 = np.uint64
# Each kind of feature is divided by this further factor, which weakens it against the noise that
# training adds.
_KIND_SCALES = {"brightness": 1, "shape": 1, "texture": 1.3}
# The confusion is the share of the worst class that brightness alone misclassifies. From this
# confusion on, the other features get their full weight.
_FULL_CONFUSION = 0.2
# However well brightness does alone, the other features keep this share of their weight.
_MIN_NEED = 0.4
# The confusion is estimated by giving this many examples the class of their nearest neighbour among
# as many other examples.
_N_COMPARED = 400
# For that estimate, noise of this many standard deviations is added to the brightness.
_JITTER = 0.15
# An example's brightness is moved by this share of the unevenness of the lighting.
_LIGHTING_JITTER = 0.7
# This is the deviation of the logarithm of the factor on an example's edges and texture.
_CONTRAST_JITTER = 0.1


@dataclass(frozen=True, eq=False)
class Network:
    """The float32 weights from features to hidden units, and from those to classes."""

    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array

    @classmethod
    def fit(
        cls, features: Array, classes: Array, weights: Array, variances: Array, bank: FeatureBank
    ) -> Self:
        """Fit to (n, features) examples of classes from 0, as if those were equally common.

        `variances` are those of the features over the whole images.
        """
        sample_weights = weights / np.bincount(classes, weights)[classes]
        sample_weights /= sample_weights.sum()
        shares = sample_weights.astype(np.float32)
        mean = np.einsum("n,nf->f", shares, features)
        centred = features - mean
        variances = np.maximum(variances, np.einsum("n,nf->f", shares, centred * centred))
        confusion = _confusion(features[:, bank.mask_of("brightness", 1)], classes, sample_weights)
        spread = np.sqrt(variances).clip(1e-3) * _feature_scales(bank, confusion)
        relit = _relit(features, classes, bank) - mean
        examples = np.multiply(relit, 1 / spread, dtype=np.float32, order="C")
        arrays = (np.array(each, order="C") for each in train(examples, classes, sample_weights))
        return cls(*arrays).with_input_scaling(1 / spread, -mean / spread)

    def with_input_scaling(self, gain: Array, offset: Array) -> Self:
        """Return the network that gives for `x` what this one gives for `gain * x + offset`."""
        hidden = self.hidden * gain[:, None]
        bias = self.hidden_bias + np.einsum("f,fu->u", offset, self.hidden)
        return replace(self, hidden=hidden.astype(np.float32), hidden_bias=bias.astype(np.float32))

    def with_priors(self, odds: Array) -> Self:
        """Return the network with each class's probability multiplied by its `odds`."""
        return replace(self, output_bias=(self.output_bias + np.log(odds)).astype(np.float32))

    def probabilities(self, features: Array) -> Array:
        """Return the (classes, n) probabilities for (features, n)."""
        out = np.empty((len(self.output_bias), features.shape[1]), np.float32)
        self.write(np.ascontiguousarray(features, np.float32), out, 0)
        return out

    def write(self, features: Array, out: Array, first: int) -> None:
        """Write the `probabilities` of contiguous float32 features, from a column of `out` on."""
        n_features = len(features)
        scratch = zero_planes(n_features + HIDDEN + len(out))
        inputs = scratch[:n_features]
        units = scratch[n_features : n_features + HIDDEN]
        scores = scratch[n_features + HIDDEN :]
        weights = self.hidden, self.hidden_bias, self.output, self.output_bias
        _forward(features, *weights, inputs, units, scores, first, out)


def _relit(features: Array, classes: Array, bank: FeatureBank) -> Array:
    """Return each of (n, features) examples as it might look under other lighting.

    In an unevenly lit image a few strokes of one class may all happen to lie where it is bright.
    Noise on single features does not undo that, since it averages out over the widths. So all of a
    channel's brightnesses are moved together, by about as much as they drift within a class.
    """
    widest = features[:, bank.mask_of("brightness", WIDTHS[bank.ndim][-1])]
    drift = np.sqrt(np.mean([widest[classes == k].var(axis=0) for k in np.unique(classes)], axis=0))
    # Where the drift is small beside all the variation, it comes from neighbouring classes.
    variation = features[:, bank.mask_of("brightness", 1)].std(axis=0).clip(1e-6)
    unevenness = drift * (drift / variation).clip(max=1)

    rng = np.random.default_rng(1)
    contrasts = np.exp(_CONTRAST_JITTER * rng.standard_normal((len(features), 1), np.float32))
    shifts = _LIGHTING_JITTER * unevenness * rng.standard_normal(widest.shape, np.float32)
    relit = features * contrasts
    is_brightness = bank.mask_of("brightness")
    relit[:, is_brightness] = features[:, is_brightness] + shifts[:, bank.channels[is_brightness]]
    return np.asarray(relit)


def _feature_scales(bank: FeatureBank, confusion: float) -> Array:
    """Return how many standard deviations of each feature the network sees as 1.

    A larger scale gives a feature less weight. A stroke holds many independent examples of a
    narrow feature, but hardly one of a wide feature. Where brightness alone tells the strokes
    apart, any other difference between them is likely to be chance. Where it does not, brightness
    has no more weight than the finest edges and ridges.
    """
    need = min(max(confusion / _FULL_CONFUSION, _MIN_NEED), 1)
    scales = []
    for _, kind, width, _ in bank.features:
        if kind == "brightness" and width <= 1:
            scales.append(need)
        else:
            scales.append(_KIND_SCALES[kind] * math.sqrt(width) / need)
    return np.array(scales)


def _confusion(colours: Array, classes: Array, sample_weights: Array) -> float:
    """Return the worst class's error rate for a nearest neighbour in (n, channels) colour."""
    rng = np.random.default_rng(0)
    queries, references = rng.choice(len(classes), (2, _N_COMPARED), p=sample_weights)
    jitter = _JITTER * np.sqrt(colours[references].var(axis=0).mean())
    nearest = Neighbours(colours[references]).nearest(rng.normal(colours[queries], jitter))[0]
    wrong = np.bincount(classes[queries], classes[references][nearest] != classes[queries])
    return float((wrong / np.bincount(classes[queries]).clip(1)).max())


@kernel
def _forward(
    features: Array,
    hidden: Array,
    hidden_bias: Array,
    output: Array,
    bias: Array,
    inputs: Array,
    units: Array,
    scores: Array,
    first: int,
    out: Array,
) -> None:
    """Write the softmax probabilities of (features, n) pixels into `out`, from column `first`.

    One vector of pixels is done at a time. `inputs`, `units` and `scores` are scratch space with
    one vector for each feature, hidden unit and class.
    """
    # The explicit vectors save 0.6 s on an image of 12 million pixels.
    n_features = u64(features.shape[0])
    n_classes = u64(bias.size)
    for at in range(0, features.shape[1], WIDTH):
        n_remaining = u64(features.shape[1] - at)
        # The features are copied first, since planes that lie a power of two apart would evict one
        # another from the processor's cache.
        for n in range(n_features):
            if n_remaining >= WIDTH:
                store(inputs, n, 0, load(features, n, at))
            else:
                for i in range(n_remaining):
                    inputs[n, i] = features[n, u64(at) + i]
        # Eight hidden units are summed at once, in registers.
        for j in range(0, HIDDEN, 8):
            a = b = c = d = e = f = g = h = repeat(0)
            for n in range(n_features):
                x = load(inputs, n, 0)
                a = a + x * hidden[n, j]
                b = b + x * hidden[n, j + 1]
                c = c + x * hidden[n, j + 2]
                d = d + x * hidden[n, j + 3]
                e = e + x * hidden[n, j + 4]
                f = f + x * hidden[n, j + 5]
                g = g + x * hidden[n, j + 6]
                h = h + x * hidden[n, j + 7]
            totals = a, b, c, d, e, f, g, h
            for unit in range(8):
                level = totals[unit] + hidden_bias[j + unit]
                store(units, j + unit, 0, if_less(level, 0, 0, level))
        highest = repeat(-np.inf)
        total = repeat(0)
        for k in range(n_classes):
            even = repeat(bias[k])
            odd = repeat(0)
            for unit in range(0, HIDDEN, 2):
                even += load(units, unit, 0) * output[unit, k]
                odd += load(units, unit + 1, 0) * output[unit + 1, k]
            score = even + odd
            store(scores, k, 0, score)
            highest = if_less(highest, score, score, highest)
        for k in range(n_classes):
            odds = decay(highest - load(scores, k, 0))
            store(scores, k, 0, odds)
            total += odds
        for k in range(n_classes):
            if n_remaining >= WIDTH:
                store(out, k, first + at, load(scores, k, 0) / total)
            else:
                store(scores, k, 0, load(scores, k, 0) / total)
                for i in range(n_remaining):
                    out[k, u64(first + at) + i] = scores[k, i]
