"""The one colour that a label has in the window, in files and in reports, unless it has its own."""

import colorsys
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from napari_segscope.core.kinds import LabelClass
from napari_segscope.core.parameters import Array

Colour = tuple[int, int, int]
"""Red, green and blue from 0 to 255."""

DISTINCT: tuple[Colour, ...] = (
    (86, 180, 233),
    (240, 150, 0),
    (0, 158, 115),
    (220, 50, 200),
    (245, 240, 60),
    (200, 20, 30),
    (50, 70, 240),
    (255, 190, 210),
    (130, 255, 200),
    (130, 80, 30),
    (100, 20, 130),
    (90, 220, 0),
)
"""Those of the first labels. None is grey, so all show on a micrograph."""

_GOLDEN_TURN = 0.381966
_SHADES = (0.85, 245), (0.5, 255), (0.9, 185)
"""Saturation and value."""


def _further(label: int) -> Colour:
    """Labels that follow each other, as neighbours often do, are far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, *_SHADES[label % len(_SHADES)])
    return round(red), round(green), round(blue)


PALETTE = (*DISTINCT, *map(_further, range(len(DISTINCT), 120)))
"""The colours from label 1 on, which then repeat."""


def default_colour(label: int) -> Colour:
    """The colour of a label that has none of its own."""
    return PALETTE[(int(label) - 1) % len(PALETTE)]


def label_colours(labels: ArrayLike, classes: Mapping[int, LabelClass] | None = None) -> Array:
    """The colour of each label along a new last axis: that of its class, or else the default."""
    ids, places = np.unique(labels, return_inverse=True)
    own = {label: each.colour for label, each in (classes or {}).items()}
    table = [own.get(label) or default_colour(label) for label in ids.tolist()]
    return np.array(table, np.uint8).reshape(-1, 3)[places.reshape(np.shape(labels))]
