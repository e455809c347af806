"""`train_objects` and `segscope train --labels`, in fewer steps than usual."""

import dask.array as da
import numpy as np
import pytest
import tifffile

from napari_segscope import SegscopeError, io, metrics, samples, segment, set_threads, watching
from napari_segscope.cli import main
from napari_segscope.core import lazy, pool
from napari_segscope.core.progress import Cancelled
from napari_segscope.segment.objects.nuclei import slides, storage
from support import drawn_objects

torch = pytest.importorskip("torch", reason="pip install --group train")

from napari_segscope.segment.objects.training import patches, planes, targets  # noqa: E402

IMAGE, LABELS = drawn_objects.fibres(0)
OTHER, OTHER_LABELS = drawn_objects.fibres(2)
STEPS = 80


def f1_on_other(model):
    return metrics.object_f1(segment.objects(OTHER, model=model).labels, OTHER_LABELS)


@pytest.fixture(scope="module")
def model():
    return segment.train_objects([IMAGE], [LABELS], steps=STEPS)


def test_it_learns_what_the_shipped_network_cannot_see(model):
    assert metrics.object_f1(segment.nuclei(OTHER).labels, OTHER_LABELS) < 0.2
    assert f1_on_other(model) > 0.7
    assert model.check.has_gained
    assert model.fit.is_elongated


def test_a_model_labels_a_slide_tile_by_tile(model, monkeypatch):
    image = np.block([[OTHER, IMAGE, OTHER[::-1]], [IMAGE[::-1], OTHER, IMAGE]])
    whole = segment.objects(image, model=model).labels
    monkeypatch.setattr(lazy, "SLIDE_PIXELS", 256**2)
    monkeypatch.setattr(slides, "_TILE_SIDE", 384)
    tiled = segment.objects(da.from_array(image, 200), model=model).labels
    assert isinstance(tiled, da.Array)
    assert metrics.object_f1(tiled.compute(), whole) > 0.95


def test_the_weights_do_not_depend_on_the_threads_and_pytorch_keeps_its_own(model):
    earlier = pool.thread_count()
    of_pytorch = torch.get_num_threads()
    set_threads(1)
    try:
        again = segment.train_objects(IMAGE, LABELS, steps=STEPS)
    finally:
        set_threads(earlier)
    assert storage.digest(again) == storage.digest(model)
    assert torch.get_num_threads() == of_pytorch


def test_labels_outside_the_mask_are_not_learnt():
    mask = np.zeros(LABELS.shape, bool)
    mask[:, :170] = True
    partial = LABELS * np.isin(LABELS, LABELS[mask])
    assert f1_on_other(segment.train_objects([IMAGE], [partial], [mask], steps=STEPS)) > 0.7


def test_labels_that_teach_nothing_keep_the_earlier_model(model):
    shifted = np.roll(OTHER_LABELS, 40, axis=0)
    kept = segment.train_objects([OTHER], [shifted], model=model, steps=20)
    assert storage.digest(kept) == storage.digest(model)
    assert "earlier model is kept" in kept.check.sentence


def test_with_nothing_to_gain_it_labels_as_nuclei_does():
    image = samples.nuclei_phantom().image
    labels = segment.nuclei(image).labels
    kept = segment.train_objects([image], [labels], steps=10)
    np.testing.assert_array_equal(segment.objects(image, model=kept).labels, labels)


def test_it_finds_the_channel_that_the_labels_are_of():
    channels = np.stack([OTHER, IMAGE])
    trained = segment.train_objects([channels], [LABELS], channel_axis=0, steps=STEPS)
    found = segment.objects(channels[::-1], model=trained, channel_axis=0).labels
    assert trained.channel.index == 1
    assert metrics.object_f1(found, OTHER_LABELS) > 0.7


