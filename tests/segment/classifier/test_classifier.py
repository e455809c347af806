"""Teaching with strokes on some images, and labelling others."""

import json
import pickle
from functools import cache

import dask.array
import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import Cancelled, SegscopeError, geometry, samples, set_threads, watching
from napari_segscope.core import declare, lazy
from napari_segscope.core.kinds import LabelClass
from napari_segscope.segment import classify, train_classifier
from napari_segscope.segment.classifier import extractor, storage
from support import textures
from support.memory import extra_bytes
from tests.scenes import ragged_mask
from tests.segment.classifier.cloth import cloth, strokes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

IMAGE, TRUTH = cloth()
NEXT, NEXT_TRUTH = cloth(seed=5)
GOOD, SAME = 0.9, 0.999


@cache
def model(spacing=None):
    return train_classifier(IMAGE, strokes(TRUTH), spacing=spacing)


@cache
def volume_model():
    image, truth = cloth((12, 40, 72))
    return train_classifier(image, strokes(truth), spacing=(3, 1, 1))


def share(labels, truth):
    return np.mean(np.asarray(labels) == truth)


def test_it_labels_the_next_image_by_texture_with_the_strokes_ids():
    result = classify(NEXT, model())
    assert share(result.labels, NEXT_TRUTH) > GOOD
    assert result.table["label"].tolist() == [3, 7, 300]
    assert result.table["count"].tolist() == [(result.labels == k).sum() for k in (3, 7, 300)]
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-4)
    assert share(np.take(result.classes, result.memberships.argmax(axis=0)), result.labels) > SAME
    assert "notes" not in json.loads(json.dumps(result.report))
    again = pickle.loads(pickle.dumps(result.model)).predict(NEXT)
    assert share(again.labels, result.labels) > SAME


def test_in_colour_it_sees_hue_and_among_many_channels_the_one_that_tells():
    rng = np.random.default_rng(0)

    def coloured(truth):
        hues = np.where((truth == 7)[..., None], [130, 110, 120], [110, 130, 120])
        return rng.normal(hues, 12).astype(np.uint8)

    taught = train_classifier(coloured(TRUTH), strokes(1 + (TRUTH == 7)))
    assert share(classify(coloured(NEXT_TRUTH), taught).labels, 1 + (NEXT_TRUTH == 7)) > 0.97

    def among_noise(image):
        return np.stack([*rng.normal(900, 90, (6, *image.shape)), image, 0 * image])

    taught = train_classifier(among_noise(IMAGE), strokes(TRUTH), channel_axis=0)
    assert share(classify(among_noise(NEXT), taught, channel_axis=0).labels, NEXT_TRUTH) > 0.85


def test_a_volume_with_thick_slices_may_lie_any_way_round():
    image, truth = cloth((12, 40, 72), seed=5)
    labels = classify(image, volume_model(), spacing=(3, 1, 1)).labels
    assert share(labels, truth) > GOOD
    turned = geometry.Scan.placed(image.T, np.diag([1, 1, 3, 1]))
    assert share(classify(turned, volume_model()).labels.T, labels) > SAME


def test_a_flat_model_takes_a_volume_slice_by_slice():
    result = classify(np.stack([NEXT, IMAGE], 1), model(), spacing=(1, 9, 1))
    assert share(result.labels, np.stack([NEXT_TRUTH, TRUTH], 1)) > GOOD
    assert "each slice along axis 1" in result.summary


def test_strokes_add_up_over_images_and_over_days():
    first, second = strokes(TRUTH) * (TRUTH != 7), strokes(NEXT_TRUTH) * (NEXT_TRUTH != 3)
    image, truth = cloth(seed=9)
    at_once = train_classifier([IMAGE, NEXT, NEXT], [first, second, 0 * second])
    later = train_classifier(NEXT, second, model=train_classifier(IMAGE, first))
    for taught in (at_once, later):
        assert share(classify(image, taught).labels, truth) > GOOD
    assert len(train_classifier(NEXT, second, model=later).example_sets) == 2


def test_a_dab_beside_a_filled_area_still_teaches():
    truth, painted = np.ones((200, 200), int), np.zeros((200, 200), int)
    truth[150:, :100], truth[150:, 100:] = 2, 3
    image = np.random.default_rng(0).normal(np.choose(truth - 1, [50, 120, 190]), 8)
    painted[:140], painted[170:173, 20:60], painted[170:173, 140:152] = 1, 2, 1
    labels = classify(image, train_classifier(image, painted)).labels
    assert share(labels[165:, 125:], 1) > GOOD
    assert share(labels[truth == 2], 2) > GOOD


@pytest.mark.parametrize(
    "stored",
    [
        lambda image: image.astype(">u2") * 257,
        lambda image: np.asfortranarray(image * 1e-9),
        lambda image: image + 1e9,
        lambda image: image[:, None],
    ],
)
def test_storage_gain_and_offset_change_nothing(stored):
    expected = classify(NEXT, model()).labels
    assert share(classify(stored(NEXT), model()).labels.squeeze(), expected) >= SAME
    taught = train_classifier(stored(IMAGE), strokes(TRUTH).reshape(stored(IMAGE).shape))
    assert share(classify(NEXT, taught).labels, expected) >= SAME


