"""The bias field: a smooth gain on each channel, as a polynomial of the position.

The constants were chosen by hand. `tissue` as a whole was tuned on BrainWeb, among other images
(see `docs/figures/brain.md`).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.legendre import legvander

from napari_segscope.core.grid import Box, box_shape
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage

# Each term of the polynomial needs at least this many sampled voxels.
_POINTS_PER_TERM = 150
# The gain is clipped to this, so that dividing by it is safe.
_MIN_GAIN = 0.2
# BLAS does a matrix product with up to this many multiplications on one thread.
_MAX_PRODUCTS = 200_000
# Every term has this ridge penalty, as a share of the data's total weight.
_MIN_STIFFNESS = 1e-4
# Each degree above the first adds this to the penalty of a term in a volume.
_STIFFNESS_IN_VOLUMES = 0.001
# A single slice needs more. With less, the field took the cerebellum of a low axial slice for
# shaded white matter.
_STIFFNESS_IN_SLICES = 0.015


@dataclass(frozen=True)
class BiasField:
    """The gain minus 1, here called the excess, as Legendre polynomials over the mask's box."""

    axes: tuple[Array, ...]
    """For the frame, z, y and x, the (length, degree + 1) polynomials at each index."""
    terms: Array
    """The (4, T) degrees of each term along each axis. The first term is the constant."""
    pedestal: Array
    """The (channels, 1) distance from the prepared image's 0 down to the true zero of the signal.

    A gain scales values about the true zero.
    """
    coefficients: Array
    """The (channels, T) coefficients of the terms."""

    @classmethod
    def flat(cls, prepared: PreparedImage, degree: int, n_points: int) -> Self:
        """Return a field of gain 1, with as many terms up to `degree` as `n_points` determine."""
        highest = np.minimum(np.array(box_shape(prepared.box)) // 4, degree)
        if prepared.grid.is_series:
            highest[0] = 0
        terms = np.indices(highest + 1).reshape(4, -1)
        while degree and (terms.sum(axis=0) <= degree).sum() * _POINTS_PER_TERM > n_points:
            degree -= 1
        axes = []
        lengths = prepared.grid.folded_shape
        for length, side, axis_degree in zip(lengths, prepared.box, highest, strict=True):
            coordinates = np.interp(np.arange(length), (side.start - 1, side.stop), (-1, 1))
            axes.append(legvander(coordinates, axis_degree))
        terms = terms[:, terms.sum(axis=0) <= degree]
        # An image with negative values has lost its zero; its darkest value stands in.
        pedestal = np.maximum(prepared.low / prepared.span, 0)[:, None]
        return cls(tuple(axes), terms, pedestal, np.zeros((prepared.n_channels, terms.shape[1])))

    @property
    def is_3d(self) -> bool:
        """Whether the field varies along three axes.

        Anatomy averages out over a volume, but a field can follow the anatomy of one slice.
        """
        return bool(self.terms.any(axis=1).sum() > 2)

    @property
    def stiffness(self) -> Array:
        """The (T,) ridge penalty of each term, as a share of the data's total weight.

        Curved terms get more. Every term gets a little, since a thin mask leaves some undetermined.
        """
        bends = np.maximum(self.terms.sum(axis=0) - 1, 0)
        per_bend = _STIFFNESS_IN_VOLUMES if self.is_3d else _STIFFNESS_IN_SLICES
        return np.asarray(_MIN_STIFFNESS + bends * per_bend)

    def basis(self, positions: Array) -> Array:
        """Return the (T, N) float32 values of the terms at (4, N) positions."""
        basis = np.ones((self.terms.shape[1], positions.shape[1]), np.float32)
        for axis, degrees, at in zip(self.axes, self.terms, positions, strict=True):
            if degrees.any():
                basis *= axis.T.astype(np.float32).take(at, axis=1)[degrees]
        return basis

    def excess_at(self, basis: Array) -> Array:
        """Return the (channels, N) excess at the points of a `basis`."""
        excess = np.einsum("ct,tn->cn", self.coefficients.astype(basis.dtype), basis)
        return np.asarray(np.maximum(excess, _MIN_GAIN - 1))

    def excess_in(self, frame: int, box: Box) -> Array:
        """Return the (channels, Z, Y, X) float32 excess in a box."""
        cube = np.zeros((len(self.coefficients), *(axis.shape[1] for axis in self.axes)))
        cube[:, *self.terms] = self.coefficients
        excess = np.einsum("cfzyx,f->czyx", cube, self.axes[0][frame]).astype(np.float32)
        z, y, x = (a[side].astype(np.float32) for a, side in zip(self.axes[1:], box, strict=True))
        excess = y @ np.einsum("czyx,kz->ckyx", excess, z) @ x.T
        return np.asarray(np.maximum(excess, _MIN_GAIN - 1, out=excess))

    def remove(self, values: Array, excess: Array) -> Array:
        """Return (channels, ...) values as they would be without this excess."""
        pedestal = self.pedestal.reshape(-1, *[1] * (values.ndim - 1)).astype(values.dtype)
        return np.asarray((values - pedestal * excess) / (1 + excess))


def gram(rows: Array) -> Array:
    """Return `rows @ rows.T` as float64.

    The product is taken in pieces too small for BLAS to start threads, which would stall ours.
    """
    length = max(_MAX_PRODUCTS // len(rows) ** 2, 1)
    n_whole = rows.shape[1] // length
    pieces = rows[:, : n_whole * length].reshape(len(rows), n_whole, length).transpose(1, 0, 2)
    rest = rows[:, n_whole * length :]
    return np.asarray((pieces @ pieces.transpose(0, 2, 1)).sum(axis=0, dtype=float) + rest @ rest.T)
