"""Build the head atlas from SynthSeg's 20 whole-head label maps.

    python tools/make_atlas.py $SEGSCOPE_DATA/head_anatomy

Each map is aligned to the running mean of all by the likelihood that aligns a scan, with its labels
for grey levels. The mean is mirrored, given room for large ventricles, and its left half is saved
in the package.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nibabel
import numpy as np
from scipy import ndimage

from napari_segscope.segment.brain import atlas as atlas_module
from napari_segscope.segment.brain.anatomy import CLASS_OF_MAP, STRUCTURES, AtlasClass
from napari_segscope.segment.brain.atlas import PROBABILITY_SCALE, SHAPE, STEP_MM, Atlas
from napari_segscope.segment.brain.voxels import Voxels, world_points
from napari_segscope.segment.brain.warp import Warp, WarpObjective

OUT = Path(atlas_module.__file__).with_name("head_atlas.npz")
AROUND = {0: AtlasClass.AIR, 502: AtlasClass.AIR, 509: AtlasClass.AIR, 511: AtlasClass.SKIN}
AROUND |= {515: AtlasClass.BONE, 516: AtlasClass.MARROW}
"""Any other id that is no structure is soft tissue."""
COUNTED_AS = {25: 2, 57: 2, 30: 12, 62: 12, 72: 24, 85: 24, 136: 4, 137: 4, 163: 4, 164: 4}
"""Lesions, vessels, the fifth ventricle, the chiasm and the choroid plexus have no map."""
STIFFNESS = (0.3, 3.0)
MOMENTUM = 0.6
DENSITIES = np.eye(len(AtlasClass), dtype=np.float32) + np.float32(0.01)
N_FOUNDERS = 5
"""These people are old. The mean starts from those with the smallest ventricles, and keeps their
shape, so that it lies between a young head and an old one."""
VENTRICLE_TAIL = 0.08
"""The chance that tissue beside the lateral ventricle is ventricle too, as in hydrocephalus."""
VENTRICLE_TAIL_MM = 10
"""That chance falls by a factor of e over this distance."""


@dataclass
class Head:
    maps: np.ndarray
    """Each voxel's index among the atlas's maps."""
    affine: np.ndarray
    warp: Warp

    def voxels(self, stride):
        """The places in the world and the maps of a lattice of voxels."""
        part = self.maps[::stride, ::stride, ::stride]
        indices = np.indices(part.shape, np.int16).reshape(3, -1) * stride
        return world_points(self.affine, indices), part.ravel()

    @cached_property
    def near(self):
        """The places and the matters of the voxels within about 2 cm of the skull's inside."""
        points, maps = self.voxels(2)
        near = ndimage.maximum_filter(self.maps[::2, ::2, ::2] >= AtlasClass.CSF, 17).ravel()
        return points[near], np.array(CLASS_OF_MAP, np.uint8)[maps[near]]


def read_head(path):
    image = nibabel.as_closest_canonical(nibabel.load(path))
    table = np.full(1000, AtlasClass.SOFT_TISSUE, np.uint8)
    table[list(AROUND)] = list(AROUND.values())
    for index, structure in enumerate(STRUCTURES, AtlasClass.CSF):
        table[[structure.left, structure.right]] = index
    table[list(COUNTED_AS)] = table[list(COUNTED_AS.values())]
    maps = table[np.asarray(image.dataobj).astype(np.int16)]
    centre = image.affine[:3] @ [*np.argwhere(maps >= AtlasClass.CSF).mean(axis=0), 1]
    return Head(maps, image.affine, Warp.rigid(centre, np.eye(3)))


def mean_of(heads, stride):
    """The atlas that makes the aligned heads likeliest: each map's share of the voxels there."""
    counts = np.zeros((len(CLASS_OF_MAP), *np.add(SHAPE, 2)), np.float32)  # a rim takes the rest
    for head in heads:
        points, maps = head.voxels(stride)
        places = np.rint(head.warp(points)).astype(np.int16).T + 1
        cells = np.ravel_multi_index((maps, *places), counts.shape, mode="clip")
        np.add.at(counts.reshape(-1), cells, np.float32(1))
    counts = counts[:, 1:-1, 1:-1, 1:-1]
    counts = counts + counts[:, ::-1]
    counts = ndimage.gaussian_filter(counts, 0.3 * stride, axes=(1, 2, 3))
    counts[AtlasClass.AIR] += 1e-6
    # Rounding the running sum keeps the total exact.
    running = np.cumsum(counts, axis=0)
    running = np.rint(running / running[-1] * PROBABILITY_SCALE).astype(np.uint8)
    return Atlas(np.diff(running, axis=0, prepend=np.uint8(0)))


def every(near, step):
    return Voxels(*(each[::step].copy() for each in near))


def align(head, atlas, n_lattices):
    warp = earlier = Warp(head.warp.matrix)
    few = WarpObjective(every(head.near, 37), atlas.blurred, DENSITIES)
    for _ in range(20):
        earlier, warp = warp, few.affine_step(warp.with_momentum(earlier, MOMENTUM), 0.35)
    for lattice, step in enumerate((23, 7, 3)[:n_lattices]):
        earlier = warp = warp.refined() if lattice else warp
        some = WarpObjective(every(head.near, step), atlas.class_maps, DENSITIES)
        for _ in range(12):
            earlier, warp = warp, warp.with_momentum(earlier, MOMENTUM)
            warp = some.elastic_step(warp, step, STIFFNESS, 1.0)
    head.warp = warp


def map_index(name):
    return AtlasClass.CSF + [structure.name for structure in STRUCTURES].index(name)


def with_ventricle_tail(maps):
    """The maps with a small chance of ventricle far around it, which draws the warp outwards."""
    maps = maps.copy()
    ventricle = maps[map_index("Lateral-Ventricle")]
    distance = ndimage.distance_transform_edt(ventricle < PROBABILITY_SCALE / 2, STEP_MM)
    chance = VENTRICLE_TAIL * np.exp(-distance / VENTRICLE_TAIL_MM)
    for name in "Cerebral-White-Matter", "Caudate":
        moved = np.rint(maps[map_index(name)] * chance).astype(np.uint8)
        maps[map_index(name)] -= moved
        ventricle += moved
    return maps


def save(left):
    """Write the left half of the maps, and the blurred copy that follows from them."""
    mirrored = Atlas(np.concatenate([left, left[:, ::-1]], axis=1))
    np.savez_compressed(OUT, left=left, blurred=mirrored.blurred.values)


def main(folder):
    heads = [read_head(path) for path in sorted(Path(folder).glob("*.nii.gz"))]
    heads.sort(key=lambda head: np.count_nonzero(head.maps == AtlasClass.VENTRICLE))
    founders = heads[:N_FOUNDERS]
    rounds = [(heads, 0), (founders, 1), (founders, 2), (founders, 3), *[(heads, 3)] * 3]
    atlas = mean_of(heads, 2)
    for number, (members, n_lattices) in enumerate(rounds, 1):
        print(f"Round {number} of {len(rounds)}", flush=True)
        for head in members:
            align(head, atlas, n_lattices)
        atlas = mean_of(members, 1 if number == len(rounds) else 2)
    save(with_ventricle_tail(atlas.maps)[:, : SHAPE[0] // 2])
    print(f"Wrote {OUT.name}, {OUT.stat().st_size / 1e6:.2f} MB.")


if __name__ == "__main__":
    main(sys.argv[1])
