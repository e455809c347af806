"""Encodes what TIFF and PNG have no field for: that a file holds labels, their kind and grid."""

import json

from napari_segscope.core.kinds import label_kind
from napari_segscope.core.parameters import Array
from napari_segscope.geometry.scan import Scan


def encode_label_metadata(labels: Array, like: Scan) -> str:
    """Return the JSON text to store with labels."""
    grid = {"shape": labels.shape, "affine": like.affine.tolist(), "n_axes": len(like.spacing)}
    names = ("unit", "kind", "label_kind", "file_units", "is_slice_first")
    return json.dumps(grid | {name: getattr(like, name) for name in names})


def labels_from_metadata(data: Array, metadata: str) -> Scan | None:
    """Return the labels on their stored grid, or None if another program has resized them."""
    saved = json.loads(metadata)
    shape = saved.pop("shape")
    if [n for n in shape if n > 1] != [*data.squeeze().shape]:
        return None
    saved["label_kind"] = label_kind(saved.get("label_kind"))
    saved["file_units"] = tuple(saved.get("file_units", ()))
    return Scan.placed(data.reshape(shape), is_labels=True, **saved)
