from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops_table

from napari_segscope import SegscopeError, measure, samples, segment
from napari_segscope.core.kinds import LabelClass
from napari_segscope.geometry import Scan

PEER = {
    "count": "num_pixels",
    "diameter": "equivalent_diameter_area",
    "mean": "intensity_mean",
    "std": "intensity_std",
    "median": "intensity_median",
    "min": "intensity_min",
    "max": "intensity_max",
    "major_axis": "axis_major_length",
    "minor_axis": "axis_minor_length",
}


def blobs(shape, seed):
    """Labels that touch, reach the edge and lie in several pieces, and an image."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 1.5)
    labels = ndimage.label(field > 0.3 * field.std())[0] % 9
    labels[:3] *= 3
    return labels, rng.integers(0, 50, shape).astype(np.uint16)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("spacing", [(1, 1), (0.5, 2), (3, 0.5, 0.7)])
def test_the_values_are_scikit_images(seed, spacing):
    labels, image = blobs((14, 40, 50)[-len(spacing) :], seed)
    names = PEER | {"area" if labels.ndim == 2 else "volume": "area"}
    if labels.ndim == 2:
        names |= {"eccentricity": "eccentricity", "solidity": "solidity"}
    if spacing == (1, 1):
        names |= {"perimeter": "perimeter_crofton"}
    peer = regionprops_table(labels, image, ["label", "centroid", *names.values()], spacing=spacing)
    table = measure.regions(labels, image, spacing=spacing)
    for ours, theirs in (names | {"label": "label"}).items():
        np.testing.assert_allclose(table[ours], peer[theirs], atol=1e-5, err_msg=ours)
    for axis, step in enumerate(spacing):
        np.testing.assert_allclose(table[f"position_{axis}"] * step, peer[f"centroid-{axis}"])


@pytest.mark.parametrize("spacing", [(0.5, 0.2), (0.4, 0.4, 0.4), (1, 0.3, 0.3)])
def test_a_disc_and_a_ball_have_their_true_outline(spacing):
    axes = np.meshgrid(*(np.arange(-12, 12, step) for step in spacing), indexing="ij")
    row = measure.regions(np.linalg.norm(axes, axis=0) < 10, spacing=spacing).iloc[0]
    name, size = ("perimeter", 20 * np.pi) if len(spacing) == 2 else ("surface_area", 400 * np.pi)
    assert row[name] == pytest.approx(size, rel=0.02)
    assert row["diameter"] == pytest.approx(20, rel=0.01)


def test_it_agrees_with_the_table_of_find_objects():
    image = samples.nuclei_phantom().image
    found = segment.objects(image)
    table = measure.regions(found, image)
    for name in ("label", "count", "area", "mean", "length", "position_0", "position_1"):
        np.testing.assert_allclose(table[name], found.table[name], rtol=1e-3, err_msg=name)


def test_channels_are_named():
    labels, image = blobs((20, 30), 0)
    mean = measure.regions(labels, image)["mean"]
    stack = np.stack([image, 2 * image])
    named = Scan.picture(stack, (1, 1), channel_axis=0, channel_names=("DAPI", "GFP"))
    files = [Scan.picture(each, (1, 1), name=name) for each, name in zip(stack, "ab", strict=True)]
    colour = np.dstack([image, 2 * image, image, image])
    for given, name in [(stack, "1"), (named, "GFP"), (files, "b"), (colour, "green")]:
        for taken in (labels, Scan.picture(labels, (1, 1))):
            np.testing.assert_allclose(measure.regions(taken, given)[f"mean_{name}"], 2 * mean)


def test_a_series_is_measured_frame_by_frame():
    labels = np.zeros((2, 3, 4, 5), np.uint32)
    labels[0, 0, :2, :2], labels[1, 1:, 1, 1] = 4_000_000_000, 4_000_000_000
    table = measure.regions(labels, spacing=(2, 1, 1))
    assert table[["label", "frame", "volume", "position_1"]].to_numpy().tolist() == [
        [4e9, 0, 8, 0],
        [4e9, 1, 4, 1.5],
    ]


def test_a_scan_gives_names_millilitres_and_the_place_in_the_patient():
    labels = np.zeros((10, 10, 10), np.uint8)
    labels[:5, :5, :5] = 2
    affine = np.diag([-2.0, 2, 2, 1])
    affine[:3, 3] = 10, 0, -30
    scan = replace(Scan.placed(labels, affine), classes={2: LabelClass("lesion")})
    row = measure.regions(scan).iloc[0]
    assert row[["name", "volume_ml", "right_mm", "superior_mm"]].tolist() == ["lesion", 1, 6, -26]


def test_pixels_without_a_value_are_left_out():
    table = measure.regions([[1, 1, 1, 2]], [[1.0, np.nan, 4.0, np.inf]])
    np.testing.assert_array_equal(table[["count", "median"]], [[3, 2.5], [1, np.nan]])


def test_no_labels_give_no_rows():
    table = measure.regions(np.zeros((5, 6), int), np.ones((5, 6)))
    assert table.empty
    assert {"label", "area", "mean"} <= set(table)


def test_labels_of_another_image_are_refused():
    with pytest.raises(SegscopeError, match="5 x 6 but the image's is 5 x 7"):
        measure.regions(np.ones((5, 6), int), np.ones((5, 7)))
