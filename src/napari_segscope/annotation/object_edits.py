"""Deleting, joining, splitting and redrawing objects. Each gives the pixels to set and labels."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import product

import numpy as np
from scipy import ndimage
from skimage.draw import polygon
from skimage.segmentation import watershed

from napari_segscope.annotation.strokes import Indices, trace
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array

Edit = tuple[Indices, Array | int]

_CRUMB_PIXELS = 9


def deletion(labels: Array, line: Indices) -> Edit:
    """Clear every object that the line touches.

    Parameters
    ----------
    labels
        The objects.
    line
        The pixels that the mouse passed over, as `trace` gives them.

    Returns
    -------
    tuple
        The pixels to set, and their new labels.
    """
    labels = np.asarray(labels)
    touched = _touched(labels, line)
    if not touched:
        raise SegscopeError("There is no object here; click on one to delete it.")
    return _pixels(labels, line, touched), 0


def joining(labels: Array, line: Indices) -> Edit:
    """Give every object that the line touches the label of the first.

    Parameters
    ----------
    labels
        The objects.
    line
        The pixels that the mouse passed over, as `trace` gives them.

    Returns
    -------
    tuple
        The pixels to set, and their new labels.
    """
    labels = np.asarray(labels)
    touched = _touched(labels, line)
    if len(touched) < 2:
        raise SegscopeError("Drag from one object into another to join them.")
    return _pixels(labels, line, touched[1:]), touched[0]


def splitting(
    labels: Array, line: Indices, plane: tuple[int, ...] = (-2, -1), highest: int = 0
) -> Edit:
    """Split every object that a line, drawn in the plane of two axes, goes right across.

    No pixel is dropped, and crumbs stay with the nearest piece.
    The largest piece keeps the label and the others get new ones, above
    `highest` and all in use. In a volume the cut goes straight through every slice of the object.

    Parameters
    ----------
    labels
        The objects.
    line
        The pixels that the mouse passed over, as `trace` gives them.
    plane
        The two axes in which the line was drawn.
    highest
        A label that new ones must lie above, although it is not in use.

    Returns
    -------
    tuple
        The pixels to set, and their new labels.
    """
    labels = np.asarray(labels)
    axes = sorted(axis % labels.ndim for axis in plane)
    pixels = []
    new_labels = []
    highest = max(highest, int(labels.max()))
    for label in _touched(labels, line):
        where = np.transpose(_pixels(labels, line, [label]))
        corner = where.min(axis=0)
        body = np.zeros(np.ptp(where, axis=0) + 1, bool)
        body[*(where - corner).T] = True
        pieces = _cut(body, np.transpose(line) - corner, axes)[body]
        by_size = np.argsort(-np.bincount(pieces)[1:], kind="stable") + 1
        for piece in by_size[1:]:
            highest += 1
            pixels.append(where[pieces == piece])
            new_labels.append(np.full(len(pixels[-1]), highest))
    if not pixels:
        raise SegscopeError("Draw the line right across an object, from outside to outside.")
    return tuple(np.vstack(pixels).T), np.concatenate(new_labels)


def split_between_parts(
    labels: Array, parts: Sequence[Indices], label: int, highest: int, steps: Sequence[float]
) -> Edit:
    """Split the object with this `label` between some parts of it, along its necks.

    No pixel is dropped. The first part keeps the label, and the others get those above `highest`.
    """
    where = np.transpose(_pixels(labels, parts[0], [label]))
    corner = where.min(axis=0) - 1
    body = np.zeros(np.ptp(where, axis=0) + 3, bool)
    body[*(where - corner).T] = True
    markers = np.zeros(body.shape, np.int32)
    for number, part in enumerate(parts, 1):
        own = np.transpose(part)[labels[part] == label]
        markers[*(own - corner).T] = number
    # An axis along which the object is one pixel thick says nothing of its necks.
    flat_steps = np.where(np.ptp(where, axis=0) > 0, steps, sum(body.shape) * max(steps))
    depths = ndimage.distance_transform_edt(body, flat_steps)
    # A click on a slope would be cut off by the other's flood, so each first takes its own hill.
    hills = watershed(-depths, mask=body)
    for hill in np.unique(hills[markers > 0]):
        is_own = hills == hill
        is_unmarked = ~is_own | (markers == 0)
        _, nearest = ndimage.distance_transform_edt(is_unmarked, steps, return_indices=True)
        markers[is_own] = markers[*nearest[:, is_own]]
    pieces = watershed(-depths, markers, mask=body)[body]
    is_new = pieces > 1
    return tuple(where[is_new].T), highest + pieces[is_new] - 1


def pixels_in_loop(path: Array, plane: tuple[int, ...], shape: tuple[int, ...]) -> Indices:
    """The pixels within a loop of (N, axes) points, drawn in the plane of two axes."""
    axes = sorted(plane)
    inside = polygon(path[:, axes[0]], path[:, axes[1]], [shape[axis] for axis in axes])
    slice_at = np.rint(path[0]).astype(int)
    is_in_image = all(0 <= slice_at[a] < shape[a] for a in range(len(shape)) if a not in axes)
    if len(inside[0]) < _CRUMB_PIXELS or not is_in_image:
        raise SegscopeError("Draw the loop right around the object, or just click in it.")
    in_plane = dict(zip(axes, inside, strict=True))
    return tuple(in_plane.get(a, np.full(len(inside[0]), at)) for a, at in enumerate(slice_at))


def continued_label(labels: Array, inside: Indices, across: Collection[int]) -> int:
    """That of an object which ends in the slice beside a loop and lies mostly under it; else 0."""
    for axis, step in product(across, (-1, 1)):
        here = int(inside[axis][0])
        if not 0 <= here + step < labels.shape[axis]:
            continue
        beside = labels[*inside[:axis], here + step, *inside[axis + 1 :]]
        ids, counts = np.unique(beside, return_counts=True)
        label = int(ids[counts.argmax()])
        if label and not (labels.take(here, axis) == label).any():
            return label
    return 0


def redraw_object(labels: Array, inside: Indices, plane: tuple[int, ...], new_label: int) -> Edit:
    """Make the pixels of a loop one object, in place of those that lie mostly within it.

    It takes the label of the largest of those, or else the `new_label`. Other slices stay.
    """
    shown = tuple(slice(None) if axis in plane else at[0] for axis, at in enumerate(inside))
    ids, counts = np.unique(labels[inside], return_counts=True)
    areas = np.array([np.count_nonzero(labels[shown] == each) for each in ids])
    is_replaced = (ids != 0) & (2 * counts > areas)
    label = int(ids[np.argmax(counts * is_replaced)]) if is_replaced.any() else new_label
    after = np.where(np.isin(labels[shown], ids[is_replaced]), 0, labels[shown]).astype(np.int64)
    after[*(inside[axis] for axis in sorted(plane))] = label
    changed = np.nonzero(after != labels[shown])
    in_plane = dict(zip(sorted(plane), changed, strict=True))
    count = len(changed[0])
    pixels = tuple(in_plane.get(a, np.full(count, at[0])) for a, at in enumerate(inside))
    return pixels, after[changed]


def touched_pieces(labels: Array, line: Indices) -> Array:
    """Only the connected pieces that a line touches: the objects, where labels are classes."""
    kept = np.zeros_like(labels)
    for label in _touched(labels, line):
        pieces = ndimage.label(labels == label)[0]
        kept[np.isin(pieces, _touched(pieces, line))] = label
    return kept


def _touched(labels: Array, line: Indices) -> list[int]:
    return [label for label in dict.fromkeys(labels[line].tolist()) if label]


def _pixels(labels: Array, line: Indices, wanted: list[int]) -> Indices:
    """Where the wanted labels are. In a series of volumes, only in the line's own."""
    frame = tuple(int(axis[0]) for axis in line[:-3])
    volume = labels[frame]
    found = np.logical_or.reduce([volume == label for label in wanted])
    within = np.unravel_index(np.flatnonzero(found), volume.shape)
    return (*(np.full(len(within[0]), at) for at in frame), *within)


