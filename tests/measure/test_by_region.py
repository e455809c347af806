import dask.array
import numpy as np
import pytest
from skimage.measure import label, points_in_poly, regionprops

from napari_segscope.core import lazy
from napari_segscope.geometry.regions import Region
from napari_segscope.measure.by_region import sums_by_region, table_by_region
from tests.geometry.test_regions import rectangle


def table_of(labels, regions, pixel_mm=None, names=None, **options):
    sums = sums_by_region(labels, regions, names=names or {}, **options)
    return table_by_region([sums], regions, labels.ndim, pixel_mm)


@pytest.mark.parametrize("seed", range(10))
def test_objects_count_where_scikit_image_puts_their_centres(seed, monkeypatch):
    # Objects then lie across the tiles in which the labels are read.
    monkeypatch.setattr(lazy, "TILE_VALUES", 32**2)
    rng = np.random.default_rng(seed)
    labels = label(rng.random((90, 120)) < 0.25)
    regions = [Region.of(rng.uniform(-10, 125, (5, 2)), number) for number in (1, 2, 3)]
    table = table_of(dask.array.from_array(labels, 40), regions, 0.01, are_objects=True)
    centres = np.floor(np.array([each.centroid for each in regionprops(labels)]) + 0.5)
    pixels = np.argwhere(np.ones(labels.shape))
    counts = np.array([points_in_poly(centres, each.corners).sum() for each in regions])
    areas = np.array([points_in_poly(pixels, each.corners).sum() for each in regions]) * 0.01
    assert table["objects"].tolist() == counts.tolist()
    np.testing.assert_allclose(table["area (mm²)"], areas)
    np.testing.assert_allclose(table["objects per mm²"], counts / areas)


def test_classes_have_their_share_of_each_region():
    labels = np.zeros((20, 20), np.uint8)
    labels[:, :5] = 1
    labels[:, 5:7] = 2
    regions = [rectangle(0, 0, 10, 10, name="Left"), rectangle(0, 10, 10, 20, number=2)]
    table = table_of(labels, regions, names={1: "Tumour"}, are_objects=False)
    assert table.to_dict("list") == {
        "region": [1, 2],
        "name": ["Left", ""],
        "area (pixels)": [100, 100],
        "Tumour (%)": [50, 0],
        "class 2 (%)": [20, 0],
    }


def test_only_what_was_labelled_counts_as_area():
    labels = np.zeros((20, 20), np.uint8)
    labels[2, 2] = 1
    done = [rectangle(0, 0, 5, 10)]
    table = table_of(labels, [rectangle(0, 0, 40, 40)], 0.5, are_objects=True, labelled=done)
    assert table["area (mm²)"].tolist() == [25]
    assert table["objects per mm²"].tolist() == [1 / 25]


def test_a_region_off_the_image_has_a_row_without_a_density():
    regions = [rectangle(0, 0, 5, 5), rectangle(50, 50, 60, 60, number=2)]
    table = table_of(np.eye(20, dtype=int), regions, 1.0, are_objects=True)
    assert table["area (mm²)"].tolist() == [25, 0]
    assert np.isnan(table["objects per mm²"][1])


def test_scored_objects_give_each_region_its_percent_positive():
    labels = np.arange(1, 9).reshape(1, 8)
    names = {1: "Positive", 2: "tumour: Positive", 3: "tumour: Negative", 4: "Negative"}
    names |= {5: "Negative", 7: "tumour"}
    regions = [rectangle(0, 0, 1, 3), rectangle(0, 3, 1, 5, number=2)]
    regions.append(rectangle(0, 5, 1, 8, number=3))
    table = table_of(labels, regions, names=names, are_objects=True)
    assert table["positive"].tolist() == [2, 0, 0]
    np.testing.assert_allclose(table["percent_positive"], [200 / 3, 0, np.nan])
    assert table["tumour objects"].tolist() == [2, 0, 1]
