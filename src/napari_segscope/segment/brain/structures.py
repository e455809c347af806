"""The brain's outline and its structures, from a raw head scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import millilitres, with_names
from napari_segscope.core.parameters import Affine, Array, ChannelAxis, Image, Mask, SpacingInMm
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.anatomy import (
    COARSE_STRUCTURES,
    STRUCTURES,
    UNPARTED,
    Matter,
    Structure,
    structure_classes,
)
from napari_segscope.segment.brain.atlas import CENTRE, head_atlas
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.known_lesions import KnownLesions, LesionLabels
from napari_segscope.segment.brain.locating import require_head
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.result import with_known_millilitres
from napari_segscope.segment.brain.sampling import Survey
from napari_segscope.segment.brain.voxels import POINT_CHUNK

_MATTERS = [each.matter for each in STRUCTURES]
_WHITE_MAPS = np.flatnonzero(np.array(_MATTERS) >= Matter.BRAINSTEM)
_CEREBRAL_WHITE_PRIOR = 0.01
"""Added to its chance under a lesion, so that one where the atlas has no white matter joins it."""
_IS_CEREBRAL_WHITE = np.array([each.name == "Cerebral-White-Matter" for each in STRUCTURES])


class HeadLabels(Result):
    """Named `labels` of a head, with a `table` of their volumes in millilitres."""

    def __init__(
        self,
        picture: PreparedImage,
        labels: Array,
        kind: Kind,
        classes: Mapping[int, LabelClass],
        report: dict[str, Any],
    ) -> None:
        self.picture = picture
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
        volume = millilitres(self.picture.count * self.picture.grid.pixel_size)
        return f"Found {volume:,.0f} mL inside the skull. {self.report.get('basis', '')}".strip()

    def table_of(self, labels: ArrayLike) -> pd.DataFrame:
        """A row for each label in use."""
        table = with_names(region_table(self.picture, labels), self._classes)
        return with_known_millilitres(table, self.picture, self.like)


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
    picture = PreparedImage(image, found.mask, found.spacing, channel_axis)
    labels = picture.restore([block.inside.astype(np.uint8) for block in picture.blocks])
    classes = {1: LabelClass("Brain", (230, 159, 0))}
    return HeadLabels(picture, labels, Kind.MASK, classes, head.findings())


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
    picture = PreparedImage(image, found.mask, found.spacing, channel_axis)
    known = KnownLesions.of(picture, lesions)
    is_coarse = not head.verdict.parts_grey_from_white
    named = COARSE_STRUCTURES if is_coarse else STRUCTURES
    labels = picture.restore([_structures_in(picture, head, np.array(affine), named, known)])

    report = head.findings(known and known.in_world(affine), counts_white=not is_coarse)
    sentences = [UNPARTED] if is_coarse else []
    if known:
        report |= known.report
        sentences.append(known.sentence("brain tissue" if is_coarse else "white matter"))
    if sentences:
        report["basis"] = " ".join(sentences)
    return HeadLabels(picture, labels, Kind.CLASSES, structure_classes(named), report)


def _structures_in(
    picture: PreparedImage,
    head: Head,
    affine: Array,
    named: tuple[Structure, ...],
    lesions: KnownLesions | None,
) -> Array:
    """The ids in the picture's one block. `named` has the structure for each map of the atlas."""
    [block] = picture.blocks
    denoiser = Survey.of(picture, 1, fenced=True).denoiser
    progress.report("Labelling")
    values = denoiser.filtered(block.values, block.inside)[0].reshape(-1)
    affine[:, 3] = affine @ [*(side.start for side in block.box), 1]
    maps = head_atlas().structures
    densities = head.alignment.appearance.densities[:, _MATTERS]
    inside = block.inside.reshape(-1)
    labels = np.zeros(block.inside.shape, np.uint8)
    ids = np.array([[each.left, each.right] for each in named], np.uint8)

    def ids_of(chosen: Array, places: Array) -> Array:
        is_right = places[:, 0] > CENTRE[0]
        return np.asarray(ids[chosen, is_right.view(np.uint8)])

    def label(start: int, stop: int) -> None:
        part = start + np.flatnonzero(inside[start:stop])
        places = head.alignment.warp(in_world(affine, np.unravel_index(part, labels.shape)))
        scaled = head.overview.scaled(values[part] * picture.span[0] + picture.low[0])
        chances = maps.joint(places, head.alignment.levels(scaled, places), densities)
        labels.reshape(-1)[part] = ids_of(chances.argmax(axis=1), places)

    run_chunks(label, len(inside), 4 * POINT_CHUNK)
    if lesions is not None:
        voxels = lesions.within(block)
        places = head.alignment.warp(in_world(affine, voxels))
        priors = maps.at(places) + _CEREBRAL_WHITE_PRIOR * _IS_CEREBRAL_WHITE
        labels[voxels] = ids_of(_WHITE_MAPS[priors[:, _WHITE_MAPS].argmax(axis=1)], places)
    return labels
