import json
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from napari_segscope import io
from napari_segscope.cli import main
from napari_segscope.core.errors import SegscopeError
from napari_segscope.io.file_source import FileSource
from napari_segscope.study.batch import Batch
from napari_segscope.study.batch.records import InUseError
from napari_segscope.study.review import Review
from support import made
from tests.study.folders import discs, pictures

OTSU = io.Recipe("threshold")


@pytest.fixture
def images(tmp_path):
    return pictures(tmp_path / "images")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels"


def correct(case, value=7, **options):
    data = np.array(case.labels.data)
    data[:4, :5] = value
    case.save(replace(case.labels, data=data), **options)
    return data


def statuses(review):
    return {name: item.status for name, item in review.items.items()}


def test_a_listing_reads_no_pixel_and_writes_nothing(images, out, monkeypatch):
    monkeypatch.setattr(FileSource, "read_layers", lambda _: pytest.fail("pixels were read"))
    assert statuses(Review(images, out)) == dict.fromkeys(["cell1", "cell2", "cell3"], "open")
    assert not out.exists()


@pytest.mark.parametrize(
    ("place", "name"),
    [
        *product(["labels", "images/labels", "images"], ["{}_masks.png", "{}_labels.tif"]),
        *product(["labels", "images/labels"], ["{}.png"]),
    ],
)
def test_another_programs_labels_are_corrected_in_place(tmp_path, place, name):
    images, out = pictures(tmp_path / "images", 3, tmp_path / place, name), tmp_path / place
    path = out / name.format("cell2")
    first = path.read_bytes()
    for value in (7, 8):
        review = Review(images, out)
        assert list(review.items) == ["cell1", "cell2", "cell3"]
        case = review.read("cell2")
        data = correct(case, value)
        np.testing.assert_array_equal(Image.open(path), data)
    assert case.first_path.read_bytes() == first
    np.testing.assert_array_equal(case.first_labels().data, discs(2)[1])


def test_a_recipe_makes_first_labels_only_where_there_are_none(images, out):
    mine = correct(Review(images, out).read("cell1"))
    review = Review(images, out, OTSU)
    np.testing.assert_array_equal(review.read("cell1").labels.data, mine)
    np.testing.assert_array_equal(
        review.read("cell2").labels.data, OTSU.run(io.read(images / "cell2.tif")).labels
    )
    outcomes = Batch(OTSU, images, out).run().outcomes
    assert [each.status for each in outcomes] == ["skipped", "skipped", "done"]
    np.testing.assert_array_equal(io.read(out / "cell1_labels.tif").data, mine)


def test_the_tables_tell_of_the_labels_on_disk_and_of_every_verdict(images, out):
    Batch(OTSU, images, out).run()
    review = Review(images, out)
    case = review.read("cell1")
    correct(case)
    case.judge("accepted", "=SUM(A1) <b>")
    review.judge("cell2", "rejected", "blurred")
    for write in (review.survey, Batch(OTSU, images, out).run):
        write()
        table = pd.read_csv(out / "segscope_table.csv").set_index(["input", "label"])
        assert table.loc[("cell1", 7), ["count", "status", "edited"]].tolist() == [
            20,
            "accepted",
            True,
        ]
        subjects = pd.read_csv(out / "segscope_subjects.csv", index_col="input")
        assert subjects["status"].tolist() == ["accepted", "rejected", "open"]
        assert subjects["note"].tolist()[:2] == ["'=SUM(A1) <b>", "blurred"]
        assert subjects.loc["cell1", "label 7 area"] == 20
        assert subjects["noise"].to_numpy() == pytest.approx(6, rel=0.25)
        assert "&lt;b&gt;" in (out / "segscope_report.html").read_text()


def test_nobody_has_accepted_labels_that_were_replaced(images, out):
    Batch(OTSU, images, out).run()
    Review(images, out).judge("cell1", "accepted")
    Review(images, out).judge("cell2", "rejected")
    copy = shutil.copytree(
        images.parent, images.parent.with_suffix(".copy"), copy_function=shutil.copy
    )
    assert Review(copy / "images", copy / "labels").items["cell1"].status == "accepted"
    for name in ("cell1", "cell2"):
        io.write_labels(out / f"{name}_labels.tif", discs(9)[1])
    assert list(statuses(Review(images, out)).values()) == ["open", "open", "open"]


