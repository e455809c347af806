import numpy as np
import pytest
from napari.layers import Image
from skimage.color import rgb2lab

from napari_segscope.core.label_colours import DISTINCT, PALETTE
from napari_segscope.widgets.adapters.line_colours import colours_under_labels, line_rgb

GLASS = (242, 240, 243)
EOSIN = (215, 140, 195)
HAEMATOXYLIN = (110, 60, 130)


def least_difference(colours, backgrounds):
    """Return the smallest CIE76 difference between any colour and any background."""
    first = rgb2lab(np.array(colours) / 255)
    second = rgb2lab(np.array(backgrounds) / 255)
    return np.linalg.norm(first[:, None] - second, axis=2).min()


@pytest.mark.parametrize("scale", [np.uint8(1), 1 / 255])
def test_lines_on_h_and_e_are_unlike_the_stains_and_darker_than_glass(scale):
    stains = [GLASS, EOSIN, HAEMATOXYLIN]
    image = Image(np.array([stains] * 5, np.uint8) * scale, rgb=True)
    colours = [line_rgb(image), *colours_under_labels(image)]
    assert least_difference(colours, stains) > 50
    # The eye finds a thin line by its lightness, which is why yellow fails on glass.
    assert rgb2lab(np.array(colours) / 255)[:, 0].max() < 75


def test_lines_on_a_dark_image_are_yellow():
    for image in (None, Image(np.eye(5)), Image(np.full((5, 5, 3), 30, np.uint8), rgb=True)):
        assert line_rgb(image) == (255, 255, 0)


def test_a_labelled_nucleus_does_not_look_like_unlabelled_tissue():
    tinted = (np.array(PALETTE[len(DISTINCT) :]) + HAEMATOXYLIN) / 2
    assert least_difference(tinted, [EOSIN, HAEMATOXYLIN]) > 25
