"""Models as files, and as steps of recipes and batches."""

import io as streams
import json
import shutil
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from napari_segscope import SegscopeError, io
from napari_segscope.cli import main
from napari_segscope.segment import classify, train_classifier
from napari_segscope.segment.classifier import storage
from napari_segscope.study.batch import Batch
from tests.segment.classifier.cloth import strokes

CLASSES = {1: io.LabelClass("Ground", (90, 90, 90)), 2: io.LabelClass("Zellkörper")}


def cells(seed):
    """Four discs of grain, two of which touch, on a calm ground of their mean brightness."""
    far = np.ones((120, 140), bool)
    far[[30, 30, 90, 85], [30, 63, 40, 105]] = False
    inside = ndimage.distance_transform_edt(far) < 19
    image = np.random.default_rng(seed).normal(100, 3 + 20 * inside)
    return image.astype(np.uint8), inside.astype(np.uint8) + 1


@pytest.fixture(scope="module")
def model():
    image, truth = cells(0)
    return train_classifier(image, strokes(truth), background=1, classes=CLASSES)


@pytest.fixture
def saved(tmp_path, model):
    io.write_classifier(path := tmp_path / "study" / "hospital" / "cells.segmodel", model)
    return path


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for seed in (1, 2):
        tifffile.imwrite(folder / f"field{seed}.tif", cells(seed)[0])
    return folder


@pytest.mark.parametrize("name", ["model", "a.npz", "my model v1.2", "b.TIF"])
def test_a_model_saves_under_any_name_and_gives_the_same_labels(tmp_path, model, name):
    io.write_classifier(tmp_path / name, model)
    assert [each.name for each in tmp_path.iterdir()] == [name]
    read, image = io.read_classifier(tmp_path / name), cells(1)[0]
    assert (read.classes, read.background) == (CLASSES, 1)
    np.testing.assert_array_equal(
        classify(image, read).memberships, classify(image, model).memberships
    )
    assert classify(image, tmp_path / name).report == classify(image, model).report


def test_it_holds_the_strokes_features_and_nothing_else_of_the_image(saved, model):
    painted = np.count_nonzero(strokes(cells(0)[1]))
    with np.load(saved, allow_pickle=False) as archive:
        assert archive["features_0"].shape == (painted, len(model.bank.features))
        large = [name for name in archive if len(archive[name]) > 500]
    assert sorted(large) == ["features_0", "labels_0", "weights_0"]


def test_a_model_of_format_1_keeps_its_digest_and_can_be_taught_more(tmp_path):
    old = io.read_classifier(Path(__file__).parents[1] / "released/v0_2_0/nuclei.segmodel")
    io.write_classifier(tmp_path / "copy", old)
    # Batch records hold the digest that release 0.2.0 gave it.
    assert storage.digest(io.read_classifier(tmp_path / "copy")) == "sha256:29f379a985b93481"
    image, truth = cells(1)
    assert old.classifies_unscanned
    taught = train_classifier(image, strokes(truth), model=old)
    io.write_classifier(tmp_path / "more", taught)
    np.testing.assert_array_equal(classify(image, tmp_path / "more"), classify(image, taught))


