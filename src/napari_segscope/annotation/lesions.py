"""Adding a lesion to a FLAIR scan by a click, and listing the lesions that need a second look.

The constants were chosen by hand.
"""

from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock

import numpy as np
import pandas as pd
from scipy import ndimage

from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.view import View
from napari_segscope.segment.brain.lesions.method import Lesions

# A lesion is doubted unless one of its voxels has this probability.
_SURE_PROBABILITY = 0.9
# An unlabelled spot is doubted where its voxels have this probability.
_FAINT_PROBABILITY = 0.25
# Voxels touch by a face, an edge or a corner.
_ALL_NEIGHBOURS = np.ones((3, 3, 3))


class LesionSource:
    """The lesion model of the scan behind a layer of lesions. Its methods may be slow.

    Parameters
    ----------
    labels
        The layer's own array, which follows the corrections.
    view
        The mapping from the scan's grid to the layer's array.
    find
        A function that runs `lesions` on the scan. It is called when the model is first needed.
    """

    def __init__(self, labels: Array, view: View, find: Callable[[], Lesions]) -> None:
        self.labels = labels
        self._view = view
        self._find = cache(find)
        self._lock = Lock()

    @property
    def result(self) -> Lesions:
        """Return the method's result for the scan, before any correction."""
        # A click, the table and the search for doubts may each be the first to ask.
        with self._lock:
            return self._find()

    def object_at(self, pixel: tuple[int, ...], plane: tuple[int, ...]) -> Indices:
        """Return the voxels of the lesion under a click, in 3D whatever the plane on screen."""
        if self.labels[pixel]:
            raise SegscopeError(
                "This is a lesion already. Click on one that was missed, or draw a loop around "
                "this one to outline it anew."
            )
        result = self.result
        lesion = np.zeros(result.labels.shape, np.uint8)
        index = np.rint(self._view.index_in_file(pixel)).astype(int)
        if (index >= 0).all() and (index < lesion.shape).all():
            lesion[result.lesion_at(index.tolist(), self._view.to_file(self.labels))] = 1
        voxels = np.nonzero((self._view.show(lesion) > 0) & (self.labels == 0))
        if not len(voxels[0]):
            raise SegscopeError("No lesion can be seen here. To add one, draw a loop.")
        return voxels

    def parts_at(self, pixels: Sequence[tuple[int, ...]]) -> list[Indices]:
        """Return only the clicked voxels, as the model sees no border between confluent lesions."""
        return [tuple(np.array([pixel]).T) for pixel in pixels]

    def doubts(self, labels: Array) -> pd.DataFrame:
        """Return the uncertain lesions and the spots that were nearly labelled, likeliest first."""
        found = self._view.show(self.result.labels)
        probability = self._view.show(self.result.probability)
        return lesion_doubts(labels, found, probability)


def touched_lesion(labels: Array, voxels: Indices) -> int:
    """Return the label of the lesion that some voxels touch most, or 0 if they touch none."""
    offsets = np.argwhere(_ALL_NEIGHBOURS) - 1
    around = np.transpose(voxels)[:, None] + offsets
    around = around.reshape(-1, 3).clip(0, np.array(labels.shape) - 1)
    touched = labels[*around.T]
    ids, counts = np.unique(touched[touched != 0], return_counts=True)
    return int(ids[counts.argmax()]) if len(ids) else 0


def lesion_doubts(labels: Array, found: Array, probability: Array) -> pd.DataFrame:
    """Return a row for each doubtful place, with its `mistake`, `doubt` and position.

    `found` holds the labels before any correction. Lesions that a person has added or deleted are
    not listed. The likeliest mistake comes first.
    """
    rows = []
    for peak, place in _peaks(np.where(found > 0, labels, 0), probability):
        if peak < _SURE_PROBABILITY:
            rows.append(["false lesion", 1 - peak, *place])
    spots, _ = ndimage.label(probability > _FAINT_PROBABILITY, _ALL_NEIGHBOURS)
    spots[np.isin(spots, spots[(labels > 0) | (found > 0)])] = 0
    for peak, place in _peaks(spots, probability):
        rows.append(["missed lesion", peak, *place])
    positions = [f"position_{axis}" for axis in range(labels.ndim)]
    table = pd.DataFrame(rows, columns=["mistake", "doubt", *positions])
    return table.sort_values("doubt", ascending=False, kind="stable", ignore_index=True)


def _peaks(regions: Array, probability: Array) -> list[tuple[float, Array]]:
    """Return the highest probability in each region, and where it is."""
    voxels = np.nonzero(regions)
    values = pd.Series(probability[voxels])
    places = np.transpose(voxels)
    return [(float(values[at]), places[at]) for at in values.groupby(regions[voxels]).idxmax()]
