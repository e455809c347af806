"""Choose colours for outlines and other lines, so that they stand out on their image."""

import numpy as np
from napari.layers import Image

from napari_segscope.core.label_colours import Colour
from napari_segscope.widgets.adapters.roles import subsample

_YELLOW = (255, 255, 0)
# Yellow is lost on glass and on eosin, whereas green is unlike both H&E and DAB.
_GREEN = (0, 210, 0)


def line_rgb(image: Image | None) -> Colour:
    """Return the colour for a line that is drawn on an image."""
    return _GREEN if image is not None and _is_pale(image) else _YELLOW


def line_colour(image: Image | None) -> str:
    """Return `line_rgb` as a text that napari accepts."""
    return "#{:02x}{:02x}{:02x}".format(*line_rgb(image))


def colours_under_labels(image: Image) -> tuple[Colour, ...]:
    """Return colours for several sets of outlines that are seen through the tint of labels."""
    if _is_pale(image):
        # Green would be lost under the many green labels, so these are black, blue and red.
        return (0, 0, 0), (0, 0, 255), (255, 0, 0)
    return _YELLOW, (0, 255, 255), (255, 0, 0)


def _is_pale(image: Image) -> bool:
    """Return whether the image is in colour, and most of it is brighter than middle grey."""
    if not image.rgb:
        return False
    sample = subsample(image)
    if sample is None:
        # A colour image that is too large for memory is nearly always a stained slide.
        return True
    return bool(np.median(sample[..., :3]) > np.mean(image.contrast_limits))
