"""Specks and unscanned areas, on the taught images and on those to be labelled."""

from functools import cache

import dask.array
import numpy as np
import pytest
from scipy import ndimage

from napari_segscope import samples
from napari_segscope.core import lazy
from napari_segscope.segment import classify, train_classifier
from napari_segscope.segment.classifier import extractor
from napari_segscope.segment.classifier.debris import widespread_range
from support import textures

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FIRST, SECOND, THIRD = (samples.nuclei_phantom(seed=seed) for seed in range(3))
Y, X = np.indices(FIRST.image.shape)
STROKES = textures.strokes(1 + (FIRST.truth > 0), np.random.default_rng(0))
SPECK = np.hypot(Y - 100, X - 100) < 22
NEAR_SPECK = ndimage.binary_dilation(SPECK, iterations=8)
ACROSS_SPECK = SPECK & (np.abs(Y - 100) < 2)
GRAIN = np.random.default_rng(0).normal(1, 0.2, SPECK.shape)
GOOD = 0.95

SPOILT = {
    "saturated": lambda image: np.where(SPECK, 65_535, image),
    "blurred": lambda image: image + 6e4 * ndimage.gaussian_filter(1.0 * SPECK, 2),
    "grainy": lambda image: np.where(SPECK, 20.0 * image.max() * GRAIN, image),
    "dark": lambda image: np.where(SPECK, -3e4, image),
}
any_speck = pytest.mark.parametrize("spoilt", SPOILT.values(), ids=SPOILT)


@cache
def clean_model():
    return train_classifier(FIRST.image, STROKES)


def dice(image, model):
    labels = classify(image, model).labels
    return textures.mean_dice(labels[~NEAR_SPECK], 1 + (SECOND.truth[~NEAR_SPECK] > 0))


@any_speck
@pytest.mark.parametrize("painted_as", [0, 1, 3], ids=["unpainted", "background", "own class"])
def test_a_speck_on_the_taught_image_does_not_spoil_the_model(spoilt, painted_as):
    strokes = np.where(NEAR_SPECK, painted_as * ACROSS_SPECK, STROKES)
    assert dice(SECOND.image, train_classifier(spoilt(FIRST.image), strokes)) > GOOD


@any_speck
def test_nor_does_a_stroke_on_a_speck_that_is_the_only_one_of_its_image(spoilt):
    model = train_classifier([FIRST.image, spoilt(THIRD.image)], [STROKES, 1 * ACROSS_SPECK])
    assert dice(SECOND.image, model) > GOOD


@any_speck
@pytest.mark.parametrize("gain", [1, 0.01, 30])
def test_a_speck_does_not_spoil_the_rest_of_its_image(spoilt, gain):
    assert dice(gain * spoilt(SECOND.image), clean_model()) > GOOD


def test_a_speck_in_one_of_several_channels():
    noise = np.random.default_rng(1).normal(100, 9, SPECK.shape)
    taught = np.stack([noise, SPOILT["blurred"](FIRST.image)])
    model = train_classifier(taught, STROKES * ~NEAR_SPECK, channel_axis=0)
    labels = classify(np.stack([noise.T, SECOND.image]), model, channel_axis=0).labels
    assert textures.mean_dice(labels, 1 + (SECOND.truth > 0)) > GOOD


def test_a_large_image_is_clipped_alike(monkeypatch):
    image = SPOILT["blurred"](SECOND.image)
    expected = classify(image, clean_model()).labels
    monkeypatch.setattr(lazy, "TILE_VALUES", 2**14)
    monkeypatch.setattr(extractor, "TILE_VALUES", 2**15)
    tiled = classify(dask.array.from_array(image, 128), clean_model())
    assert np.mean(np.asarray(tiled.labels) == expected) > 0.999


def test_bright_foci_all_over_an_image_are_no_debris():
    truth = 1 + 2 * X // X.shape[1]

    def foci(seed):
        rng = np.random.default_rng(seed)
        spots = ndimage.gaussian_filter(6.0 * (rng.random(X.shape) < 0.003), 1)
        return rng.normal(100 + spots * np.where(truth == 1, 300, 1000), 3)

    model = train_classifier(foci(0), textures.strokes(truth, np.random.default_rng(0)))
    assert np.mean(classify(foci(1), model).labels == truth) > 0.9


def test_the_widespread_range_is_the_quartile_of_the_cells_extremes():
    image = np.random.default_rng(2).normal(size=(2, 64, 96)).astype(np.float32)
    cells = image.reshape(2, 16, 4, 16, 6)
    lowest = np.quantile(cells.min(axis=(2, 4)), 0.25, axis=(1, 2), method="higher")
    highest = np.quantile(cells.max(axis=(2, 4)), 0.75, axis=(1, 2), method="lower")
    found = widespread_range(image.reshape(2, -1), np.indices((64, 96)).reshape(2, -1) + 7)
    np.testing.assert_array_equal(found, [lowest, highest])


def test_an_unscanned_area_gets_a_class_only_if_one_was_painted_on_such_an_area():
    scanned = X > 60
    image = (SECOND.image + 2000.0) * scanned
    unaware = classify(image, clean_model())
    assert not unaware.labels[~scanned].any()
    assert "unscanned" in unaware.summary

    aware = train_classifier((FIRST.image + 2000.0) * scanned, np.where(scanned, STROKES, Y == 9))
    result = classify(image, aware)
    assert (result.labels[:, :55] == 1).all()
    assert (result.model.predict(image).labels[:, :55] == 1).all()
