"""Deleting, joining, splitting and redrawing objects.

Each edit returns the pixels to set and their new labels, and leaves the labels unchanged.
"""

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

# A piece of about this many pixels or fewer is a fragment, and never becomes an object. Chosen by
# hand.
_FRAGMENT_PIXELS = 9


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

    No pixel is dropped, and fragments stay with the nearest piece.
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
        object_mask = np.zeros(np.ptp(where, axis=0) + 1, bool)
        object_mask[*(where - corner).T] = True
        pieces = _cut(object_mask, np.transpose(line) - corner, axes)[object_mask]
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
    """Split the object with this `label` between some seed regions, along its necks.

    No pixel is dropped. The first part keeps the label, and the others get labels above `highest`.
    """
    where = np.transpose(_pixels(labels, parts[0], [label]))
    corner = where.min(axis=0) - 1
    object_mask = np.zeros(np.ptp(where, axis=0) + 3, bool)
    object_mask[*(where - corner).T] = True
    markers = np.zeros(object_mask.shape, np.int32)
    for number, part in enumerate(parts, 1):
        own = np.transpose(part)[labels[part] == label]
        markers[*(own - corner).T] = number
    # Along an axis where the object is one pixel thick, every pixel is at the outline. A very long
    # step along that axis keeps it out of the distances.
    flat_steps = np.where(np.ptp(where, axis=0) > 0, steps, sum(object_mask.shape) * max(steps))
    depths = ndimage.distance_transform_edt(object_mask, flat_steps)
    # A seed on a slope would be cut off by another seed's flood, so each seed first takes its whole
    # watershed basin.
    basins = watershed(-depths, mask=object_mask)
    for basin in np.unique(basins[markers > 0]):
        is_own = basins == basin
        is_unmarked = ~is_own | (markers == 0)
        _, nearest = ndimage.distance_transform_edt(is_unmarked, steps, return_indices=True)
        markers[is_own] = markers[*nearest[:, is_own]]
    pieces = watershed(-depths, markers, mask=object_mask)[object_mask]
    is_new = pieces > 1
    return tuple(where[is_new].T), highest + pieces[is_new] - 1


def pixels_in_loop(path: Array, plane: tuple[int, ...], shape: tuple[int, ...]) -> Indices:
    """Return the pixels within a loop of (N, axes) points, drawn in the plane of two axes."""
    axes = sorted(plane)
    inside = polygon(path[:, axes[0]], path[:, axes[1]], [shape[axis] for axis in axes])
    slice_at = np.rint(path[0]).astype(int)
    is_in_image = all(0 <= slice_at[a] < shape[a] for a in range(len(shape)) if a not in axes)
    if len(inside[0]) < _FRAGMENT_PIXELS or not is_in_image:
        raise SegscopeError("Draw the loop right around the object, or just click in it.")
    in_plane = dict(zip(axes, inside, strict=True))
    return tuple(in_plane.get(a, np.full(len(inside[0]), at)) for a, at in enumerate(slice_at))


def continued_label(labels: Array, inside: Indices, across: Collection[int]) -> int:
    """Return the label that a loop continues from a neighbouring slice, or 0 if there is none.

    That object must cover more of the loop than any other label does, and must not reach the loop's
    own slice.

    `inside` holds the pixels within the loop, and `across` the axes perpendicular to its plane.
    """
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
    """Make the pixels of a loop one object, replacing the objects that lie mostly within it.

    The object takes the label of the largest replaced object, or else `new_label`. Other slices are
    unchanged.
    """
    slice_index = tuple(slice(None) if axis in plane else at[0] for axis, at in enumerate(inside))
    ids, counts = np.unique(labels[inside], return_counts=True)
    areas = np.array([np.count_nonzero(labels[slice_index] == each) for each in ids])
    is_replaced = (ids != 0) & (2 * counts > areas)
    label = int(ids[np.argmax(counts * is_replaced)]) if is_replaced.any() else new_label
    is_cleared = np.isin(labels[slice_index], ids[is_replaced])
    after = np.where(is_cleared, 0, labels[slice_index]).astype(np.int64)
    after[*(inside[axis] for axis in sorted(plane))] = label
    changed = np.nonzero(after != labels[slice_index])
    in_plane = dict(zip(sorted(plane), changed, strict=True))
    count = len(changed[0])
    pixels = tuple(in_plane.get(a, np.full(count, at[0])) for a, at in enumerate(inside))
    return pixels, after[changed]


def touched_pieces(labels: Array, line: Indices) -> Array:
    """Return labels with only the connected pieces that a line touches.

    Where the labels are classes, these pieces serve as the objects.
    """
    kept = np.zeros_like(labels)
    for label in _touched(labels, line):
        pieces = ndimage.label(labels == label)[0]
        kept[np.isin(pieces, _touched(pieces, line))] = label
    return kept


def _touched(labels: Array, line: Indices) -> list[int]:
    """Return the labels under a line, in the order in which the line meets them."""
    return [label for label in dict.fromkeys(labels[line].tolist()) if label]


def _pixels(labels: Array, line: Indices, wanted: list[int]) -> Indices:
    """Return the pixels of the wanted labels. In a series, only the line's volume is searched."""
    frame = tuple(int(axis[0]) for axis in line[:-3])
    volume = labels[frame]
    found = np.logical_or.reduce([volume == label for label in wanted])
    within = np.unravel_index(np.flatnonzero(found), volume.shape)
    return (*(np.full(len(within[0]), at) for at in frame), *within)


def _cut(object_mask: Array, line: Array, axes: list[int]) -> Array:
    """Number the pieces into which an (N, axes) line cuts a mask; all 1 if it cuts nothing."""
    slice_index = tuple(slice(None) if axis in axes else at for axis, at in enumerate(line[0]))
    section = object_mask[slice_index]
    path = line[:, axes]
    cut_line = np.zeros(section.shape, bool)
    cut_line[trace(path, section.shape)] = True
    if ndimage.label(section & ~cut_line)[1] <= ndimage.label(section)[1]:
        return object_mask.astype(int)
    # Other slices may be wider than the one that was drawn on, so the line is extended.
    if object_mask.size > section.size:
        chord = path[-1] - path[0]
        onward = chord / max(np.abs(chord).max(), 1) * sum(cut_line.shape)
        cut_line[trace([path[0] - onward, *path, path[-1] + onward], cut_line.shape)] = True
    cut_surface = np.expand_dims(
        cut_line, [axis for axis in range(object_mask.ndim) if axis not in axes]
    )
    pieces = ndimage.label(object_mask & ~cut_surface)[0]
    # Only a region that borders the drawn cut is a piece. The cut itself and loose parts join the
    # nearest piece.
    cut_off = np.setdiff1d(pieces[slice_index][ndimage.binary_dilation(cut_line & section)], 0)
    # A line that grazes the outline cuts off fragments, which are not pieces either.
    areas = np.bincount(pieces[slice_index].ravel(), minlength=cut_off.max(initial=0) + 1)[cut_off]
    cut_off = cut_off[areas > min(_FRAGMENT_PIXELS, areas.max(initial=0) / 3)]
    if len(cut_off) < 2:
        return object_mask.astype(int)
    nearest = ndimage.distance_transform_edt(
        ~np.isin(pieces, cut_off), return_distances=False, return_indices=True
    )
    return np.asarray(np.searchsorted(cut_off, pieces[*nearest]) + 1)
