"""Haematoxylin, DAB, percent positive and H-score."""

import numpy as np
import pandas as pd
import pytest
from skimage.color import rgb2hed

from napari_segscope import io, measure
from napari_segscope.cli import main
from napari_segscope.core.errors import SegscopeError
from tests.sections import section, write_sections

SECTION = section()
DAB = np.array(list(SECTION.dab.values()))


def test_the_densities_are_those_that_were_drawn():
    table = measure.regions(SECTION.labels, SECTION.image, stains=True)
    np.testing.assert_allclose(table["dab"], DAB, atol=0.02)
    np.testing.assert_allclose(table["haematoxylin"], 0.4, atol=0.03)
    assert table["positive"].tolist() == (DAB > 0.25).tolist()


def test_they_are_those_of_scikit_image_to_base_10():
    table = measure.regions(SECTION.labels, SECTION.image, stains=True)
    # It divides natural logarithms by that of a millionth, and sets negative amounts to 0.
    peer = 6 * rgb2hed(SECTION.image)[..., 2]
    means = [peer[SECTION.labels == label].mean() for label in table["label"]]
    np.testing.assert_allclose(table["dab"].clip(0), means, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("f4", 1), ("f8", 255), ("u2", 65535), ("u2", 4095), ("u2", 255), ("i8", 255)],
)
def test_the_type_of_the_image_changes_nothing(dtype, white):
    image = (SECTION.image / 255 * white + 0.5 * (dtype[0] != "f")).astype(dtype)
    if dtype == "u2":
        image[0, 0] = 65535
    table = measure.regions(SECTION.labels, np.asfortranarray(image), stains=True)
    usual = measure.regions(SECTION.labels, SECTION.image, stains=True)
    np.testing.assert_allclose(table["dab"], usual["dab"], atol=0.005)


def test_black_and_missing_pixels_leave_the_densities_finite():
    image = SECTION.image.astype(float)
    image[SECTION.middle(1)] = np.nan
    image[SECTION.labels == 2] = 0
    assert np.isfinite(measure.regions(SECTION.labels, image, stains=True)["dab"]).all()


@pytest.mark.parametrize("image", [None, SECTION.image[..., 0]])
def test_stains_need_colours(image):
    with pytest.raises(SegscopeError, match="colour image"):
        measure.regions(SECTION.labels, image, stains=True)


@pytest.mark.parametrize("threshold", [0.25, 0.45])
def test_the_scores_are_those_counted_by_hand(threshold):
    table = measure.regions(SECTION.labels, SECTION.image, stains=True, dab_threshold=threshold)
    table["name"] = np.where(table["label"].isin(SECTION.large), "large", "")
    whole, large = measure.class_counts(table).to_dict("records")
    grades = np.select([DAB > 0.6, DAB > 0.4], [3, 2], 1) * (threshold < DAB)
    assert whole["percent_positive"] == pytest.approx(100 * np.mean(threshold < DAB))
    assert whole["h_score"] == pytest.approx(100 * grades.mean())
    assert large["regions"] == len(SECTION.large)
    assert large["positive"] == sum(SECTION.dab[each] > threshold for each in SECTION.large)


def test_no_objects_have_no_percentage():
    table = measure.regions(0 * SECTION.labels, SECTION.image, stains=True)
    (whole,) = measure.class_counts(table).to_dict("records")
    assert whole["regions"] == 0
    assert np.isnan(whole["percent_positive"])
    assert "no objects" in measure.score_dab(0 * SECTION.labels, SECTION.image).summary


def test_the_command_tells_the_scores_and_saves_micrometres(tmp_path, capsys):
    write_sections(tmp_path / "images", 1)
    image = tmp_path / "images" / "s0.ome.tif"
    scored = measure.score_dab(io.read(image).with_labels(SECTION.labels), io.read(image))
    io.write_labels(tmp_path / "labels.tif", scored)
    assert io.read(tmp_path / "labels.tif").classes[1].name in ("Positive", "Negative")
    arguments = ["measure", tmp_path / "labels.tif", "--image", image, "--dab-threshold", 0.45]
    assert main([*map(str, arguments), "--out", str(tmp_path / "t.csv")]) == 0
    table = pd.read_csv(tmp_path / "t.csv")
    assert "name" not in table
    assert table["positive"].tolist() == (DAB > 0.45).tolist()
    np.testing.assert_allclose(table["area_um2"], table["count"] / 4)
    np.testing.assert_allclose(table["area"], table["count"] / 4e6)
    np.testing.assert_allclose(table["perimeter_um"], 1000 * table["perimeter"])
    assert f"{100 * np.mean(DAB > 0.45):.2f}" in capsys.readouterr().out
