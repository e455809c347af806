import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import metrics
from napari_segscope.ndimage.watershed import WatershedBasins, watershed


@pytest.mark.parametrize("shape", [(1, 40, 50), (9, 20, 25)], ids=str)
def test_every_peak_has_a_hill_until_they_must_rise(shape):
    heights = np.random.default_rng(0).random(shape, np.float32).clip(0.3) - np.float32(0.3)
    peaks = (heights == ndimage.maximum_filter(heights, 3)) & (heights > 0)
    labels = watershed(heights, lowest=0.0, rise=0.0, share=0.0)
    assert sorted(labels[peaks]) == sorted(set(labels[heights > 0]))
    pieces = ndimage.label(heights > 0, np.ones((3, 3, 3)))[0]
    assert metrics.rand_index(watershed(heights, lowest=0.0, rise=1.0, share=0.0), pieces) == 1


@pytest.mark.parametrize(("rise", "count"), [(0.5, 3), (1.5, 2), (3.5, 1)])
def test_a_hill_counts_if_it_rises_enough_above_its_saddle(rise, count):
    heights = np.array([[[1, 6, 4, 5, 2, 1, 4, 1]]], np.float32)
    assert len(np.unique(watershed(heights, lowest=0.0, rise=rise, share=0.0))) == count


@pytest.mark.parametrize("shape", [(1, 300, 500), (9, 20, 25)], ids=str)
def test_borders_have_their_faces_and_saddles(shape):
    heights = np.random.default_rng(0).random(shape, np.float32).clip(0.1) - np.float32(0.1)
    hills = WatershedBasins.of(heights)
    for axis in range(3):
        lines = np.moveaxis(hills.labels, axis, 0)
        a, b = lines[1:], lines[:-1]
        assert hills.faces[:, axis].sum() == np.count_nonzero((a != b) & (a > 0) & (b > 0))
    for (a, b), saddle in zip(hills.pairs[::997] + 1, hills.saddles[::997], strict=True):
        beside = ndimage.maximum_filter(heights * (hills.labels == a), 3)
        assert saddle == np.minimum(beside, heights)[hills.labels == b].max()
