"""Where a Zarr store keeps its images and their labels, in either version of Zarr."""

import json
import re
from pathlib import Path
from typing import Any

from napari_segscope.io.formats import ZARR_METADATA, natural_order

LABELS = "labels"
"""The group in which an OME-Zarr image keeps its labels."""

_NO_IMAGES = ("OME", "tables")
_STORE_FILE = re.compile(r"zarr\.json|\.z[a-z]+|c|(c\.)?\d+(\.\d+)*|\.DS_Store|Thumbs\.db")
"""Metadata, chunks, and what file managers leave behind."""


def attributes(node: Path) -> dict[str, Any]:
    """Those of a group or an array, with OME's among them wherever its version keeps them."""
    found: dict[str, Any] = _json(node / "zarr.json").get("attributes") or _json(node / ".zattrs")
    return found | dict(found.get("ome", {}))


def is_array(node: Path) -> bool:
    """Whether it is an array and no group."""
    return (node / ".zarray").is_file() or _json(node / "zarr.json").get("node_type") == "array"


def open_array(node: Path) -> Any:
    """The array in a folder, with none of its chunks read."""
    import zarr  # Looking through folders must not wait for this import.

    return zarr.open_array(node, mode="r")


def axis_names(array: Path) -> list[str]:
    """As Zarr 3 or xarray stores them; none if neither does."""
    names = _json(array / "zarr.json").get("dimension_names")
    return list(names or attributes(array).get("_ARRAY_DIMENSIONS", ()))


def images_under(node: Path) -> list[Path]:
    """Itself, or else the images of a bioformats2raw folder, a plate, a well or any group."""
    if is_array(node) or "multiscales" in attributes(node):
        return [node]
    inner = (each for each in natural_order(node.iterdir()) if each.name not in _NO_IMAGES)
    return [image for each in inner if each.is_dir() for image in images_under(each)]


def labels_of(image: Path) -> list[Path]:
    """The label images that are stored with an image."""
    return images_under(image / LABELS) if (image / LABELS).is_dir() else []


def holds_one_image(store: Path) -> bool:
    """Whether it is one image, with no other array inside it and no file of anybody's."""
    files = [each for each in store.rglob("*") if each.is_file()]
    if not all(_STORE_FILE.fullmatch(file.name) for file in files):
        return False
    arrays = {file.parent for file in files if file.name in ZARR_METADATA and is_array(file.parent)}
    pyramids = attributes(store).get("multiscales", [])[:1]
    return arrays <= {store, *(store / each["path"] for p in pyramids for each in p["datasets"])}


def _json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}
