"""Finds the images and labels in a Zarr store of version 2 or 3, from its metadata files."""

import json
import re
from pathlib import Path
from typing import Any

from napari_segscope.io.formats import ZARR_METADATA, natural_order

# An OME-Zarr image keeps its labels in a group of this name.
LABELS = "labels"

# Groups with these names hold metadata, and no images.
_NO_IMAGES = ("OME", "tables")
# This pattern matches a store's metadata and chunks, and the files that file managers leave.
_STORE_FILE = re.compile(r"zarr\.json|\.z[a-z]+|c|(c\.)?\d+(\.\d+)*|\.DS_Store|Thumbs\.db")


def attributes(node: Path) -> dict[str, Any]:
    """Return the attributes of a group or an array, with any nested "ome" attributes merged in."""
    found: dict[str, Any] = _json(node / "zarr.json").get("attributes") or _json(node / ".zattrs")
    return found | dict(found.get("ome", {}))


def is_array(node: Path) -> bool:
    """Return whether a node is an array, and not a group."""
    return (node / ".zarray").is_file() or _json(node / "zarr.json").get("node_type") == "array"


def open_array(node: Path) -> Any:
    """Open the array in a folder, without reading its chunks."""
    import zarr  # Looking through folders must not wait for this import.

    return zarr.open_array(node, mode="r")


def axis_names(array: Path) -> list[str]:
    """Return the axis names that Zarr 3 or xarray stored, or an empty list."""
    names = _json(array / "zarr.json").get("dimension_names")
    return list(names or attributes(array).get("_ARRAY_DIMENSIONS", ()))


def images_under(node: Path) -> list[Path]:
    """Return the node if it is an image, or else the images below it, such as a plate's wells."""
    if is_array(node) or "multiscales" in attributes(node):
        return [node]
    inner = (each for each in natural_order(node.iterdir()) if each.name not in _NO_IMAGES)
    return [image for each in inner if each.is_dir() for image in images_under(each)]


def labels_of(image: Path) -> list[Path]:
    """Return the label images that are stored with an image."""
    return images_under(image / LABELS) if (image / LABELS).is_dir() else []


def holds_one_image(store: Path) -> bool:
    """Return whether a store holds just one image, with no other array and no foreign file."""
    files = [each for each in store.rglob("*") if each.is_file()]
    if not all(_STORE_FILE.fullmatch(file.name) for file in files):
        return False
    arrays = {file.parent for file in files if file.name in ZARR_METADATA and is_array(file.parent)}
    pyramids = attributes(store).get("multiscales", [])[:1]
    levels = {store / level["path"] for pyramid in pyramids for level in pyramid["datasets"]}
    return arrays <= {store, *levels}


def _json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}