def test_hot_pixels_and_a_padded_border_do_not_spoil_it():
    image = np.pad(NEXT * 3.0, 30)
    image[[50, 70, 99], [60, 90, 44]] = 6e4, 1e9, 3e4
    assert share(classify(image, model()).labels[45:-45, 45:-45], NEXT_TRUTH[15:-15, 15:-15]) > 0.85


def test_what_lies_outside_the_mask_has_no_say():
    mask = ragged_mask(NEXT.shape)
    labels = classify(NEXT, model(), mask=mask).labels
    assert not labels[~mask].any()
    assert share(labels[mask], NEXT_TRUTH[mask]) > 0.85
    np.testing.assert_array_equal(classify(np.where(mask, NEXT, 9e3), model(), mask=mask), labels)
    assert share(classify(np.where(mask, NEXT, np.nan), model()).labels, labels) > 0.99


def spots(count, seed, height=120):
    rng = np.random.default_rng(seed)
    far = np.ones((128, 128), bool)
    far[*rng.integers(8, 120, (2, count))] = False
    truth = (ndimage.distance_transform_edt(far) < 6) & (count > 0)
    return rng.normal(30 + height * ndimage.gaussian_filter(truth * 1.0, 1), 4), truth + 1


@pytest.mark.parametrize(("count", "gain"), [(0, 1), (1, 1), (100, 1), (14, 0.2), (14, 9)])
def test_an_empty_or_crowded_field_is_told_from_another_exposure(count, gain):
    image, truth = spots(14, 0)
    taught = train_classifier(image, strokes(truth))
    image, truth = spots(count, 1)
    labels = classify(image * gain, taught).labels
    assert share(labels, truth) > (0.95 if count else 0.9999)
    assert (labels == 2).sum() == pytest.approx((truth == 2).sum(), rel=0.25)


def test_the_exposure_can_be_fixed():
    image, truth = spots(14, 0)
    taught = train_classifier(image, strokes(truth))
    assert (classify(image / 9, taught, exposure="taught").labels == 1).all()
    assert share(classify(image / 9, taught, exposure="own").labels, truth) > 0.98


def test_an_image_of_another_kind_is_said_to_be():
    assert "looks unlike" in classify(spots(14, 0)[0], model()).summary


def test_so_is_an_inverted_one_but_not_a_like_or_an_empty_one():
    first, second = (samples.nuclei_phantom(seed=seed) for seed in (0, 1))
    taught = train_classifier(first.image, strokes(1 + (first.truth > 0)))
    assert "looks unlike" in classify(second.image.max() - second.image, taught).summary
    assert "looks unlike" not in classify(second.image, taught).summary
    image, truth = spots(14, 0)
    empty = classify(spots(0, 1)[0], train_classifier(image, strokes(truth)))
    assert "looks unlike" not in empty.summary


def test_it_does_not_learn_the_lighting_that_the_strokes_happen_to_lie_in():
    rows, columns = np.indices((128, 256))
    truth = 1 + (rows % 16 < 3)
    lit = 100 + 0.4 * columns - 12 * ndimage.gaussian_filter(truth - 1.0, 0.7)
    image = np.random.default_rng(0).normal(lit, 2)
    is_painted = np.where(truth == 1, columns < 150, columns > 106) & (columns % 8 == 0)
    labels = classify(image, train_classifier(image, truth * is_painted)).labels
    assert textures.mean_dice(labels, truth) > 0.97


@pytest.mark.parametrize("zoom", [0.7, 2, 3.3])
def test_another_pixel_size_is_allowed_for_where_both_are_known(zoom):
    image, truth = cloth((int(96 * zoom), int(120 * zoom)), 5, zoom)
    result = classify(image, model((0.5, 0.5)), spacing=(0.5 / zoom,) * 2)
    assert share(result.labels, truth) > 0.85
    if zoom > 3:
        assert share(classify(image, model((0.5, 0.5))).labels, truth) < 0.7


def test_strokes_on_an_image_of_another_pixel_size_teach_too():
    image, truth = cloth((288, 360), 5, 3)
    scans = [geometry.Scan.picture(a, (s, s), "mm") for a, s in ((IMAGE, 3), (image, 1))]
    taught = train_classifier(scans, [strokes(TRUTH) * (TRUTH == 3), strokes(truth) * (truth > 3)])
    assert share(classify(NEXT, taught).labels, NEXT_TRUTH) > 0.85


