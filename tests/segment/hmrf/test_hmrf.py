import numpy as np
import pytest
from skimage.measure import label

from napari_segscope import SegscopeError, metrics
from napari_segscope.core.prepared_image import PreparedImage
from napari_segscope.ndimage.colour import lab
from napari_segscope.segment import hmrf_fcm, local_fcm, region_fcm
from napari_segscope.segment.hmrf import field, model, regions
from napari_segscope.superpixels import mean_shift
from support.datasets import fewest_regions
from support.noisy_regions import noisy_regions
from tests.scenes import COLOURS, agreement, ragged_mask, scene
from tests.segment.hmrf import plain as plain_hmrf

METHODS = hmrf_fcm, local_fcm, region_fcm
every_method = pytest.mark.parametrize("method", METHODS)

GREY, TRUTH = scene(noise=30)
PATCHES = np.kron([[0, 200, 0, 90], [200, 90, 200, 0]], np.ones((14, 15)))
PATCHES = PATCHES + np.random.default_rng(0).normal(0, 3, PATCHES.shape)


def bricks(shape):
    return np.ravel_multi_index(tuple(np.indices(shape) // 5), shape) + 1


@every_method
@pytest.mark.parametrize(
    ("image", "window"),
    [(GREY, 3), (scene(noise=45, palette=COLOURS)[0], 5), (scene((9, 18, 21), noise=35)[0], 3)],
    ids=["grey", "colour", "volume"],
)
def test_memberships_match_the_plain_version(method, image, window, monkeypatch):
    starts, begin = [], field.Field.begin

    def record(field, *arguments):
        sums = begin(field, *arguments)
        starts.append(field.memberships.squeeze().astype(float))
        return sums

    monkeypatch.setattr(field.Field, "begin", record)
    values = lab(PreparedImage(image).blocks[0]).astype(float)
    values = values[:, 0] if values.shape[1] == 1 else values
    owners = bricks(values.shape[1:])
    ours, plain = {
        hmrf_fcm: ({"smoothing": 4}, {"smoothing": 4}),
        local_fcm: ({"superpixels": owners}, {"owners": owners}),
        region_fcm: (
            {"superpixels": owners, "dominance": 0.7},
            {"owners": owners, "dominance": 0.7},
        ),
    }[method]
    result = method(image, 3, window=window, softness=1.5, tolerance=0, max_iterations=3, **ours)
    passes = result.report["iterations"]
    expected = plain_hmrf.iterate(values, starts[0], passes, window, 1.5, **plain)[result.order]
    assert agreement(result.labels, expected.argmax(axis=0) + 1) > 0.998
    assert np.abs(result.memberships - expected).mean() < 1e-3


@every_method
def test_noisy_regions_are_found_at_the_defaults(method):
    for seed in range(1000, 1008):
        image, truth = noisy_regions(seed, size=160)
        result = method(image, int(truth.max()))
        assert result.report["parameters"]["preset"] == "noisy image"
        assert agreement(metrics.match_labels(result.labels, truth), truth) > 0.99


def test_photographs_beat_their_own_connected_pieces(real_data):
    for image, subjects in real_data.berkeley(3):
        count = fewest_regions(subjects)
        result = region_fcm(image, count, n_regions=count)
        split = label(result.clustering.labels, connectivity=1)
        merged, unmerged = (
            metrics.variation_of_information(each, subjects) for each in (result.labels, split)
        )
        assert merged < unmerged
        assert result.report["parameters"]["preset"] == "photograph"


def test_a_preset_fills_in_only_what_is_not_given():
    used = region_fcm(GREY, preset="photograph", min_size=9).report["parameters"]
    names = "window", "dominance", "spatial_bandwidth", "range_bandwidth", "min_size"
    assert [used[name] for name in names] == [5, 0.85, 10, 10, 9]
    used = region_fcm(GREY, preset="noisy image").report["parameters"]
    assert [used[name] for name in names] == [3, 0.99, 4, 4, 5]


def test_without_dominant_labels_it_is_the_baseline():
    baseline = local_fcm(GREY).memberships
    np.testing.assert_array_equal(region_fcm(GREY, dominance=1).memberships, baseline)
    assert not np.array_equal(region_fcm(GREY, dominance=0.5).memberships, baseline)


def test_the_baseline_is_met_even_where_classes_go_unused():
    image, truth = scene()
    baseline = local_fcm(image, 8, superpixels=truth)
    assert baseline.report["classes_left"] < 8
    result = region_fcm(image, 8, superpixels=truth, dominance=1)
    np.testing.assert_array_equal(result.labels, baseline.labels)
    np.testing.assert_array_equal(result.memberships, baseline.memberships)


@every_method
def test_classes_that_share_a_bit_stay_apart(method):
    truth = np.kron(np.random.default_rng(0).permutation(70).reshape(7, 10), np.ones((6, 7), int))
    given = {} if method is hmrf_fcm else {"superpixels": truth + 1}
    result = method(3 * truth, 70, **given)
    np.testing.assert_array_equal(result.labels, truth + 1)
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)


def test_labels_that_fall_out_of_use_are_dropped():
    result = region_fcm(scene()[0], 8, superpixels=TRUTH, dominance=0)
    assert 3 <= result.report["classes_left"] == len(result.classes) < 8
    assert tuple(np.unique(result.labels)) == result.classes
    assert f"{len(result.classes)} of 8 classes" in result.summary
    np.testing.assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)


