"""The order in which `n_regions` merges pieces."""

import numpy as np
import pytest
from scipy import stats
from skimage.color import lab2rgb

from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.segment.hmrf import merge_cost


def test_the_cost_follows_from_scipys_g_statistic(monkeypatch):
    histograms = np.array([[30.0, 5, 0, 12], [4, 50, 9, 0]])
    sums = np.column_stack([histograms.sum(axis=1), [0, 0], histograms])
    test = stats.chi2_contingency(histograms, correction=False, lambda_="log-likelihood")
    monkeypatch.setattr(merge_cost, "_TIE_BREAK", 0)
    length, gradient = 8.0, 3.0
    cost = merge_cost._cost.py_func(sums, 0, 1, length, length * gradient, None)
    assert cost == pytest.approx(test.statistic / 2 * gradient / length**0.5)


def test_a_border_of_hue_alone_outlasts_a_faint_one_of_lightness():
    colours = lab2rgb(np.array([[[60.0, 40, 30], [60, -40, 30], [66, -40, 30]]]))
    image = colours.repeat(20, axis=0).repeat(20, axis=1)
    pieces = np.tile(np.arange(1, 4, dtype=np.int32).repeat(20), (1, 20, 1))
    [block] = PreparedImage(image, unscanned=None).blocks
    merges = merge_cost.merge_pieces(block, pieces, 3, np.zeros(4, bool))
    assert merges.cut(2).tolist() == [0, 1, 2, 2]
