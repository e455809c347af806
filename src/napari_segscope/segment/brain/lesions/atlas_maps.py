"""What the atlas expects at each voxel of a brain, and the scan's bias field there."""

from functools import cache

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.blur import gaussian_blur
from napari_segscope.ndimage.resizing import resize
from napari_segscope.segment.brain.alignment import Alignment
from napari_segscope.segment.brain.anatomy import STRUCTURES, Matter
from napari_segscope.segment.brain.atlas import CENTRE, STEP_MM, Maps, head_atlas
from napari_segscope.segment.brain.lesions.brain_box import BrainBox
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.voxels import in_parts

_WHITE = ("Cerebral-White-Matter", "Cerebellum-White-Matter")
# Each map adds up some of the atlas's structures, and blurs them by so many millimetres.
_MAPS = {
    "white": (_WHITE, 0),
    "cortex": (("Cerebral-Cortex",), 0),
    "near white": ((*_WHITE, "Brain-Stem", "VentralDC"), 4),
    "near nuclei": (("Caudate", "Accumbens-area", "Putamen", "Thalamus", "Pallidum"), 2),
    "near lateral ventricle": (("Lateral-Ventricle", "Inf-Lat-Vent"), 3),
    "near midline ventricle": (("3rd-Ventricle", "4th-Ventricle"), 3),
    "near sulcus": (("CSF",), 3),
    "infratentorial": (
        ("Brain-Stem", "Cerebellum-Cortex", "Cerebellum-White-Matter", "4th-Ventricle"),
        2,
    ),
    "supratentorial": (
        ("Cerebral-Cortex", "Cerebral-White-Matter", "Hippocampus", "Thalamus"),
        2,
    ),
}


@cache
def _atlas_maps() -> Maps:
    names = [each.name for each in STRUCTURES]
    of_structures = dict(zip(names, head_atlas().maps[Matter.CSF :], strict=True))
    maps = []
    for structures, blur_mm in _MAPS.values():
        total = np.sum([of_structures[name] for name in structures], axis=0, dtype=np.float32)
        blurred = gaussian_blur(np.ascontiguousarray(total), (STEP_MM,) * 3, blur_mm)
        maps.append(np.rint(blurred).astype(np.uint8))
    return Maps(np.stack(maps, axis=-1))


class AtlasMaps:
    """Smooth float32 maps over a `BrainBox`, kept on a grid as coarse as the atlas's own."""

    def __init__(self, box: BrainBox, alignment: Alignment) -> None:
        self._fine_shape = box.shape
        extents = np.multiply(box.shape, box.steps)
        self.shape = tuple(np.minimum(np.ceil(extents / STEP_MM), box.shape).astype(int).tolist())
        self.steps = tuple((extents / self.shape).tolist())
        sides = np.divide(box.shape, self.shape)[:, None]

        def read(part: slice) -> Array:
            cells = np.unravel_index(np.arange(*part.indices(count)), self.shape)
            places = alignment.warp(in_world(box.affine, (np.array(cells) + 0.5) * sides - 0.5))
            to_midline = np.abs(places[:, 0] - np.float32(CENTRE[0])) * STEP_MM
            return np.vstack([_atlas_maps().at(places).T, alignment.gain(places), to_midline])

        _atlas_maps()  # It is made here, since its blurs cannot run inside the threads below.
        count = int(np.prod(self.shape))
        maps = np.hstack(in_parts(read, count)).reshape(-1, *self.shape)
        self.coarse = dict(zip([*_MAPS, "gain", "mm to midline"], maps, strict=True))

    def __getitem__(self, name: str) -> Array:
        """One map on the grid of the box. Do not change it."""
        return self.enlarged(self.coarse[name])

    def enlarged(self, coarse: Array) -> Array:
        """Any map of the coarse grid, on the grid of the box."""
        return resize(coarse, self._fine_shape)
