"""The result of finding objects: their labels, and a row of measures for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import Kind
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage, brightness
from napari_segscope.core.progress import checkpoint
from napari_segscope.core.result import Result
from napari_segscope.ndimage.blur import box_mean
from napari_segscope.ndimage.contingency import distinct_ids, renumber
from napari_segscope.ndimage.morphology import box_maximum
from napari_segscope.ndimage.region_sums import region_sums
from napari_segscope.ndimage.region_table import moments_table, region_moments
from napari_segscope.segment.objects.frames import frames_of

_BATCH = 2**15
_HALO, _SURROUND = 2, 12
"""In pixels from an object: where its blur ends, and how far its ground is measured."""


class Objects(Result):
    """The objects' `labels`, on a background of 0, with their `table` and the `report`."""

    kind = Kind.OBJECTS

    def __init__(self, picture: PreparedImage, labels: Array, report: dict[str, Any]) -> None:
        self.picture, self._labels, self.report = picture, labels, report

    @property
    def labels(self) -> Array:
        """The objects, each with its number, in the image's spatial shape."""
        return self._labels

    @property
    def outcome(self) -> str:
        """How many objects there are."""
        count = np.count_nonzero(distinct_ids(self.labels))
        return f"Found {count or 'no'} {'object' if count == 1 else 'objects'}."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """A row an object: size, position, mean, contrast and length.

        The position is the centroid, in pixel indices along the image's axes. The contrast is the
        object's mean brightness less that of the ground around it. The length is its extent along
        its long axis, in the units of the spacing.
        """
        picture = self.picture.covering(labels)
        ids, moments = region_moments(picture, labels)
        rows = renumber(
            np.ascontiguousarray(labels),
            np.r_[0, ids],
            np.arange(len(ids) + 1, dtype=np.min_scalar_type(len(ids))),
        )
        grounds = _grounds(picture, rows, len(ids), np.logical_or(rows, self.labels))
        table = moments_table(picture, moments)
        means = moments[:, 1 : 1 + picture.n_channels].T / moments[:, 0]
        table["contrast"] = (brightness(means, picture.colour) - grounds) * picture.span[0]

        in_space = [axis for axis in picture.grid.axes[1:] if axis is not None] or [0]
        centroids, scatter = position_moments(rows, moments[:, 0])
        steps = np.diag(picture.grid.steps)[in_space]
        table["length"] = _lengths(rows, centroids, scatter, steps)
        for axis, centroid in enumerate(centroids.T):
            table[f"position_{axis}"] = centroid
        table.insert(0, "label", ids)
        return table


def _grounds(picture: PreparedImage, labels: Array, count: int, covered: Array) -> Array:
    """The mean brightness near each object where nothing is or was `covered`; else NaN."""
    sums = np.zeros((2, count + 1))
    for frame in frames_of(picture):
        own = np.ascontiguousarray(frame.part_of(picture.grid.fold(labels)))
        near = frame.part_of(picture.grid.fold(covered)).astype(np.float32, order="C")
        bare = np.less(box_maximum(near, frame.steps, 2 * _HALO), frame.block.inside, out=near)
        for total, values in zip(sums, (bare * frame.block.grey, bare), strict=True):
            box_mean(values, frame.steps, 2 * _SURROUND)
            total += region_sums(own, count, values[None])[:, 1]
    return np.asarray(sums[0] / np.where(sums[1] > 1e-3, sums[1], np.nan))[1:]


def _pixels(labels: Array) -> Iterator[tuple[Array, Array]]:
    """The table row and the (axes, N) indices of the objects' pixels, a batch at a time."""
    flat = labels.reshape(-1)
    for start in range(0, flat.size, _BATCH):
        checkpoint()
        at = start + np.flatnonzero(flat[start : start + _BATCH])
        yield flat[at] - np.intp(1), np.array(np.unravel_index(at, labels.shape), np.float64)


def position_moments(labels: Array, counts: Array) -> tuple[Array, Array]:
    """Each object's centroid and covariance, in pixel indices."""
    axes = range(labels.ndim)
    sums = np.zeros((labels.ndim, len(counts)))
    products = np.zeros((labels.ndim, *sums.shape))
    for rows, indices in _pixels(labels):
        for a in axes:
            np.add.at(sums[a], rows, indices[a])
            for b in axes:
                np.add.at(products[a, b], rows, indices[a] * indices[b])
    centroids = sums / counts
    return centroids.T, (products / counts - centroids * centroids[:, None]).T


def _lengths(labels: Array, centroids: Array, scatter: Array, steps: Array) -> Array:
    """Each object's extent along its principal axis. `steps` takes indices into space."""
    directions = np.linalg.eigh(steps @ scatter @ steps.T)[1][..., -1] @ steps
    ahead, behind = np.zeros((2, len(centroids)))
    for rows, indices in _pixels(labels):
        along = np.einsum("na,na->n", indices.T - centroids[rows], directions[rows])
        np.maximum.at(ahead, rows, along)
        np.minimum.at(behind, rows, along)
    return np.asarray(ahead - behind + np.linalg.norm(directions, axis=1))
