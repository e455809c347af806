"""Labels as stretches along x, sorted by label, so that every measure is a short sum."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows


@dataclass(frozen=True, eq=False)
class LabelRuns:
    """The runs of (..., Y, X) labels other than 0: label by label, each in reading order."""

    shape: tuple[int, ...]
    ids: Array
    """The labels, rising."""
    bounds: Array
    """Label number k has the runs `bounds[k]:bounds[k + 1]`."""
    starts: Array
    """The flat index of each run's first pixel."""
    lengths: Array

    @classmethod
    def of(cls, labels: Array) -> Self:
        """Encode labels of any integer type."""
        width = labels.shape[-1]
        flat = labels.reshape(-1)

        def encode(first_row: int, last_row: int) -> tuple[Array, Array]:
            part = flat[first_row * width : last_row * width]
            begins = np.empty(len(part) + 1, bool)
            np.not_equal(part[1:], part[:-1], out=begins[1:-1])
            begins[::width] = True
            edges = np.flatnonzero(begins)
            kept = np.flatnonzero(part[edges[:-1]] != 0)
            return edges[kept] + first_row * width, edges[kept + 1] - edges[kept]

        starts, lengths = map(
            np.concatenate, zip(*run_rows(encode, (1, flat.size // width, width)), strict=True)
        )
        owners = flat[starts]
        order = np.argsort(owners, kind="stable")
        owners = owners[order]
        firsts = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1]][: len(owners)])
        ids = owners[firsts].astype(np.int64)
        return cls(labels.shape, ids, np.append(firsts, len(owners)), starts[order], lengths[order])

    @cached_property
    def counts(self) -> Array:
        """Each label's number of pixels."""
        return self.per_label(np.add, self.lengths)

    @cached_property
    def corners(self) -> Array:
        """(axes, runs): the indices of each run's first pixel."""
        return np.array(np.unravel_index(self.starts, self.shape))

    def per_label(self, combine: np.ufunc, values: Array) -> Array:
        """(..., runs) values summed, or otherwise combined, into (..., labels)."""
        return np.asarray(combine.reduceat(values, self.bounds[:-1], axis=-1))

    def per_run(self, values: Array) -> Array:
        """(..., labels) values repeated for each run."""
        return np.repeat(values, np.diff(self.bounds), axis=-1)

    @cached_property
    def centroids(self) -> Array:
        """(axes, labels): the mean of the pixels' indices."""
        return np.asarray(self.per_label(np.add, self._middles * self.lengths) / self.counts)

    @cached_property
    def covariances(self) -> Array:
        """(labels, axes, axes): of the pixels' indices."""
        offsets = self._middles - self.per_run(self.centroids)
        sums = np.array([self.per_label(np.add, offsets * self.lengths * each) for each in offsets])
        sums[-1, -1] += self.per_label(np.add, self.lengths * (self.lengths**2.0 - 1)) / 12
        return np.asarray((sums / self.counts).T)

    def long_extents(self, steps: Array) -> Array:
        """From end to end along each label's principal axis, the end pixels included.

        `steps` is the matrix that takes pixel indices into space.
        """
        directions = np.linalg.eigh(steps @ self.covariances @ steps.T)[1][..., -1] @ steps
        towards = self.per_run(directions.T)
        middle = ((self._middles - self.per_run(self.centroids)) * towards).sum(axis=0)
        half = np.abs(towards[-1]) * (self.lengths - 1) / 2
        span = self.per_label(np.maximum, middle + half) - self.per_label(np.minimum, middle - half)
        return np.asarray(span + np.linalg.norm(directions, axis=1))

    @property
    def _middles(self) -> Array:
        middles = self.corners.astype(np.float64)
        middles[-1] += (self.lengths - 1) / 2
        return middles


def ellipse_misfit(sizes: Array, covariances: Array, n_axes: int) -> Array:
    """The share by which each label is smaller than the ellipse with its (3, 3) covariances."""
    # A pixel has a variance of 1/12 itself, which is all that an axis of length 1 has.
    spread = np.sqrt(np.linalg.det(covariances + np.eye(3) / 12) * 12 ** (3 - n_axes))
    ball = math.pi ** (n_axes / 2) / math.gamma(n_axes / 2 + 1)
    return np.asarray(1 - sizes / (ball * (n_axes + 2) ** (n_axes / 2) * spread))
