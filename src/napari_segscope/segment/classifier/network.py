"""A neural network with one hidden layer. `descent` fits it, and a kernel here applies it."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.simd import WIDTH, decay, if_less, load, repeat, store, zero_planes
from napari_segscope.segment.classifier.descent import HIDDEN, descend
from napari_segscope.segment.classifier.features import FeatureBank
from napari_segscope.segment.classifier.products import Neighbours

_DISTRUST = {"brightness": 1, "shape": 1.5, "texture": 1.3}
_PLAIN_DISTRUST = 0.4
_CONFUSED, _LEAST_NEED = 0.2, 0.4
"""From this much confusion by brightness on, the other features have full say; and their least."""
_COMPARED, _JITTER = 400, 0.15


@dataclass(frozen=True, eq=False)
class Network:
    """The float32 weights from features to hidden units, and from those to classes."""

    hidden: Array
    hidden_bias: Array
    output: Array
    output_bias: Array

    @classmethod
    def fitted(
        cls, features: Array, classes: Array, weights: Array, variances: Array, bank: FeatureBank
    ) -> Self:
        """Fit to (n, features) examples of classes from 0, as if those were equally common.

        `variances` are those of the features over the whole images.
        """
        chances = weights / np.bincount(classes, weights)[classes]
        chances /= chances.sum()
        shares = chances.astype(np.float32)
        mean = np.einsum("n,nf->f", shares, features)
        centred = features - mean
        variances = np.maximum(variances, np.einsum("n,nf->f", shares, centred * centred))
        confusion = _confusion(features[:, bank.are("brightness", 1)], classes, chances)
        spread = np.sqrt(variances).clip(1e-3) * _units(bank, confusion)
        examples = np.multiply(centred, 1 / spread, dtype=np.float32, order="C")
        arrays = (np.array(each, order="C") for each in descend(examples, classes, chances))
        return cls(*arrays).after(1 / spread, -mean / spread)

    def after(self, gain: Array, offset: Array) -> Self:
        """The network that gives for `x` what this one gives for `gain * x + offset`."""
        hidden, bias = (
            self.hidden * gain[:, None],
            self.hidden_bias + np.einsum("f,fu->u", offset, self.hidden),
        )
        return replace(self, hidden=hidden.astype(np.float32), hidden_bias=bias.astype(np.float32))

    def favouring(self, odds: Array) -> Self:
        """The network with each class's probability multiplied by its `odds`."""
        return replace(self, output_bias=(self.output_bias + np.log(odds)).astype(np.float32))

    def probabilities(self, features: Array) -> Array:
        """(classes, n) for (features, n)."""
        count = features.shape[1]
        if count % WIDTH:
            features = np.pad(features, [(0, 0), (0, -count % WIDTH)])
        out = np.empty((len(self.output_bias), features.shape[1]), np.float32)
        features = np.ascontiguousarray(features, np.float32)
        room = zero_planes(len(features) + HIDDEN)
        weights = self.hidden, self.hidden_bias, self.output, self.output_bias
        _forward(features, *weights, room[HIDDEN:], room[:HIDDEN], out)
        return out[:, :count]


def _units(bank: FeatureBank, confusion: float) -> Array:
    """How many standard deviations of each feature the network sees as 1. More is less say.

    A stroke holds many independent examples of a narrow feature but hardly one of a wide one. And
    where brightness alone tells the strokes apart, whatever else does is likely to be chance.
    """
    need = min(max(confusion / _CONFUSED, _LEAST_NEED), 1)
    return np.array([
        _PLAIN_DISTRUST if kind == "brightness" and width <= 1
        else _DISTRUST[kind] * math.sqrt(width) / need
        for _, kind, width, _ in bank.features
    ])  # fmt: skip


def _confusion(colours: Array, classes: Array, chances: Array) -> float:
    """The most of any class that the nearest example in (n, channels) colour gets wrong."""
    rng = np.random.default_rng(0)
    asked, known = rng.choice(len(classes), (2, _COMPARED), p=chances)
    jitter = _JITTER * np.sqrt(colours[known].var(axis=0).mean())
    nearest = Neighbours(colours[known]).nearest(rng.normal(colours[asked], jitter))[0]
    wrong = np.bincount(classes[asked], classes[known][nearest] != classes[asked])
    return float((wrong / np.bincount(classes[asked]).clip(1)).max())


@kernel
def _forward(
    features: Array,
    hidden: Array,
    hidden_bias: Array,
    output: Array,
    bias: Array,
    inputs: Array,
    units: Array,
    out: Array,
) -> None:
    for at in range(0, features.shape[1], WIDTH):
        for n in range(len(features)):  # planes a power of two apart would evict one another
            store(inputs, n, 0, load(features, n, at))
        for first in range(0, HIDDEN, 8):
            a = b = c = d = e = f = g = h = repeat(0)
            for n in range(len(inputs)):
                x, w = load(inputs, n, 0), hidden[n, first:]
                a, b, c, d = a + x * w[0], b + x * w[1], c + x * w[2], d + x * w[3]
                e, f, g, h = e + x * w[4], f + x * w[5], g + x * w[6], h + x * w[7]
            for unit, total in enumerate((a, b, c, d, e, f, g, h), first):
                level = total + hidden_bias[unit]
                store(units, unit, 0, if_less(level, 0, 0, level))
        highest = repeat(-np.inf)
        for k in range(len(out)):
            score = repeat(bias[k])
            for unit in range(HIDDEN):
                score += load(units, unit, 0) * output[unit, k]
            store(out, k, at, score)
            highest = if_less(highest, score, score, highest)
        total = repeat(0)
        for k in range(len(out)):
            odds = decay(highest - load(out, k, at))
            store(out, k, at, odds)
            total += odds
        for k in range(len(out)):
            store(out, k, at, load(out, k, at) / total)
