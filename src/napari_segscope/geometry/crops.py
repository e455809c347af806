"""Grids that are parts of one lattice, as cropped segmentations are of their scan's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.geometry.grids import GRID_TOLERANCE, corners_of
from napari_segscope.geometry.scan import Scan


def is_crop(scan: Scan, like: Scan) -> bool:
    """Whether its voxels are some, but not all, of those of `like`."""
    corners = _corners(scan, like)
    if corners is None or np.prod(scan.grid_shape) >= np.prod(like.grid_shape):
        return False
    return bool(corners.min() >= 0 and (corners.max(axis=0) < like.grid_shape).all())


def common_grid(scans: Sequence[Scan]) -> Scan:
    """The first that has a grid of its own or, if all are outlines, a grid that holds them all."""
    for scan in scans:
        if not scan.needs_image:
            return scan
    n_axes = max(len(each.shape) for each in scans)
    shapes = [(1,) * (n_axes - len(each.shape)) + each.shape for each in scans]
    blank = np.broadcast_to(np.uint8(0), np.max(shapes, axis=0))
    return Scan.picture(blank, (1.0,) * min(n_axes, 3), name=scans[0].name)


def enclosing_grid(scans: Sequence[Scan]) -> Scan:
    """The grid of the first, widened to hold all others of another shape on its lattice."""
    first = common_grid(scans)
    others = [each for each in scans if sorted(each.grid_shape) != sorted(first.grid_shape)]
    boxes = [box for each in (first, *others) if (box := _corners(each, first)) is not None]
    if len(boxes) < 2:
        return first
    low = np.vstack(boxes).min(axis=0)
    high = np.vstack(boxes).max(axis=0)
    affine = first.affine.copy()
    affine[:, 3] = first.affine @ [*low, 1]
    blank = np.broadcast_to(np.uint8(0), (*first.shape[:-3], *(high - low + 1)))
    return replace(first.with_data(blank), affine=affine, nifti_geometry={})


def _corners(scan: Scan, like: Scan) -> Array | None:
    """The indices in `like` of a volume's eight corners, if its voxels lie on that lattice."""
    if not all(each.kind == "scan" and len(each.spacing) == 3 for each in (scan, like)):
        return None
    mapping = np.linalg.solve(like.affine, scan.affine)[:3]
    corners = corners_of(scan.grid_shape).T
    if not np.array_equal(np.abs(mapping[:, :3].round()).sum(axis=0), (1, 1, 1)):
        return None
    exact = corners @ mapping.T
    whole = corners @ mapping.round().T
    return whole.astype(int) if np.abs(exact - whole).max() < GRID_TOLERANCE else None
