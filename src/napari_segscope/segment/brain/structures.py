"""The brain's outline and its structures, from a raw head scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import millilitres, with_names
from napari_segscope.core.parameters import Affine, Array, ChannelAxis, Image, Mask, SpacingInMm
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.anatomy import (
    COARSE_STRUCTURES,
    STRUCTURES,
    UNPARTED,
    structure_classes,
)
from napari_segscope.segment.brain.known_lesions import KnownLesions, LesionLabels
from napari_segscope.segment.brain.locating import require_head
from napari_segscope.segment.brain.result import with_known_millilitres
from napari_segscope.segment.brain.structure_labelling import label_structures


class HeadLabels(Result):
    """Named `labels` of a head, with a `table` of their volumes in millilitres."""

    def __init__(
        self,
        prepared: PreparedImage,
        labels: Array,
        kind: Kind,
        classes: Mapping[int, LabelClass],
        report: dict[str, Any],
    ) -> None:
        self.prepared = prepared
        self.kind = kind
        self.report = report
        self._labels = labels
        self._classes = dict(classes)

    @property
    def labels(self) -> Array:
        """The labels, in the image's spatial shape; 0 outside the brain."""
        return self._labels

    def labels_in(self, region: Box) -> Array:
        """The labels of one box of the image."""
        return self._labels[region]

    @property
    def named_classes(self) -> dict[int, LabelClass]:
        """Each label's name and colour."""
        return dict(self._classes)

    @property
    def outcome(self) -> str:
        """The size of the brain that was found."""
        volume = millilitres(self.prepared.count * self.prepared.grid.pixel_size)
        return f"Found {volume:,.0f} mL inside the skull. {self.report.get('basis', '')}".strip()

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """A row for each label in use."""
        table = with_names(region_table(self.prepared, labels), self._classes)
        return with_known_millilitres(table, self.prepared, self.like)


@declared
def brain_mask(
    image: Image,
    *,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    affine: Affine = None,
) -> HeadLabels:
    """Find the brain in a head scan of any contrast.

    The mask is 1 inside the skull: the cerebrum, the cerebellum, the brainstem and their CSF. An
    atlas is fitted to the first channel, so the scan must know its orientation.

    Examples
    --------
    >>> from napari_segscope.samples import head_phantom
    >>> brain_mask(head_phantom(3).scan).table["name"].tolist()
    ['Brain']
    """
    found, head = require_head(image, None, spacing, channel_axis, affine)
    prepared = PreparedImage(image, found.mask, found.spacing, channel_axis)
    labels = prepared.restore([block.inside.astype(np.uint8) for block in prepared.blocks])
    classes = {1: LabelClass("Brain", (230, 159, 0))}
    return HeadLabels(prepared, labels, Kind.MASK, classes, head.findings())


@declared
def structures(
    image: Image,
    *,
    mask: Mask = None,
    lesions: LesionLabels = None,
    spacing: SpacingInMm = None,
    channel_axis: ChannelAxis = "auto",
    affine: Affine = None,
) -> HeadLabels:
    """Label the brain's structures in a head scan, with FreeSurfer's ids and names.

    Left and right are the patient's, as the header gives them. An atlas is fitted to the first
    channel, and each voxel gets the structure that is likeliest for its place and its brightness.
    CSF, cortex and white matter meet where `tissue` has their borders.
    Where grey and white matter look alike, as on most FLAIRs, only the CSF and the ventricles are
    told apart, and all brain tissue is 90.

    Parameters
    ----------
    mask
        The brain. Without one, it is found.

    References
    ----------
    Puonti, Iglesias and Van Leemput, "Fast and sequence-adaptive whole-brain segmentation using
    parametric Bayesian modeling", 2016.

    Examples
    --------
    >>> from napari_segscope.samples import head_phantom
    >>> structures(head_phantom(3).scan).table.set_index("label")["name"][17]
    'Left-Hippocampus'
    """
    found, head = require_head(image, mask, spacing, channel_axis, affine)
    head.verdict.require_anatomy()
    prepared = PreparedImage(image, found.mask, found.spacing, channel_axis)
    known = KnownLesions.of(prepared, lesions)
    is_coarse = not head.verdict.parts_grey_from_white
    named = COARSE_STRUCTURES if is_coarse else STRUCTURES
    labels = prepared.restore([label_structures(prepared, head, np.array(affine), named, known)])

    lesion_points = known.in_world(np.array(affine)) if known else None
    report = head.findings(lesion_points, counts_white=not is_coarse)
    sentences = [UNPARTED] if is_coarse else []
    if known:
        report |= known.report
        sentences.append(known.sentence("brain tissue" if is_coarse else "white matter"))
    if sentences:
        report["basis"] = " ".join(sentences)
    return HeadLabels(prepared, labels, Kind.CLASSES, structure_classes(named), report)
