import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from skimage.color import hed2rgb, rgb2lab

from napari_segscope.metrics.agreement_colours import disagreement_classes

COLOURS = np.array([each.colour for each in disagreement_classes(4).values()]) / 255
# These matrices simulate the two kinds of red-green blindness on linear RGB.
DEUTERANOPIA = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
PROTANOPIA = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]


def test_the_colours_stand_out_from_every_mixture_of_haematoxylin_and_eosin():
    amounts = np.linspace(0, 0.12, 20)
    stains = [(haematoxylin, eosin, 0) for haematoxylin in amounts for eosin in amounts]
    assert cdist(rgb2lab(COLOURS), rgb2lab(hed2rgb(np.array(stains)))).min() > 40


@pytest.mark.parametrize("vision", [np.eye(3), DEUTERANOPIA, PROTANOPIA])
def test_the_colours_differ_for_the_colour_blind(vision):
    seen = (COLOURS**2.2 @ np.transpose(vision)).clip(0, 1) ** (1 / 2.2)
    assert pdist(rgb2lab(seen)).min() > 25
