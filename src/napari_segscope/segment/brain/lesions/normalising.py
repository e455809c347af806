"""A FLAIR without its bias field, on a scale of its own tissues, with the atlas laid over it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.resizing import resize
from napari_segscope.segment.brain.anatomy import Matter
from napari_segscope.segment.brain.atlas import head_atlas
from napari_segscope.segment.brain.head import Head
from napari_segscope.segment.brain.lesions.brain_box import BrainBox
from napari_segscope.segment.brain.overview import in_world
from napari_segscope.segment.brain.voxels import in_parts

# The atlas is read at about this many millimetres, which is its own resolution.
COARSE_STEP_MM = 2.0


@dataclass(frozen=True, eq=False)
class NormalisedScan:
    """The brain in one scan."""

    box: BrainBox
    inside: Array
    brightness: Array
    """float32: 1 in white matter, and 0 outside the brain."""
    places: Array
    """(X, Y, Z, 3) on the coarse grid."""
    priors: Array
    """(X, Y, Z, matters) on the coarse grid."""

    @classmethod
    def of(cls, volume: Array, brain: Array, affine: Array, head: Head) -> Self:
        """Of a volume, the mask of its brain, and the atlas that was fitted to it."""
        box = BrainBox.around(brain, affine)
        shape = np.ceil(np.multiply(box.shape, np.minimum(np.divide(box.steps, COARSE_STEP_MM), 1)))
        shape = shape.astype(int)
        sides = box.shape / shape
        indices = (np.indices(shape).reshape(3, -1) + 0.5) * sides[:, None] - 0.5
        places = head.alignment.warp(in_world(box.affine, indices))
        gain = np.concatenate(in_parts(lambda part: head.alignment.gain(places[part]), len(places)))
        priors = np.concatenate(
            in_parts(lambda part: head_atlas().matters.at(places[part]), len(places))
        ).reshape(*shape, -1)
        values = box.crop(volume)
        inside = np.ascontiguousarray(box.crop(brain) & np.isfinite(values))
        brightness = np.ascontiguousarray(np.where(inside, head.overview.scaled(values), 0))
        brightness /= resize(gain.reshape(shape), box.shape)
        is_white = inside & (resize(priors[..., Matter.WHITE], box.shape) > 0.85)
        brightness /= np.median(brightness[is_white])
        return cls(box, inside, brightness, places.reshape(*shape, 3), priors)

    def fine(self, coarse: Array) -> Array:
        """A map of the coarse grid on that of the box."""
        return resize(coarse, self.box.shape)
