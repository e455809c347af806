"""Outlines wherever a command, or Review, takes labels."""

import numpy as np
import pandas as pd
import pytest
import tifffile

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.study.export import export
from napari_segscope.study.review import Review
from tests.io.outlines.drawn import box, feature, save
from tests.study.folders import discs


@pytest.fixture(autouse=True)
def _study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for number in (1, 2):
        tifffile.imwrite(f"images/cell{number}.tif", discs(number)[0])
    save(tmp_path / "square.geojson", [feature(box(4, 4, 30))])


def run(command):
    assert not main(command.split())


@pytest.mark.parametrize("name", ["cell{}.geojson", "cell{}_rois.zip", "cell{}.tif_RoiSet.zip"])
@pytest.mark.parametrize("folder", ["drawn", "images"])
def test_a_batch_is_scored_against_outlines(name, folder):
    for number in (1, 2):
        io.write_labels(f"{folder}/{name.format(number)}", discs(number)[1] > 0)
    run(f"segment threshold images --background darkest --truth {folder} --out out")
    table = pd.read_csv("out/segscope_subjects.csv")
    assert len(table) == 2
    assert (table.filter(like="dice") > 0.9).all(axis=None)
    assert table.filter(like="dice").size


def test_a_mask_limits_a_method():
    run("segment kmeans images/cell1.tif --n-classes 2 --mask square.geojson --out out")
    labels = io.read("out/cell1_labels.tif").data
    assert np.count_nonzero(labels) == np.count_nonzero(labels[4:34, 4:34]) == 900


def test_outlines_are_measured_and_scored(tmp_path):
    run("measure square.geojson --image images/cell1.tif --out a.csv")
    assert pd.read_csv("a.csv")["mean"][0] == pytest.approx(discs(1)[0][4:34, 4:34].mean())
    run("measure square.geojson --out a.csv")
    assert pd.read_csv("a.csv")["area"].tolist() == [900]
    save(tmp_path / "shifted.geojson", [feature(box(19, 4, 30))])
    io.write_labels("square.tif", io.read("square.geojson", like=io.read("images/cell1.tif")))
    for pair in ("square.geojson shifted.geojson", "shifted.geojson square.tif"):
        run("evaluate {} --truth {} --metrics dice --out b.csv".format(*pair.split()))
        assert pd.read_csv("b.csv")["value"][0] == 0.5


def test_a_tool_reads_and_writes_outlines():
    run("fill-holes square.geojson --out filled.zip")
    assert np.count_nonzero(io.read("filled.zip").data) == 900


@pytest.mark.parametrize("layout", ["geojson", "imagej"])
def test_an_export_is_reviewed_and_never_written_over(tmp_path, layout):
    for number in (1, 2):
        io.write_labels(
            f"first/cell{number}.tif", discs(number)[1], classes={1: "Tumour"}, kind="objects"
        )
    export(Review("images", "first"), layout, "drawn")
    before = {each: each.read_bytes() for each in (tmp_path / "drawn").iterdir()}
    review = Review("images", "drawn")
    case = review.read("cell1")
    np.testing.assert_array_equal(case.labels.data, discs(1)[1])
    assert case.labels.classes[1].name == "Tumour"
    case.save(case.labels.with_labels(case.labels.data * 2, case.labels.label_kind))
    review.judge("cell2", "accepted")

    again = Review("images", "drawn")
    np.testing.assert_array_equal(again.read("cell1").labels.data, discs(1)[1] * 2)
    np.testing.assert_array_equal(again.read("cell1").first_labels().data, discs(1)[1])
    np.testing.assert_array_equal(io.read("drawn/cell2_labels.tif").data, discs(2)[1])
    assert {each: each.read_bytes() for each in before} == before
    assert len(again.survey().subjects) == 2


def test_strokes_are_learnt_from_outlines(tmp_path):
    classes = [feature(box(x, 2, 9), classification={"name": str(x)}) for x in (2, 20)]
    save(tmp_path / "images" / "cell1.geojson", classes)
    run("train images --scribbles images --out a.segmodel")
    assert len(io.read_model("a.segmodel").ids) == 2


@pytest.mark.parametrize("name", ["slide.geojson", "slide_labels.zarr"])
def test_review_keeps_the_levels_of_a_slides_labels_and_exports_them(tmp_path, name):
    labels = np.zeros((4200, 4200), np.uint8)
    labels[2000:2100, 2040:2060] = 3
    tifffile.imwrite("slide.tif", labels, tile=(512, 512), compression="zlib")
    slide = io.read("slide.tif")
    io.write_labels(f"drawn/{name}", slide.data, like=slide, kind="objects")
    review = Review("slide.tif", "drawn")
    levels = review.read("slide").labels.levels
    assert [each.shape for each in levels[:2]] == [(2100, 2100), (1050, 1050)]
    export(review, "geojson", "out")
    np.testing.assert_array_equal(io.read("out/slide.geojson").data, labels)
