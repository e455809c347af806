"""The default colour of each label, which is the same in the viewer, in files and in reports."""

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
"""The colours of the first labels. None is grey, so all are visible on a micrograph."""

# The hue advances by the golden angle, as a fraction of the range of hues, from label to label.
_GOLDEN_ANGLE = 0.381966
# The hues run from orange to sky blue, in degrees. Purple and pink would be lost on H&E.
_FIRST_HUE = 25
_LAST_HUE = 195
# Labels cycle through these pairs of saturation (0 to 1) and value (0 to 255).
_SHADES = (0.85, 245), (0.5, 255), (0.9, 185)


def _generated_colour(label: int) -> Colour:
    """Return a colour whose hue is far from that of the next label, which is often a neighbour."""
    position = label * _GOLDEN_ANGLE % 1
    hue = (_FIRST_HUE + position * (_LAST_HUE - _FIRST_HUE)) / 360
    saturation, value = _SHADES[label % len(_SHADES)]
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, value)
    return round(red), round(green), round(blue)


PALETTE = (*DISTINCT, *map(_generated_colour, range(len(DISTINCT), 120)))
"""The colours of the labels from 1 on. Higher labels repeat these colours."""
_PALETTE_ARRAY = np.array(PALETTE, np.uint8)


def default_colour(label: int) -> Colour:
    """Return the colour of a label that has none of its own."""
    return PALETTE[(int(label) - 1) % len(PALETTE)]


def label_colours(labels: ArrayLike, classes: Mapping[int, LabelClass] | None = None) -> Array:
    """Return each label's RGB along a new last axis: its class's colour, or else the default."""
    ids = np.asarray(labels).astype(np.int64)
    colours: Array = _PALETTE_ARRAY.take((ids - 1) % len(PALETTE), axis=0)
    own = sorted((label, each.colour) for label, each in (classes or {}).items() if each.colour)
    if own:
        own_ids, own_colours = map(np.array, zip(*own, strict=True))
        has_own = np.isin(ids, own_ids)
        colours[has_own] = own_colours[np.searchsorted(own_ids, ids[has_own])]
    return colours
