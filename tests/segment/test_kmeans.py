import numpy as np
import pytest
from skimage import data
from sklearn.cluster import KMeans

from napari_segscope import SegscopeError, segment
from napari_segscope.segment.kmeans import constrain_to_scribbles, nearest_centre
from tests.scenes import agreement, scene


def squared_error(pixels, labels):
    return sum(pixels[labels == k].var(axis=0).sum() * (labels == k).sum() for k in set(labels))


@pytest.mark.parametrize("n_classes", [2, 3, 6])
@pytest.mark.parametrize("image", [data.camera(), data.astronaut()], ids=["grey", "colour"])
def test_kmeans_is_as_tight_as_the_best_of_scikit_learn(image, n_classes):
    image = image[::6, ::6]
    pixels = image.reshape(image.shape[0] * image.shape[1], -1).astype(float)
    peer = KMeans(n_clusters=n_classes, n_init=3, random_state=0).fit(pixels)
    labels = segment.kmeans(image, n_classes).labels.ravel()
    assert squared_error(pixels, labels) < 1.02 * peer.inertia_


def test_kmeans_ends_where_plain_lloyd_would_stay():
    image, _ = scene(noise=30)
    result = segment.kmeans(image)
    nearest = np.abs(image[..., None] - result.table["mean"].to_numpy()).argmin(axis=-1)
    assert agreement(result.labels, nearest + 1) == 1


def test_a_colour_too_rare_for_the_first_sample_gets_its_class():
    image = np.zeros((1000, 1000, 3), np.uint8)
    image[:500, :, 0], image[7, 7] = 200, (0, 200, 0)
    assert sorted(segment.kmeans(image).table["count"]) == [1, 499_999, 500_000]


@pytest.mark.parametrize("seed", range(10))
def test_paint_stays_nearest_to_its_own_tethered_centre(seed):
    centres, painted = np.split(np.random.default_rng(seed).random((8, 2)), [5])
    held = constrain_to_scribbles(centres, painted)
    assert nearest_centre(painted.T, held)[0].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(held[3:], centres[3:])


def test_background_by_label_keeps_the_other_labels():
    image, truth = scene()
    np.testing.assert_array_equal(segment.kmeans(image, background=2).labels, truth * (truth != 2))
    with pytest.raises(SegscopeError, match=r"classes are \[1, 2, 3\]"):
        segment.kmeans(image, background=4)


def test_a_series_has_a_row_for_each_class_in_each_frame():
    image, truth = scene((6, 20, 24))
    table = segment.kmeans(np.stack([image, image]), spacing=(2, 1, 1), mask=truth > 0).table
    assert table[["frame", "label"]].to_numpy().tolist() == [
        [f, k] for f in (0, 1) for k in (1, 2, 3)
    ]
    assert table["volume"].tolist() == 2 * (2.0 * np.bincount(truth.ravel())[1:]).tolist()
