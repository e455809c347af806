"""What `lesions` returns."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.declare import add_notes
from napari_segscope.core.errors import SegscopeError, require_shape
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import Array
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.lesions.analysis import Analysis
from napari_segscope.segment.brain.lesions.clicking import outline_at
from napari_segscope.segment.brain.lesions.locations import LOCATIONS
from napari_segscope.segment.brain.result import with_known_millilitres

# Even severe disease seldom takes more than this share of the brain.
_LARGEST_SHARE = 0.12
_TOO_MUCH = (
    "That is more than white-matter lesions usually take; check for a tumour, oedema or an "
    "artefact, and lower the sensitivity if normal tissue is marked."
)


class Lesions(Result):
    """Numbered `labels`, their `table` of volumes and locations, and the `probability`."""

    kind = Kind.OBJECTS
    extras = MappingProxyType({"probability": "Lesion probability"})

    def __init__(
        self,
        analysis: Analysis,
        sensitivity: float,
        image: ArrayLike,
        spacing: tuple[float, ...],
        channel_axis: int | str | None,
    ) -> None:
        self._analysis = analysis
        self._box = analysis.flair.box
        self._image = image
        self._spacing = spacing
        self._channel_axis = channel_axis
        self._labels = self._box.restore(analysis.chances.lesions(sensitivity))
        self.report = deepcopy(analysis.report)
        if self._load_ml(self._labels) > _LARGEST_SHARE * self.report["brain_ml"]:
            add_notes(self, [_TOO_MUCH])

    @property
    def labels(self) -> Array:
        """The lesions, each with its number, in the image's spatial shape."""
        return self._labels

    @cached_property
    def prepared(self) -> PreparedImage:
        """The image, as the table measures it."""
        brain = self._box.restore(self._analysis.flair.inside)
        return PreparedImage(self._image, brain, self._spacing, self._channel_axis)

    @cached_property
    def probability(self) -> Array:
        """Each voxel's chance of being lesion, as float32 on the scan's grid."""
        return self._box.restore(self._analysis.chances.probability())

    @property
    def outcome(self) -> str:
        """The count, the load and the counts by location."""
        return self.outcome_of(self.labels)

    def outcome_of(self, labels: ArrayLike) -> str:
        """The `outcome` for other labels of the same image, such as these once corrected."""
        locations = self._locations(labels).tolist()
        if not locations:
            return "Found no lesions."
        load = self._load_ml(labels)
        counts = [f"{locations.count(name)} {name}" for name in LOCATIONS if name in locations]
        noun = "lesion" if len(locations) == 1 else "lesions"
        return f"Found {len(locations)} {noun}, {load:,.2f} mL in all: {', '.join(counts)}."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """A row a lesion, with its `location`, `volume_ml` and brightness."""
        labels = self._checked(labels)
        table = region_table(self.prepared, labels)
        table.insert(1, "location", self._locations(labels).reindex(table["label"]).to_numpy())
        return with_known_millilitres(table, self.prepared, self.like)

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
            Indices along each axis, as `np.nonzero` gives. They are empty where nothing bright
            stands out, as in normal tissue, in CSF and outside the brain.
        """
        labels = self._checked(self.labels if labels is None else labels)
        clicked = np.rint(index).astype(int)
        if clicked.shape != (3,) or (clicked < 0).any() or (clicked >= labels.shape).any():
            raise SegscopeError(f"{tuple(index)} is no voxel of a scan of shape {labels.shape}.")
        if labels[*clicked]:
            return np.nonzero(labels == labels[*clicked])
        voxel = self._box.from_scan(clicked[:, None])[:, 0]
        is_in_box = (voxel >= 0).all() and (voxel < self._box.shape).all()
        if not (is_in_box and self._analysis.flair.inside[*voxel]):
            return tuple(np.empty((3, 0), np.intp))
        if self.labels[*clicked]:
            return np.nonzero((self.labels == self.labels[*clicked]) & (labels == 0))
        outline = outline_at(self._analysis.flair, voxel, self._box.crop(labels))
        return tuple(self._box.to_scan(outline))

    def _locations(self, labels: ArrayLike) -> "pd.Series[Any]":
        """Each lesion's location, by label."""
        labels = self._checked(labels)
        voxels = np.array(np.unravel_index(np.flatnonzero(labels != 0), labels.shape))
        ids, rows = np.unique(labels[*voxels], return_inverse=True)
        names = self._analysis.zones.locations(self._box.from_scan(voxels), rows)
        return pd.Series(names, ids.astype(np.int64))

    def _load_ml(self, labels: ArrayLike) -> float:
        return float(millilitres(np.count_nonzero(labels) * np.prod(self._spacing)))

    def _checked(self, labels: ArrayLike) -> Array:
        labels = np.asarray(labels)
        require_shape("labels", labels.shape, self._box.scan_shape)
        # NIfTI files often hold labels as floats.
        return np.rint(labels).astype(np.int64) if labels.dtype.kind == "f" else labels
