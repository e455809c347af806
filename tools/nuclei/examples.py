"""The training images, cut into tiles with all that the network is to learn of them."""

import io
import json
import math
import zipfile
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from napari_segscope.segment.objects.training.targets import flows_of

TILE = 384

# A tile's planes.
COLOURS = slice(0, 3)
FLOWS = slice(3, 5)
INSIDE = slice(5, 6)
VALID = slice(6, 7)
# Each nucleus has a random direction of its own, by which a patch picks some of them.
DIRECTIONS = slice(7, 9)
CLICKS = slice(9, 10)

_WIDTH_OF_BLANKS = 20.0


@dataclass
class Tiles:
    """Each tile is padded to `TILE` pixels. The other arrays have one row per tile."""

    planes: torch.Tensor
    widths: torch.Tensor
    """Of the median nucleus in its image."""
    extents: torch.Tensor
    """Its width and height without the padding."""
    weights: torch.Tensor
    """How often it is drawn."""


def load_tiles(path, device="cpu", seed=0):
    """Read a zip of images, each with its labels as NAME.png, that `index.json` lists by set."""
    random = np.random.default_rng(seed)
    planes, widths, extents, sets = [], [], [], []
    with zipfile.ZipFile(path) as archive:
        for name, set_name in json.loads(archive.read("index.json")):
            image = Image.open(io.BytesIO(archive.read(name))).convert("RGB")
            labels = np.array(Image.open(io.BytesIO(archive.read(f"{name}.png"))), np.int32)
            width = median_width(labels)
            for tile in cut_into_tiles(planes_of(np.asarray(image), labels, width, random)):
                padding = [(0, 0), *((0, TILE - side) for side in tile.shape[1:])]
                planes.append(torch.from_numpy(np.pad(tile, padding)).half())
                widths.append(width)
                extents.append(tile.shape[:0:-1])
                sets.append(set_name)
    # A small set is drawn more often than its share, and so is a crowded field, which teaches most.
    sizes = Counter(sets)
    weights = [
        math.sqrt((tile[INSIDE].float().sum() / math.prod(extent) + 0.01) / sizes[set_name])
        for tile, extent, set_name in zip(planes, extents, sets, strict=True)
    ]
    rows = (torch.tensor(each, dtype=torch.float32) for each in (widths, extents, weights))
    return Tiles(torch.stack(planes).to(device), *(each.to(device) for each in rows))


def median_width(labels):
    areas = np.unique(labels[labels > 0], return_counts=True)[1]
    return math.sqrt(4 / math.pi * np.median(areas)) if len(areas) else _WIDTH_OF_BLANKS


def cut_into_tiles(planes):
    tops, lefts = (
        np.linspace(0, max(side - TILE, 0), math.ceil(side / TILE)).astype(int)
        for side in planes.shape[1:]
    )
    return [planes[:, top : top + TILE, left : left + TILE] for top in tops for left in lefts]


def planes_of(image, labels, width, random):
    planes = np.empty((CLICKS.stop, *labels.shape), np.float32)
    low, high = np.percentile(image, [0.5, 99.9])
    planes[COLOURS] = ((np.moveaxis(image, -1, 0) - low) / max(high - low, 1e-3)).clip(-0.5, 2)
    planes[FLOWS] = flows_of(labels)
    planes[INSIDE] = labels > 0
    planes[VALID] = 1
    angles = random.uniform(0, 2 * math.pi, labels.max() + 1)[labels]
    planes[DIRECTIONS] = np.array([np.cos(angles), np.sin(angles)]) * (labels > 0)
    planes[CLICKS] = clicks_of(labels, width, random)
    return planes


def clicks_of(labels, width, random):
    """A dot of height 1 somewhere in the deeper part of each nucleus, as a person would click."""
    sigma = max(1.2, width / 12)
    dots = np.zeros(labels.shape, np.float32)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box is None:
            continue
        depths = ndimage.distance_transform_cdt(np.pad(labels[box] == label, 1))[1:-1, 1:-1]
        place = random.choice(np.argwhere(depths >= 0.55 * depths.max()))
        dots[box][*place] = 2 * math.pi * sigma**2
    return ndimage.gaussian_filter(dots, sigma)
