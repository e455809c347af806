"""From one click to an object: a guess at its outline gives the strokes that Outline needs."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage.draw import polygon

from napari_segscope.annotation.outlining import Outliner
from napari_segscope.annotation.strokes import Indices
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.grid import cut
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import widened

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_RADII = np.geomspace(1.5, 160, 72)
"""In pixels."""
_BAND = 6
"""How many of those make up the rim on either side of an outline."""
_CLUTTER = 0.7
"""How much the largest change on the way out counts against an edge behind it."""
_BEND = 0.18
"""The cost of a step from one radius to the next, against a usual edge."""
_WALL, _TRESPASS = 0.5, 0.2
"""The worth as an edge of another label or the image's end, and the cost of each step beyond."""
_CORE, _RING, _RING_GAP = 0.9, 1.2, 2.0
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
    axes, steps = sorted(plane), np.array(outliner.grid.steps, float)
    steps /= steps[axes].min()
    here = tuple(slice(at, at + 1) for at in pixel)
    around = widened(here, _RADII[-1], steps.tolist(), outliner.grid.shape)
    index = [around[axis] if axis in axes else at for axis, at in enumerate(pixel)]
    values, corner = cut(outliner.channels, *index), [around[axis].start for axis in axes]
    values = np.where(np.isfinite(values), values, 0).astype(np.float32)
    core, ring = _strokes(values, taken[*index] != 0, np.take(pixel, axes) - corner, steps[axes])

    def placed(mask: Array) -> Indices:
        in_plane = dict(zip(axes, (np.argwhere(mask) + corner).T, strict=True))
        return tuple(in_plane.get(a, np.full(mask.sum(), at)) for a, at in enumerate(pixel))

    found, _ = outliner.outline(placed(core), placed(ring))
    return _piece_at(pixel, np.transpose(found)[taken[found] == 0])


def _piece_at(pixel: tuple[int, ...], points: Array) -> Indices:
    points = np.vstack([pixel, points])
    corner = points.min(axis=0)
    mask = np.zeros(np.ptp(points, axis=0) + 1, bool)
    mask[*(points - corner).T] = True
    pieces = ndimage.label(mask)[0]
    return tuple((np.argwhere(pieces == pieces[*(pixel - corner)]) + corner).T)


def _strokes(values: Array, is_taken: Array, clicked: Array, steps: Array) -> tuple[Array, Array]:
    """Masks of an inner stroke and a ring on a (channels, Y, X) slice."""
    blurred = ndimage.gaussian_filter(values, (0, *(1 / steps)))
    rays = np.array([np.sin(_ANGLES), np.cos(_ANGLES)]) / steps[:, None]
    centre = clicked.astype(float)
    radii = _star(blurred, is_taken, centre, rays)
    for _ in range(2):  # a click is seldom at the centroid, from where the outline shows best
        centre += 2 / 3 * (rays * radii**3).sum(axis=1) / (radii**2).sum()
        centre = np.clip(centre, 0, np.subtract(is_taken.shape, 1))
        radii = _star(blurred, is_taken, centre, rays)
    core, body, near = masks = np.zeros((3, *is_taken.shape), bool)
    for mask, reach in zip(masks, (radii * _CORE, radii, radii * _RING + _RING_GAP), strict=True):
        ys, xs = centre[:, None] + rays * reach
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


def _star(values: Array, is_taken: Array, centre: Array, rays: Array) -> Array:
    """The radius along each ray at which the values turn unlike those within."""
    places = centre[:, None, None] + rays[..., None] * _RADII
    seen = np.array([ndimage.map_coordinates(e, places, order=1, mode="nearest") for e in values])
    within = np.cumsum(np.median(seen, axis=1), axis=1) / np.arange(1, len(_RADII) + 1)
    padded = np.pad(seen, ((0, 0), (0, 0), (_BAND - 1, _BAND)), "edge")
    bands = sliding_window_view(padded, _BAND, axis=2).mean(axis=3)
    inner, outer = (
        np.linalg.norm(each - within[:, None], axis=0)
        for each in (bands[..., :-_BAND], bands[..., _BAND:])
    )
    edges = outer - inner - _CLUTTER * np.maximum.accumulate(inner, axis=1)
    usual = float(np.median(edges.max(axis=1).clip(0))) or 1.0
    is_wall = ndimage.map_coordinates(is_taken, places, order=0, cval=True)
    beyond = np.cumsum(np.maximum.accumulate(is_wall, axis=1), axis=1)
    gains = np.where(beyond > 0, _WALL - _TRESPASS * beyond, np.minimum(edges / usual, 1))
    return np.asarray(_RADII[_best_loop(gains)] * np.sqrt(_RADII[1] / _RADII[0]))


def _best_loop(gains: Array) -> Array:
    """For each row the column on the closed path of the highest gain, by dynamic programming."""
    moves, columns = np.arange(-3, 4)[:, None], np.arange(gains.shape[1])
    sources, costs = np.clip(columns + moves, 0, columns[-1]), _BEND * np.abs(moves) ** 1.15
    total, came_from = np.zeros(len(columns)), []
    for row in np.tile(gains, (3, 1)):  # three times round, so that the middle lap closes
        options = total[sources] - costs
        came_from.append(sources[options.argmax(axis=0), columns])
        total = options.max(axis=0) + row
    path = [int(total.argmax())]
    for step in came_from[:0:-1]:
        path.append(step[path[-1]])
    return np.array(path[::-1][len(gains) : 2 * len(gains)])
