"""Finds white-matter lesions in a FLAIR as it comes from the scanner, and measures them."""

import math
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any

import numpy as np
import pandas as pd
from annotated_types import Ge, Le
from numpy.typing import ArrayLike

from napari_segscope.core.declare import add_notes, declared
from napari_segscope.core.errors import SegscopeError, require_memory, require_shape
from napari_segscope.core.grid import Grid
from napari_segscope.core.kinds import Kind
from napari_segscope.core.label_ids import rounded_if_ids
from napari_segscope.core.label_table import millilitres
from napari_segscope.core.parameters import (
    Affine,
    Array,
    Basic,
    ChannelAxis,
    Image,
    Mask,
    Pixels,
    SpacingInMm,
)
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.geometry.scan import Scan, as_scan
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.head import first_volume
from napari_segscope.segment.brain.lesions.analysis import Analysis, analysis_of
from napari_segscope.segment.brain.lesions.clicking import outline_at
from napari_segscope.segment.brain.lesions.locations import LOCATIONS
from napari_segscope.segment.brain.lesions.model import DEFAULT_SENSITIVITY
from napari_segscope.segment.brain.locating import require_head
from napari_segscope.segment.brain.tissue import with_known_millilitres

# Even severe disease seldom takes more than this share of the brain. Chosen by hand.
_MAX_SHARE_OF_BRAIN = 0.12
_HEAVY_LOAD_NOTE = (
    "That is more than white-matter lesions usually take; check for a tumour, oedema or an "
    "artefact, and lower the sensitivity if normal tissue is marked."
)


# About this much memory is needed for each voxel of the scan.
_BYTES_PER_VOXEL = 32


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
        self._labels = self._box.restore(analysis.probabilities.lesions(sensitivity))
        self.report = deepcopy(analysis.report)
        if self._load_ml(self._labels) > _MAX_SHARE_OF_BRAIN * self.report["brain_ml"]:
            add_notes(self, [_HEAVY_LOAD_NOTE])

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
        return self._box.restore(self._analysis.probabilities.probability())

    @property
    def outcome(self) -> str:
        """The count, the load and the counts by location."""
        return self.outcome_of(self.labels)

    def outcome_of(self, labels: ArrayLike) -> str:
        """Return the `outcome` for other labels of the same image, such as corrected ones."""
        locations = self._locations(labels).tolist()
        if not locations:
            return "Found no lesions."
        load = self._load_ml(labels)
        counts = [f"{locations.count(name)} {name}" for name in LOCATIONS if name in locations]
        noun = "lesion" if len(locations) == 1 else "lesions"
        return f"Found {len(locations)} {noun}, {load:,.2f} mL in all: {', '.join(counts)}."

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """Return a row for each lesion, with its `location`, `volume_ml` and brightness."""
        labels = self._checked(labels)
        table = region_table(self.prepared, labels)
        table.insert(1, "location", self._locations(labels).reindex(table["label"]).to_numpy())
        return with_known_millilitres(table, self.prepared, self.like)

    def lesion_at(self, index: Sequence[int], labels: ArrayLike | None = None) -> tuple[Array, ...]:
        """Return the voxels of the lesion at a click, even one too faint to have been found.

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
        """Return each lesion's location, by label."""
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


@declared
def lesions(
    image: Image,
    *,
    t1: Annotated[ArrayLike | None, Pixels("image", placed=True)] = None,
    sensitivity: Annotated[float, Ge(0), Le(1), Basic()] = DEFAULT_SENSITIVITY,
    mask: Mask = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    affine: Affine = None,
) -> Lesions:
    """Find and number the white-matter lesions in a FLAIR of a head, raw or stripped.

    The largest is number 1, and each is periventricular, juxtacortical, deep or infratentorial. The
    FLAIR is the first channel, and must know its orientation.

    Parameters
    ----------
    t1
        A T1 of the same session, on any grid. Its cortex and ventricles then give the locations.
        It does not change the lesions themselves.
    sensitivity
        Higher finds fainter lesions and draws them wider, with more false alarms.
    mask
        The brain. Without one, it is found.

    References
    ----------
    Van Leemput, Maes, Vandermeulen, Colchester and Suetens, "Automated segmentation of multiple
    sclerosis lesions by model outlier detection", 2001, for lesions as what a fitted atlas does not
    explain. Here two logistic regressions judge the bright spots.

    Examples
    --------
    >>> from napari_segscope.samples import lesion_phantom
    >>> found = lesions(lesion_phantom(2).scan)
    >>> found.table["location"].mode().tolist()
    ['periventricular']
    """
    volume = first_volume(image, channel_axis)
    if volume is None or affine is None:
        require_head(image, mask, spacing, channel_axis, affine)  # This names what is missing.
    assert volume is not None
    require_memory(_BYTES_PER_VOXEL * math.prod(volume.shape))
    flair = Scan.placed(np.asarray(volume), np.array(affine), name="the FLAIR")
    spacing = flair.spacing if spacing is None else spacing
    Grid.of(flair.shape, spacing, None)  # This refuses a spacing that does not suit the scan.
    is_masked_in = None if mask is None else np.abs(rounded_if_ids(np.asarray(mask))) > 0
    analysis = analysis_of(flair, is_masked_in, _t1_scan(t1, flair))
    return Lesions(analysis, sensitivity, image, spacing, channel_axis)


def _t1_scan(t1: Any, flair: Scan) -> Scan | None:
    """Return the T1 as a scan. A T1 without an orientation must have the FLAIR's grid."""
    if t1 is None:
        return None
    scan = as_scan(t1, None)
    volume = first_volume(scan.data, scan.channel_axis)
    if volume is None:
        raise SegscopeError("The T1 must be one volume of a head; choose another, or none.")
    affine = scan.layout.get("affine")
    if affine is None:
        require_shape("T1", volume.shape, flair.shape)
        affine = flair.affine
    return Scan.placed(np.asarray(volume), affine, name="The T1")
