"""What `lesions` returns."""

from collections.abc import Callable, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.lesions.analysis import Analysis
from napari_segscope.segment.brain.lesions.locations import LOCATIONS, locations_of
from napari_segscope.segment.brain.result import with_known_millilitres


class Lesions(Result):
    """Numbered `labels`, their `table` of volumes and locations, and the `probability`."""

    kind = Kind.OBJECTS
    extras = MappingProxyType({"probability": "Lesion probability"})

    def __init__(
        self,
        analysis: Analysis,
        labels: Array,
        report: dict[str, Any],
        prepare: Callable[[], PreparedImage],
    ) -> None:
        self._analysis = analysis
        self._box = analysis.scan.box
        self._labels = labels
        self._prepare = prepare
        self.report = report

    @property
    def labels(self) -> Array:
        """The lesions, each with its number, in the image's spatial shape."""
        return self._labels

    @cached_property
    def picture(self) -> PreparedImage:
        """The image, as the table measures it."""
        return self._prepare()

    @cached_property
    def probability(self) -> Array:
        """Each voxel's chance of being lesion, as float32 on the scan's grid."""
        return self._box.restore(self._analysis.probability)

    @property
    def outcome(self) -> str:
        """The count, the load and the counts by location."""
        return self.outcome_of(self.labels)

    def outcome_of(self, labels: ArrayLike) -> str:
        """The `outcome` for other labels of the same image, such as these once corrected."""
        locations = self._locations(labels).tolist()
        if not locations:
            return "Found no lesions."
        load = millilitres(np.count_nonzero(labels) * self._box.voxel_mm3)
        counts = [f"{locations.count(name)} {name}" for name in LOCATIONS if name in locations]
        noun = "lesion" if len(locations) == 1 else "lesions"
        return f"Found {len(locations)} {noun}, {load:,.2f} mL in all: {', '.join(counts)}."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """A row a lesion, with its `location`, `volume_ml` and brightness."""
        table = region_table(self.picture, labels)
        table.insert(1, "location", self._locations(labels).reindex(table["label"]).to_numpy())
        return with_known_millilitres(table, self.picture, self.like)

    def lesion_at(self, index: Sequence[int], labels: ArrayLike | None = None) -> tuple[Array, ...]:
        """The voxels of the lesion that a click means, even one too faint to have been found.

        Parameters
        ----------
        index
            The clicked voxel, on the scan's grid.
        labels
            The lesions as they are now; by default this result's. A click on one of them gives
            that one, and any other click gives only voxels that they leave free.

        Returns
        -------
        tuple of arrays
            Indices along each axis, as `np.nonzero` gives. They are empty outside the brain.
        """
        labels = self._checked(self.labels if labels is None else labels)
        clicked = np.rint(index).astype(int)
        if clicked.shape != (3,) or (clicked < 0).any() or (clicked >= labels.shape).any():
            raise SegscopeError(f"{tuple(index)} is no voxel of a scan of shape {labels.shape}.")
        if labels[*clicked]:
            return np.nonzero(labels == labels[*clicked])
        voxel = self._box.from_scan(clicked[:, None])[:, 0]
        is_in_box = (voxel >= 0).all() and (voxel < self._box.shape).all()
        if not (is_in_box and self._analysis.scan.inside[*voxel]):
            return tuple(np.empty((3, 0), np.intp))
        voxels = self._box.to_scan(self._analysis.clicked(voxel))
        return tuple(voxels[:, labels[*voxels] == 0])

    def _locations(self, labels: ArrayLike) -> "pd.Series[str]":
        """Each lesion's location, by label."""
        labels = self._checked(labels)
        voxels = np.array(np.unravel_index(np.flatnonzero(labels != 0), labels.shape))
        ids, rows = np.unique(labels[*voxels], return_inverse=True)
        names = locations_of(self._analysis.zones, self._box.from_scan(voxels), rows, len(ids))
        return pd.Series(names, ids.astype(np.int64))

    def _checked(self, labels: ArrayLike) -> Array:
        labels = np.asarray(labels)
        require_shape("labels", labels.shape, self._box.scan_shape)
        return labels
