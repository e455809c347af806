import numpy as np
import pytest
from scipy import ndimage
from skimage.data import camera, chelsea
from skimage.measure import label, regionprops

from napari_segscope import SegscopeError, metrics, samples, superpixels
from support.memory import extra_bytes


@pytest.fixture(params=["slic", "slico", "lsc", "adaptive_slic"])
def method(request):
    return getattr(superpixels, request.param)


def assert_promises(result, inside, asked):
    labels = result.labels
    np.testing.assert_array_equal(labels > 0, inside)
    assert result.count == max(asked, ndimage.label(inside)[1])
    assert label(labels, connectivity=1).max() == labels.max() == len(result.table) == result.count


def test_count_cover_and_connectedness_on_random_cases(method):
    rng = np.random.default_rng(0)
    for case in range(120):
        shape = tuple(rng.integers(1, 70, 2) if case % 2 else rng.integers(1, 20, 3))
        noise = rng.random(shape)
        image = [noise, 0 * noise, ndimage.gaussian_filter(noise, 2), noise > 0.5][rng.integers(4)]
        field = ndimage.gaussian_filter(rng.random(shape), rng.choice([0, 1, 3]))
        inside = field >= np.quantile(field, rng.choice([0, 0.2, 0.5, 0.9]))
        asked = round(inside.sum() ** min(rng.uniform(0, 1.1), 1))
        spacing = tuple(rng.choice([0.3, 1, 1, 8], len(shape)))
        result = method(image, asked, mask=inside, spacing=spacing, channel_axis=None)
        assert_promises(result, inside, asked)


@pytest.mark.parametrize("name", ["ring", "stripes", "comb"])
def test_a_thin_mask_is_shared_out_evenly(name):
    y, x = np.indices((240, 240))
    ring = np.abs(np.hypot(y - 120, x - 120) - 100) < 2
    inside = {"ring": ring, "stripes": y % 24 == 0, "comb": (x % 8 == 0) | (y == 0)}[name]
    result = superpixels.slic(np.zeros(y.shape), 40, mask=inside)
    assert_promises(result, inside, 40)
    assert result.table["count"].max() < 4 * result.table["count"].mean()


def test_a_mask_with_more_pieces_says_so():
    result = superpixels.slic(np.zeros((9, 9)), 2, mask=np.eye(9))
    assert result.summary.startswith("9 superpixels. That is more than asked for")


@pytest.mark.parametrize(("count", "words"), [(0, "n_segments"), (101, "only 100 pixels")])
def test_an_impossible_count_is_refused(method, count, words):
    with pytest.raises(SegscopeError, match=words):
        method(np.eye(10), count)


@pytest.mark.parametrize("name", ["camera", "phantom"])
def test_one_grey_picture_in_any_type_gives_the_same_labels(method, name):
    image = camera()[::2, ::2] if name == "camera" else samples.four_class_phantom().image
    image = image.astype(np.uint8)
    expected = method(image).labels
    for other in (
        image.astype(np.int64),
        image / 255,
        image.astype(np.uint16) * 257,
        image * 0.37 - 9,
    ):
        np.testing.assert_array_equal(method(other).labels, expected)


def test_defaults_follow_the_edges_of_a_noisy_grey_image(method):
    rng = np.random.default_rng(0)
    truth = np.digitize(ndimage.gaussian_filter(rng.normal(size=(160, 160)), 9), [-0.015, 0.015])
    labels = method(300 * truth + rng.normal(0, 40, truth.shape), 150).labels
    grid = method(np.zeros(truth.shape), 150).labels
    missed, missed_by_grid = (1 - metrics.achievable_accuracy(x, truth) for x in (labels, grid))
    assert missed < missed_by_grid / 4


def test_supervoxels_are_as_deep_as_wide_in_space(method):
    labels = method(np.zeros((20, 80, 80)), 64, spacing=(4, 1, 1)).labels
    sides = np.mean([region.image.shape for region in regionprops(labels)], axis=0) * [4, 1, 1]
    assert sides.max() < 1.35 * sides.min()


def test_table_and_mean_colours():
    image, inside = chelsea()[::4, ::4], np.tri(75, 113, dtype=bool)
    result = superpixels.slic(image, 20, mask=inside, spacing=(2, 3))
    for row in result.table.itertuples():
        where = result.labels == row.label
        assert (row.count, row.area) == (where.sum(), 6 * where.sum())
        assert row.mean_green == pytest.approx(image[where, 1].mean(), abs=1e-3)
        assert np.allclose(result.mean_colours[where], image[where].mean(axis=0), atol=0.501)
    assert not result.mean_colours[~inside].any()


def test_each_frame_has_its_own_superpixels(method):
    image = np.random.default_rng(0).random((20, 3, 24))
    inside = np.ones(image.shape, bool)
    inside[:, 1] = False
    result = method(image, 6, mask=inside, stack_axis=1)
    found = [np.unique(result.labels[:, frame]).tolist() for frame in range(3)]
    assert found == [[1, 2, 3, 4, 5, 6], [0], [7, 8, 9, 10, 11, 12]]
    assert result.table["frame"].tolist() == [0] * 6 + [2] * 6


def test_extra_memory_on_noise(method):
    image = np.random.default_rng(0).random((96, 96, 96), np.float32)
    assert extra_bytes(lambda: method(image, 300)) < 8 * image.nbytes


@pytest.mark.parametrize(("shape", "count"), [((180, 220), 300), ((100, 100, 100), 14_000)])
def test_extra_memory_with_small_superpixels(method, shape, count):
    image = ndimage.gaussian_filter(np.random.default_rng(0).random(shape, np.float32), 2)
    assert extra_bytes(lambda: method(image, count)) < 8 * image.nbytes


def test_photographs(real_data):
    def scores(method):
        found = [(method(image, 300).labels, truth) for image, truth in real_data.berkeley(8)]
        measures = metrics.boundary_recall, metrics.achievable_accuracy
        return np.mean([[measure(*pair) for measure in measures] for pair in found], axis=0)

    assert (scores(superpixels.adaptive_slic) > scores(superpixels.slic)).all()
