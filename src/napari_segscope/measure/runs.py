"""Labels as stretches along x, sorted by label, so that every measure is a short sum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_rows


@dataclass(frozen=True, eq=False)
class LabelRuns:
    """The runs of (Z, Y, X) labels other than 0: label by label, each in reading order."""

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
        width = labels.shape[2]
        flat = labels.reshape(-1)

        def encode(first_row: int, last_row: int) -> tuple[Array, Array]:
            part = flat[first_row * width : last_row * width]
            begins = np.empty(len(part) + 1, bool)
            np.not_equal(part[1:], part[:-1], out=begins[1:-1])
            begins[::width] = True
            edges = np.flatnonzero(begins)
            kept = np.flatnonzero(part[edges[:-1]] != 0)
            return edges[kept] + first_row * width, edges[kept + 1] - edges[kept]

        starts, lengths = map(np.concatenate, zip(*run_rows(encode, labels.shape), strict=True))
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
        """(3, runs): the z, y and x of each run's first pixel."""
        return np.array(np.unravel_index(self.starts, self.shape))

    def per_label(self, combine: np.ufunc, values: Array) -> Array:
        """(..., runs) values summed, or otherwise combined, into (..., labels)."""
        return np.asarray(combine.reduceat(values, self.bounds[:-1], axis=-1))

    def per_run(self, values: Array) -> Array:
        """(..., labels) values repeated for each run."""
        return np.repeat(values, np.diff(self.bounds), axis=-1)
