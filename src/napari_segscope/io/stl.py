"""Writes surface meshes as binary STL."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from napari_segscope.core.label_colours import Colour
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.surfaces import Mesh

# 3D Slicer takes the coordinate system from "SPACE=". A header must not begin with "solid".
_HEADER = b"napari-segscope surface in millimetres. SPACE=LPS".ljust(80)
# A binary STL file stores each triangle in this layout.
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("colour", "<u2")])
# This bit says that the other 15 bits hold red, green and blue.
_HAS_COLOUR = 1 << 15


def write_stl(path: Path, meshes: Mapping[int, Mesh], colours: Mapping[int, Colour]) -> None:
    """Write the mesh of each label, given in LPS millimetres, one after another."""
    with path.open("wb") as file:
        file.write(_HEADER)
        file.write(sum(len(mesh.faces) for mesh in meshes.values()).to_bytes(4, "little"))
        for label, mesh in meshes.items():
            file.write(_triangles(mesh, colours[label]).tobytes())


def is_own(path: Path) -> bool:
    """Return whether `write_stl` wrote this file."""
    with path.open("rb") as file:
        return file.read(len(_HEADER)) == _HEADER


def _triangles(mesh: Mesh, colour: Colour) -> Array:
    corners = mesh.vertices[mesh.faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    triangles = np.empty(len(corners), _TRIANGLE)
    triangles["corners"] = corners
    triangles["normal"] = normals / lengths.clip(min=np.finfo(float).tiny)
    # STL has no colours, but VisCAM keeps five bits of each in a triangle's two spare bytes.
    red, green, blue = (value >> 3 for value in colour)
    triangles["colour"] = _HAS_COLOUR | red << 10 | green << 5 | blue
    return triangles
