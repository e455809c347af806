"""What a click adds to a FLAIR's lesions, and which of them deserve a second look."""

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
_ALL_NEIGHBOURS = np.ones((3, 3, 3))


class LesionSource:
    """The model of the scan behind a layer of lesions. Its methods may be slow.

    Parameters
    ----------
    labels
        The layer's own array, which follows the corrections.
    view
        From the scan's grid to that array.
    find
        Runs `lesions` on the scan. It is called when the model is first needed.
    """

    def __init__(self, labels: Array, view: View, find: Callable[[], Lesions]) -> None:
        self.labels = labels
        self._view = view
        self._find = cache(find)
        self._lock = Lock()

    @property
    def result(self) -> Lesions:
        """What the method finds in the scan, before any correction."""
        # A click, the table and the search for doubts may each be the first to ask.
        with self._lock:
            return self._find()

    def object_at(self, pixel: tuple[int, ...], plane: tuple[int, ...]) -> Indices:
        """The voxels of the lesion under a click, in 3D whatever the plane on screen."""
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
        """The clicks themselves: confluent lesions have no border that the model could see."""
        return [tuple(np.array([pixel]).T) for pixel in pixels]

    def doubts(self, labels: Array) -> pd.DataFrame:
        """The lesions that the model is unsure of and the spots that it nearly took, in order."""
        found = self._view.show(self.result.labels)
        probability = self._view.show(self.result.probability)
        return lesion_doubts(labels, found, probability)


def touched_lesion(labels: Array, voxels: Indices) -> int:
    """The lesion that some voxels border on most, or 0. What touches a lesion is part of it."""
    offsets = np.argwhere(_ALL_NEIGHBOURS) - 1
    around = np.transpose(voxels)[:, None] + offsets
    around = around.reshape(-1, 3).clip(0, np.array(labels.shape) - 1)
    touched = labels[*around.T]
    ids, counts = np.unique(touched[touched != 0], return_counts=True)
    return int(ids[counts.argmax()]) if len(ids) else 0


def lesion_doubts(labels: Array, found: Array, probability: Array) -> pd.DataFrame:
    """A row a doubtful place, with its `mistake`, `doubt` and position; the likeliest first.

    `found` are the labels before any correction. What a person has added or deleted is settled.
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
    """The highest probability in each region, and where it is."""
    voxels = np.nonzero(regions)
    values = pd.Series(probability[voxels])
    places = np.transpose(voxels)
    return [(float(values[at]), places[at]) for at in values.groupby(regions[voxels]).idxmax()]