def test_a_pixel_size_in_another_unit_is_not_taken_at_its_word():
    result = classify(NEXT, model((0.5, 0.5)), spacing=(500, 500))
    assert "another unit" in result.summary
    assert share(result.labels, NEXT_TRUTH) > GOOD


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((420, 500), None), ((420, 500), (0.4, 0.3)), ((9, 150, 170), (3, 1, 1))],
    ids=["2D", "resampled", "3D"],
)
def test_tile_by_tile_gives_the_labels_of_memory(monkeypatch, shape, spacing):
    image, truth = cloth(shape, 2)
    taught = volume_model() if len(shape) == 3 else model((0.5, 0.5))
    options = {"spacing": spacing, "mask": np.indices(shape).sum(axis=0) > 90}
    options["mask"][..., :13] = False
    whole = classify(image, taught, **options)
    monkeypatch.setattr(lazy, "TILE_VALUES", 2**16)
    monkeypatch.setattr(extractor, "TILE_VALUES", 2**16)
    tiled = classify(dask.array.from_array(image, 70), taught, **options)
    assert lazy.is_lazy(tiled.labels)
    np.testing.assert_array_equal(tiled.labels, whole.labels)
    np.testing.assert_array_equal(classify(image, taught, **options).labels, whole.labels)
    np.testing.assert_allclose(tiled.memberships, whole.memberships, atol=1e-5)
    region = (slice(4, 5),) * (len(shape) - 2) + np.s_[30:77, 101:]
    preview = declare.fit(classify, image, taught, **options).labels_in(region)
    np.testing.assert_array_equal(preview, whole.labels[region])
    lessons = [
        train_classifier(each, strokes(truth), spacing=spacing).example_sets[0]
        for each in (image, dask.array.from_array(image, 70))
    ]
    np.testing.assert_allclose(lessons[0].features, lessons[1].features, atol=2e-3)


def test_features_are_never_held_for_the_whole_volume():
    image, taught = cloth((24, 128, 128))[0], volume_model()
    all_features = 4 * len(taught.bank.features) * image.size
    assert extra_bytes(lambda: classify(image, taught)) < all_features / 3


def test_thread_count_changes_nothing():
    image, truth = cloth((200, 300))
    found = []
    try:
        for count in (1, 3):
            set_threads(count)
            taught = train_classifier(image, strokes(truth))
            found.append((storage.digest(taught), classify(image, taught).labels.tobytes()))
    finally:
        set_threads(None)
    assert found[0] == found[1]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (9, 1), (20, 24)], ids=str)
def test_tiny_and_flat_images_get_labels(shape):
    assert np.isin(classify(np.full(shape, 7), model()).labels, model().ids).all()


def test_the_background_comes_out_as_zero_and_classes_keep_their_names():
    named = {3: LabelClass("Resin", (9, 9, 9)), 7: LabelClass("Cell", (200, 0, 0))}
    painted = geometry.as_scan(IMAGE).with_labels(strokes(TRUTH), classes=named)
    taught = train_classifier(geometry.as_scan(IMAGE), painted, background=3)
    result = classify(NEXT, taught)
    assert share(result.labels, NEXT_TRUTH * (NEXT_TRUTH != 3)) > GOOD
    assert result.named_classes == {7: named[7]}
    assert result.table["name"].tolist() == ["Resin", "Cell", "Class 300"]
    assert set(classify(NEXT, taught, background=7).classes) == {0, 3, 300}


def test_it_can_be_cancelled():
    def stop(stage, _):
        if stage in ("Learning", "Labelling"):
            raise Cancelled

    taught = model()
    for work in (lambda: train_classifier(IMAGE, TRUTH), lambda: classify(NEXT, taught)):
        with pytest.raises(Cancelled), watching(stop):
            work()


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: classify(np.dstack([NEXT] * 3), model()), "1 channel but this image has red"),
        (lambda: classify(np.stack([NEXT] * 2), model(), channel_axis=0), "has 2 channels"),
        (lambda: classify(NEXT, volume_model()), "in 3D but this image is 2D"),
        (lambda: classify(NEXT, None), "Choose a model"),
        (lambda: classify(NEXT, model(), background=4), "background is 4"),
        (lambda: train_classifier([IMAGE, NEXT], [TRUTH]), "2 images but 1 scribbles"),
        (lambda: train_classifier(IMAGE, 0 * TRUTH), "scribbles are empty"),
        (lambda: train_classifier([], []), "scribbles are empty"),
        (lambda: train_classifier(IMAGE, TRUTH == 3), "hold 1 class;"),
        (lambda: train_classifier(IMAGE, TRUTH.T), "120 x 96"),
        (lambda: train_classifier(IMAGE, TRUTH / 2), "whole numbers"),
        (lambda: train_classifier(IMAGE, TRUTH, background=1), "background is 1"),
        (lambda: train_classifier(IMAGE, np.arange(IMAGE.size).reshape(96, 120)), "each object"),
        (lambda: train_classifier([IMAGE, np.dstack([NEXT] * 3)], [TRUTH] * 2), "has red"),
    ],
)
def test_bad_input_gets_a_sentence_naming_the_cause(work, cause):
    with pytest.raises(SegscopeError, match=cause):
        work()


@pytest.mark.parametrize(
    ("name", "floor"),
    [("membranes", 0.79), ("organelles", 0.52), ("glands", 0.78), ("vessels", 0.76)],
)
def test_real_textures(real_data, name, floor):
    pairs = textures.textures(name)
    taught = train_classifier(*textures.taught(pairs))
    scores = [textures.mean_dice(classify(i, taught).labels, truth) for i, truth in pairs[2:]]
    assert np.mean(scores) > floor
