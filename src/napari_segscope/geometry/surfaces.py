"""Builds a closed, smooth surface mesh around each label, which keeps the label's volume.

Marching cubes (Lorensen and Cline 1987) gives a surface with steps, and Taubin's filter (1995)
smooths them. Both shrink small and thin parts: a lone voxel keeps less than a sixth of its volume.
So each shell, which is one connected piece of surface, is then moved along its normals until it
encloses the original volume.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skimage.measure import marching_cubes

from napari_segscope.core import progress
from napari_segscope.core.errors import SegscopeError
from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import label_boxes

# These are Taubin's two factors, which shrink and then inflate, for his pass band of 0.1.
_TAUBIN_FACTORS = (0.6307, -0.6732)
# After this many passes, the error in the normals of a ball has fallen from 21 to 5.3 degrees.
# Sixty passes would only reach 5.0.
_SMOOTHING_PASSES = 20
# Smoothing moves a vertex by at most this many voxels. At 0.5, the two sides of a thin part would
# meet.
_MAX_SMOOTHING_MOVE = 0.35
# One step towards the right volume is at most this long, in voxels, so that it cannot overshoot.
_MAX_INFLATING_MOVE = 0.2
# Inflation stops after this many steps. Even the shell of a lone voxel needs far fewer.
_MAX_INFLATING_STEPS = 20
# A shell is left alone once its volume is off by less than this fraction.
_VOLUME_TOLERANCE = 1e-4


class Mesh(NamedTuple):
    """A triangle mesh. The corners of each triangle run anticlockwise, as seen from outside."""

    vertices: Array
    """The (N, 3) coordinates."""
    faces: Array
    """The (M, 3) indices into `vertices`."""

    def transformed(self, affine: Array) -> "Mesh":
        """Apply a 4 x 4 affine. The triangles still face outwards if the affine is a reflection."""
        vertices = self.vertices @ affine[:3, :3].T + affine[:3, 3]
        is_mirrored = np.linalg.det(affine[:3, :3]) < 0
        return Mesh(vertices, self.faces[:, ::-1] if is_mirrored else self.faces)


def label_surfaces(labels: Array) -> dict[int, Mesh]:
    """Return the surface of each label of a 3D array, in voxel indices."""
    if labels.ndim != 3:
        raise SegscopeError("A surface needs 3D labels, and these are one plane.")
    boxes = label_boxes(labels)
    if not boxes:
        raise SegscopeError("The labels are empty, so they have no surface.")
    surfaces = {}
    for done, (label, box) in enumerate(boxes.items()):
        progress.report("Making surfaces", done / len(boxes))
        # The margin closes the surface of a label that touches the border of the image.
        mesh = _surface(np.pad(labels[box] == label, 1))
        corner = [side.start - 1 for side in box]
        surfaces[label] = Mesh(mesh.vertices + corner, mesh.faces)
    return surfaces


def _surface(inside: Array) -> Mesh:
    """Return the surface of a mask whose border voxels are all false."""
    # Lewiner's method, the default, leaves edges with four faces where voxels meet diagonally.
    vertices, faces, _, _ = marching_cubes(
        inside, 0.5, method="lorensen", gradient_direction="ascent"
    )
    vertices = vertices.astype(float)
    edges = (faces.ravel(), np.roll(faces, 1, axis=1).ravel())
    neighbours = sparse.csr_array((np.ones(faces.size), edges), shape=(len(vertices),) * 2)
    _, shells = connected_components(neighbours, directed=False)
    volumes = _voxels_within(vertices, shells, inside)
    smoothed = Mesh(_smoothed(vertices, neighbours), faces)
    return _inflated(smoothed, shells, volumes)


def _voxels_within(vertices: Array, shells: Array, inside: Array) -> Array:
    """Count the voxels that each shell encloses. The count is negative for a cavity.

    Each vertex is the middle of one face of a voxel. A run of voxels along the first axis lies
    between two of them, and its length is the difference of their coordinates.
    """
    heights = vertices[:, 0]
    # Truncating a vertex gives the voxel before it. If that voxel is inside, a run ends here.
    ends_a_run = inside[tuple(vertices.astype(int).T)]
    signed_heights = np.where(ends_a_run, heights, -heights)
    # Only vertices halfway along the first axis lie on the faces that start or end a run.
    return np.bincount(shells, signed_heights * (heights % 1 != 0))


def _smoothed(vertices: Array, neighbours: sparse.csr_array) -> Array:
    """Apply Taubin's filter, with a limit on how far each vertex may move."""
    averaging = sparse.diags_array(1 / neighbours.sum(axis=1)) @ neighbours
    smoothed = vertices.copy()
    for factor in _TAUBIN_FACTORS * _SMOOTHING_PASSES:
        progress.checkpoint()
        smoothed += factor * (averaging @ smoothed - smoothed)
    moves = smoothed - vertices
    lengths = np.linalg.norm(moves, axis=1, keepdims=True)
    limited = moves * _MAX_SMOOTHING_MOVE / np.maximum(lengths, _MAX_SMOOTHING_MOVE)
    return np.asarray(vertices + limited)


def _inflated(mesh: Mesh, shells: Array, volumes: Array) -> Mesh:
    """Move each shell along its normals until it has its target volume, by Newton's method."""
    vertices = mesh.vertices.copy()
    faces_at_vertex = sparse.csr_array(
        (np.ones(mesh.faces.size), (mesh.faces.ravel(), np.arange(mesh.faces.size) // 3))
    )
    for _ in range(_MAX_INFLATING_STEPS):
        progress.checkpoint()
        first, second, third = vertices[mesh.faces.T]
        # This is how fast the volume grows as each vertex moves, and it points along the normal.
        gradients = faces_at_vertex @ np.cross(second - first, third - first) / 6
        enclosed = np.bincount(shells, np.einsum("ij,ij->i", vertices, gradients)) / 3
        missing_volumes = volumes - enclosed
        if (np.abs(missing_volumes) <= _VOLUME_TOLERANCE * np.abs(volumes)).all():
            break
        areas = np.linalg.norm(gradients, axis=1).clip(min=np.finfo(float).eps)
        steps = missing_volumes / np.bincount(shells, areas)
        steps = steps.clip(-_MAX_INFLATING_MOVE, _MAX_INFLATING_MOVE)
        vertices += gradients * (steps[shells] / areas)[:, None]
    return Mesh(vertices, mesh.faces)