def test_teaching_goes_on_from_the_file(saved):
    image, truth = cells(1)
    image[100:, :20] = 250
    taught = train_classifier(image, np.uint8(5) * (image == 250), model=saved)
    assert (taught.ids, taught.classes, taught.background) == ((1, 2, 5), CLASSES, 1)
    assert (
        np.mean(classify(image, taught).labels == np.where(image == 250, 5, truth // 2 * 2)) > 0.95
    )


def rewritten(path, header=(), **arrays):
    with np.load(path) as archive:
        settings = json.loads(archive["header"].tobytes()) | dict(header)
        parts = {**archive, "header": np.frombuffer(json.dumps(settings).encode(), np.uint8)}
    np.savez(stream := streams.BytesIO(), **parts | arrays)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda path: rewritten(path, {"format": 3, "steps": "other"}), "newer release"),
        (lambda path: path.read_bytes()[:-900], "damaged"),
        (lambda path: path.read_bytes()[:5000] + bytes(9) + path.read_bytes()[5009:], "damaged"),
        (lambda path: b"", "damaged"),
        (lambda path: rewritten(path, {"n_channels": 2}), "damaged"),
        (lambda path: rewritten(path, {"channel_names": ["a", "b"]}), "damaged"),
        (lambda path: rewritten(path, fences_0=np.zeros(5)), "damaged"),
        (lambda path: rewritten(path, {"background": 9}), "damaged"),
        (lambda path: rewritten(path, hidden=np.zeros((49, 7))), "damaged"),
        (lambda path: rewritten(path, output_bias=np.array([0, np.nan])), "damaged"),
        (lambda path: rewritten(path, labels_0=np.array([{}], object)), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(saved, content, cause):
    assert zipfile.is_zipfile(saved)
    saved.write_bytes(content(saved))
    with pytest.raises(SegscopeError, match=f"cells.segmodel is .*{cause}"):
        io.read_classifier(saved)


def test_a_recipe_names_its_model_from_where_it_lies_and_can_be_moved(tmp_path, saved):
    recipe = io.Recipe(
        [
            io.Step("classify", {"model": saved}),
            io.Step("split_touching"),
            io.Step("remove_small", {"min_size": 9}),
        ]
    )
    io.write_recipe(path := tmp_path / "study" / "count.toml", recipe)
    named = tomllib.loads(path.read_text())["steps"][0]["parameters"]["model"]
    assert named == "hospital/cells.segmodel"
    shutil.move(tmp_path / "study", tmp_path / "moved")
    assert io.read_recipe(tmp_path / "moved" / "count.toml").run(cells(1)[0]).labels.max() == 4


def test_a_model_without_a_file_is_saved_beside_its_recipe(tmp_path, saved, model):
    orphan = io.read_classifier(saved)
    saved.write_bytes(b"something else")
    for each in (model, orphan):
        io.write_recipe(tmp_path / "r.toml", io.Recipe("classify", {"model": each}))
        assert io.read_recipe(tmp_path / "r.toml").parameters["model"].classes == CLASSES
    assert len(list(tmp_path.glob("r_*.segmodel"))) == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "needs the setting model"),
        ('model = "gone"', "Cannot read the model gone"),
        ("model = 3", "Choose a model"),
    ],
)
def test_a_recipe_without_its_model_says_so(tmp_path, line, cause):
    (tmp_path / "r.toml").write_text(f'[[steps]]\nmethod = "classify"\nparameters = {{{line}}}')
    with pytest.raises(SegscopeError, match=cause):
        io.read_recipe(tmp_path / "r.toml")


def test_a_batch_follows_the_models_content_and_tells_no_path(tmp_path, saved, images):
    def statuses(path):
        summary = Batch(io.Recipe("classify", {"model": path}), images, tmp_path / "out").run()
        return {each.status for each in summary.outcomes}

    assert statuses(saved) == {"done"}
    assert statuses(shutil.copy(saved, tmp_path / "renamed")) == {"skipped"}
    image, truth = cells(3)
    io.write_classifier(saved, train_classifier(image, strokes(truth), model=saved))
    assert statuses(saved) == {"done"}
    assert "Zellkörper" in (tmp_path / "out" / "segscope_table.csv").read_text("utf-8")
    for file in filter(lambda each: each.is_file(), (tmp_path / "out").rglob("*")):
        assert b"hospital" not in file.read_bytes()
        assert b"cells.segmodel" not in file.read_bytes()


def test_the_command_line_teaches_and_labels(tmp_path, images, capsys):
    tifffile.imwrite(tmp_path / "field1_scribbles.tif", strokes(cells(1)[1]))
    teach = ["train", images, "--scribbles", tmp_path / "field1_scribbles.tif", "--background", 1]
    teach += ["--out", tmp_path / "7"]
    label = ["segment", "classify", images, "--model", tmp_path / "7", "--out", tmp_path / "out"]
    assert [main(list(map(str, words))) for words in (teach, label, teach)] == [0, 0, 1]
    said = capsys.readouterr()
    assert "on 1 of 2 images" in " ".join(said.out.split())
    assert "exists already" in said.err
    labels = io.read(tmp_path / "out" / "field2_labels.tif").data
    assert np.mean(labels == cells(2)[1] // 2 * 2) > 0.97
