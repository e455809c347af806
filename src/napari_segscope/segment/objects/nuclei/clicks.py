"""Making sure that each click lies in a nucleus of its own."""

import numpy as np

from napari_segscope.core.parameters import Array
from napari_segscope.ndimage.label_boxes import label_boxes
from napari_segscope.ndimage.separable import Steps


def split_between_clicks(labels: Array, clicks: Array, steps: Steps) -> None:
    """Split each label that holds several (N, 3) clicks, giving a pixel to its nearest click."""
    clicks = np.unique(clicks, axis=0)
    clicked = labels[*clicks.T]
    ids, counts = np.unique(clicked[clicked > 0], return_counts=True)
    if not (counts > 1).any():
        return
    boxes = label_boxes(labels)
    highest = int(labels.max())
    for label in ids[counts > 1].tolist():
        box = boxes[label]
        pixels = np.argwhere(labels[box] == label) + [side.start for side in box]
        own = clicks[clicked == label]
        nearest = np.linalg.norm((pixels[:, None] - own) * steps, axis=2).argmin(axis=1)
        labels[*pixels.T] = highest + 1 + nearest
        highest += len(own)


def add_balls(labels: Array, inside: Array, clicks: Array, steps: Steps, width: float) -> None:
    """Give each click a new label on the free pixels within a ball around it."""
    reach = (width / 2 / np.array(steps)).astype(int).clip(0, np.array(labels.shape) - 1)
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    offsets = offsets[np.linalg.norm(offsets * steps, axis=1) <= width / 2]
    for label, click in enumerate(clicks, int(labels.max()) + 1):
        pixels = click + offsets
        pixels = pixels[((pixels >= 0) & (pixels < labels.shape)).all(axis=1)]
        is_free = (labels[*pixels.T] == 0) & inside[*pixels.T]
        labels[*pixels[is_free].T] = label
