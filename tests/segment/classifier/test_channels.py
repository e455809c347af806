"""Named channels are matched by their names."""

from dataclasses import replace
from functools import cache

import dask.array
import numpy as np
import pytest

from napari_segscope import SegscopeError, geometry, io
from napari_segscope.core import lazy
from napari_segscope.segment import classify, train_classifier
from tests.segment.classifier.cloth import cloth, strokes

IMAGE, TRUTH = cloth()
NEXT, NEXT_TRUTH = cloth(seed=5)
NOISE = np.random.default_rng(0).integers(0, 255, IMAGE.shape, np.uint8)


def scan(*planes, names):
    return replace(geometry.as_scan(np.stack(planes), 0), channel_names=names)


@cache
def model(names=("DAPI", "Actin")):
    return train_classifier(scan(IMAGE, NOISE, names=names), strokes(TRUTH))


@cache
def expected():
    labels = classify(np.stack([NEXT, NOISE]), model(), channel_axis=0).labels
    assert np.mean(labels == NEXT_TRUTH) > 0.85
    return labels


@pytest.mark.parametrize(
    "image",
    [
        scan(NEXT, NOISE, names=("DAPI", "Actin")),
        scan(NOISE, NEXT, names=("actin", "dapi")),
        scan(NOISE, IMAGE, NEXT, names=("Actin", "GFP", "DAPI")),
        scan(NOISE, NEXT, names=("B07_Actin", "B07_DAPI")),
        scan(NEXT, NOISE, names=("0", "1")),
    ],
    ids=["same", "swapped", "one more", "with the file's name", "numbered"],
)
def test_the_channels_are_put_in_the_taught_order(tmp_path, image):
    io.write_classifier(tmp_path / "model", model())
    np.testing.assert_array_equal(classify(image, tmp_path / "model").labels, expected())


def test_a_large_image_stays_lazy_and_the_summary_tells_the_order(monkeypatch):
    labels = expected()
    monkeypatch.setattr(lazy, "TILE_VALUES", 2**13)
    image = dask.array.from_array(np.stack([NOISE, NEXT]), 64)
    result = classify(image, model(), channel_axis=0, channel_names=("Actin", "DAPI"))
    assert lazy.is_lazy(result.labels)
    assert "channels DAPI, Actin by their names" in result.summary
    np.testing.assert_array_equal(result.labels, labels)


def test_taught_images_are_put_in_the_order_of_the_first():
    first = scan(IMAGE, NOISE, names=("DAPI", "Actin"))
    swapped = scan(NOISE, NEXT, names=("Actin", "DAPI"))
    painted = [strokes(TRUTH), strokes(NEXT_TRUTH)]
    taught = train_classifier([first, swapped], painted)
    by_hand = train_classifier([first, swapped.channels([1, 0])], painted)
    np.testing.assert_array_equal(taught.examples, by_hand.examples)


def test_the_name_of_the_file_is_not_kept_and_does_not_count():
    taught = model(("c:1/2 - smith.czi", "c:2/2 - smith.czi"))
    assert taught.bank.channel_names == ("c:1/2", "c:2/2")
    image = scan(NEXT, NOISE, names=("c:1/2 - jones.czi", "c:2/2 - jones.czi"))
    np.testing.assert_array_equal(classify(image, taught).labels, expected())


@pytest.mark.parametrize(
    ("taught", "names"),
    [
        (("img001d0.tif", "img001d1.tif"), ("img002d0.tif", "img002d1.tif")),
        (("A01_w1DAPI3F2A.TIF", "A01_w2GFP88C1.TIF"), ("A02_w1DAPI77B0.TIF", "A02_w2GFP1D09.TIF")),
    ],
)
def test_as_many_channels_with_none_of_the_names_count_by_their_order(taught, names):
    result = classify(scan(NEXT, NOISE, names=names), model(taught))
    np.testing.assert_array_equal(result.labels, expected())
    assert "by their order" in result.summary


@pytest.mark.parametrize("names", [("GFP", "DAPI"), ("GFP", "Cy3", "Cy5")])
def test_the_order_does_not_count_against_a_name_or_the_number_of_channels(names):
    with pytest.raises(SegscopeError, match="taught on the channels DAPI, Actin"):
        classify(scan(*[NEXT] * len(names), names=names), model())


def test_a_missing_name_is_refused():
    image = scan(NEXT, NOISE, names=("DAPI", "GFP"))
    with pytest.raises(SegscopeError, match="has DAPI, GFP and no Actin"):
        classify(image, model())
    with pytest.raises(SegscopeError, match="no Actin"):
        train_classifier(image, strokes(NEXT_TRUTH), model=model())
    renamed = classify(image, model(), channel_names=("DAPI", "Actin"))
    np.testing.assert_array_equal(renamed.labels, expected())
    with pytest.raises(SegscopeError, match="3 channel_names for 2 channels"):
        classify(image, model(), channel_names=("DAPI", "GFP", "Actin"))
