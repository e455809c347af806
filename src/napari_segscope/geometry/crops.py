"""Finds out how cropped volumes relate to the full volume.

A lattice is a voxel grid that is extended without end. A cropped segmentation lies on the same
lattice as its scan, but has another shape and origin.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import GRID_TOLERANCE, corners_of
from napari_segscope.geometry.scan import Scan


def is_crop(scan: Scan, like: Scan) -> bool:
    """Return whether `scan` covers some, but not all, of the voxels of `like`."""
    corners = _corners(scan, like)
    if corners is None or np.prod(scan.grid_shape) >= np.prod(like.grid_shape):
        return False
    return bool(corners.min() >= 0 and (corners.max(axis=0) < like.grid_shape).all())


def common_grid(scans: Sequence[Scan]) -> Scan:
    """Return the first scan that has a grid of its own.

    Outlines have no grid. If all the scans are outlines, return a blank image that holds them all.
    """
    for scan in scans:
        if not scan.needs_image:
            return scan
    n_axes = max(len(each.shape) for each in scans)
    shapes = [(1,) * (n_axes - len(each.shape)) + each.shape for each in scans]
    blank = np.broadcast_to(np.uint8(0), np.max(shapes, axis=0))
    return Scan.picture(blank, (1.0,) * min(n_axes, 3), name=scans[0].name)


def enclosing_grid(scans: Sequence[Scan]) -> Scan:
    """Return the first scan's grid, enlarged to hold the other crops of the same lattice."""
    first = common_grid(scans)
    others = [each for each in scans if sorted(each.grid_shape) != sorted(first.grid_shape)]
    candidates = [_corners(each, first) for each in (first, *others)]
    boxes = [box for box in candidates if box is not None]
    if len(boxes) < 2:
        return first
    low = np.vstack(boxes).min(axis=0)
    high = np.vstack(boxes).max(axis=0)
    affine = first.affine.copy()
    affine[:, 3] = first.affine @ [*low, 1]
    blank = np.broadcast_to(np.uint8(0), (*first.shape[:-3], *(high - low + 1)))
    return replace(first.with_data(blank), affine=affine, nifti_geometry={})


def _corners(scan: Scan, like: Scan) -> Array | None:
    """Return the eight corners of `scan` as indices of `like`, or None if the lattices differ."""
    if not all(each.kind == "scan" and len(each.spacing) == 3 for each in (scan, like)):
        return None
    mapping = np.linalg.solve(like.affine, scan.affine)[:3]
    corners = corners_of(scan.grid_shape).T
    # One step along an axis of `scan` must be exactly one step along an axis of `like`.
    if not np.array_equal(np.abs(mapping[:, :3].round()).sum(axis=0), (1, 1, 1)):
        return None
    exact = corners @ mapping.T
    whole = corners @ mapping.round().T
    return whole.astype(int) if np.abs(exact - whole).max() < GRID_TOLERANCE else None