def test_its_own_superpixels_are_those_of_mean_shift():
    labels = mean_shift(GREY, spatial_bandwidth=4, range_bandwidth=4, min_size=5).labels
    np.testing.assert_array_equal(
        region_fcm(GREY, superpixels=labels.astype(np.uint64) * 10**10).labels,
        region_fcm(GREY).labels,
    )


def test_pixels_without_a_superpixel_stand_alone():
    assert agreement(region_fcm(GREY, superpixels=TRUTH == 3).labels, TRUTH) > 0.98


@pytest.mark.parametrize(
    ("superpixels", "cause"), [(TRUTH.T, "superpixels is 56 x 48"), (GREY / 7, "whole numbers")]
)
def test_unfit_superpixels_are_refused(superpixels, cause):
    with pytest.raises(SegscopeError, match=cause):
        local_fcm(GREY, superpixels=superpixels)


@every_method
def test_a_line_one_pixel_wide_survives_on_a_clean_image(method):
    image, truth = scene((60, 70), noise=3)
    image[:, 25], truth[:, 25] = image[30, 48], 3
    np.testing.assert_array_equal(method(image).labels, truth)


@every_method
def test_a_painted_class_stays_with_its_paint(method):
    image = np.repeat([[0, 30, 140, 200]], 20, axis=1) + np.random.default_rng(0).normal(
        0, 3, (40, 80)
    )
    scribbles = np.zeros(image.shape, int)
    scribbles[5, 3:15], scribbles[5, 23:35] = 7, 9
    labels = method(image, 3, scribbles=scribbles).labels
    assert agreement(labels, np.tile(np.repeat([7, 9, 1, 1], 20), (40, 1))) > 0.99


@every_method
def test_a_run_iterates_once_and_other_blocks_use_its_classes(method, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model.FieldModel, "_apply", None)
        result = method(GREY)
        np.testing.assert_array_equal(result.labels_in(np.s_[5:9, 20:]), result.labels[5:9, 20:])
        assert result.memberships.shape == (3, *GREY.shape)
    mirrored = PreparedImage(GREY[:, ::-1]).blocks[0]
    assert agreement(result.label_block(mirrored)[0, :, ::-1], result.labels) > 0.99


@every_method
def test_regions_are_connected_hard_and_as_many_as_asked(method):
    result = method(PATCHES, 3, n_regions=5)
    assert (result.fewest, result.count, result.most) == (1, 5, 8)
    assert label(result.labels, connectivity=1).max() == 5
    assert result.classes == tuple(result.table["label"]) == (1, 2, 3, 4, 5)
    assert result.table["mean"].is_monotonic_increasing
    np.testing.assert_array_equal(result.memberships, result.labels == np.c_[1:6][..., None])
    np.testing.assert_array_equal(result.labels_in(np.s_[3:20, 9:]), result.labels[3:20, 9:])


def test_cuts_are_nested_and_equal_new_runs_without_merging_again(monkeypatch):
    runs = {count: region_fcm(PATCHES, n_regions=count) for count in (1, 3, 6, 50)}
    monkeypatch.setattr(regions, "merge_pieces", None)
    for count, run in runs.items():
        cut = runs[3].cut(count)
        np.testing.assert_array_equal(cut.labels, run.labels)
        assert cut.report == run.report
        assert cut.labels.max() == min(count, 8)
    assert metrics.achievable_accuracy(runs[6].labels, runs[3].labels) == 1
    with pytest.raises(SegscopeError, match="n_regions"):
        runs[3].cut(0)


def test_the_faintest_border_goes_first():
    image = np.repeat([[0, 100, 108, 200]], 20, axis=1).repeat(30, axis=0)
    assert region_fcm(image, 4, n_regions=3).labels[0, ::20].tolist() == [1, 2, 2, 3]


@pytest.mark.parametrize("shape", [(40, 50), (8, 20, 22)])
def test_regions_never_cross_the_mask(shape):
    mask = ragged_mask(shape)
    result = region_fcm(scene(shape)[0], mask=mask, n_regions=1)
    assert result.count == label(mask, connectivity=1).max() > 1
    assert label(result.labels, connectivity=1).max() == result.count


def test_more_regions_than_a_byte_holds():
    board = np.kron(np.indices((18, 18)).sum(axis=0) % 2, np.ones((3, 3)))
    result = hmrf_fcm(board, 2, n_regions=300)
    assert result.labels.max() == len(result.table) == 300
    assert result.table["count"].sum() == board.size


def test_differently_painted_regions_never_merge():
    scribbles = np.zeros(PATCHES.shape, int)
    scribbles[3, 3], scribbles[3, 33], scribbles[3, 20] = 40, 40, 9
    result = region_fcm(PATCHES, scribbles=scribbles, n_regions=1)
    assert sorted(result.classes) == [9, 40]
    assert (result.labels[:14, 15:30] == 9).all()
    assert (result.labels[:14, :15] == result.labels[:14, 30:45]).all()


def test_each_frame_of_a_stack_has_regions_of_its_own():
    stack = np.stack([PATCHES, PATCHES, PATCHES[::-1]])
    mask = np.ones(stack.shape, bool)
    mask[1] = False
    labels = region_fcm(stack, mask=mask, stack_axis=0, n_regions=4).labels
    assert [len(np.unique(frame[frame > 0])) for frame in labels] == [4, 0, 4]
    assert labels.max() == 8