def test_a_stack_is_learnt_from_a_few_of_its_slices():
    image, labels = drawn_objects.shells(0)
    mask = np.zeros(labels.shape, bool)
    mask[[6, 12, 18]] = True
    trained = segment.train_objects(image, labels * mask, mask, spacing=(2, 1, 1), steps=STEPS)
    other, truth = drawn_objects.shells(2)
    found = segment.objects(other, model=trained, spacing=(2, 1, 1)).labels
    untaught = segment.nuclei(other, spacing=(2, 1, 1)).labels
    assert metrics.object_f1(found, truth) > metrics.object_f1(untaught, truth) + 0.05


@pytest.mark.parametrize("seed", range(6))
def test_a_patchs_flows_turn_with_it_and_what_is_left_out_is_unknown(seed):
    disc = np.hypot(*(np.indices((200, 200)) - 100)) <= 14
    layers = np.zeros((8, 200, 200), np.float32)
    layers[planes.FLOWS] = targets.flows_of(disc.astype(int))
    layers[planes.INSIDE] = disc
    layers[planes.ANNOTATED] = 1
    layers[planes.LEFT_OUT] = ~disc
    drawn = patches.Patches([planes.Plane(layers)], with_left_out=False, is_colour=False)
    batch = drawn.draw(1, np.random.default_rng(seed))
    inside = batch.inside[0, 0].numpy() > 0.99
    pixels = np.argwhere(inside)
    inward = pixels.mean(axis=0) - pixels
    cosines = (batch.flows[0].numpy()[:, inside].T * inward).sum(1) / np.hypot(*inward.T).clip(1)
    assert np.median(cosines) > 0.9
    assert not batch.is_known[batch.inside < 0.9].any()


def test_it_can_be_cancelled():
    def cancel(stage, fraction):
        if stage == "Training" and fraction > 0:
            raise Cancelled

    with pytest.raises(Cancelled), watching(cancel):
        segment.train_objects([IMAGE], [LABELS])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([IMAGE, OTHER], [LABELS]), "2 images but 1 labels"),
        (([IMAGE], [0 * LABELS]), "no object"),
        (([], []), "no object"),
        (([IMAGE], [LABELS], [LABELS == 0]), "no object inside the mask"),
        (([IMAGE], [LABELS == 1]), "at least two"),
        (([IMAGE], [LABELS[1:]]), "383"),
        (([IMAGE], [IMAGE]), "whole numbers"),
    ],
)
def test_bad_input_gets_a_sentence(arguments, words):
    with pytest.raises(SegscopeError, match=words):
        segment.train_objects(*arguments)


def test_the_command_trains_what_python_does_and_segments_with_it(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {"images/a": IMAGE, "images/b": OTHER, "labels/a_labels": LABELS}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        tifffile.imwrite(f"{name}.tif", pixels)
    assert main(f"train images --labels labels --out m.segmodel --steps {STEPS}".split()) == 0
    assert storage.digest(io.read_model("m.segmodel")) == storage.digest(model)
    assert main(["segment", "objects", "images", "--model", "m.segmodel", "--out", "out"]) == 0
    expected = segment.objects(OTHER, model=model).labels
    np.testing.assert_array_equal(io.read("out/b_labels.tif").data, expected)


def test_the_command_takes_masks_from_one_folder_and_refuses_a_stray_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mask = np.zeros(LABELS.shape, np.uint8)
    mask[:, :170] = 255
    for name, pixels in {"a": IMAGE, "a_labels": LABELS, "a_mask": mask}.items():
        tifffile.imwrite(f"{name}.tif", pixels)
    command = ["train", ".", "--labels", ".", "--steps", "4", "--mask"]
    assert main([*command, "a_mask.tif", "--out", "m.segmodel"]) == 0
    expected = segment.train_objects(IMAGE, LABELS, mask, steps=4)
    assert storage.digest(io.read_model("m.segmodel")) == storage.digest(expected)
    (tmp_path / "a_mask.tif").rename("b_mask.tif")
    assert main([*command, "b_mask.tif", "--out", "other.segmodel"]) != 0
    assert not (tmp_path / "other.segmodel").exists()
