"""Scans that are moved by a known rigid motion, to check registration against."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from napari_segscope.geometry import Scan


def motion(degrees, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
    return matrix


def moved_and_inverted(head, seed, degrees=10, shift=10):
    """The head turned and shifted within its grid, in random directions, and that motion."""
    axis, way = (v / np.linalg.norm(v) for v in np.random.default_rng(seed).normal(size=(2, 3)))
    centre = motion([0, 0, 0], (head.affine @ [*np.divide(head.shape, 2), 1])[:3])
    true = centre @ motion(degrees * axis, shift * way) @ np.linalg.inv(centre)
    mapping = np.linalg.inv(true @ head.affine) @ head.affine
    data = ndimage.affine_transform(head.data.astype(np.float32), mapping, order=1)
    return replace(head, data=data.max() - data), true


def worst_error_in_voxels(found, true, head):
    inside = np.argwhere(head.data[::4, ::4, ::4] > head.data.mean()) * 4
    difference = np.linalg.solve(head.affine, (found - true) @ head.affine)[:3]
    return np.linalg.norm(difference @ np.c_[inside, np.ones(len(inside))].T, axis=0).max()


def view_of(field, shape, turn, shift):
    """A noisy part of the field around its centre, and the 4 x 4 matrix from it to the field."""
    n_axes = field.ndim
    offset = np.divide(field.shape, 2) + shift - turn[:n_axes, :n_axes] @ np.divide(shape, 2)
    matrix = np.eye(4)
    matrix[:3, :3] = turn
    matrix[:n_axes, 3] = offset
    values = ndimage.affine_transform(field, turn[:n_axes, :n_axes], offset, shape, order=1)
    noisy = np.random.default_rng(abs(int(offset.sum()))).normal(values, 0.03)
    return Scan.picture(noisy, (1.0,) * n_axes), matrix


def in_plane(degrees):
    return Rotation.from_euler("z", degrees, degrees=True).as_matrix()
