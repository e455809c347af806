import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from napari_segscope import io
from napari_segscope.io.site_questions import AmbiguousChannelsError
from napari_segscope.study.batch import Batch
from napari_segscope.study.review import Review
from tests.channels import SPOT_COUNTS, counts_by_place, write_sites

FOUND = io.Step("objects", channel="DAPI")
GROWN = io.Step("grow_cells", channel="actin")
SPOTS = io.Step("spots", channel="FISH", aside=True)
RECIPE = io.Recipe([FOUND, GROWN, SPOTS])


@pytest.fixture
def images(tmp_path):
    return write_sites(tmp_path / "images")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def cells_of(out, name="site1"):
    table = pd.read_csv(out / "segscope_cells.csv")
    return table[table["input"] == name]


def erase(path, label):
    saved = io.read(path)
    io.write_labels(path, np.where(saved.data == label, 0, saved.data), like=saved)


def test_a_batch_keeps_each_result_and_writes_a_row_a_cell(images, out):
    assert Batch(RECIPE, images, out).run().sentence == "2 segmented."
    assert io.read(out / "nuclei" / "site2_nuclei.tif").data.max() == 4
    assert counts_by_place(cells_of(out)) == SPOT_COUNTS
    assert (cells_of(out)["ratio_DAPI"] > 5).all()
    assert Batch(RECIPE, images, out).run().sentence == "2 already up to date."


def test_the_table_follows_a_correction_in_review(images, out):
    Batch(RECIPE, images, out).run()
    review = Review(images, out)
    assert list(review.items) == ["site1", "site2"]
    case = review.read("site1")
    labels = case.labels.data
    joined = np.where(labels == labels[150, 50], labels[150, 150], labels)
    case.save(replace(case.labels, data=joined))
    case.judge("accepted")
    review.survey()
    row = cells_of(out).set_index("label").loc[labels[150, 150]]
    assert (row["spots"], row["nuclei"], row["status"]) == (8, 2, "accepted")
    assert row["mean_actin"] == pytest.approx(case.image.data[1][joined == labels[150, 150]].mean())
    before = (out / "spots" / "site1_spots.tif").read_bytes()
    Batch(io.Recipe([FOUND]), images, out).run()
    assert (out / "spots" / "site1_spots.tif").read_bytes() == before
    assert not (out / "spots" / "site2_spots.tif").exists()
    assert cells_of(out, "site2").empty


def test_kept_results_can_be_reviewed_and_are_never_lost(images, out):
    Batch(RECIPE, images, out).run()
    case = Review(images, out / "spots").read("site1")
    case.save(replace(case.labels, data=case.labels.data * (case.labels.data != 1)))
    Batch(RECIPE, images, out).run()
    assert cells_of(out)["spots"].sum() == sum(SPOT_COUNTS) - 1
    other = io.Recipe([FOUND, GROWN, replace(SPOTS, parameters={"contrast": 0.4})])
    outcome = Batch(other, images, out).run().outcomes[0]
    (copy,) = (out / "kept").glob("site1_spots*.tif")
    assert copy.name in outcome.message
    assert 1 not in io.read(copy).data


def test_what_was_made_from_corrected_labels_says_so(images, out):
    recipe = io.Recipe([replace(FOUND, name="nuclei"), replace(SPOTS, uses={"mask": "nuclei"})])
    Batch(recipe, images, out).run()
    erase(out / "site1_labels.tif", 1)
    summary = Review(images, out).survey()
    warning = "Its spots were made from its nuclei before those were corrected."
    assert set(cells_of(out)["warnings"]) == {warning}
    assert warning in summary.warnings_of("site1")
    assert cells_of(out, "site2")["warnings"].isna().all()


def test_a_missing_result_is_told_of_and_made_again(images, out):
    Batch(RECIPE, images, out).run()
    erase(out / "nuclei" / "site1_nuclei.tif", 1)
    (out / "spots" / "site1_spots.tif").unlink()
    assert "Its spots are missing" in Review(images, out).survey().warnings_of("site1")
    assert cells_of(out)["spots"].isna().all()
    Batch(RECIPE, images, out).run()
    assert counts_by_place(cells_of(out)) == SPOT_COUNTS
    assert 1 not in io.read(out / "nuclei" / "site1_nuclei.tif").data


def test_a_folder_of_an_earlier_release_gains_its_nuclei(images, out):
    recipe = io.Recipe([FOUND, GROWN])
    Batch(recipe, images, out).run()
    shutil.rmtree(out / "nuclei")
    for path in (out / ".segscope").glob("*.json"):
        record = json.loads(path.read_text())
        for field in ("kept", "result_name", "made_from", "stack_axis"):
            del record[field]
        path.write_text(json.dumps(record))
    assert Batch(recipe, images, out).run().sentence == "2 already up to date."
    assert cells_of(out)["nuclei"].tolist() == [1] * 4


def test_one_site_run_again_leaves_the_others_in_the_table(images, out):
    Batch(RECIPE, images, out).run()
    erase(out / "site2_labels.tif", 1)
    Batch(RECIPE, list(images.glob("site1*")), out).run()
    assert cells_of(out, "site2")["mean_DAPI"].notna().tolist() == [True] * 3


@pytest.mark.parametrize(("join", "count"), [(True, 2), (False, 4)])
def test_a_folder_remembers_how_its_files_were_taken(tmp_path, out, join, count):
    images = write_sites(tmp_path / "images", names=("d0", "d1"))
    recipe = io.Recipe("threshold")
    with pytest.raises(AmbiguousChannelsError):
        Batch(recipe, images, out)
    Batch(recipe, images, out, join_channels=join).run()
    assert Batch(recipe, images, out).run().sentence == f"{count} already up to date."
    assert [item.status for item in Review(images, out).items.values()] == ["open"] * count


def test_a_changed_channel_reopens_its_site(images, out):
    Batch(RECIPE, images, out).run()
    shutil.copyfile(images / "site2_FISH.tif", images / "site1_FISH.tif")
    assert Review(images, out).items["site1"].status == "changed"
    assert Batch(RECIPE, images, out).run().sentence == "1 segmented, 1 already up to date."


def test_a_site_that_lacks_a_channel_fails_with_its_name(images, out):
    (images / "site2_actin.tif").unlink()
    (failure,) = Batch(RECIPE, images, out).run().failures
    assert "site2 has no channel 'actin'" in failure.message


def test_results_inside_the_images_folder_are_no_inputs(images):
    for expected in ("2 segmented.", "2 already up to date."):
        assert Batch(RECIPE, images, images).run().sentence == expected
    assert list(Review(images, images).items) == ["site1", "site2"]
