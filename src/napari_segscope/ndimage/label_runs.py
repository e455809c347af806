"""Run-length encoded labels, from which each object's measurements are short sums.

A run is a stretch of equal labels within one row.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_segscope.core.grid import Box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows


def encode_runs(labels: Array) -> tuple[Array, Array, Array]:
    """Return the flat start, the length and the label of each run along x that is not 0."""
    width = labels.shape[-1]
    flat = labels.reshape(-1)

    def encode(first_row: int, last_row: int) -> tuple[Array, Array, Array]:
        part = flat[first_row * width : last_row * width]
        begins = np.empty(len(part) + 1, bool)
        np.not_equal(part[1:], part[:-1], out=begins[1:-1])
        begins[::width] = True
        edges = np.flatnonzero(begins)
        run_labels = part[edges[:-1]]
        kept = np.flatnonzero(run_labels != 0)
        return edges[kept] + first_row * width, edges[kept + 1] - edges[kept], run_labels[kept]

    parts = run_rows(encode, (1, flat.size // width, width))
    starts, lengths, run_labels = (np.concatenate(each) for each in zip(*parts, strict=True))
    return starts, lengths, run_labels


@dataclass(frozen=True, eq=False)
class LabelRuns:
    """The runs along x of (..., Y, X) labels other than 0, by label and then in raster order."""

    shape: tuple[int, ...]
    ids: Array
    """The label ids, in rising order."""
    bounds: Array
    """The label `ids[k]` has the runs `bounds[k]:bounds[k + 1]`."""
    starts: Array
    """The flat index of each run's first pixel."""
    lengths: Array

    @classmethod
    def of(cls, labels: Array) -> Self:
        """Encode labels of any integer type."""
        starts, lengths, run_labels = encode_runs(labels)
        order = np.argsort(run_labels, kind="stable")
        run_labels = run_labels[order]
        is_first = np.ones(len(run_labels), bool)
        is_first[1:] = run_labels[1:] != run_labels[:-1]
        firsts = np.flatnonzero(is_first)
        ids = run_labels[firsts].astype(np.int64)
        return cls(
            labels.shape, ids, np.append(firsts, len(run_labels)), starts[order], lengths[order]
        )

    @cached_property
    def counts(self) -> Array:
        """Each label's number of pixels."""
        return self.per_label(np.add, self.lengths)

    @cached_property
    def corners(self) -> Array:
        """(axes, runs): the indices of each run's first pixel."""
        return np.array(np.unravel_index(self.starts, self.shape))

    def pixels_of(self, index: int) -> Array:
        """Return the (N, axes) indices of the pixels of label `ids[index]`, in reading order."""
        own = slice(self.bounds[index], self.bounds[index + 1])
        stops = self.starts[own] + self.lengths[own]
        flat = np.concatenate(list(map(np.arange, self.starts[own], stops)))
        return np.column_stack(np.unravel_index(flat, self.shape))

    @cached_property
    def box_limits(self) -> tuple[Array, Array]:
        """The (labels, axes) starts and stops of each label's bounding box."""
        ends = self.corners + 1
        ends[-1] = self.corners[-1] + self.lengths
        return self.per_label(np.minimum, self.corners).T, self.per_label(np.maximum, ends).T

    def boxes(self) -> dict[int, Box]:
        """Return each label's bounding box, by id."""
        starts, stops = self.box_limits
        rows = zip(self.ids.tolist(), starts.tolist(), stops.tolist(), strict=True)
        return {label: tuple(map(slice, start, stop)) for label, start, stop in rows}

    def per_label(self, combine: np.ufunc, values: Array) -> Array:
        """Reduce (..., runs) values to (..., labels) with a ufunc such as `np.add`."""
        return np.asarray(combine.reduceat(values, self.bounds[:-1], axis=-1))

    def per_run(self, values: Array) -> Array:
        """Repeat (..., labels) values for each run of the label."""
        return np.repeat(values, np.diff(self.bounds), axis=-1)

    @cached_property
    def centroids(self) -> Array:
        """(axes, labels): the mean of the pixels' indices."""
        return np.asarray(self.per_label(np.add, self._middles * self.lengths) / self.counts)

    @cached_property
    def covariances(self) -> Array:
        """(labels, axes, axes): the covariance matrix of each label's pixel indices."""
        offsets = self._middles - self.per_run(self.centroids)
        sums = np.array([self.per_label(np.add, offsets * self.lengths * each) for each in offsets])
        # The n pixels of a run have a variance of (n**2 - 1) / 12 around the run's middle.
        sums[-1, -1] += self.per_label(np.add, self.lengths * (self.lengths**2.0 - 1)) / 12
        return np.asarray((sums / self.counts).T)

    def long_extents(self, steps: Array) -> Array:
        """Return each label's length along its principal axis, including the end pixels.

        `steps` is the matrix that takes pixel indices into space.
        """
        _, eigenvectors = np.linalg.eigh(steps @ self.covariances @ steps.T)
        directions = eigenvectors[..., -1] @ steps
        run_directions = self.per_run(directions.T)
        middle = ((self._middles - self.per_run(self.centroids)) * run_directions).sum(axis=0)
        half = np.abs(run_directions[-1]) * (self.lengths - 1) / 2
        span = self.per_label(np.maximum, middle + half) - self.per_label(np.minimum, middle - half)
        return np.asarray(span + np.linalg.norm(directions, axis=1))

    @property
    def _middles(self) -> Array:
        """(axes, runs): the coordinates of each run's midpoint."""
        middles = self.corners.astype(np.float64)
        middles[-1] += (self.lengths - 1) / 2
        return middles


def ellipse_misfit(sizes: Array, covariances: Array, n_axes: int) -> Array:
    """Return the fraction by which each label is smaller than the ellipse of its 3x3 covariance.

    `n_axes` is the number of axes longer than 1. The result is near 0 for an ellipse or ellipsoid.
    """
    # Each pixel adds its own variance of 1/12. That is the whole variance along an axis of length
    # 1, so the factor of 12 removes such an axis from the determinant.
    spread = np.sqrt(np.linalg.det(covariances + np.eye(3) / 12) * 12 ** (3 - n_axes))
    unit_ball_volume = math.pi ** (n_axes / 2) / math.gamma(n_axes / 2 + 1)
    return np.asarray(1 - sizes / (unit_ball_volume * (n_axes + 2) ** (n_axes / 2) * spread))