def _cut(body: Array, line: Array, axes: list[int]) -> Array:
    """Number the pieces into which an (N, axes) line parts a body; all 1 if it parts nothing."""
    shown = tuple(slice(None) if axis in axes else at for axis, at in enumerate(line[0]))
    section = body[shown]
    path = line[:, axes]
    blade = np.zeros(section.shape, bool)
    blade[trace(path, section.shape)] = True
    if ndimage.label(section & ~blade)[1] <= ndimage.label(section)[1]:
        return body.astype(int)
    if body.size > section.size:  # other slices may be wider than the one that was drawn on
        onward = (path[-1] - path[0]) / max(np.abs(path[-1] - path[0]).max(), 1) * sum(blade.shape)
        blade[trace([path[0] - onward, *path, path[-1] + onward], blade.shape)] = True
    wall = np.expand_dims(blade, [axis for axis in range(body.ndim) if axis not in axes])
    pieces = ndimage.label(body & ~wall)[0]
    # Only what borders the drawn cut is a piece; the cut itself and loose parts join the nearest.
    cut_off = np.setdiff1d(pieces[shown][ndimage.binary_dilation(blade & section)], 0)
    # Where the line grazes the outline it shaves off crumbs, which are no objects either.
    areas = np.bincount(pieces[shown].ravel(), minlength=cut_off.max(initial=0) + 1)[cut_off]
    cut_off = cut_off[areas > min(_CRUMB_PIXELS, areas.max(initial=0) / 3)]
    if len(cut_off) < 2:
        return body.astype(int)
    nearest = ndimage.distance_transform_edt(
        ~np.isin(pieces, cut_off), return_distances=False, return_indices=True
    )
    return np.asarray(np.searchsorted(cut_off, pieces[*nearest]) + 1)
