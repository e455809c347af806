"""From one click to an object: a guess at its outline gives the strokes that Outline needs."""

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

_CORE = 0.9
_RING = 1.2
_RING_GAP = 2.0
"""The inner stroke and the ring as multiples of the guess, and the ring's further pixels."""
_SD_PER_MAD = 1.48
_SIGNIFICANT = 4.5
"""An object differs from its rim by so many standard errors, or it is noise."""


def object_at(
    outliner: Outliner, pixel: tuple[int, ...], plane: tuple[int, ...], taken: Array
) -> Indices:
    """The pixels of the object under a click in the plane of two axes, but for those `taken`."""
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
    """Those of some (N, axes) points that are connected to a pixel, with that pixel."""
    points = np.vstack([pixel, points])
    corner = points.min(axis=0)
    mask = np.zeros(np.ptp(points, axis=0) + 1, bool)
    mask[*(points - corner).T] = True
    pieces = ndimage.label(mask)[0]
    return tuple((np.argwhere(pieces == pieces[*(pixel - corner)]) + corner).T)


def _strokes(values: Array, is_taken: Array, clicked: Array, steps: Array) -> tuple[Array, Array]:
    """Masks of an inner stroke and a ring on a (channels, Y, X) slice."""
    blurred = ndimage.gaussian_filter(values, (0, *(1 / steps)))
    rays = np.array([np.sin(ANGLES), np.cos(ANGLES)]) / steps[:, None]
    radii = star_around(blurred, is_taken, clicked, rays)
    core, body, near = masks = np.zeros((3, *is_taken.shape), bool)
    for mask, reach in zip(masks, (radii * _CORE, radii, radii * _RING + _RING_GAP), strict=True):
        ys, xs = clicked[:, None] + rays * reach
        mask[polygon(ys, xs, mask.shape)] = mask[*clicked] = True
    wider = ndimage.binary_dilation(near, np.ones((3, 3)))
    ring = (wider & ~near) | (near & is_taken)
    if not ring.any() or not _stands_out(values, blurred, core, wider & ~body & ~is_taken):
        raise SegscopeError("Nothing stands out here; click nearer the middle, or use Outline.")
    return core & ~is_taken, ring


def _stands_out(values: Array, blurred: Array, core: Array, rim: Array) -> bool:
    if not rim.any():  # a gap between labels
        return True
    noise = _SD_PER_MAD * np.median(np.abs(values - blurred)[:, core | rim], axis=1)
    inside, outside = (np.median(blurred[:, each], axis=1) for each in (core, rim))
    error = np.linalg.norm(noise) * np.sqrt(1 / core.sum() + 1 / rim.sum())
    return bool(np.linalg.norm(inside - outside) > _SIGNIFICANT * error)
