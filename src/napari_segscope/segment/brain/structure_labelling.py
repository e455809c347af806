"""Gives each voxel of a brain the structure that is likeliest for its place and its brightness."""

import numpy as np
from scipy import ndimage

from napari_segscope.core import progress
from napari_segscope.core.grid import bounding_box
from napari_segscope.core.parameters import Array
from napari_segscope.core.pool import run_chunks
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.brain.anatomy import STRUCTURES, Matter, Structure
from napari_segscope.segment.brain.atlas import CENTRE, head_atlas
from napari_segscope.segment.brain.estimation import Settings
from napari_segscope.segment.brain.guided import fit_guided
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.known_lesions import KnownLesions
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.voxels import POINT_CHUNK

# The atlas gives the lateral ventricle up to 8% far around it, to make room for large ones. Under
# this chance, a voxel is ventricle only if it is nearly pure CSF and joins the rest.
MIN_VENTRICLE_PRIOR = 0.12
# Nearly pure CSF lies this share of the way from white matter's brightness to its own.
MIN_CSF_PURITY = 0.75
# A voxel follows its tissue only to a structure that has at least this chance there. Otherwise the
# mixed voxels along a ventricle would become cortex.
MIN_PRIOR_TO_FOLLOW = 0.01
# This is added to cerebral white matter's chance, for lesions where the atlas has no white matter.
CEREBRAL_WHITE_PRIOR = 0.01

_MATTERS = [each.matter for each in STRUCTURES]
_NAMES = [each.name for each in STRUCTURES]
_LATERAL_VENTRICLE = _NAMES.index("Lateral-Ventricle")
_CEREBRAL_WHITE = _NAMES.index("Cerebral-White-Matter")
_WHITE_MAPS = np.flatnonzero(np.array(_MATTERS) >= Matter.BRAINSTEM)
_FOLLOWS_TISSUE = np.array(_MATTERS) <= Matter.CEREBELLAR_CORTEX
_FOLLOWS_TISSUE |= np.array(_MATTERS) == Matter.WHITE


def label_structures(
    prepared: PreparedImage,
    head: Head,
    affine: Array,
    named: tuple[Structure, ...],
    lesions: KnownLesions | None,
) -> Array:
    """The ids in the picture's one block. `named` has the structure for each map of the atlas."""
    [block] = prepared.blocks
    model, _ = fit_guided(prepared, head, affine, Settings(), lesions=lesions)
    progress.report("Labelling")
    tissues = model.classify(block).reshape(-1)
    class_of_map = model.class_of_matter[np.array(_MATTERS) - Matter.CSF]
    values = model.denoiser.filtered(block.values, block.inside)[0].reshape(-1)
    block_affine = affine.copy()
    block_affine[:, 3] = affine @ [*(side.start for side in block.box), 1]
    maps = head_atlas().structures
    appearance = head.alignment.appearance
    densities = appearance.densities[:, _MATTERS]
    csf_level, white_level = appearance.means[[Matter.CSF, Matter.WHITE]]
    ids = np.array([[each.left, each.right] for each in named], np.uint8)
    inside = block.inside.reshape(-1)
    labels = np.zeros(block.inside.shape, np.uint8)
    # Where the ventricle is a surprise, this holds the label that is next likeliest.
    runners_up = np.zeros(block.inside.shape, np.uint8)

    def label(start: int, stop: int) -> None:
        part = start + np.flatnonzero(inside[start:stop])
        indices = np.unravel_index(part, labels.shape)
        places = head.alignment.warp(in_world(block_affine, indices))
        scaled = head.overview.scaled(values[part] * prepared.span[0] + prepared.low[0])
        levels = head.alignment.levels(scaled, places)
        chances = maps.joint(places, levels, densities)
        best = chances.argmax(axis=1)
        _follow_tissues(best, tissues[part], class_of_map, places)

        fluid = np.flatnonzero(best == _LATERAL_VENTRICLE)
        unusual = fluid[maps.at(places[fluid])[:, _LATERAL_VENTRICLE] < MIN_VENTRICLE_PRIOR]
        chances[unusual, _LATERAL_VENTRICLE] = 0
        second = chances[unusual].argmax(axis=1)
        purity = (levels[unusual] - white_level) / (csf_level - white_level)
        best[unusual] = np.where(purity < MIN_CSF_PURITY, second, _LATERAL_VENTRICLE)
        labels.reshape(-1)[part] = _sided(ids, best, places)
        runners_up.reshape(-1)[part[unusual]] = _sided(ids, second, places[unusual])

    run_chunks(label, len(inside), 4 * POINT_CHUNK)
    _relabel_stray_ventricle(labels, runners_up, ids[_LATERAL_VENTRICLE])
    if lesions is not None:
        voxels = lesions.within(block)
        places = head.alignment.warp(in_world(block_affine, voxels))
        priors = maps.at(places)
        priors[:, _CEREBRAL_WHITE] += CEREBRAL_WHITE_PRIOR
        likeliest_white = _WHITE_MAPS[priors[:, _WHITE_MAPS].argmax(axis=1)]
        labels[voxels] = _sided(ids, likeliest_white, places)
    return labels


def _follow_tissues(best: Array, tissues: Array, class_of_map: Array, places: Array) -> None:
    """Move the borders of CSF, cortex and white matter in `best` to where `tissue` has them.

    The atlas does not know one person's folds, so brightness draws those better alone. The nuclei
    stay as they are, since only their place tells them from white matter.
    """
    differs = np.flatnonzero((class_of_map[best] != tissues) & _FOLLOWS_TISSUE[best])
    is_allowed = (class_of_map == tissues[differs, None]) & _FOLLOWS_TISSUE
    priors = head_atlas().structures.at(places[differs]) * is_allowed
    is_possible = priors.max(axis=1) > MIN_PRIOR_TO_FOLLOW
    best[differs[is_possible]] = priors[is_possible].argmax(axis=1)


def _sided(ids: Array, maps: Array, places: Array) -> Array:
    """The left or the right id of a map at each place."""
    is_right = places[:, 0] > CENTRE[0]
    return np.asarray(ids[maps, is_right.view(np.uint8)])


def _relabel_stray_ventricle(labels: Array, runners_up: Array, ventricle_ids: Array) -> None:
    """Take from the ventricle any piece that is a surprise all over, such as a lacune or a cyst."""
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
