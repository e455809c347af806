"""A batch whose inputs a table lists, or whose files hold several."""

import numpy as np
import pytest

from napari_segscope import SegscopeError, io
from napari_segscope.core import lazy
from napari_segscope.io.listing import ListingRow, read_listing
from napari_segscope.study.batch import Batch
from support import made
from tests.io import test_dicom_seg, test_pictures
from tests.study.batch.test_batch import IMAGE, KMEANS, TRUTH, save, statuses

PLAIN = 'input,mask,truth\n"scans/Jörg, 1.nii",,x.nii\nb.nii,m/b.nii,y.nii\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        f"Images\n\n{PLAIN}\n,,\n".replace("\n", "\r\n"),
        "sep=;\nAge;Image path;Reference;Masks\n3;scans\\Jörg, 1.nii;x.nii;NA\n"
        "4; b.nii ;y.nii;m/b.nii;",
        "scan\tlabels\tmask\nscans/Jörg, 1.nii\tx.nii\nb.nii\ty.nii\tm/b.nii",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    assert read_listing(path) == [
        ListingRow(tmp_path / "scans/Jörg, 1.nii", {"truth": tmp_path / "x.nii"}, ()),
        ListingRow(
            tmp_path / "b.nii", {"mask": tmp_path / "m/b.nii", "truth": tmp_path / "y.nii"}, ()
        ),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.nii,b.nii", "no column called input"),
        ("input,maks\na.nii,b.nii", "Line 2 .* under 'maks'"),
        ("input,mask\na,1.nii,b.nii", "Line 2 .* more cells"),
        ("input,mask\n,b.nii", "Line 2 .* no input"),
        ("input,mask\na.nii,b.nii\na.nii,c.nii", "Line 3 .* earlier input"),
        ("input,truth,labels\na.nii,b.nii,c.nii", "several columns for the truth"),
    ],
)
def test_a_table_that_is_in_doubt(tmp_path, text, cause):
    (path := tmp_path / "cases.csv").write_text(text)
    with pytest.raises(SegscopeError, match=cause):
        read_listing(path)


def test_a_table_pairs_what_names_cannot(tmp_path):
    for name, array in {"a": IMAGE, "b": IMAGE[::-1], "x": TRUTH[::-1], "y": TRUTH}.items():
        save(tmp_path / f"{name}.nii", array)
    (table := tmp_path / "cases.csv").write_text("input,truth\na.nii,y.nii\nb.nii,x.nii\nc.nii,\n")
    summary = Batch(KMEANS, table, tmp_path / "out").run()
    assert statuses(summary) == ["done", "done", "failed"]
    assert summary.table["dice"].tolist() == [1] * 6


@pytest.mark.filterwarnings("ignore")
def test_a_dicom_seg_pairs_with_the_series_that_it_names(tmp_path):
    labels = test_dicom_seg.LABELS
    for number, ids in ((1, labels), (2, labels[::-1].copy())):
        files = made.series(
            tmp_path / "in", ids.astype("i2"), number=number, Modality="MR", **test_dicom_seg.STUDY
        )
        test_dicom_seg.segmentation(tmp_path / f"in/{3 - number}.dcm", files, ids)
    batch = Batch(
        KMEANS, tmp_path / "in", tmp_path / "out", companions={"truth": tmp_path / "in"}, match=True
    )
    summary = batch.run()
    assert statuses(summary) == ["done"] * 2
    assert set(summary.table["dice"].dropna()) == {1}


def test_dicom_folders_give_their_names_on_request(tmp_path):
    made.series(tmp_path / "in/LiWei")
    (outcome,) = Batch(KMEANS, tmp_path / "in", tmp_path / "out", keep_names=True).run().outcomes
    assert io.read(outcome.output).name == "LiWei_series3_labels"


def test_each_position_keeps_its_own_labels_when_the_file_is_renamed(tmp_path):
    path = test_pictures.positions(tmp_path / "a.ome.tif")
    first = Batch(KMEANS, path, tmp_path / "out").run()
    again = Batch(KMEANS, path.rename(tmp_path / "b.ome.tif"), tmp_path / "out").run()
    assert (statuses(first), statuses(again)) == (["done"] * 3, ["skipped"] * 3)
    assert [each.name for each in again.outcomes] == ["a_0", "a_1", "a_2"]


def test_a_large_pyramid_is_labelled_and_saved_tile_by_tile(tmp_path, monkeypatch):
    image = np.kron(IMAGE[0], np.ones((2, 2))).astype(np.float32)
    expected = KMEANS.run(image).labels
    monkeypatch.setattr(lazy, "TILE_VALUES", image.size // 4)
    path = test_pictures.pyramid(tmp_path / "a.ome.tif", image)
    (outcome,) = Batch(KMEANS, path, tmp_path / "out").run().outcomes
    assert outcome.output.name == "a_labels.zarr"
    np.testing.assert_array_equal(io.read(outcome.output).data, expected)
