"""Window filters on flattened arrays, in which a neighbour lies at a fixed offset.

One flat loop then serves 2D images, volumes, thin slabs and `Patches` alike, and vectorises
however short the rows are. The caller pads the arrays so that no window wraps around an edge.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.jit import kernel
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks

RUN = 512
"""Pixels that a kernel takes through all offsets at a time, so that they stay in the cache."""

_SLAB = 32
_FAR = np.float32(1e12)
_STEPS = np.indices((5, 5, 5)).reshape(3, -1).T - 2

f32 = np.float32


@dataclass(frozen=True)
class Window:
    """A pixel and its nearest neighbours in space."""

    steps: Array
    """(n, 3): z, y and x of each, the pixel itself first."""
    weights: Array
    """(n,) float32."""

    @classmethod
    def nearest(
        cls, count: int, shape: tuple[int, ...], spacing: tuple[float, ...], width: float
    ) -> Self:
        """At most `count` neighbours, under a Gaussian whose `width` counts the finest steps.

        That is 6 or 26 neighbours in a volume, 8 or 24 in a picture or across thick slices.
        """
        steps = _STEPS[(np.abs(_STEPS) < shape).all(axis=1)]
        finest = min((s for s, n in zip(spacing, shape, strict=True) if n > 1), default=1.0)
        squares = np.round(((steps * spacing / finest) ** 2).sum(axis=1), 3)
        order = np.argsort(squares, kind="stable")
        too_far = min(squares[order[count + 1]] if len(order) > count + 1 else np.inf, 9)
        order = order[squares[order] < too_far]
        return cls(steps[order], np.exp(-squares[order] / (2 * width**2)).astype(f32))

    @property
    def reach(self) -> Array:
        """How far it extends along z, y and x."""
        return np.asarray(self.steps.max(axis=0, initial=0))

    def offsets(self, shape: tuple[int, ...]) -> Array:
        """The steps in a flattened array whose first three axes are z, y and x."""
        return np.asarray(self.steps @ [int(np.prod(shape[axis:])) for axis in (1, 2, 3)])


@dataclass(frozen=True)
class Denoiser:
    """A mean over a window, of the neighbours that resemble the pixel in a blurred copy."""

    blur: Window
    window: Window
    tolerance: Array
    """(channels,): the difference in the blurred copy at which a neighbour stops counting."""

    @property
    def reach(self) -> Array:
        """How far along z, y and x a pixel's result looks."""
        return np.asarray(self.blur.reach + self.window.reach)

    def filtered(self, values: Array, inside: Array) -> Array:
        """(channels, Z, Y, X) values that are not padded, filtered where they are `inside`."""
        margins = [(reach, reach) for reach in self.reach.tolist()]
        out = np.empty_like(values)
        padded, keep = np.pad(values, [(0, 0), *margins]), np.pad(inside, margins)
        rim, core = margins[0][0], [slice(a, -b or None) for a, b in margins]

        def work(start: int, stop: int) -> None:
            slab = slice(start, stop + 2 * rim)
            part = np.ascontiguousarray(padded[:, slab])
            out[:, start:stop] = self.apply(part, self.guide(part, keep[slab]), keep[slab])[
                :, *core
            ]

        run_chunks(work, len(inside), _SLAB)
        return out

    def guide(self, values: Array, inside: Array) -> Array:
        """The blurred copy, in tolerances, of padded (channels, z, y, x, ...) values.

        Values must be 0 outside. There the copy is too far from anything to resemble it.
        """
        flat, keep = values.reshape(len(values), -1), inside.reshape(-1)
        guide, scratch = np.full(flat.shape, _FAR), np.empty((2, RUN), f32)
        offsets = self.blur.offsets(inside.shape)
        for channel, gain in enumerate((1 / self.tolerance).astype(f32)):
            _window_mean(
                flat[channel], keep, offsets, self.blur.weights, gain, scratch, guide[channel]
            )
        return guide.reshape(values.shape)

    def apply(self, values: Array, guide: Array, wanted: Array) -> Array:
        """The filtered values. They hold only where `wanted`, which must lie inside."""
        flat, guide = values.reshape(len(values), -1), guide.reshape(len(values), -1)
        out, scratch = np.zeros(flat.shape, f32), np.ones((3, RUN), f32)
        offsets, weights = self.window.offsets(wanted.shape), self.window.weights
        _guided_mean(flat, guide, wanted.reshape(-1), offsets, weights, scratch, out)
        return out.reshape(values.shape)


@kernel
def any_set(flags: Array) -> bool:
    """Whether a run has any pixel to work on."""
    found = False
    for i in range(len(flags)):
        found |= flags[i]
    return found


@kernel
def margin_of(offsets: Array) -> int:
    """How many pixels at each end of a flat array have no whole window."""
    margin = 0
    for i in range(len(offsets)):
        margin = offsets[i] if offsets[i] > margin else margin
    return margin


@kernel
def _window_mean(
    values: Array,
    inside: Array,
    offsets: Array,
    weights: Array,
    gain: float,
    scratch: Array,
    out: Array,
) -> None:
    margin, total, mass = margin_of(offsets), scratch[0], scratch[1]
    for start in range(margin, len(values) - margin, RUN):
        keep = inside[start : len(values) - margin][:RUN]
        if not any_set(keep):
            continue
        for i in range(len(keep)):
            total[i] = mass[i] = 0
        for n in range(len(offsets)):
            there, weight = start + offsets[n], weights[n]
            other, counts = values[there:], inside[there:]
            for i in range(len(keep)):
                total[i] += weight * other[i]
                mass[i] += weight if counts[i] else f32(0)
        line = out[start:]
        for i in range(len(keep)):
            line[i] = gain * total[i] / mass[i] if keep[i] else _FAR


@kernel
def _guided_mean(
    values: Array,
    guide: Array,
    wanted: Array,
    offsets: Array,
    weights: Array,
    scratch: Array,
    out: Array,
) -> None:
    margin, mass, similarity, shares = margin_of(offsets), scratch[0], scratch[1], scratch[2]
    for start in range(margin, len(wanted) - margin, RUN):
        keep = wanted[start : len(wanted) - margin][:RUN]
        if not any_set(keep):
            continue
        size = len(keep)
        for i in range(size):
            mass[i] = 0
        for n in range(len(offsets)):
            there, weight = start + offsets[n], weights[n]
            # The first channel, often the only one, does all its work in the middle loop.
            for channel in range(1, len(values)):
                own, other = guide[channel, start:], guide[channel, there:]
                for i in range(size):
                    step = other[i] - own[i]
                    similarity[i] = (similarity[i] if channel > 1 else f32(1)) - step * step
            own, other = guide[0, start:], guide[0, there:]
            source, total = values[0, there:], out[0, start:]
            for i in range(size):
                step = other[i] - own[i]
                share = similarity[i] - step * step
                share = share * share if share > 0 else f32(0)
                share *= share * weight
                shares[i] = share
                mass[i] += share
                total[i] += share * source[i]
            for channel in range(1, len(values)):
                source, total = values[channel, there:], out[channel, start:]
                for i in range(size):
                    total[i] += shares[i] * source[i]
        for channel in range(len(values)):
            total = out[channel, start:]
            for i in range(size):
                total[i] /= mass[i]
