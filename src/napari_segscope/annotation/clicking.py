"""Outlining an object from one click.

A rough outline is guessed around the click. A stroke inside the guess and a ring around it are then
given to `Outliner`, as if a person had drawn them.

The constants were chosen by hand.
"""

import numpy as np
from scipy import ndimage
from skimage.draw import polygon

from napari_segscope.annotation.outlining import Outliner
from napari_segscope.annotation.star_outline import ANGLES, RADII, star_around
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import cut
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import expand_box

# The inner stroke fills the guessed outline shrunk by this factor.
_CORE_SCALE = 0.9
# The background ring is the guessed outline enlarged by this factor.
_RING_SCALE = 1.2
# The ring is then moved outwards by this many pixels.
_RING_GAP = 2.0
# This factor turns a median absolute deviation into a normal standard deviation.
_SD_PER_MAD = 1.48
# An object must differ from its rim by this many standard errors, or it counts as noise.
_MIN_STANDARD_ERRORS = 4.5


def object_at(
    outliner: Outliner, pixel: tuple[int, ...], plane: tuple[int, ...], taken: Array
) -> Indices:
    """Return the pixels of the object under a click in the plane of two axes.

    Pixels that have a label in `taken` are left out.
    """
    if taken[pixel]:
        raise SegscopeError("This has a label already; click on an object that was missed.")
    axes = sorted(plane)
    steps = np.array(outliner.grid.steps, float)
    steps /= steps[axes].min()
    here = tuple(slice(at, at + 1) for at in pixel)
    around = expand_box(here, RADII[-1], steps.tolist(), outliner.grid.shape)
    index = [around[axis] if axis in axes else at for axis, at in enumerate(pixel)]
    values = cut(outliner.channels, *index)
    corner = [around[axis].start for axis in axes]
    values = np.where(np.isfinite(values), values, 0).astype(np.float32)
    core, ring = _strokes(values, taken[*index] != 0, np.take(pixel, axes) - corner, steps[axes])

    def placed(mask: Array) -> Indices:
        in_plane = dict(zip(axes, (np.argwhere(mask) + corner).T, strict=True))
        return tuple(in_plane.get(a, np.full(mask.sum(), at)) for a, at in enumerate(pixel))

    found, _ = outliner.outline(placed(core), placed(ring))
    return piece_at(pixel, np.transpose(found)[taken[found] == 0])


def piece_at(pixel: tuple[int, ...], points: Array) -> Indices:
    """Return a pixel together with the (N, axes) points that are connected to it."""
    points = np.vstack([pixel, points])
    corner = points.min(axis=0)
    mask = np.zeros(np.ptp(points, axis=0) + 1, bool)
    mask[*(points - corner).T] = True
    pieces = ndimage.label(mask)[0]
    return tuple((np.argwhere(pieces == pieces[*(pixel - corner)]) + corner).T)


def _strokes(values: Array, is_taken: Array, clicked: Array, steps: Array) -> tuple[Array, Array]:
    """Return the masks of an inner stroke and a background ring on a (channels, Y, X) slice."""
    blurred = ndimage.gaussian_filter(values, (0, *(1 / steps)))
    rays = np.array([np.sin(ANGLES), np.cos(ANGLES)]) / steps[:, None]
    radii = star_around(blurred, is_taken, clicked, rays)

    def filled_star(lengths: Array) -> Array:
        mask = np.zeros(is_taken.shape, bool)
        ys, xs = clicked[:, None] + rays * lengths
        mask[polygon(ys, xs, mask.shape)] = True
        mask[*clicked] = True
        return mask

    core = filled_star(radii * _CORE_SCALE)
    body = filled_star(radii)
    near = filled_star(radii * _RING_SCALE + _RING_GAP)
    wider = ndimage.binary_dilation(near, np.ones((3, 3)))
    ring = (wider & ~near) | (near & is_taken)
    if not ring.any() or not _stands_out(values, blurred, core, wider & ~body & ~is_taken):
        raise SegscopeError("Nothing stands out here; click nearer the middle, or use Outline.")
    return core & ~is_taken, ring


def _stands_out(values: Array, blurred: Array, core: Array, rim: Array) -> bool:
    """Return whether the core differs from the rim by more than the noise explains."""
    # The click is in a gap between labels, which is accepted as it is.
    if not rim.any():
        return True
    noise = _SD_PER_MAD * np.median(np.abs(values - blurred)[:, core | rim], axis=1)
    inside = np.median(blurred[:, core], axis=1)
    outside = np.median(blurred[:, rim], axis=1)
    error = np.linalg.norm(noise) * np.sqrt(1 / core.sum() + 1 / rim.sum())
    return bool(np.linalg.norm(inside - outside) > _MIN_STANDARD_ERRORS * error)
