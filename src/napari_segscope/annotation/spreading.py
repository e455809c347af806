"""Spreading scribbles over the superpixel graph, so that position counts as well as colour.

Colour differences are measured in units of the median difference between neighbouring superpixels,
so that they scale with the noise.

The constants were chosen by hand.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.special import softmax

from napari_segscope.annotation.doubts import doubt
from napari_segscope.annotation.mosaic import Mosaic
from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.binding import labels_on
from napari_segscope.geometry.scan import Scan

# The unit is at least this distance in Lab, for images without noise.
_MIN_UNIT = 0.5
# A step between two superpixels of the same colour has this length.
_FLAT_STEP = 0.2
# A colour difference is raised to this power. Above 1, a path across one sharp edge is longer than
# a path up a slow ramp.
_EDGE_POWER = 1.5
# This is added to a superpixel's colour distance from a class, so that tiny distances are alike.
_COLOUR_TOLERANCE = 0.5
# A membership is proportional to the cost to the power of minus this.
_SHARPNESS = 3.0
# The memberships are averaged with those of the neighbours this many times.
_SMOOTHING_PASSES = 3
# A superpixel has this weight in its own average, which lets a small region with sharp edges keep
# its class.
_OWN_WEIGHT = 1.0


class Spread:
    """The labels that scribbles spread to. Images are made from the superpixels when asked for."""

    def __init__(
        self, regions: Array, shares: Array, ids: Array, strokes: Array, stroke_classes: Array
    ) -> None:
        self._regions = regions
        self._region_memberships = shares
        self._ids = ids
        self._strokes = strokes
        self._stroke_classes = stroke_classes
        self.classes = tuple(ids.tolist())
        """The label that each row of `memberships` stands for."""

    @cached_property
    def labels(self) -> Array:
        """Return the painted ids, in the image's spatial shape; 0 outside the mask."""
        is_in_mask = self._region_memberships.any(axis=0)
        table = self._ids[self._region_memberships.argmax(axis=0)] * is_in_mask
        return self._image(table, self._ids[self._stroke_classes])

    @cached_property
    def memberships(self) -> Array:
        """Return the (K, *shape) float32 memberships, which sum to 1 inside the mask."""
        rows = enumerate(self._region_memberships)
        return np.stack([self._image(row, self._stroke_classes == k) for k, row in rows])

    @cached_property
    def doubt(self) -> Array:
        """Return the `doubt` of each pixel, without building the large array of memberships."""
        return self._image(doubt(self._region_memberships), 0)

    def _image(self, by_region: Array, on_strokes: ArrayLike) -> Array:
        """Return an image of each superpixel's value, with `on_strokes` at the painted pixels."""
        image: Array = by_region[self._regions]
        image.flat[self._strokes] = on_strokes
        return image


def spread(mosaic: Mosaic, scribbles: ArrayLike, background: int | None = None) -> Spread:
    """Give every pixel one of the painted ids.

    A superpixel goes to the class that reaches it across the least change in colour. That distance
    is weighed by how unlike the class's own colours the superpixel is, so a class also claims
    things that look like nothing else that was painted. Painted pixels stay as they are.

    Parameters
    ----------
    mosaic
        The image's superpixels.
    scribbles
        Painted examples of every class, 0 elsewhere.
    background
        The painted id that comes out as 0.

    Returns
    -------
    Spread
        The `labels`, with their `memberships` and `doubt`.

    Examples
    --------
    >>> image = np.zeros((40, 80))
    >>> image[10:30, 10:30] = image[10:30, 50:70] = 1
    >>> scribbles = np.zeros(image.shape, int)
    >>> scribbles[20, 20], scribbles[20, 60], scribbles[2, 40] = 5, 7, 1
    >>> spread(Mosaic(image), scribbles, background=1).labels[12, [0, 12, 52]].tolist()
    [0, 5, 7]
    """
    if isinstance(scribbles, Scan) and mosaic.like:
        scribbles = labels_on(scribbles, mosaic.like)
    scribbles = rounded_if_ids(np.asarray(scribbles))
    require_shape("scribbles", scribbles.shape, mosaic.labels.shape)
    strokes = np.flatnonzero(scribbles != 0)
    strokes = strokes[mosaic.labels.flat[strokes] > 0]
    ids, classes = np.unique(scribbles.flat[strokes], return_inverse=True)
    if not len(ids):
        raise SegscopeError("Nothing is painted inside the mask; draw a stroke for each class.")
    if not (np.isfinite(ids) & (ids > 0) & (ids == np.floor(ids))).all():
        raise SegscopeError("The scribbles must be whole numbers, 0 where nothing is painted.")
    votes = np.zeros((len(ids), mosaic.count + 1), np.float32)
    np.add.at(votes, (classes, mosaic.labels.flat[strokes]), 1)
    ids = np.where(ids == background, 0, ids).astype(np.min_scalar_type(int(ids[-1])))
    return Spread(mosaic.labels, _region_memberships(mosaic, votes), ids, strokes, classes)


def _region_memberships(mosaic: Mosaic, votes: Array) -> Array:
    """Return (K, superpixels + 1) memberships, from each class's painted pixels in each."""
    colours = mosaic.sums[:, 1:] / np.maximum(mosaic.sums[:, :1], 1)
    low, high = mosaic.graph.pairs.T
    contrast = np.linalg.norm(colours[low] - colours[high], axis=1)
    unit = max(float(np.median(contrast)) if len(contrast) else 0, _MIN_UNIT)
    edges = np.r_[low, high], np.r_[high, low]
    shape = (len(colours),) * 2
    steps = np.tile((contrast / unit) ** _EDGE_POWER + _FLAT_STEP, 2)
    graph = csr_array((steps, edges), shape)
    costs = np.empty(votes.shape, np.float32)
    for index, seeds in enumerate(map(np.flatnonzero, votes)):
        progress.report("Spreading the scribbles", index / len(votes))
        path_length = np.minimum(dijkstra(graph, indices=seeds, min_only=True), steps.sum() + 1)
        colour_distance = KDTree(colours[seeds]).query(colours)[0] / unit
        costs[index] = np.log((path_length + 1) * (colour_distance + _COLOUR_TOLERANCE))
    shares = softmax(-_SHARPNESS * costs, axis=0)
    painted = votes.any(axis=0)
    fixed = votes[:, painted] / votes[:, painted].sum(axis=0)
    shares[:, painted] = fixed
    neighbour_weights = csr_array((np.tile(mosaic.graph.lengths, 2) / steps, edges), shape)
    for _ in range(_SMOOTHING_PASSES):
        shares = (neighbour_weights @ shares.T).T + _OWN_WEIGHT * shares
        shares /= shares.sum(axis=0)
        shares[:, painted] = fixed
    # Superpixel 0 stands for the pixels outside the mask.
    shares[:, 0] = 0
    return np.asarray(shares, np.float32)
