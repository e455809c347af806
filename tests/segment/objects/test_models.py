"""Running, saving and loading a model of objects, none of which needs PyTorch."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from napari_segscope import SegscopeError, io, metrics, samples, segment
from napari_segscope.annotation.object_source import ImageOnLabels, ObjectSource
from napari_segscope.io.recipes import recipe_text
from napari_segscope.segment.objects.nuclei.model import Channel
from napari_segscope.segment.objects.training import method
from napari_segscope.study.batch import Batch
from tests.segment.objects.models import model_for, shipped_model

PHANTOM = samples.nuclei_phantom()
IMAGE = PHANTOM.image
TRUTH = PHANTOM.truth


def enlarged(array, factor=4):
    return array.repeat(factor, 0).repeat(factor, 1)


@pytest.fixture
def path(tmp_path):
    io.write_model(tmp_path / "cells.segmodel", model_for())
    return tmp_path / "cells.segmodel"


def rewrite(path, header=(), **arrays):
    with np.load(path) as archive:
        content = dict(archive) | arrays
    text = json.dumps(json.loads(content["header"].tobytes()) | dict(header))
    with path.open("wb") as file:
        np.savez(file, **content | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_a_model_that_gained_nothing_labels_as_nuclei_does():
    found = segment.objects(IMAGE, model=shipped_model()).labels
    np.testing.assert_array_equal(found, segment.nuclei(IMAGE).labels)


def test_a_model_goes_by_its_own_size_in_pixels_or_in_units_or_as_told():
    image = enlarged(IMAGE[:200, :200])
    truth = enlarged(TRUTH[:200, :200])
    for found in (
        segment.objects(image, model=model_for(80)),
        segment.objects(image, model=model_for(20, pixel_size=2), spacing=(0.5, 0.5)),
        segment.objects(image, model=model_for(20), size=80),
    ):
        assert metrics.object_f1(found.labels, truth) > 0.9
    assert metrics.object_f1(segment.objects(image, model=model_for(20)).labels, truth) < 0.7


def test_a_pixel_size_in_another_unit_is_ignored_and_told():
    found = segment.objects(IMAGE, model=model_for(20, pixel_size=0.5), spacing=(0.0005, 0.0005))
    assert metrics.object_f1(found.labels, TRUTH) > 0.9
    assert "another unit" in found.summary


@pytest.mark.parametrize("find", [segment.objects, segment.nuclei])
def test_a_model_takes_its_channel_by_name_or_else_by_place(find):
    model = model_for(channel=Channel(index=1, count=2, name="actin"))
    expected = find(IMAGE, model=model).labels
    other = IMAGE.T[::-1]
    by_place = find(np.stack([other, IMAGE]), model=model, channel_axis=0)
    by_name = find(
        np.stack([IMAGE, other]), model=model, channel_axis=0, channel_names=("Actin", "DAPI")
    )
    np.testing.assert_array_equal(by_place.labels, expected)
    np.testing.assert_array_equal(by_name.labels, expected)
    with pytest.raises(SegscopeError, match="channel 1 of 2"):
        find(np.stack([other] * 3), model=model, channel_axis=0)


def test_a_model_says_when_an_image_is_unlike_its_own():
    assert (
        "train on it too"
        in segment.objects(samples.cracked_tile().image, model=model_for()).summary
    )


def test_a_click_asks_the_model():
    image = enlarged(IMAGE[:200, :200])
    labels = segment.objects(image, model=model_for(80)).labels
    missed = labels == np.bincount(labels.ravel())[1:].argmax() + 1
    source = ObjectSource(0 * labels, [ImageOnLabels(image)], "objects", model=model_for(80))
    added = np.zeros_like(missed)
    added[source.object_at(tuple(np.argwhere(missed).mean(axis=0).astype(int)), (0, 1))] = True
    assert source.helper.finder.width == 80
    assert (added & missed).sum() > 0.8 * (added | missed).sum()


def test_a_file_is_plain_data_that_says_its_kind_and_gives_the_same_labels(path):
    with np.load(path, allow_pickle=False) as archive:
        header = json.loads(archive["header"].tobytes())
        assert set(archive) == {"header", *model_for().weights}
    assert (header["kind"], header["format"]) == ("napari-segscope objects", 1)
    expected = segment.objects(IMAGE, model=model_for()).labels
    np.testing.assert_array_equal(segment.objects(IMAGE, model=path).labels, expected)
    assert io.read_model(path).size == model_for().size


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100_000]), "damaged"),
        (lambda path: path.write_bytes(pickle.dumps({})), "damaged"),
        (lambda path: path.unlink(), "Cannot read"),
        (lambda path: rewrite(path, {"format": 2}), "newer release"),
        (lambda path: rewrite(path, {"kind": "napari-segscope tracks"}), "newer release"),
        (lambda path: rewrite(path, {"size": {"width": 0}}), "damaged"),
        (lambda path: rewrite(path, **{"head.0.bias": np.zeros(3)}), "damaged"),
        (lambda path: rewrite(path, **{"head.0.bias": np.full(12, np.nan)}), "damaged"),
    ],
)
def test_a_bad_file_gets_a_sentence(path, damage, words):
    damage(path)
    with pytest.raises(SegscopeError, match=words):
        io.read_model(path)


def test_a_model_of_the_other_kind_is_sent_to_its_method(path, tmp_path):
    with pytest.raises(SegscopeError, match=r"holds a model of objects.*with objects"):
        segment.classify(IMAGE, path)
    strokes = np.zeros(IMAGE.shape, int)
    strokes[::20, ::20] = 1 + (TRUTH[::20, ::20] > 0)
    io.write_model(tmp_path / "pixels.segmodel", segment.train_classifier(IMAGE, strokes))
    assert isinstance(io.read_model(tmp_path / "pixels.segmodel"), segment.Classifier)
    with pytest.raises(SegscopeError, match=r"holds a pixel classifier.*with classify"):
        segment.objects(IMAGE, model=tmp_path / "pixels.segmodel")


@pytest.mark.parametrize("name", ["objects", "nuclei"])
def test_a_recipe_without_a_model_does_not_mention_one(name):
    assert "model" not in recipe_text(io.Recipe(name, {"model": None}))


def test_a_batch_runs_a_recipe_that_names_a_model(path, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    io.write_recipe(tmp_path / "cells.toml", io.Recipe("objects", {"model": path}))
    assert 'model = "cells.segmodel"' in (tmp_path / "cells.toml").read_text()
    Batch(io.read_recipe(tmp_path / "cells.toml"), tmp_path / "a.tif", tmp_path / "out").run()
    expected = segment.objects(IMAGE, model=path).labels
    np.testing.assert_array_equal(io.read(tmp_path / "out" / "a_labels.tif").data, expected)


def test_a_model_that_has_run_can_go_to_another_process():
    model = replace(model_for())
    expected = segment.objects(IMAGE, model=model).labels
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(segment.objects(IMAGE, model=copy).labels, expected)


def test_running_a_model_loads_no_pytorch(path):
    code = (
        "import sys; from napari_segscope import samples, segment;"
        "segment.objects(samples.nuclei_phantom().image, model=sys.argv[1]);"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.call([sys.executable, "-c", code, path]) == 0


def test_training_without_pytorch_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SegscopeError) as raised:
        segment.train_objects([IMAGE], [TRUTH])
    assert method.INSTALL_COMMAND in str(raised.value)
