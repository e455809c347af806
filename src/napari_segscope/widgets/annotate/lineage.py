"""Which image and which scribbles a layer belongs to.

Names cannot tell: layers get renamed, and the next image may be named like the last. The marks
are plain data in the layers' metadata, so they come back with a restored layer.
"""

import uuid
import weakref
import zlib
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_segscope.widgets.adapters import layers
from napari_segscope.widgets.edits import BACKGROUND, MADE_FOR, PAIR, corrections

_SAMPLES = 128  # along each axis

_fingerprints: "weakref.WeakKeyDictionary[Image, tuple[int, str]]" = weakref.WeakKeyDictionary()


def fingerprint(image: Image) -> str:
    """The same whenever the same picture is opened."""
    data = layers.pixels(image)
    if image not in _fingerprints or _fingerprints[image][0] != id(data):
        if isinstance(data, np.ndarray):
            box = [slice(None, None, 1 + length // _SAMPLES) for length in data.shape]
        else:  # only the middle, since strides would read every chunk
            box = [slice(max(n - _SAMPLES, 0) // 2, (n + _SAMPLES) // 2) for n in data.shape]
        checksum = zlib.crc32(np.ascontiguousarray(data[*box]).data)
        _fingerprints[image] = id(data), f"{tuple(data.shape)} {checksum}"
    return _fingerprints[image][1]


def is_for(layer: Any, image: Image | None) -> bool:
    """Whether Annotate made the layer for this picture."""
    mark = layer.metadata.get(MADE_FOR)
    return image is not None and mark is not None and mark == fingerprint(image)


def is_live(layer: Any) -> bool:
    """Whether the layer keeps its corrections apart from automatic labels."""
    return layer in corrections


def is_scribbles(layer: Any) -> bool:
    """Whether the layer has served as scribbles."""
    return BACKGROUND in layer.metadata


def are_paired(one: Any, other: Any) -> bool:
    """Whether one layer was worked out from the other."""
    return PAIR in one.metadata and one.metadata[PAIR] == other.metadata.get(PAIR)


def may_update(labels: Labels, image: Image, scribbles: Labels | None) -> bool:
    """Whether these scribbles may write into the labels: never over what others led to."""
    if not is_live(labels) or not is_for(labels, image):
        return False
    paired = scribbles is not None and are_paired(labels, scribbles)
    return paired or not corrections[labels].automatic.any()


def pair(labels: Labels, scribbles: Labels) -> None:
    """Note that the labels follow these scribbles."""
    scribbles.metadata.setdefault(BACKGROUND, None)
    labels.metadata[PAIR] = scribbles.metadata.setdefault(PAIR, uuid.uuid4().hex)
