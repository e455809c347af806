"""The result of finding objects: their labels, and a row of measures for each."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from napari_segscope.core.parameters import Array
from napari_segscope.core.picture import Picture, brightness
from napari_segscope.core.regions import moments_table, original_moments
from napari_segscope.core.result import Result


class Objects(Result):
    """Numbered objects on a ground of 0."""

    def __init__(
        self, picture: Picture, parts: list[Array], grounds: Array, report: dict[str, Any]
    ) -> None:
        """Take the labels of each block, and the ground's scaled brightness under each object."""
        self.picture, self.report, self._grounds = picture, report, grounds
        self._labels = picture.restore(parts)

    @property
    def labels(self) -> Array:
        """The objects, numbered from 1, in the image's spatial shape."""
        return self._labels

    @property
    def summary(self) -> str:
        """How many objects there are."""
        count = len(self._grounds)
        return f"Found {count or 'no'} {'object' if count == 1 else 'objects'}."

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row an object: size, position, mean, contrast and length.

        The position is the centroid, in pixel indices along the image's axes. The contrast is the
        object's mean brightness less the ground's beneath it. The length is its extent along its
        long axis, in the units of the spacing.
        """
        picture, count = self.picture, len(self._grounds)
        frames = picture.grid.fold(self.labels)
        moments = np.sum(
            picture.map_blocks(
                lambda b: original_moments(picture, b, frames[b.frame][b.box], count + 1)
            ),
            axis=0,
        )[1:]
        table = moments_table(picture, moments)
        means = moments[:, 1 : 1 + picture.n_channels].T / moments[:, 0]
        table["contrast"] = (brightness(means, picture.colour) - self._grounds) * picture.span[0]

        where = np.nonzero(self.labels)
        rows, indices = self.labels[where] - 1, np.array(where, np.float64)
        centroids = np.array([np.bincount(rows, each, count) for each in indices]) / moments[:, 0]
        steps = np.array(picture.grid.steps)
        offsets = (indices - centroids[:, rows]) * steps[:, None]
        in_space = [axis for axis in picture.grid.axes[1:] if axis is not None] or [0]
        table["length"] = _lengths(rows, offsets[in_space], steps[in_space], count)
        for axis, centroid in enumerate(centroids):
            table[f"position_{axis}"] = centroid
        table.insert(0, "label", np.arange(1, count + 1))
        return table


def _lengths(rows: Array, offsets: Array, steps: Array, count: int) -> Array:
    """Each object's extent along its principal axis, from its pixels' (axes, N) offsets."""
    scatter = np.array([[np.bincount(rows, a * b, count) for a in offsets] for b in offsets])
    long_axes = np.linalg.eigh(scatter.T)[1][..., -1]
    along = np.einsum("an,na->n", offsets, long_axes[rows])
    ahead, behind = np.zeros((2, count))
    np.maximum.at(ahead, rows, along)
    np.minimum.at(behind, rows, along)
    return np.asarray(ahead - behind + np.linalg.norm(long_axes * steps, axis=1))
