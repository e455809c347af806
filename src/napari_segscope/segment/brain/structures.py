"""Finds the brain's outline and labels its structures in a raw head scan.

Each voxel gets the structure that is likeliest for its place in the atlas and its intensity.

The constants were chosen by hand. The fit of a head as a whole was tuned on five IXI scans (see
`docs/figures/brain.md`).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.declare import declared
from napari_segscope.core.grid import Box, bounding_box
from napari_segscope.core.kinds import Kind, LabelClass
from napari_segscope.core.label_table import millilitres, with_names
from napari_segscope.core.parameters import Affine, Array, ChannelAxis, Image, Mask, SpacingInMm
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.core.result import Result
from napari_segscope.ndimage.region_table import region_table
from napari_segscope.segment.brain.anatomy import (
    COARSE_STRUCTURES,
    MERGED_TISSUES_NOTE,
    STRUCTURES,
    AtlasClass,
    Structure,
    structure_classes,
)
from napari_segscope.segment.brain.atlas import CENTRE, head_atlas
from napari_segscope.segment.brain.guided_fit import fit_guided
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.intensity_fit import TissueSettings
from napari_segscope.segment.brain.known_lesions import KnownLesions, LesionLabels
from napari_segscope.segment.brain.locating import require_head
from napari_segscope.segment.brain.tissue import with_known_millilitres
from napari_segscope.segment.brain.voxels import POINT_CHUNK, world_points

# The atlas gives the lateral ventricle a probability of up to 8% far around it, to make room for
# large ventricles. Where the probability is under this value, a voxel is ventricle only if it is
# nearly pure CSF and touches the rest of the ventricle.
MIN_VENTRICLE_PRIOR = 0.12
# A voxel is nearly pure CSF if it lies this share of the way from white matter's brightness to
# CSF's.
MIN_CSF_PURITY = 0.75
# `_follow_tissues` moves a voxel only to a structure whose prior there exceeds this. Otherwise the
# mixed voxels along a ventricle would become cortex.
MIN_PRIOR_TO_FOLLOW = 0.01
# This is added to cerebral white matter's chance, for lesions where the atlas has no white matter.
CEREBRAL_WHITE_PRIOR = 0.01

_CLASS_OF_STRUCTURE = [each.atlas_class for each in STRUCTURES]
_NAMES = [each.name for each in STRUCTURES]
_LATERAL_VENTRICLE = _NAMES.index("Lateral-Ventricle")
_CEREBRAL_WHITE = _NAMES.index("Cerebral-White-Matter")
_WHITE_MAPS = np.flatnonzero(np.array(_CLASS_OF_STRUCTURE) >= AtlasClass.BRAINSTEM)
# These structures take their borders from the tissue labels. The others keep those from the atlas.
_FOLLOWS_TISSUE = np.array(_CLASS_OF_STRUCTURE) <= AtlasClass.CEREBELLAR_CORTEX
_FOLLOWS_TISSUE |= np.array(_CLASS_OF_STRUCTURE) == AtlasClass.WHITE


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
        """Return the labels of one box of the image."""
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
        """Return a table with a row for each label in use."""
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
    head.quality.require_anatomy()
    prepared = PreparedImage(image, found.mask, found.spacing, channel_axis)
    known = KnownLesions.of(prepared, lesions)
    is_coarse = not head.quality.parts_grey_from_white
    named = COARSE_STRUCTURES if is_coarse else STRUCTURES
    labels = prepared.restore([label_structures(prepared, head, np.array(affine), named, known)])

    lesion_points = known.world_points(np.array(affine)) if known else None
    report = head.findings(lesion_points, counts_white=not is_coarse)
    sentences = [MERGED_TISSUES_NOTE] if is_coarse else []
    if known:
        report |= known.report
        sentences.append(known.sentence("brain tissue" if is_coarse else "white matter"))
    if sentences:
        report["basis"] = " ".join(sentences)
    return HeadLabels(prepared, labels, Kind.CLASSES, structure_classes(named), report)


def label_structures(
    prepared: PreparedImage,
    head: Head,
    affine: Array,
    named: tuple[Structure, ...],
    lesions: KnownLesions | None,
) -> Array:
    """Return the structures' ids in the prepared image's single block.

    `named` gives the structure that each map of the atlas is labelled as.
    """
    [block] = prepared.blocks
    model, _ = fit_guided(prepared, head, affine, TissueSettings(), lesions=lesions)
    progress.report("Labelling")
    tissues = model.classify(block).reshape(-1)
    class_of_map = model.class_of_atlas_class[np.array(_CLASS_OF_STRUCTURE) - AtlasClass.CSF]
    values = model.denoiser.filtered(block.values, block.inside)[0].reshape(-1)
    block_affine = affine.copy()
    block_affine[:, 3] = affine @ [*(side.start for side in block.box), 1]
    maps = head_atlas().structures
    intensities = head.alignment.intensities
    densities = intensities.densities[:, _CLASS_OF_STRUCTURE]
    csf_level, white_level = intensities.means[[AtlasClass.CSF, AtlasClass.WHITE]]
    ids = np.array([[each.left, each.right] for each in named], np.uint8)
    inside = block.inside.reshape(-1)
    labels = np.zeros(block.inside.shape, np.uint8)
    # Where the ventricle is found far from its usual place, this holds the next likeliest label.
    runners_up = np.zeros(block.inside.shape, np.uint8)

    def label(start: int, stop: int) -> None:
        part = start + np.flatnonzero(inside[start:stop])
        indices = np.unravel_index(part, labels.shape)
        places = head.alignment.warp(world_points(block_affine, indices))
        scaled = head.downsampled.scaled(values[part] * prepared.span[0] + prepared.low[0])
        levels = head.alignment.levels(scaled, places)
        joint = maps.joint(places, levels, densities)
        best = joint.argmax(axis=1)
        _follow_tissues(best, tissues[part], class_of_map, places)

        fluid = np.flatnonzero(best == _LATERAL_VENTRICLE)
        unusual = fluid[maps.at(places[fluid])[:, _LATERAL_VENTRICLE] < MIN_VENTRICLE_PRIOR]
        joint[unusual, _LATERAL_VENTRICLE] = 0
        runner_up = joint[unusual].argmax(axis=1)
        purity = (levels[unusual] - white_level) / (csf_level - white_level)
        best[unusual] = np.where(purity < MIN_CSF_PURITY, runner_up, _LATERAL_VENTRICLE)
        labels.reshape(-1)[part] = _ids_by_side(ids, best, places)
        runners_up.reshape(-1)[part[unusual]] = _ids_by_side(ids, runner_up, places[unusual])

    run_chunks(label, len(inside), 4 * POINT_CHUNK)
    _relabel_stray_ventricle(labels, runners_up, ids[_LATERAL_VENTRICLE])
    if lesions is not None:
        voxels = lesions.within(block)
        places = head.alignment.warp(world_points(block_affine, voxels))
        priors = maps.at(places)
        priors[:, _CEREBRAL_WHITE] += CEREBRAL_WHITE_PRIOR
        likeliest_white = _WHITE_MAPS[priors[:, _WHITE_MAPS].argmax(axis=1)]
        labels[voxels] = _ids_by_side(ids, likeliest_white, places)
    return labels


def _follow_tissues(best: Array, tissues: Array, class_of_map: Array, places: Array) -> None:
    """Move the borders of CSF, cortex and white matter in `best` to where `tissue` has them.

    The atlas does not know one person's folds, so brightness draws those better alone. The nuclei
    stay as they are, since only their place tells them from white matter.

    `best` holds each voxel's index among `STRUCTURES`, and is changed in place. `tissues` holds
    each voxel's tissue, and `class_of_map` the tissue of each structure.
    """
    differs = np.flatnonzero((class_of_map[best] != tissues) & _FOLLOWS_TISSUE[best])
    is_allowed = (class_of_map == tissues[differs, None]) & _FOLLOWS_TISSUE
    priors = head_atlas().structures.at(places[differs]) * is_allowed
    is_possible = priors.max(axis=1) > MIN_PRIOR_TO_FOLLOW
    best[differs[is_possible]] = priors[is_possible].argmax(axis=1)


def _ids_by_side(ids: Array, maps: Array, places: Array) -> Array:
    """Return the left or the right id of each voxel's map, by the voxel's side of the midline."""
    is_right = places[:, 0] > CENTRE[0]
    return np.asarray(ids[maps, is_right.view(np.uint8)])


def _relabel_stray_ventricle(labels: Array, runners_up: Array, ventricle_ids: Array) -> None:
    """Relabel pieces of ventricle that lie wholly in unusual places, such as lacunes and cysts."""
    left, right = ventricle_ids
    is_ventricle = (labels == left) | (labels == right)
    if not is_ventricle.any():
        return
    box = bounding_box(is_ventricle)
    pieces, count = ndimage.label(is_ventricle[box], np.ones((3, 3, 3)))
    is_expected = is_ventricle[box] & (runners_up[box] == 0)
    is_kept = np.bincount(pieces[is_expected], minlength=count + 1) > 0
    is_stray = is_ventricle[box] & ~is_kept[pieces]
    labels[box][is_stray] = runners_up[box][is_stray]
