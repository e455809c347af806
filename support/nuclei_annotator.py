"""A simulated annotator, who sees the reference and corrects nuclei with Annotate's tools."""

from collections import Counter

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from napari_segscope import metrics
from napari_segscope.annotation.object_edits import (
    pixels_in_loop,
    redraw_object,
    split_between_parts,
)
from napari_segscope.annotation.object_source import ImageOnLabels, ObjectSource
from napari_segscope.core.errors import SegscopeError

PLANE = (0, 1)


def click_in(mask, random):
    """Anywhere in the deeper half of an object."""
    depths = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
    places = np.argwhere(depths >= depths.max() / 2)
    return tuple(places[random.integers(len(places))].tolist())


def loop_around(mask, random):
    """Through every fourth point of its outline, each missed by about a pixel."""
    outline = max(find_contours(np.pad(mask, 1), 0.5), key=len) - 1
    return outline[::4] + random.normal(0, 1, outline[::4].shape)


def overlap(first, second):
    return np.count_nonzero(first & second) / np.count_nonzero(first | second)


def best_overlap(labels, mask):
    return max(
        (overlap(labels == each, mask) for each in np.unique(labels[mask]) if each), default=0
    )


class Annotator:
    def __init__(self, image, labels, truth):
        self.labels = labels.astype(np.int32)
        self.truth = truth
        self.actions = Counter()
        self.random = np.random.default_rng(0)
        colours = "auto" if image.ndim == 3 else None
        self.source = ObjectSource(self.labels, [ImageOnLabels(image, None, colours)], "nuclei")

    def correct(self, target):
        """Mend each nucleus that is wrong, and then delete what is none until the F1 is met."""
        for nucleus in np.unique(self.truth)[1:]:
            if best_overlap(self.labels, self.truth == nucleus) <= 0.5:
                self.mend(self.truth == nucleus)
        for label in np.unique(self.labels)[1:]:
            if metrics.object_f1(self.labels, self.truth) >= target:
                break
            if best_overlap(self.truth, self.labels == label) <= 0.5:
                self.labels[self.labels == label] = 0
                self.actions["deletions"] += 1

    def mend(self, mask):
        click = click_in(mask, self.random)
        label = self.labels[click]
        if not self.labels[mask].any() or (not label and np.mean(self.labels[mask] > 0) < 0.3):
            self.add(click)
        elif label:
            self.split(click, mask)
        for _ in range(2):
            if best_overlap(self.labels, mask) <= 0.5:
                self.draw(mask)

    def add(self, click):
        self.actions["clicks to add"] += 1
        try:
            self.labels[self.source.object_at(click, PLANE)] = self.labels.max() + 1
        except SegscopeError:
            return

    def split(self, click, mask):
        """If its label also holds most of exactly one other nucleus."""
        label = self.labels[click]
        own = self.labels == label
        held = [
            self.truth == each
            for each in np.unique(self.truth[own])
            if each and own[self.truth == each].mean() > 0.5
        ]
        others = [each for each in held if not (each & mask).any()]
        if len(held) == 2 and len(others) == 1:
            self.actions["clicks to split"] += 2
            parts = self.source.parts_at([click, click_in(others[0] & own, self.random)])
            pixels, ids = split_between_parts(self.labels, parts, label, self.labels.max(), (1, 1))
            self.labels[pixels] = ids

    def draw(self, mask):
        self.actions["loops"] += 1
        try:
            inside = pixels_in_loop(loop_around(mask, self.random), PLANE, mask.shape)
        except SegscopeError:
            return
        pixels, ids = redraw_object(self.labels, inside, PLANE, self.labels.max() + 1)
        self.labels[pixels] = ids