def test_two_people_cannot_overwrite_each_other(images, out):
    Batch(OTSU, images, out).run()
    with (
        Review(images, out).hold("cell1"),
        pytest.raises(InUseError, match="Somebody else has cell1 open"),
    ):
        Review(images, out).judge("cell1", "rejected")
    mine, theirs = (Review(images, out).read("cell1") for _ in range(2))
    saved = correct(theirs, 5)
    assert not mine.is_current
    with pytest.raises(SegscopeError, match="yours were saved as kept/"):
        correct(mine, 6)
    with pytest.raises(SegscopeError, match="was not accepted"):
        mine.judge("accepted")
    np.testing.assert_array_equal(io.read(mine.path).data, saved)
    [kept] = (out / "kept").glob("*.tif")
    assert io.read(kept).data[0, 0] == 6


def test_missing_and_broken_images_are_marked_and_moved_ones_are_known(images, out):
    review = Review(images, out)
    for name in review.items:
        review.judge(name, "accepted")
    (images / "cell1.tif").unlink()
    (images / "cell2.tif").rename(images / "renamed.tif")
    (images / "cell4.tif").write_text("no picture")
    review = Review(images, out)
    subjects = review.survey().subjects.set_index("input")
    expected = {"cell1": "missing", "cell2": "accepted", "cell3": "accepted", "cell4": "broken"}
    assert statuses(review) == subjects["status"].to_dict() == expected
    assert review.progress == "2 of 4 reviewed: 2 accepted, 1 missing, 1 broken."


def test_labels_that_may_be_either_of_two_files_are_not_guessed(tmp_path, out):
    images = pictures(tmp_path / "images", 2, out)
    shutil.copy(out / "cell1_masks.png", out / "cell1_labels.png")
    with pytest.raises(SegscopeError, match="ambiguous"):
        Review(images, out).read("cell1")


def test_a_verdict_of_format_1_opens_and_a_later_one_is_refused(images, out):
    Review(images, out).judge("cell1", "flagged")
    stored = out / ".segscope/review/cell1.json"
    labels = json.loads(stored.read_text())["labels"]
    text = f'{{"format":1,"status":"rejected","note":"é","labels":"{labels}","stamp":null}}'
    stored.write_text(text, "utf-8")
    verdict = Review(images, out).items["cell1"].verdict
    assert (verdict.status, verdict.note) == ("rejected", "é")
    stored.write_text(text.replace(":1,", ":3,"), "utf-8")
    with pytest.raises(SegscopeError, match="later release"):
        Review(images, out).read("cell1")


def test_memberships_are_worked_out_again_from_the_stored_recipe(images, out):
    recipe = io.Recipe([io.Step("fcm", {"n_classes": 2}), io.Step("remove_small")])
    Batch(recipe, images, out).run()
    review = Review(images, out)
    again = review.result_of(review.read("cell1"))
    expected = io.Recipe("fcm", {"n_classes": 2}).run(io.read(images / "cell1.tif"))
    np.testing.assert_array_equal(again.memberships, expected.memberships)


def test_no_state_or_table_names_a_patient(tmp_path, out):
    made.series(tmp_path / "images" / "Jane_Roe")
    out.mkdir()
    scan = io.read(tmp_path / "images" / "Jane_Roe")
    io.write_labels(out / "Jane_Roe_seg.nii.gz", np.ones(scan.shape, np.uint8), scan)
    review = Review(tmp_path / "images", out)
    [name] = review.items
    assert review.read(name).path.name == "Jane_Roe_seg.nii.gz"
    review.survey()
    assert not [path for path in out.glob("segscope_*") if "Roe" in path.read_text()]


def test_the_command_without_a_window_writes_the_tables(images, out, capsys):
    assert main(["review", str(images), "--labels", str(out), "--no-window"]) == 0
    assert "0 of 3 reviewed." in capsys.readouterr().out
    assert len(pd.read_csv(out / "segscope_subjects.csv")) == 3
